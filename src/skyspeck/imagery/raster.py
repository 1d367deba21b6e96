"""Scenes that GDAL reads."""

import os
from functools import cached_property
from typing import Any

import numpy as np
from rasterio.enums import Resampling

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region, SceneInfo
from skyspeck.imagery.blanks import equals_nodata, without_roofs
from skyspeck.imagery.handle import Handle, gdal_window
from skyspeck.imagery.layout import Layout
from skyspeck.imagery.scene import Scene, Window, make_window
from skyspeck.imagery.strips import Strips

_SEQUENTIAL = ("JPEG", "PNG", "WEBP")


class RasterScene(Scene):
    """A file, a URL or an open rasterio dataset. `open_scene` makes these."""

    def __init__(self, handle: Handle, layout: Layout, info: SceneInfo) -> None:
        self.info, self.rgb = info, layout.rgb
        self._handle, self._layout = handle, layout
        self._strips: Strips | None = None
        self._process: int | None = None

    def close(self) -> None:
        self._handle.close()
        if self._strips is not None:
            self._strips.close()
        self._strips = self._process = None

    def _read(self, region: Region) -> Window:
        return self._window(region, None)

    def _read_resampled(self, region: Region, size: tuple[int, int]) -> Window:
        shrink = min(region.width / size[0], region.height / size[1])
        if shrink < 1.5 or shrink < 0.99 * self._first_overview:
            return super()._read_resampled(region, size)
        return self._window(region, size)

    def _window(self, region: Region, size: tuple[int, int] | None) -> Window:
        """A region as it is stored, or at `size` through an overview."""
        pixels, valid = self._unpack(self._stored(region, size), self._mask(region, size))
        nodata = self._layout.nodata
        if nodata and (blank := equals_nodata(pixels, nodata)) is not None:
            if self.info.dtype == "uint8" and set(nodata) == {255}:
                blank = without_roofs(blank, region, self.info, self._white_in)
            valid = ~blank if valid is None else valid & ~blank
        return make_window(pixels, valid)

    def _white_in(self, region: Region, size: tuple[int, int]) -> Array:
        stored = self._stored(region, None if size == region[2:] else size)
        white = equals_nodata(stored, self._layout.nodata or ())
        return np.zeros(stored.shape[:2], bool) if white is None else white

    @cached_property
    def _first_overview(self) -> float:
        """How much the largest overview is shrunk. A JPEG's are not area means, and nor are a palette's."""
        with self._handle.use() as dataset:
            if dataset.driver in _SEQUENTIAL or self._layout.palette is not None:
                return np.inf
            return min(dataset.overviews(self._layout.indexes[0]), default=np.inf)

    def _stored(self, region: Region, size: tuple[int, int] | None) -> Array:
        with self._handle.use() as dataset:
            # A forked child must not share its parent's temporary file.
            if self._process != os.getpid():
                self._process, self._strips = os.getpid(), self._plan_strips(dataset)
            whole = region == (0, 0, self.info.width, self.info.height)
            if self._strips is None or whole or size:
                return self._decode(region, size)
            return self._strips.read(region)

    def _plan_strips(self, dataset: Any) -> Strips | None:
        rows, columns = dataset.block_shapes[0]
        packed_rows = dataset.driver == "GTiff" and dataset.compression and columns == dataset.width
        if dataset.driver not in _SEQUENTIAL and not packed_rows:
            return None
        shape = (dataset.height, dataset.width, len(self._layout.indexes))
        return Strips(self._decode, shape, self._stored_dtype(dataset), rows, self._handle.label)

    def _stored_dtype(self, dataset: Any) -> str:
        return self._layout.dtype if self._layout.palette is None else dataset.dtypes[0]

    def _decode(self, region: Region, size: tuple[int, int] | None = None) -> Array:
        """(height, width, stored bands). GDAL writes through the transposed view, so nothing is copied."""
        width, height = size or region[2:]
        indexes = self._layout.indexes
        with self._handle.use() as dataset:
            stored = np.empty((height, width, len(indexes)), self._stored_dtype(dataset))
            planes = stored.transpose(2, 0, 1)
            # rasterio reads several bands at once only if they are of one type, which a VRT's need not be.
            step = len(indexes) if len(set(dataset.dtypes)) == 1 else 1
            for first in range(0, len(indexes), step):
                part = slice(first, first + step)
                dataset.read(
                    indexes[part], out=planes[part], window=gdal_window(region), resampling=Resampling.average
                )
        return stored

    def _mask(self, region: Region, size: tuple[int, int] | None = None) -> Array | None:
        if not self._layout.masked:
            return None
        with self._handle.use() as dataset:
            return dataset.read_masks(1, window=gdal_window(region), out_shape=size and size[::-1]) > 0

    def _unpack(self, stored: Array, valid: Array | None) -> tuple[Array, Array | None]:
        """The window's bands, with the palette looked up and alpha moved into the mask."""
        if self._layout.palette is not None:
            stored = self._layout.palette.take(stored[..., 0], axis=0, mode="clip")
        if not self._layout.alpha:
            return stored, valid
        shown = stored[..., -1] > 0
        return np.ascontiguousarray(stored[..., :-1]), shown if valid is None else valid & shown
