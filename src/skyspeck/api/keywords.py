"""The types of the public functions' arguments, and the keywords that several of them share.

The protocols stand for other libraries' classes, which are too slow to import and may not be installed.
"""

from collections.abc import Collection, Sequence
from os import PathLike
from typing import Any, Literal, Protocol, TypedDict, runtime_checkable


@runtime_checkable
class NumpyArray(Protocol):
    def __array__(self) -> Any: ...
    def tobytes(self) -> bytes: ...


@runtime_checkable
class PilImage(Protocol):
    def getbands(self) -> Any: ...


@runtime_checkable
class RasterioDataset(Protocol):
    def read_masks(self) -> Any: ...


@runtime_checkable
class GeoDataFrame(Protocol):
    def to_crs(self, crs: Any) -> Any: ...


@runtime_checkable
class ShapelyGeometry(Protocol):
    def buffer(self, distance: float) -> Any: ...


@runtime_checkable
class FoundObjects(Protocol):
    def to_geopandas(self) -> Any: ...
    def save(self, path: Any) -> Any: ...


@runtime_checkable
class FoundInImage(FoundObjects, Protocol):
    def plot(self) -> Any: ...


PathArg = str | PathLike
"""A `Model` and a `Trained` are paths too."""
ImageArg = PathArg | NumpyArray | PilImage | RasterioDataset
LabelsArg = PathArg | GeoDataFrame | FoundObjects | Collection[FoundInImage]
"""A `Collection` is one value in parts, and a `Sequence` is several values, as of a repeated option."""
AreaArg = PathArg | GeoDataFrame | ShapelyGeometry | Collection[ShapelyGeometry] | Collection[float]

TYPE_NAMES: dict[Any, str] = {
    PathLike: "a path",
    NumpyArray: "a numpy array",
    PilImage: "a PIL image",
    RasterioDataset: "a rasterio dataset",
    GeoDataFrame: "a GeoDataFrame",
    ShapelyGeometry: "a shapely geometry",
    FoundObjects: "a result of detect",
    Collection[FoundInImage]: "a result of detect",
    Collection[ShapelyGeometry]: "a list of shapely geometries",
    Collection[float]: "four numbers",
    bool: "True or False",
    int: "a whole number",
    float: "a number",
}
"""What an error calls each type."""


class ImageKeywords(TypedDict, total=False):
    """The keywords that become an `ImageOptions`."""

    aoi: AreaArg | None
    bands: Sequence[int] | None
    gsd: float | None


class LabelKeywords(ImageKeywords, total=False):
    """The keywords that become a `LabelOptions`."""

    images: ImageArg | Sequence[ImageArg] | None
    layer: str | None
    class_field: str | None
    merge_classes: str | Sequence[str] | None
    boxes: Literal["upright", "oriented", "points"] | None


HELP = {
    "aoi": "A file of polygons, or xmin,ymin,xmax,ymax. Only what it covers is read.",
    "bands": "The bands to read, counted from 1. The default is all, or those that the model was trained on.",
    "gsd": "The imagery's metres per pixel, for files that don't state it.",
    "images": "Where the images are, if not near the labels.",
    "layer": "The layer to read, in a file with several.",
    "class_field": "The field or column that holds each label's class.",
    "merge_classes": "Classes to join, as vehicle=car,truck. A bare name joins all the others.",
    "boxes": "Read the labels as upright or oriented boxes, or as points. By default they stay as they are.",
    "allow_coarse": "Search imagery even if it is twice as coarse as a bundled model's limit, or more.",
    "device": "auto, cpu, cuda, cuda:N or mps.",
}
"""What an argument means, unless a function's own docstring says."""
