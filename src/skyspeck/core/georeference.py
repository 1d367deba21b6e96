"""Where a scene's pixels lie on the Earth."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from skyspeck.core import geometry
from skyspeck.core.errors import LabelError
from skyspeck.core.geometry import Array


@dataclass(frozen=True)
class Georeference:
    """An affine map `x = a·col + b·row + c, y = d·col + e·row + f`, into the CRS given as WKT."""

    transform: tuple[float, float, float, float, float, float]
    crs: str

    def to_map(self, points: Array) -> Array:
        """Pixel coordinates of shape (..., 2) in the scene's own CRS."""
        return geometry.apply_affine(np.reshape(self.transform, (2, 3)), points)

    def to_pixels(self, points: Array) -> Array:
        """The inverse of `to_map`."""
        forward = np.vstack([np.reshape(self.transform, (2, 3)), [0, 0, 1]])
        return geometry.apply_affine(np.linalg.inv(forward)[:2], points)

    def to_lonlat(self, points: Array) -> Array:
        """Pixel coordinates of shape (..., 2) as WGS 84 longitude and latitude."""
        return reproject(self.to_map(points), self.crs, "EPSG:4326")


def reproject(points: Array, source: str, target: str) -> Array:
    """Points of shape (..., 2) from one CRS to another, always as x then y."""
    return np.stack(_transformer(source, target).transform(points[..., 0], points[..., 1]), axis=-1)


@lru_cache(maxsize=256)
def _transformer(source: str, target: str) -> Any:
    from pyproj import Transformer
    from pyproj.exceptions import ProjError

    try:
        return Transformer.from_crs(source, target, always_xy=True)
    except ProjError as error:
        first, second = (crs.split('"')[1] if '"' in crs else crs[:80] for crs in (source, target))
        raise LabelError(
            f"Coordinates in {first!r} can't be brought into {second!r}. "
            "Give the file that states the faulty one its true CRS in a GIS."
        ) from error
