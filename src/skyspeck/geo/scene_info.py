"""A scene's metadata, which is known without reading its pixels."""

from dataclasses import dataclass, field
from typing import NamedTuple

from skyspeck.core.objects import Objects
from skyspeck.geo.transforms import Georeference


@dataclass(frozen=True)
class SceneInfo:
    """A scene's name, size, georeference and date.

    Attributes:
        name: The path by which results know the image: relative to the folder given, with `/`.
        gsd: Ground sample distance in metres per pixel, from the georeference, a drone's tags or `--gsd`.
        date: The time of acquisition in ISO 8601, as precisely as it is known.
        camera: Longitude and latitude of the camera, from EXIF.
        location: The path or URL that it was opened by. A URL may hold secrets, so this is never shown.
        placement: Roughly where a drone frame with no georeference lies. See `geo.placement`.
        estimated_gsd: Whether `gsd` comes from a drone's tags.
        band_names: The bands' descriptions, such as "nir", if each has its own.
        found_gsd: For an image with no `gsd`, the one that detection took from the sizes of its objects.
    """

    name: str
    width: int
    height: int
    bands: int = 3
    dtype: str = "uint8"
    georeference: Georeference | None = None
    gsd: float | None = None
    date: str | None = None
    camera: tuple[float, float] | None = None
    location: str | None = field(default=None, repr=False, compare=False)
    # Stored journals hold a checksum of the repr, so it can gain no field.
    placement: Georeference | None = field(default=None, repr=False)
    estimated_gsd: bool = field(default=False, repr=False)
    band_names: tuple[str, ...] | None = field(default=None, repr=False)
    found_gsd: float | None = field(default=None, repr=False, compare=False)


class SceneObjects(NamedTuple):
    """A scene and its objects, in that scene's pixel coordinates."""

    scene: SceneInfo
    objects: Objects


class Region(NamedTuple):
    """A rectangle of whole pixels."""

    x: int
    y: int
    width: int
    height: int
