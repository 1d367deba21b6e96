"""Measuring the range of values that a scene's land spans, whatever cloud, water or fill surrounds it.

Percentiles of all pixels describe whatever covers most of a scene, or is brightest. So:

1. Read a small scene whole, and sample a large one in a grid of patches.
2. Pick the reference blocks among them (see `reference_blocks`), which is also where objects are.
3. If there are few, as at sea, sample a denser grid, and then search the whole scene.
4. Take percentiles of the reference blocks' pixels, or of all valid pixels if there are next to none.
"""

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.geo.scene_info import Region
from skyspeck.imagery.nodata import equals_fill
from skyspeck.imagery.reference_blocks import BLOCK, block_statistics, is_reference, land_weights
from skyspeck.imagery.scene import Scene, grid

_PATCH = 128  # In pixels each way.
_PATCHES_ACROSS = (7, 20)  # The first grid, and the denser one.
_MAX_PIXELS_READ_WHOLE = 1 << 22
_MIN_BLOCKS = 4  # Reference blocks, to measure a range on.
_MIN_LAND_PATCHES = 8  # To trust a grid.


class ValueRange(NamedTuple):
    """The range of a scene's values, and a sample of them.

    Attributes:
        low, high: (bands,) the range of the land, or of all valid pixels if none was found.
        pixels: (N, bands) valid pixels in random order, without those far outside that range.
        has_land: Whether the range was measured on reference blocks.
    """

    low: Array
    high: Array
    pixels: Array
    has_land: bool


class _Sample(NamedTuple):
    """What some patches of a scene hold.

    Attributes:
        pixels: (N, bands) valid pixels from anywhere in them.
        blocks: (blocks, N, bands) pixels of their reference blocks.
        land_patches: How many patches have six or more reference blocks of strong contrast.
    """

    pixels: Array
    blocks: Array
    land_patches: int


_measured: WeakKeyDictionary[Scene, dict[bool, ValueRange | None]] = WeakKeyDictionary()


def measure_value_range(scene: Scene, thorough: bool = True) -> ValueRange | None:
    """Return a scene's value range, or None if it is all nodata. The result depends on its pixels alone.

    Unless `thorough`, step 3 is taken only if the sample is all nodata.
    """
    measured = _measured.setdefault(scene, {})
    if thorough not in measured:
        measured[thorough] = _range_of(_sample_scene(scene, thorough))
    return measured[thorough]


def robust_range(sample: Array) -> tuple[Array, Array]:
    """Return each band's 0.1th and 99.9th percentiles of (N, bands) values, once outliers are dropped."""
    lows, highs = [], []
    for band in np.sort(np.ascontiguousarray(sample.T), axis=1).astype(np.float64):
        bottom, top = _percentiles(band, 3, 97)
        margin = 2 * (top - bottom) or np.inf
        inliers = band[band.searchsorted(bottom - margin) : band.searchsorted(top + margin, "right")]
        low, high = _percentiles(inliers, 0.1, 99.9)
        if low == high:
            low, high = band.min(), band.max()
        lows.append(low)
        highs.append(high if high > low else low + (abs(low) or 1.0))
    return np.array(lows), np.array(highs)


def _sample_scene(scene: Scene, thorough: bool) -> _Sample:
    """Sample ever more of a scene, until enough land is found (steps 1 to 3)."""
    whole = Region(0, 0, scene.info.width, scene.info.height)
    if whole.width * whole.height <= 8 * _MAX_PIXELS_READ_WHOLE // max(8, scene.info.bands):
        return _sample_patches(scene, [whole])
    for across in _PATCHES_ACROSS:
        sample = _sample_patches(scene, _patch_grid(whole, across))
        if sample.land_patches >= _MIN_LAND_PATCHES or (len(sample.pixels) and not thorough):
            return sample
    if not (patches := _search_for_land(scene, whole)):
        return sample
    land = _sample_patches(scene, patches)
    return land._replace(pixels=np.concatenate([sample.pixels, land.pixels]))


def _range_of(sample: _Sample) -> ValueRange | None:
    """Take a sample's percentiles (step 4)."""
    pixels, blocks, _ = sample
    if len(blocks) < _MIN_BLOCKS:
        return ValueRange(*robust_range(pixels), _shuffled(pixels), False) if len(pixels) else None
    reference = _subsample(blocks.reshape(-1, blocks.shape[2]), 200_000)
    is_fill = equals_fill(reference)  # Blocks on the edge of an undeclared collar hold some of it.
    low, high = robust_range(reference if is_fill.all() else reference[~is_fill])
    near = ((pixels >= 2 * low - high) & (pixels <= 2 * high - low)).all(axis=1)
    pixels = pixels[near] if near.any() else blocks[0]
    # A few blocks may miss the darkest and brightest land, so the other pixels can widen their range.
    slack, (bottom, top) = (high - low) * _MIN_BLOCKS / len(blocks), robust_range(pixels)
    low, high = np.clip(bottom, low - slack, low), np.clip(top, high, high + slack)
    return ValueRange(low, high, _shuffled(pixels), True)


def _patch_grid(whole: Region, across: int) -> list[Region]:
    """Spread up to `across` × `across` patches evenly over a scene."""

    def starts(length: int) -> list[int]:
        count = max(1, min(across, length // _PATCH))
        return [max(0, int((index + 0.5) * length / count) - _PATCH // 2) for index in range(count)]

    size = min(_PATCH, whole.width), min(_PATCH, whole.height)
    return [Region(x, y, *size) for y in starts(whole.height) for x in starts(whole.width)]


def _sample_patches(scene: Scene, patches: Sequence[Region]) -> _Sample:
    """Read the patches, and keep some of their valid pixels and their reference blocks."""
    bands, step = scene.info.bands, 2 if scene.info.bands <= 8 else 8
    pixels, blocks, statistics = [], [], []
    for patch in patches:
        window = scene.read(patch)
        valid = np.ones(window.pixels.shape[:2], bool) if window.valid is None else window.valid
        chosen = _subsample(np.flatnonzero(valid), min(200_000, 4_000_000 // bands) // len(patches))
        values = window.pixels.reshape(-1, bands)[chosen]
        pixels.append(values[~equals_fill(values)])
        measured, textured = block_statistics(window, scene.rgb)
        statistics.append(measured[textured])
        blocks.append(_block_pixels(window.pixels[::step, ::step], BLOCK // step, textured))
    measured = np.concatenate(statistics)
    reference, (_, _, high, contrast) = is_reference(measured), measured.T
    strong = reference & (contrast >= 0.2 * np.abs(high))  # Waves are textured too, but faintly.
    patch_of = np.repeat(np.arange(len(patches)), list(map(len, statistics)))
    land_patches = int((np.bincount(patch_of[strong]) >= 6).sum())
    return _Sample(np.concatenate(pixels), np.concatenate(blocks)[reference], land_patches)


def _block_pixels(pixels: Array, size: int, chosen: Array) -> Array:
    """Cut pixels into blocks, and return those in a (rows, columns) mask as (blocks, size², bands)."""
    (rows, columns), bands = chosen.shape, pixels.shape[2]
    blocks = pixels[: rows * size, : columns * size].reshape(rows, size, columns, size, bands).swapaxes(1, 2)
    return blocks[chosen].reshape(-1, size**2, bands)


def _search_for_land(scene: Scene, whole: Region) -> list[Region]:
    """Read the whole scene, and return up to 400 patches that have most land, from the top down."""
    # An overview serves, if the file has one: the patches themselves are then read in full.
    shrink = 4 if scene.first_overview <= 4 else 1
    statistics, origins = [], []
    for region in grid(whole, 2048 * shrink, 512 * shrink):
        window = scene.read(region, (max(1, region.width // shrink), max(1, region.height // shrink)))
        measured, textured = block_statistics(window, scene.rgb)
        statistics.append(measured[textured])
        origins.append((np.argwhere(textured) * BLOCK * shrink + (region.y, region.x)) // _PATCH * _PATCH)
    if not sum(map(len, origins)):
        return []
    corners, patch_of = np.unique(np.concatenate(origins), axis=0, return_inverse=True)
    weights = np.bincount(patch_of.ravel(), land_weights(np.concatenate(statistics))[0])
    order = np.argsort(-weights, kind="stable")[:400]
    best = corners[np.sort(order[weights[order] >= np.median(weights[order[:3]]) / 5])].tolist()
    return [Region(x, y, min(_PATCH, whole.width - x), min(_PATCH, whole.height - y)) for y, x in best]


def _subsample(values: Array, max_count: int) -> Array:
    if len(values) <= max_count:
        return values
    return values.take(np.random.default_rng(0).choice(len(values), max_count, replace=False), axis=0)


def _shuffled(pixels: Array) -> Array:
    return pixels[np.random.default_rng(0).permutation(len(pixels))[:50_000]]


def _percentiles(ordered: Array, *percents: float) -> Array:
    return ordered[np.rint(np.multiply(percents, (len(ordered) - 1) / 100)).astype(int)]
