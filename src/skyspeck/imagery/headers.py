"""Reading the headers of many images, without opening each tile of a set in GDAL.

GDAL takes from 0.3 ms to open a small GeoTIFF, and 10 ms if it is JPEG-compressed with an unusual set of
bands. Tiles cut from one mosaic have the same tags but for their position, so GDAL opens only the first.
"""

import os
import re
import struct
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from skyspeck.geo.georeferencing import measure_gsd
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.geo.transforms import Georeference
from skyspeck.imagery.bare_jpegs import ImageOpener
from skyspeck.imagery.dates import acquisition_date
from skyspeck.imagery.decode.band_layout import plan_layout
from skyspeck.imagery.decode.handle import GdalHandle
from skyspeck.imagery.metadata import read_tags
from skyspeck.imagery.source import ImageSource

_HEAD_BYTES = 2**14
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 7: 1, 12: 8}
# TIFF's tag numbers.
_PIXEL_SCALE, _TIEPOINT, _EXTRA_SAMPLES, _GDAL_METADATA = 33550, 33922, 338, 42112
# The positions of blocks, the document's name and the time of writing, none of which is in a header.
_UNUSED_TAGS = (273, 279, 324, 325, 269, 306)
# GDAL reads a georeference or a date from many kinds of sidecar. Of these, only `_read_sidecars`' count.
_KNOWN_FILE = re.compile(
    r"(?i).*\.(tiff?|ovr|tfw|(geo)?json|gpkg|shp|shx|dbf|prj|cpg|fgb|csv|ya?ml|md|aux\.xml)|\..*"
)
# A GIS stores each tile's own statistics in its metadata.
_STATISTICS = re.compile(rb'(?:key|name)="STATISTICS_\w+"[^<]*|<(?:Hist(?:Min|Max|Counts)|BucketCount)>[^<]*')


class _Tile(NamedTuple):
    """A north-up GeoTIFF's affine transform, and the tags and sidecars that it may share with other tiles."""

    transform: tuple[float, float, float, float, float, float]
    shared: tuple[object, ...]
    has_alpha: bool


@dataclass
class _FirstTile:
    """The first of a set of like tiles, with the header that GDAL gave."""

    image: ImageSource
    tile: _Tile
    info: SceneInfo

    def header_of(self, image: ImageSource, tile: _Tile) -> SceneInfo | None:
        """Return a like tile's header, or None if it can't be derived from this one's."""
        info = self._moved(image, tile) if self._is_derivable else None
        if info and tile.has_alpha:  # Only its pixels tell whether that band is alpha.
            with closing(GdalHandle(image.location)) as handle:
                handle.skip_georeference()
                with handle.use() as dataset:
                    layout = plan_layout(dataset, image.bands, handle.label)
            return replace(info, bands=layout.bands, dtype=layout.dtype, band_names=layout.names)
        return info

    @cached_property
    def _is_derivable(self) -> bool:
        return self._moved(self.image, self.tile) == self.info

    @cached_property
    def _tags(self) -> dict[str, str]:
        with closing(GdalHandle(self.image.location)) as handle, handle.use() as dataset:
            return read_tags(dataset)

    def _moved(self, image: ImageSource, tile: _Tile) -> SceneInfo | None:
        """Return this header with the name, date and position of a tile, unless that is off the Earth."""
        if (info := self.info).georeference is None:
            return None
        georeference, path = Georeference(tile.transform, info.georeference.crs), Path(image.location)
        if (gsd := measure_gsd(georeference, info.width, info.height)) is None:
            return None
        date, location = acquisition_date(self._tags, path.name, path, True), str(path.absolute())
        return replace(
            info, name=image.name, georeference=georeference, gsd=gsd, date=date, location=location
        )


class HeaderReader:
    """Reads images' headers, each once. Threads may share it."""

    def __init__(self) -> None:
        self._infos: dict[ImageSource, SceneInfo] = {}
        self._first_tiles: dict[object, _FirstTile] = {}
        self._names_in = cache(_list_known_files)
        self._opener = ImageOpener()

    def read(self, image: ImageSource) -> SceneInfo:
        """Return the `info` that opening the image gives."""
        if image not in self._infos:
            self._infos[image] = self._read(image)
        return self._infos[image]

    def _read(self, image: ImageSource) -> SceneInfo:
        folder, name = os.path.split(image.location)
        as_stored = image.data is None and image == ImageSource(image.name, image.location, image.bands)
        plain = as_stored and name.lower().endswith((".tif", ".tiff"))
        names = self._names_in(folder) if plain else {}
        tile = _read_tile(image.location, names) if name.lower() in names else None
        key = tile and (folder, image.bands, tile.shared)
        if tile and (first := self._first_tiles.get(key)) and (info := first.header_of(image, tile)):
            return info
        with self._opener.open(image) as scene:
            if tile:
                self._first_tiles.setdefault(key, _FirstTile(image, tile, scene.info))
            return scene.info


def _list_known_files(folder: str) -> dict[str, str]:
    """Return a folder's file names by their lower case, or none if any may be an unknown kind of sidecar."""
    with suppress(OSError, ValueError):
        listed = [entry.name for entry in os.scandir(folder or ".") if not entry.is_dir()]
        names = {name.lower(): name for name in listed}
        labels = {f"{name.removesuffix('.tif')}.txt" for name in names} | {"classes.txt", "readme.txt"}
        if len(names) == len(listed) and all(map(_KNOWN_FILE.fullmatch, names.keys() - labels)):
            return names
    return {}


def _read_tile(location: str, names: dict[str, str]) -> _Tile | None:
    """Read a GeoTIFF's tags and sidecars, or return None unless a scale and a corner alone place it."""
    with suppress(OSError, struct.error, KeyError), open(location, "rb") as file:  # noqa: PTH123
        tags = _first_directory(file.read(_HEAD_BYTES))
        width, height, _ = struct.unpack("<3d", tags.pop(_PIXEL_SCALE))
        column, row, _, x, y, _ = struct.unpack("<6d", tags.pop(_TIEPOINT))
        tags[_GDAL_METADATA] = _STATISTICS.sub(b"", tags.get(_GDAL_METADATA, b""))
        sidecars = _read_sidecars(location, names)
        overruled = any(re.search(rb"(?i)GeoTransform|GCP|Geodata", text) for text in sidecars.values())
        if not (column or row or overruled) and width > 0 and height > 0 and abs(x + y) < 1e12:
            shared = *tags.items(), *sidecars.items()
            return _Tile((width, 0.0, x, 0.0, -height, y), shared, any(tags.get(_EXTRA_SAMPLES, b"")))
    return None


def _read_sidecars(location: str, names: dict[str, str]) -> dict[str, bytes]:
    """Return an image's .aux.xml, less statistics, and its .prj, by the endings of their names."""
    folder, name = os.path.split(location)
    stem = name.rpartition(".")[0]
    found = filter(None, (names.get(sidecar.lower()) for sidecar in (f"{name}.aux.xml", f"{stem}.prj")))
    return {own.removeprefix(stem): _STATISTICS.sub(b"", Path(folder, own).read_bytes()) for own in found}


def _first_directory(head: bytes) -> dict[int, bytes]:
    """Return the raw values of a little-endian TIFF's tags, without those that no header needs.

    Raises `struct.error` or `KeyError` for any other file, for a tag that points to more tags, and where
    the tags are not all in `head`.
    """
    signature, start = struct.unpack_from("<4sI", head)
    if signature != b"II*\0":
        raise struct.error("not a little-endian TIFF")
    tags = {}
    for entry in range(start + 2, start + 2 + 12 * struct.unpack_from("<H", head, start)[0], 12):
        tag, kind, count, offset = struct.unpack_from("<HHII", head, entry)
        if tag in (330, 34665, 34853):  # SubIFDs, EXIF and GPS
            raise KeyError(tag)
        if tag not in _UNUSED_TAGS:
            size = count * _TYPE_BYTES[kind]
            (tags[tag],) = struct.unpack_from(f"{size}s", head, offset if size > 4 else entry + 8)
    return tags
