"""Finding the pixels that were imaged, in files whose collars are not declared as nodata."""

import math
from collections.abc import Iterator

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.threads import cores, thread_map
from skyspeck.geo.scene_info import Region
from skyspeck.imagery.nodata import MAX_SATURATED_LENGTH, equals_fill, exclude_saturated
from skyspeck.imagery.scene import Scene, grid, slices

_PIECE_SIZE = 1024


def imaged_mask(scene: Scene, region: Region, size: tuple[int, int]) -> Array:
    """Return a region's (height, width) mask at `size`: False at nodata and on a black or white collar."""
    valid, fill = np.ones(size[::-1], bool), np.zeros(size[::-1], bool)
    pieces = list(_pieces(scene, region, size))

    def mark(piece: tuple[Region, Region]) -> None:
        source, target = piece
        window = scene.read(source, target[2:])
        if window.valid is not None:
            valid[slices(target)] = window.valid
        if (shown := valid[slices(target)]).any():
            fill[slices(target)] = shown & equals_fill(window.pixels)

    list(thread_map(mark, pieces, min(cores(), len(pieces))))
    if fill.any():
        valid &= ~exclude_saturated(
            fill,
            region,
            scene.info,
            lambda *wider: equals_fill(scene.read(*wider).pixels),
            MAX_SATURATED_LENGTH,
        )
    return valid


def _pieces(scene: Scene, region: Region, size: tuple[int, int]) -> Iterator[tuple[Region, Region]]:
    """Cut a region that must be read in full, and yield each piece with its place in a copy at `size`.

    Most pieces are all data or all nodata, and those shrink several times as fast as a mixture.
    """
    whole, sx, sy = Region(0, 0, *size), region.width / size[0], region.height / size[1]
    if not 1 < min(sx, sy) < scene.first_overview:
        yield region, whole
        return
    for target in grid(whole, math.ceil(_PIECE_SIZE / sx), math.ceil(_PIECE_SIZE / sy)):
        x, y = round(target.x * sx), round(target.y * sy)
        right, bottom = round((target.x + target.width) * sx), round((target.y + target.height) * sy)
        yield Region(region.x + x, region.y + y, right - x, bottom - y), target
