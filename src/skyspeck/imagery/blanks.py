"""Telling ground that was not imaged from ground that only looks that way."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region, SceneInfo
from skyspeck.imagery.scene import grid, padded, slices

# In pixels: saturated patches at least this long are blank, within a scene and at its edge.
LONGEST_ROOF, LONGEST_ROOF_AT_EDGE = 512, 64


def alpha_probes(width: int, height: int) -> Iterator[Region]:
    """Where to look at a band that may be alpha: spread over the scene, from the top down."""
    side = 128
    for row in grid(Region(0, 0, width, height), width, max(side, height // 8)):
        for cell in grid(row, max(side, width // 8), row.height):
            yield cell._replace(width=min(side, cell.width), height=min(side, cell.height))


def is_alpha(samples: Iterable[Array]) -> bool:
    """Whether a band is mostly opaque wherever it is not clear. Near-infrared is graded."""
    shown = opaque = 0
    for sample in samples:
        shown += int(np.count_nonzero(sample))
        opaque += int(np.count_nonzero((sample == 255) | (sample == 65535)))
        if shown >= 30_000:
            break
    return opaque >= shown / 4


def equals_nodata(pixels: Array, nodata: Sequence[float]) -> Array | None:
    """Where every band holds its nodata value, or None if that is nowhere."""
    height, width, bands = pixels.shape
    if len(set(nodata)) == 1:
        same = _equal(pixels, nodata[0]).reshape(-1)
    else:
        same = np.stack([_equal(pixels[..., band], value) for band, value in enumerate(nodata)], -1).ravel()
    if not same.any():
        return None
    if same.all():
        return np.ones((height, width), bool)
    # Shifted along the flat array, since numpy is slow along a short last axis.
    length = len(same) - bands + 1
    blank = reduce(np.logical_and, (same[band : band + length] for band in range(bands)))[::bands].copy()
    return blank.reshape(height, width) if blank.any() else None


def _equal(values: Array, nodata: float) -> Array:
    if values.dtype.kind == "f":
        # Files often round the lowest float32 when they state it.
        return values < -1e38 if nodata < -1e38 else values == nodata
    # Against a float, every value would be widened to one first.
    return values == (int(nodata) if float(nodata).is_integer() else nodata)


def without_roofs(
    white: Array, region: Region, info: SceneInfo, white_in: Callable[[Region, tuple[int, int]], Array]
) -> Array:
    """Those white pixels of a region that are blank, where white is both nodata and saturation.

    `white` may be shrunk. A patch is judged whole, so that the answer does not depend on the region:
    `white_in(region, size)` looks beyond it.
    """
    blank, unsure = _long_patches(white, region, info)
    if not unsure:
        return blank
    (height, width), (wider, inner) = white.shape, padded(region, LONGEST_ROOF, info)
    sx, sy = width / region.width, height / region.height
    x, y = round(inner.x * sx), round(inner.y * sy)
    size = max(round(wider.width * sx), x + width), max(round(wider.height * sy), y + height)
    return white & _long_patches(white_in(wider, size), wider, info)[0][slices(Region(x, y, width, height))]


def _long_patches(white: Array, region: Region, info: SceneInfo) -> tuple[Array, bool]:
    """The patches too long to be roofs, and whether any other runs out of the region."""
    import cv2

    _, labels, stats, _ = cv2.connectedComponentsWithStats(white.view(np.uint8), connectivity=4)
    start, extent, size = stats[1:, :2], stats[1:, 2:4], white.shape[::-1]  # (patches, x and y)
    at_border = np.hstack([start == 0, start + extent == size])  # (patches, 4 sides)
    x, y, width, height = region
    is_edge = np.array([x == 0, y == 0, x + width == info.width, y + height == info.height])
    edge_limit = min(LONGEST_ROOF_AT_EDGE, info.width, info.height)
    limits = np.where((at_border & is_edge).any(axis=1), edge_limit, LONGEST_ROOF)
    long = (extent * np.divide((width, height), size)).max(axis=1) >= limits
    return np.append(False, long).take(np.asarray(labels, np.int32)), bool(
        (at_border & ~is_edge)[~long].any()
    )
