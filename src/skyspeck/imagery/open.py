"""Opening a path, a URL or an image in memory as a scene."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from skyspeck.core.errors import ImageError, SettingsError
from skyspeck.core.events import note_once
from skyspeck.core.urls import plain_path
from skyspeck.geo.georeferencing import measure_gsd, read_georeference
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.imagery import metadata
from skyspeck.imagery.dates import acquisition_date
from skyspeck.imagery.decode.band_layout import check_limits, checked_bands, plan_layout
from skyspeck.imagery.decode.handle import GdalHandle
from skyspeck.imagery.decode.jpeg import jpeg_format
from skyspeck.imagery.decode.orientation import read_orientation, upright
from skyspeck.imagery.decode.raster import RasterScene
from skyspeck.imagery.drone.frames import read_xmp, with_drone_tags
from skyspeck.imagery.in_memory import open_array, open_pil_image
from skyspeck.imagery.resample import take_bands
from skyspeck.imagery.scene import DerivedScene, Scene, Window


def open_scene(
    source: Any,
    *,
    name: str | None = None,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    date: str | None = None,
) -> Scene:
    """Open an image without reading its pixels. Closing the result never closes the caller's own object.

    Args:
        source: A path, a URL, an open rasterio dataset, a PIL image, a scene, or an array of shape
            (height, width), (height, width, bands) or (bands, height, width).
        name: What results call the image. By default, the file's name.
        bands: The bands to read and their order, counted from 1. By default, all but a true alpha band.
        gsd: Metres per pixel, in place of what the georeference gives.
        date: When a file or URL was acquired, in place of what its tags and name give.
    """
    check_gsd(gsd)
    if isinstance(source, np.ndarray) or hasattr(source, "getbands"):
        opener = open_array if isinstance(source, np.ndarray) else open_pil_image
        source = opener(source, name or plain_path(location_of(source)).name, bands)
    if isinstance(source, Scene):
        return _View(source, name, bands, gsd)
    if isinstance(source, str | os.PathLike):
        source = os.fspath(source)
    elif not hasattr(source, "read_masks"):
        raise ImageError(
            f"A {type(source).__name__} is no image. Pass a path, a numpy array, a PIL image "
            "or a rasterio dataset."
        )
    handle = GdalHandle(source)
    try:
        return handle.retrying(lambda: _open_raster(handle, name, bands, gsd, date))
    except BaseException:
        handle.close()
        raise


def check_gsd(gsd: float | None) -> None:
    """Refuse a `--gsd` that no image can have."""
    if gsd is not None and not 0 < gsd < math.inf:
        raise SettingsError(f"--gsd is metres per pixel and must be above 0, not {gsd}.")


def location_of(image: Any) -> str:
    """Return the path or URL that an image in memory was opened from, or "array" if there is none."""
    location = getattr(image, "filename", None) or getattr(image, "name", None)
    return os.fsdecode(location) if isinstance(location, str | bytes | os.PathLike) else "array"


def _open_raster(
    handle: GdalHandle, name: str | None, bands: Sequence[int] | None, gsd: float | None, date: str | None
) -> Scene:
    with handle.use() as dataset:
        check_limits(dataset, handle.label)
        layout = plan_layout(dataset, bands, handle.label)
        width, height, tags = dataset.width, dataset.height, metadata.read_tags(dataset)
        georeference = read_georeference(dataset, handle.path, handle.label)
        stated_gsd = measure_gsd(georeference, width, height) if georeference else None
        # A world file describes the pixels as they are stored.
        plain = dataset.transform.is_identity and not georeference
        orientation = read_orientation(handle, dataset.driver, tags) if plain else 1
        xmp = read_xmp(dataset, tags) if plain else ""
        jpeg = jpeg_format(handle, dataset) if dataset.driver == "JPEG" else None
    handle.skip_georeference()
    if georeference and stated_gsd is None:
        note_once(handle.label, "lies off the Earth in its own CRS, so results are in pixels only.")
        georeference = None
    if gsd and stated_gsd and not 0.8 < gsd / stated_gsd < 1.25:
        note_once(handle.label, f"has a georeference that disagrees with --gsd {gsd:g}, which is used.")
    date = acquisition_date(
        tags | {"ACQUISITIONDATETIME": date} if date else tags,
        handle.name,
        handle.path,
        georeference is not None,
    )
    camera = metadata.camera_position(tags)
    header = name or handle.name, width, height, layout.bands, layout.dtype, georeference, gsd or stated_gsd
    info = SceneInfo(*header, date, camera, handle.location, band_names=layout.names)
    if plain:
        info = (
            with_drone_tags(info, tags, xmp, handle.label)
            if xmp
            else metadata.with_stored_estimates(info, tags)
        )
    return upright(RasterScene(handle, layout, info, jpeg), orientation)


class _View(DerivedScene):
    """A scene that its owner closes, under another name or GSD, or with only some of its bands."""

    def __init__(
        self, source: Scene, name: str | None, bands: Sequence[int] | None, gsd: float | None
    ) -> None:
        info = source.info
        super().__init__(source, replace(info, name=name or info.name, gsd=gsd or info.gsd))
        self.info = replace(self.info, estimated_gsd=False) if gsd and gsd != info.gsd else self.info
        self._picks = None if bands is None else [b - 1 for b in checked_bands(bands, info.bands, info.name)]
        if self._picks:
            self.info = replace(self.info, bands=len(self._picks), band_names=None)
            self.rgb = (0, 1, 2) if len(self._picks) == 3 else None

    def read(self, region: Region | None = None, size: tuple[int, int] | None = None) -> Window:
        window = self.source.read(region, size)
        return Window(take_bands(window.pixels, self._picks), window.valid) if self._picks else window

    def with_alpha(self) -> Scene | None:
        whole = None if self._picks else self.source.with_alpha()
        return whole and _View(whole, self.info.name, None, self.info.gsd)

    def close(self) -> None:
        """Leave the source open, for its owner to close."""
