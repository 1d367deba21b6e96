"""The range of a scene's values, from a bounded sample of its valid pixels."""

from functools import reduce

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region
from skyspeck.imagery.scene import Scene

_PATCH = 128
# Values that stand for nodata in files that don't say so.
_FILLERS = (0, -9999, -32768, -32767, 65535)


def sample_pixels(scene: Scene, most: int = 200_000) -> Array:
    """(N, bands) valid pixels from all over the scene. The same scene always gives the same ones."""
    most = max(1000, min(most, 4_000_000 // scene.info.bands))
    # A scene that is nearly all blank needs a closer look.
    for across in (6, 32):
        patches = _patches(scene.info.width, scene.info.height, across)
        sample = np.concatenate([_valid_pixels(scene, patch, 8 * most // len(patches)) for patch in patches])
        if len(sample) >= 1000 or len(patches) == 1:
            break
    return _thinned(sample, most)


def _patches(width: int, height: int, across: int) -> list[Region]:
    if width * height <= 1 << 20:
        return [Region(0, 0, width, height)]

    def starts(length: int) -> list[int]:
        count = max(1, min(across, length // _PATCH))
        return [max(0, int((index + 0.5) * length / count) - _PATCH // 2) for index in range(count)]

    size = min(_PATCH, width), min(_PATCH, height)
    return [Region(x, y, *size) for y in starts(height) for x in starts(width)]


def _valid_pixels(scene: Scene, region: Region, most: int) -> Array:
    window = scene.read(region)
    pixels = (
        window.pixels.reshape(-1, scene.info.bands) if window.valid is None else window.pixels[window.valid]
    )
    pixels = _thinned(pixels, max(most, 64))
    bands = np.ascontiguousarray(pixels.T)
    unfit = reduce(np.logical_or, (bands[0] == filler for filler in _FILLERS)) & (bands == bands[0]).all(
        axis=0
    )
    if pixels.dtype.kind == "f":
        unfit |= ~(np.abs(bands) < 1e30).all(axis=0)
    return pixels.compress(~unfit, axis=0) if unfit.any() else pixels


def _thinned(pixels: Array, most: int) -> Array:
    if len(pixels) <= most:
        return pixels
    return pixels.take(np.random.default_rng(0).integers(len(pixels), size=most), axis=0)


def value_range(sample: Array) -> tuple[Array, Array]:
    """For each column, the 0.1th and 99.9th percentiles of the values that are not wildly out of line."""
    lows, highs = [], []
    # One sort in the values' own type is quicker than finding each percentile among floats.
    for column in np.sort(np.ascontiguousarray(sample.T), axis=1).astype(np.float64):
        bottom, top = _percentiles(column, 2, 98)
        reach = 20 * max(top - bottom, abs(top)) or np.inf
        usual = column[column.searchsorted(bottom - reach) : column.searchsorted(top + reach, "right")]
        low, high = _percentiles(usual, 0.1, 99.9)
        if low == high:
            low, high = column.min(), column.max()
        lows.append(low)
        highs.append(high if high > low else low + (abs(low) or 1.0))
    return np.array(lows), np.array(highs)


def _percentiles(ordered: Array, *percents: float) -> Array:
    below, part = np.divmod(np.multiply(percents, (len(ordered) - 1) / 100), 1)
    low, high = (ordered.take(below.astype(int) + step, mode="clip") for step in (0, 1))
    return low + part * (high - low)
