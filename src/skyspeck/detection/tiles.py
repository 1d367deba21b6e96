"""Overlapping tiles whose cores cover an image exactly once."""

import itertools
import math
from typing import NamedTuple

from skyspeck.core.scene_info import Region


class Tile(NamedTuple):
    """The pixels to read, and the part of them that this tile answers for."""

    region: Region
    core: Region


def round_up(value: float, multiple: int) -> int:
    return math.ceil(value / multiple) * multiple


def plan_tiles(
    width: int, height: int, tile: int, overlap: int, multiple: int = 1, *, fixed: bool = False
) -> list[Tile]:
    """Tiles of at most `tile` pixels a side that share at least `overlap`, in row-major order.

    They start on multiples of `multiple`, so that a network's cells fall on the same pixels in each.
    They are as small as their number allows, unless `fixed`, and once padded to that multiple they all
    have one shape, so that a runtime prepares for one.
    """
    rows, columns = (_spans(length, tile, overlap, multiple, fixed) for length in (height, width))
    return [
        Tile(Region(x, y, w, h), Region(core_x, core_y, core_w, core_h))
        for y, h, core_y, core_h in rows
        for x, w, core_x, core_w in columns
    ]


def _spans(length: int, tile: int, overlap: int, multiple: int, fixed: bool) -> list[tuple[int, ...]]:
    """Along one axis, each tile's start and size, then its core's."""
    whole, largest, shared = math.ceil(length / multiple), tile // multiple, math.ceil(overlap / multiple)
    if whole <= largest:
        return [(0, length, 0, length)]
    shared = min(shared, largest - 1)
    count = math.ceil((whole - shared) / (largest - shared))
    size = largest if fixed else math.ceil((whole - shared) / count) + shared
    starts = [number * (whole - size) // (count - 1) * multiple for number in range(count)]
    ends = [min(length, start + size * multiple) for start in starts]
    seams = [0, *((start + end) // 2 for start, end in zip(starts[1:], ends, strict=False)), length]
    return [
        (start, end - start, low, high - low)
        for start, end, (low, high) in zip(starts, ends, itertools.pairwise(seams), strict=True)
    ]
