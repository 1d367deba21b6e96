"""One crop pieced together from four."""

from collections.abc import Callable

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.objects import Objects
from skyspeck.sampling.crop import Crop

_GRID = 8
"""The joint falls on this grid, so that each piece has a whole size at other scales too."""


def mosaic(cut: Callable[[int, int], Crop], side: int, translation: float, rng: np.random.Generator) -> Crop:
    """Four results of `cut(width, height)`, meeting within `translation` of a side from the centre."""
    joint = side * (0.5 + rng.uniform(-translation, translation, 2))
    x, y = np.clip(np.rint(joint / _GRID).astype(int) * _GRID, _GRID, side - _GRID).tolist()
    places = [(0, 0, x, y), (x, 0, side - x, y), (0, y, x, side - y), (x, y, side - x, side - y)]
    pieces = [cut(width, height) for _, _, width, height in places]
    objects = [piece.objects.moved(*place[:2]) for piece, place in zip(pieces, places, strict=True)]
    sharp = [piece.sharp for piece in pieces if piece.sharp is not None]
    return Crop(
        _joined([piece.pixels for piece in pieces]),
        Objects.concatenate(objects),
        _joined([piece.labelled for piece in pieces]),
        _joined(sharp) if sharp else None,
    )


def _joined(quarters: list[Array]) -> Array:
    return np.vstack([np.hstack(quarters[:2]), np.hstack(quarters[2:])])
