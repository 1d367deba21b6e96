"""The GIS formats that GDAL reads and writes for us: GeoPackage, Shapefile and FlatGeobuf."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from skyspeck.core.errors import LabelError, OutputError
from skyspeck.formats import features, geopackage
from skyspeck.formats.layers import Layer
from skyspeck.formats.results import Results
from skyspeck.formats.text import cause, check_size

# GDAL picks its driver by content, and some drivers open other files and URLs. So content must match name.
SIGNATURES = {
    ".gpkg": ("GeoPackage", b"SQLite format 3\x00"),
    ".shp": ("Shapefile", b"\x00\x00\x27\x0a"),
    ".fgb": ("FlatGeobuf", b"fgb\x03"),
}
_SHAPEFILE_TEXT_BYTES = 254


def read(path: Path, layer: str | None = None) -> list[Layer]:
    """The layer named, or the only one. The two layers of our own mixed results are read together."""
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    name, signature = SIGNATURES[path.suffix.lower()]
    check_size(path)
    with path.open("rb") as file:
        if file.read(len(signature)) != signature:
            raise LabelError(f"{path} is not a {name}, whatever its suffix says. Export it again.")
    if name == "Shapefile" and not any(path.with_suffix(suffix).exists() for suffix in (".dbf", ".DBF")):
        raise LabelError(f"{path} has no .dbf beside it, which holds its fields. Copy all of its files.")
    try:
        names = [str(name) for name, shape in pyogrio.list_layers(path) if shape is not None]
        return [_read_layer(path, name) for name in _choose(path, names, layer)]
    except (DataLayerError, DataSourceError, ValueError, shapely.errors.GEOSException) as error:
        raise LabelError(f"{path} can't be read as a {name}: {cause(error)}. Export it again.") from error
    except UnboundLocalError as error:  # pyogrio's way of failing to decode a CRS.
        raise LabelError(f"{path} states its CRS in text that is not UTF-8. Export it again.") from error


def _choose(path: Path, names: list[str], layer: str | None) -> list[str]:
    if not names:
        raise LabelError(f"{path} has no layer of shapes. Check the path.")
    if layer is not None:
        if chosen := [name for name in names if name.casefold() == layer.casefold()]:
            return chosen[:1]
        raise LabelError(f"{path} has no layer {layer}. Pass --layer one of: {', '.join(names)}.")
    if len(names) > 1 and set(names) != {geopackage.LAYER, geopackage.PIXEL_LAYER}:
        raise LabelError(f"{path} has several layers. Pass --layer one of: {', '.join(names)}.")
    return names


def _read_layer(path: Path, name: str) -> Layer:
    from pyogrio.raw import read

    meta, _, blobs, columns = read(path, layer=name, force_2d=True, datetime_as_string=True)
    crs = meta["crs"]
    if crs and (crs.startswith(("LOCAL_CS", "ENGCRS")) or "Undefined geographic SRS" in crs):
        crs = None
    lists = {str(field): column.tolist() for field, column in zip(meta["fields"], columns, strict=True)}
    return Layer(shapely.from_wkb(blobs, on_invalid="fix"), lists, crs)


def write_shapefile(path: Path, results: Results) -> None:
    texts = [*results.names, *(scene.name for scene in results.scenes)]
    if long := [text for text in texts if len(text.encode()) > _SHAPEFILE_TEXT_BYTES]:
        raise OutputError(f"A Shapefile would cut short the name {long[0][:40]}... Write a .gpkg.")
    shape = "Point" if results.kind == "points" else "Polygon"
    _write(path, results, driver="ESRI Shapefile", geometry_type=shape, encoding="UTF-8")


def write_flatgeobuf(path: Path, results: Results) -> None:
    _write(path, results, driver="FlatGeobuf", geometry_type=features.geometry_type(results))


def _write(path: Path, results: Results, **options: Any) -> None:
    from pyogrio.errors import DataLayerError, DataSourceError
    from pyogrio.raw import write

    crs = features.shared_crs(results.scenes)
    blobs, columns = features.whole_layer(results, crs)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            write(path, blobs, list(columns.values()), np.array(list(columns)), crs=crs, **options)
    except (DataLayerError, DataSourceError) as error:
        raise OutputError(f"{path.name} can't be written: {error}") from error
