"""Scenes that GDAL reads."""

import mmap
import os
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, Resampling

from skyspeck.core.errors import ImageError
from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region, SceneInfo
from skyspeck.imagery.blanks import equals_nodata, without_roofs
from skyspeck.imagery.handle import Handle, gdal_window
from skyspeck.imagery.layout import Layout
from skyspeck.imagery.scene import Scene, Window, make_window
from skyspeck.imagery.strips import Strips

_SMALL_SCENE = 1 << 22
_SEQUENTIAL = ("JPEG", "PNG", "WEBP")
_HARMLESS_JPEG_WARNINGS = ("extraneous bytes", "Invalid SOS", "JFIF revision", "Adobe color transform")


class RasterScene(Scene):
    """A file, a URL or an open rasterio dataset. `open_scene` makes these."""

    def __init__(self, handle: Handle, layout: Layout, info: SceneInfo) -> None:
        self.info, self.rgb = info, layout.rgb
        self._handle, self._layout = handle, layout
        self._strips: Strips | None = None
        self._process: int | None = None

    def with_alpha(self) -> Scene | None:
        layout = self._layout
        if not layout.alpha or layout.palette is not None or layout.chosen:
            return None
        nodata = layout.nodata and (*layout.nodata, layout.nodata[-1])
        layout = replace(layout, bands=layout.bands + 1, alpha=False, nodata=nodata)
        return RasterScene(self._handle, layout, replace(self.info, bands=layout.bands))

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
        """How much the largest overview is shrunk, or infinity if none can be trusted."""
        with self._handle.use() as dataset:
            # A JPEG's may be its thumbnail, and a palette's indices can't be averaged.
            if dataset.driver in _SEQUENTIAL or self._layout.palette is not None:
                return np.inf
            # GDAL would weigh the other bands by imagery that is tagged as alpha.
            if ColorInterp.alpha in dataset.colorinterp and not self._layout.alpha:
                return np.inf
            return min(dataset.overviews(self._layout.indexes[0]), default=np.inf)

    def _stored(self, region: Region, size: tuple[int, int] | None) -> Array:
        with self._handle.lock:
            # A forked child must not share its parent's temporary file.
            if self._process != os.getpid():
                self._strips, self._process = self._prepare(), os.getpid()
            whole = region == (0, 0, self.info.width, self.info.height)
            if self._strips is None or whole or size:
                return self._decode(region, size)
            return self._strips.read(region)

    def _prepare(self) -> Strips | None:
        """Choose how to read the file, by how it is stored."""
        with self._handle.use() as dataset:
            rows, columns = dataset.block_shapes[0]
            stored = replace(self.info, bands=len(self._layout.indexes), dtype=self._stored_dtype(dataset))
            if dataset.driver == "JPEG":
                # Where data is missing, libjpeg only warns and paints grey.
                self._handle.configure(GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE")
            if dataset.driver in _SEQUENTIAL:
                return Strips(self._decode, stored, rows, sequential=True)
            if dataset.driver != "GTiff":
                return None
            path, large = self._handle.path, stored.width * stored.height > _SMALL_SCENE
            if large and path and not dataset.compression and _tiff_is_whole(dataset, path):
                # Reopened so, it skips the block cache, but would not notice a file that ends early.
                self._handle.configure(GTIFF_DIRECT_IO="YES")
                self._handle.close()
            elif columns == dataset.width:
                # GDAL presents a file of one packed strip as many rows, with no offsets of their own.
                single = dataset.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1) is None
                return Strips(self._decode, stored, rows, single and bool(dataset.compression))
        return None

    def _stored_dtype(self, dataset: Any) -> str:
        return self._layout.dtype if self._layout.palette is None else dataset.dtypes[0]

    def _decode(self, region: Region, size: tuple[int, int] | None = None) -> Array:
        try:
            return self._interleaved(region, size)
        except ImageError as error:
            # Only a file's first warning is reported, so a harmless one could hide an early end.
            harmless = any(warning in str(error) for warning in _HARMLESS_JPEG_WARNINGS)
            if not (harmless and self._handle.path and _jpeg_is_whole(self._handle.path)):
                raise
        self._handle.configure(GDAL_ERROR_ON_LIBJPEG_WARNING=None)
        return self._interleaved(region, size)

    def _interleaved(self, region: Region, size: tuple[int, int] | None) -> Array:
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


def _jpeg_is_whole(path: Path) -> bool:
    """Whether the marker that ends an image follows the last one that starts a scan."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.rfind(b"\xff\xd9") > data.rfind(b"\xff\xda")


def _tiff_is_whole(dataset: Any, path: Path) -> bool:
    """Whether an unpacked TIFF is long enough for all its pixels, and holds its last block."""
    rows, columns = dataset.block_shapes[0]
    last = f"{(dataset.width - 1) // columns}_{(dataset.height - 1) // rows}"
    items = (
        ("BLOCK_OFFSET_0_0", 1),
        (f"BLOCK_OFFSET_{last}", dataset.count),
        (f"BLOCK_SIZE_{last}", dataset.count),
    )
    first, offset, length = (int(dataset.get_tag_item(item, "TIFF", band) or 0) for item, band in items)
    pixels = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    return (
        bool(first and offset)
        and path.is_file()
        and max(first + pixels, offset + length) <= path.stat().st_size
    )
