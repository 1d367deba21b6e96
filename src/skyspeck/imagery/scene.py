"""`Scene`, the interface to an image whose pixels are read on demand, and operations on its windows."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.imagery.resample import area_weights, cast, resize

# A region of more values than this is shrunk a few rows at a time, and never read whole.
_MAX_VALUES_READ = 48 << 20


@dataclass(frozen=True)
class Window:
    """(height, width, bands) pixels, and a (height, width) mask that is False at nodata, if there is any."""

    pixels: Array
    valid: Array | None = None


class Scene:
    """An image of any size. `read` may be called from several threads.

    Attributes:
        rgb: Which bands, counted from 0, are red, green and blue, where that is known.
    """

    info: SceneInfo
    rgb: tuple[int, ...] | None = None

    @property
    def first_overview(self) -> float:
        """The downsampling factor of the finest overview, or infinity if none can be trusted."""
        return np.inf

    def read(self, region: Region | None = None, size: tuple[int, int] | None = None) -> Window:
        """Read a region of the scene, or all of it, resampled to `size` (width, height) if that is given.

        The pixels are contiguous, finite, and the caller's to change.
        """
        region = region or Region(0, 0, self.info.width, self.info.height)
        x, y, width, height = region
        if not (0 <= x < x + width <= self.info.width and 0 <= y < y + height <= self.info.height):
            raise ValueError(f"{region} is not inside {self.info.name}")
        if size is None or tuple(size) == (width, height):
            return self._read(region)
        return self._read_resampled(region, size)

    def _read(self, region: Region) -> Window:
        raise NotImplementedError

    def _read_resampled(self, region: Region, size: tuple[int, int]) -> Window:
        if region.width * region.height * self.info.bands > _MAX_VALUES_READ and size[1] < region.height:
            return _shrink_by_rows(self, region, size)
        return resample(self._read(region), size)

    def with_alpha(self) -> "Scene | None":
        """Return the same image with its alpha band read as imagery, or None if no band serves as a mask."""
        return None

    def close(self) -> None:
        """Release the file, if there is one. A later `read` opens it again, more quickly than at first."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class DerivedScene(Scene):
    """A view of another scene, which it closes when it is closed itself."""

    def __init__(self, source: Scene, info: SceneInfo) -> None:
        self.source, self.info, self.rgb = source, info, source.rgb

    @property
    def first_overview(self) -> float:
        return self.source.first_overview

    def close(self) -> None:
        self.source.close()


class ArrayScene(Scene):
    """Pixels in memory, of shape (height, width) or (height, width, bands). NaN is nodata."""

    def __init__(self, pixels: Array, info: SceneInfo | None = None, valid: Array | None = None) -> None:
        self.pixels, self.valid = np.atleast_3d(pixels), valid
        height, width, bands = self.pixels.shape
        self.info = info or SceneInfo("array", width, height, bands, pixels.dtype.name)
        self.rgb = (0, 1, 2) if bands in (3, 4) else None

    def _read(self, region: Region) -> Window:
        part = slices(region)
        return make_window(self.pixels[part].copy(), None if self.valid is None else self.valid[part].copy())


def slices(region: Region) -> tuple[slice, slice]:
    """Return the index of a region in an array of the whole scene."""
    return slice(region.y, region.y + region.height), slice(region.x, region.x + region.width)


def copy_overlap(source: Array, source_region: Region, target: Array, target_region: Region) -> None:
    """Copy the pixels that two overlapping regions share, from the array of one to that of the other."""
    x, y = source_region.x - target_region.x, source_region.y - target_region.y
    shared = source[max(-y, 0) : target_region.height - y, max(-x, 0) : target_region.width - x]
    target[max(y, 0) : y + source_region.height, max(x, 0) : x + source_region.width] = shared


def grid(region: Region, width: int, height: int) -> Iterator[Region]:
    """Cut a region into pieces of at most this size, row by row."""
    right, bottom = region.x + region.width, region.y + region.height
    for y in range(region.y, bottom, height):
        for x in range(region.x, right, width):
            yield Region(x, y, min(width, right - x), min(height, bottom - y))


def blocks_of(region: Region, width: int, height: int, info: SceneInfo) -> Iterator[Region]:
    """Yield the blocks that a region touches, of a scene that is cut into blocks of this size."""
    for y in range(region.y - region.y % height, region.y + region.height, height):
        for x in range(region.x - region.x % width, region.x + region.width, width):
            yield Region(x, y, min(width, info.width - x), min(height, info.height - y))


def clipped(region: Region, info: SceneInfo) -> Region:
    """Return the part of a region that is inside the scene."""
    left, top = max(region.x, 0), max(region.y, 0)
    right, bottom = min(region.x + region.width, info.width), min(region.y + region.height, info.height)
    return Region(left, top, right - left, bottom - top)


def padded(region: Region, margin: int, info: SceneInfo) -> tuple[Region, Region]:
    """Grow a region by a margin, within the scene. Also return the region relative to the result."""
    x, y, width, height = region
    wider = clipped(Region(x - margin, y - margin, width + 2 * margin, height + 2 * margin), info)
    return wider, Region(x - wider.x, y - wider.y, width, height)


def make_window(pixels: Array, valid: Array | None) -> Window:
    """Make a window in which NaN and infinity are nodata, and are overwritten with zero."""
    if pixels.dtype.kind == "f" and not (finite := np.isfinite(pixels)).all():
        pixels[~finite] = 0
        valid = np.logical_and(finite.all(axis=2), True if valid is None else valid)
    return Window(pixels, None if valid is None or valid.all() else valid)


def resample(window: Window, size: tuple[int, int]) -> Window:
    """Resample a window to `size` (width, height): area means when shrinking, bilinear when enlarging.

    Nodata pixels take no part, and a new pixel is nodata when they make up more than half of it.
    """
    if window.pixels.shape[1::-1] == tuple(size):
        return window
    if window.valid is None:
        return Window(resize(window.pixels, size))
    if not window.valid.any():
        shape = size[1], size[0], window.pixels.shape[2]
        return Window(np.zeros(shape, window.pixels.dtype), np.zeros(shape[:2], bool))
    return _from_weighted(resize(_weighted(window), size), window.pixels.dtype)


def _weighted(window: Window) -> Array:
    """Return (height, width, bands + 1) floats: the pixels with nodata zeroed, then their weight."""
    height, width, bands = window.pixels.shape
    result = np.ones((height, width, bands + 1), np.result_type(window.pixels.dtype, np.float32))
    valid = True if window.valid is None else window.valid[..., None]
    result[..., :bands] = np.where(valid, window.pixels, 0)
    result[..., bands:] = valid
    return result


def _from_weighted(weighted: Array, dtype: np.dtype) -> Window:
    weight = weighted[..., -1:]
    return make_window(cast(weighted[..., :-1] / np.maximum(weight, 1e-6), dtype), weight[..., 0] >= 0.5)


def _shrink_by_rows(scene: Scene, region: Region, size: tuple[int, int]) -> Window:
    """Shrink a large region to `size`, reading only a few rows at a time."""
    bands, dtype = scene.info.bands, np.dtype(scene.info.dtype)
    total = np.zeros((size[1], size[0], bands + 1), np.result_type(dtype, np.float32))
    for piece in grid(region, region.width, max(1, _MAX_VALUES_READ // (8 * region.width * bands))):
        window, narrow = scene.read(piece), (size[0], piece.height)
        if window.valid is None:
            rows = _weighted(Window(resize(window.pixels.astype(total.dtype), narrow)))
        else:
            rows = resize(_weighted(window), narrow)
        first, weights = area_weights(piece.y - region.y, piece.height, region.height / size[1], size[1])
        total[first : first + len(weights)] += np.tensordot(weights, rows, axes=1)
    return _from_weighted(total, dtype)
