"""Areas of interest: polygons from a GIS file, or one box."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from skyspeck.core.errors import LabelError, SettingsError
from skyspeck.core.geometry import Array
from skyspeck.core.georeference import Georeference, reproject
from skyspeck.core.notes import counted, note
from skyspeck.core.scene_info import SceneInfo
from skyspeck.datasets.footprints import extent, rim, solid
from skyspeck.formats.layers import Layer

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NUMBERS = re.compile(rf"[\s(\[]*{_NUMBER}(?:[\s,;]+{_NUMBER})+[\s)\]]*")
_NAME_FIELDS = ("name", "title", "label", "site", "zone", "aoi")
_LONLAT = "EPSG:4326"


@dataclass(frozen=True, eq=False)
class Areas:
    """Named polygons.

    Attributes:
        source: The file or the box, for messages.
        names: One distinct name for each of `shapes`.
        crs: None where the source states none. The coordinates are then pixels on a plain image. On
            a georeferenced one they are in its own CRS, or failing that longitude and latitude.
    """

    source: str
    names: tuple[str, ...]
    shapes: Array
    crs: str | None

    def on(self, info: SceneInfo) -> Any:
        """All the areas as one shapely geometry in the scene's pixels. It is empty if they miss the scene."""
        parts = list(self.each_on(info).values())
        return shapely.union_all(parts) if parts else shapely.Polygon()

    def each_on(self, info: SceneInfo) -> dict[str, Any]:
        """The part of each area that lies on the scene, in its pixels. Areas that miss it are left out."""
        place = info.georeference
        if place is None:
            return self._on_plain_image(info)
        if self.crs is not None:
            return self._on_map(info, place, self.crs)
        found = self._on_map(info, place, place.crs)
        return self._on_map(info, place, _LONLAT) if not found and _fit_degrees(self._bounds) else found

    def require_overlap(self, infos: Sequence[SceneInfo]) -> None:
        """Refuse areas that lie on none of the scenes, saying where each of the two is."""
        if not infos or any(self.each_on(info) for info in infos):
            return
        info = infos[0]
        if info.georeference is None:
            points, units = rim(info), "pixels"
        else:
            points, units = info.georeference.to_map(rim(info)), "its own CRS"
            if self.crs is not None:
                points, units = reproject(points, info.georeference.crs, self.crs), "the area's CRS"
        missed = info.name if len(infos) == 1 else f"all {len(infos):,} images"
        raise SettingsError(
            f"The area of interest {self.source} misses {missed}: it spans {_span(self._bounds)}, and "
            f"{info.name} spans {_span([*points.min(axis=0), *points.max(axis=0)])} in {units}.\n"
            "Check that the area has the right CRS, with x or longitude first."
        )

    @cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    @cached_property
    def _bounds(self) -> Array:
        return shapely.total_bounds(self.shapes)

    def _on_plain_image(self, info: SceneInfo) -> dict[str, Any]:
        # GeoJSON states no CRS for degrees, but no area drawn in pixels is smaller than one.
        speck = _fit_degrees(self._bounds) and (self._bounds[2:] - self._bounds[:2]).max() < 1
        if self.crs is not None or speck:
            raise SettingsError(
                f"{info.name} has no georeference, so the map coordinates of {self.source} can't be placed "
                "on it. Give --aoi in pixels, as xmin,ymin,xmax,ymax."
            )
        # A GIS shows a plain image below the x axis, so what is drawn over it has negative rows.
        flip = [1, -1 if self._bounds[1] + self._bounds[3] < 0 and self._bounds[3] < info.height / 2 else 1]
        near = np.sort(self._tree.query(shapely.box(0, 0, info.width, info.height * flip[1])))
        return self._clipped(info, near, shapely.transform(self.shapes[near], lambda points: points * flip))

    def _on_map(self, info: SceneInfo, place: Georeference, crs: str) -> dict[str, Any]:
        def carried(points: Array, source: str, target: str) -> Array:
            return points if source == target else reproject(points, source, target)

        around = carried(place.to_map(rim(info, 0.02 * max(info.width, info.height))), place.crs, crs)
        if not np.isfinite(around).all():
            return {}
        # Far from the scene its projection may be undefined, so only what is near it is carried over.
        window, step = _window(around, wraps=crs != place.crs and _fit_degrees(around))
        near = np.sort(self._tree.query(window))
        if not len(near):
            return {}
        parts = shapely.segmentize(shapely.intersection(self.shapes[near], window), step)
        pixels = shapely.transform(parts, lambda points: place.to_pixels(carried(points, crs, place.crs)))
        return self._clipped(info, near, pixels)

    def _clipped(self, info: SceneInfo, indices: Array, shapes: Array) -> dict[str, Any]:
        inside = solid(shapely.intersection(solid(shapes), extent(info)))
        return {self.names[i]: shape for i, shape in zip(indices, inside, strict=True) if shape.area > 1e-3}


def read_areas(path: str | Path, layer: str | None = None) -> Areas:
    """The polygons of a GIS file, or a box given as the text `xmin,ymin,xmax,ymax`.

    Polygons that share a name make one area. `FILE:LAYER` names a layer too.
    """
    if _NUMBERS.fullmatch(str(path)):
        return _read_box(str(path))
    found = _read_layer(Path(path), layer)
    filled = shapely.get_dimensions(found.shapes) == 2
    shapes = solid(shapely.force_2d(np.where(filled, found.shapes, shapely.Polygon())))
    filled = shapely.area(shapes) > 0
    if not filled.any():
        raise LabelError(f"{path} holds no polygons, so it marks no area of interest. Draw one and save it.")
    if not filled.all():
        note(f"{path}: left out {counted(int((~filled).sum()), 'feature')} with no area.")
    members: dict[str, list[Any]] = {}
    for name, shape in zip(np.array(_names(found), object)[filled], shapes[filled], strict=True):
        members.setdefault(name, []).append(shape)
    joined = [parts[0] if len(parts) == 1 else shapely.union_all(parts) for parts in members.values()]
    crs = _true_crs(path, found.crs, shapely.total_bounds(shapes))
    return Areas(str(path), tuple(members), np.array(joined, dtype=object), crs)


def _read_layer(path: Path, layer: str | None) -> Layer:
    from skyspeck.formats.reading import read_layers

    file, _, named = str(path).rpartition(":")
    if file and not path.exists() and Path(file).is_file():
        path, layer = Path(file), named
    if not path.is_file():
        raise SettingsError(
            f"--aoi {path} is neither a file of polygons nor xmin,ymin,xmax,ymax. Check the path."
        )
    try:
        return read_layers(path, layer)[0]
    except LabelError as error:
        # --layer picks the labels' layer, so it is no remedy here.
        raise LabelError(str(error).replace("--layer", f"--aoi {path.name}:LAYER, with")) from error


def _true_crs(path: str | Path, stated: str | None, bounds: Array) -> str | None:
    """The stated CRS, unless it is one of degrees and the coordinates can't be."""
    if stated is None:
        return None
    from pyproj import CRS
    from pyproj.exceptions import CRSError

    try:
        crs = CRS.from_user_input(stated)
    except CRSError as error:
        raise LabelError(
            f"{path} states an unknown CRS, {stated[:80]}. Export it again with a CRS."
        ) from error
    if crs.is_geographic and (np.abs(bounds) > [360, 91, 360, 91]).any():
        note(f"{path} claims to be in degrees, and can't be. It is read in the imagery's own coordinates.")
        return None
    return stated


def _read_box(text: str) -> Areas:
    numbers = [float(number) for number in re.findall(_NUMBER, text)]
    if len(numbers) != 4 or not np.isfinite(numbers).all():
        raise SettingsError(
            f"--aoi {text} is not four numbers. Write xmin,ymin,xmax,ymax, with decimal points."
        )
    if numbers[0] >= numbers[2] or numbers[1] >= numbers[3]:
        raise SettingsError(f"--aoi {text} encloses nothing. Write xmin,ymin,xmax,ymax, the minima first.")
    return Areas(text, ("area 1",), np.array([shapely.box(*numbers)]), None)


def _names(layer: Layer) -> list[str]:
    """From the field most like a name, or else the first whose text tells all the polygons apart."""
    count = len(layer.shapes)
    texts = {key.lower(): [_text(value) for value in column] for key, column in layer.columns.items()}
    words = [key.lower() for key, column in layer.columns.items() if all(isinstance(v, str) for v in column)]
    keys = [
        *_NAME_FIELDS,
        *(key for key in texts if "name" in key),
        *(key for key in words if count > 1 and len(set(texts[key])) == count),
        "id",
    ]
    column = next((texts[key] for key in keys if any(texts.get(key, ()))), [""] * count)
    return [name or f"area {number}" for number, name in enumerate(column, 1)]


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def _window(points: Array, wraps: bool) -> tuple[Any, float]:
    """The box around some points, in two parts across the antimeridian, and a step short enough to bend."""
    x, y = points.T
    step = float(np.ptp(y)) / 64
    if wraps and np.ptp(x) > 180:
        east, west = (x[x > 0].min(), y.min(), 180, y.max()), (-180, y.min(), x[x <= 0].max(), y.max())
        return shapely.union(shapely.box(*east), shapely.box(*west)), max(step, 1e-3)
    return shapely.box(x.min(), y.min(), x.max(), y.max()), max(step, float(np.ptp(x)) / 64)


def _fit_degrees(coordinates: Array) -> bool:
    return bool((np.abs(np.reshape(coordinates, (-1, 2))) <= [180, 90]).all())


def _span(bounds: Any) -> str:
    return ",".join(f"{value:.8g}" for value in bounds)
