"""Choosing the fastest way to decode a file, from its format and its block layout."""

import mmap
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import Resampling

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import ImageError
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.imagery.decode.band_layout import BandLayout
from skyspeck.imagery.decode.blocks import BlockCache, Decode
from skyspeck.imagery.decode.gdal_env import CACHE_BYTES
from skyspeck.imagery.decode.handle import GdalHandle, gdal_window
from skyspeck.imagery.decode.jpeg import (
    END_OF_IMAGE,
    START_OF_SCAN,
    JpegBlocks,
    JpegFormat,
    block_extent,
    jpeg_format,
    lacks_only_end,
)
from skyspeck.imagery.decode.strips import StripCache

# Drivers that can decode a row only after all the rows above it.
SEQUENTIAL = ("JPEG", "PNG", "WEBP")
# libjpeg's warnings that leave the pixels sound. The last is all that GDAL says of one about the header.
_HARMLESS_WARNINGS = ("extraneous bytes", "Invalid SOS", "JFIF revision", "Adobe color", "IReadBlock failed")
# Larger blocks are decoded one at a time, or memory would grow with the number of threads.
_MAX_PARALLEL_BYTES = 8 << 20
# GDAL's block cache needs no more where decoded blocks are cached outside it.
_SMALL_CACHE_BYTES = 16 << 20
# A call to GDAL has a cost of its own, so it is asked for at least this many pixels each way.
_GDAL_BLOCK = 512


class PixelReader:
    """Decodes regions of one file, for any thread of the process that made it."""

    def __init__(
        self, handle: GdalHandle, layout: BandLayout, info: SceneInfo, jpeg: JpegFormat | None
    ) -> None:
        """`jpeg` is the format of a JPEG file, if that is known. GDAL then opens it only if it is unusual."""
        self.process = os.getpid()
        self._handle, self._indexes = handle, layout.indexes
        self._cache: BlockCache | StripCache | None = None
        self._size = info.width, info.height
        self._stored = replace(info, bands=len(layout.indexes), dtype=layout.dtype)
        # `_part` and `_whole` are how to read a part of the scene, and all of it.
        if jpeg:
            self._set_driver("JPEG")
            self._part, self._whole = self._jpeg(jpeg)
            return
        with handle.use() as dataset:
            if layout.palette is not None:
                self._stored = replace(self._stored, dtype=dataset.dtypes[0])
            self._set_driver(dataset.driver)
            self._part, self._whole = self._choose(dataset, layout.masked)

    def read(self, region: Region) -> Array:
        """Return a region's (height, width, stored bands) pixels in a new array."""
        return (self._whole if region[2:] == self._size else self._part)(region)

    def through_gdal(self, region: Region, size: tuple[int, int] | None = None) -> Array:
        """Have GDAL decode a region at full resolution, or at `size` through an overview."""
        try:
            return self._handle.retrying(partial(self._interleaved, region, size))
        except ImageError as error:
            if self._driver == "JPEG" and _is_unended(error, self._handle):
                # If only the end marker is missing, every pixel is there. Otherwise this fails again.
                self._handle.append(END_OF_IMAGE)
            elif self._driver == "JPEG" and _is_harmless(error, self._handle.path):
                self._handle.reopen_with(GDAL_ERROR_ON_LIBJPEG_WARNING=None)
            else:
                raise
        return self._interleaved(region, size)

    def close(self) -> None:
        """Free the cached blocks."""
        # In a forked child, a lock may be held by a thread that is not there.
        if self.process == os.getpid():
            if self._cache:
                self._cache.close()
            # These refer back to the reader, and would keep their tables until a garbage collection.
            self._cache = None
            self._part = self._whole = self.through_gdal

    def _set_driver(self, driver: str) -> None:
        self._driver = driver
        if driver == "JPEG":
            # Where data is missing, libjpeg only warns and paints grey. It gives only its first warning,
            # which the open dataset may have spent on the header.
            self._handle.reopen_with(GDAL_ERROR_ON_LIBJPEG_WARNING="TRUE")

    def _choose(self, dataset: Any, masked: bool) -> tuple[Decode, Decode]:
        """Set the handle up for this file, and return how to decode a part of it and how to decode it all."""
        handle, gdal, width = self._handle, self.through_gdal, dataset.width
        (rows, columns), driver = dataset.block_shapes[0], dataset.driver
        pixel_bytes = dataset.count * np.dtype(dataset.dtypes[0]).itemsize
        small_blocks = handle.own_file and rows * columns * pixel_bytes <= _MAX_PARALLEL_BYTES
        if small_blocks and not masked and driver in ("GTiff", *SEQUENTIAL):
            handle.cache_bytes = _SMALL_CACHE_BYTES
        if jpeg := jpeg_format(handle, dataset):
            handle.parallel = small_blocks and jpeg.tiled
            return self._jpeg(jpeg)
        if driver in SEQUENTIAL:
            return self._strips(rows, sequential=True), gdal
        uncompressed = handle.own_file and driver == "GTiff" and not dataset.compression
        if uncompressed and _is_complete_tiff(dataset, handle.require_unchanged()):
            handle.reopen_with(GTIFF_DIRECT_IO="YES")
            handle.parallel = not (masked and columns == width)
            return self._direct, self._direct
        if driver == "GTiff" and columns == width:
            # GDAL presents a file of one compressed strip as many rows, with no offsets of their own.
            sequential = bool(dataset.compression) and not dataset.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1)
            # Each thread's dataset would decode all of a mask's strips.
            handle.parallel = small_blocks and not (sequential or masked)
            return self._strips(rows, sequential), gdal
        if not small_blocks or driver not in ("GTiff", "JP2OpenJPEG"):
            return gdal, gdal
        handle.parallel = True
        size = columns * max(1, _GDAL_BLOCK // columns), rows * max(1, _GDAL_BLOCK // rows)
        cached = self._cached(gdal, size)

        def read(region: Region) -> Array:
            with suppress(ImageError):
                return cached(region)
            return gdal(region)  # A block may span several tiles, and the damaged one may not be needed.

        return read, gdal

    def _jpeg(self, stored: JpegFormat) -> tuple[Decode, Decode]:
        decode = JpegBlocks(self._handle, stored, self._indexes, self.through_gdal).decode
        cached = self._cached(decode, stored.size, evict_early=stored.tiled)
        return cached, cached if stored.tiled else decode

    def _cached(self, decode: Decode, size: tuple[int, int], evict_early: bool = True) -> Decode:
        self._cache = BlockCache(decode, self._stored, size, CACHE_BYTES, evict_early)
        return self._cache.read

    def _strips(self, rows: int, sequential: bool) -> Decode:
        self._cache = StripCache(self.through_gdal, self._stored, rows, sequential)
        return self._cache.read

    def _direct(self, region: Region) -> Array:
        """Read an uncompressed TIFF by direct I/O, in which GDAL would not notice a truncated file."""
        stored = self.through_gdal(region)
        self._handle.require_unchanged()
        return stored

    def _interleaved(self, region: Region, size: tuple[int, int] | None) -> Array:
        """Read a region as (height, width, bands). GDAL writes through a transposed view, with no copy."""
        width, height = size or region[2:]
        indexes, window = self._indexes, gdal_window(region)
        stored = np.empty((height, width, len(indexes)), self._stored.dtype)
        planes = stored.transpose(2, 0, 1)
        with self._handle.use() as dataset:
            # rasterio reads several bands at once only if they are of one type, which a VRT's need not be.
            step = len(indexes) if len(set(dataset.dtypes)) == 1 else 1
            for first in range(0, len(indexes), step):
                part = slice(first, first + step)
                dataset.read(indexes[part], out=planes[part], window=window, resampling=Resampling.average)
        return stored


def _is_unended(warning: Exception, jpeg: GdalHandle) -> bool:
    """Return whether libjpeg ran out of a local file that may lack nothing but its end marker."""
    ran_out = jpeg.own_file and "end of JPEG file" in str(warning)
    return ran_out and lacks_only_end(jpeg.read_bytes(0, jpeg.require_unchanged()))


def _is_harmless(warning: Exception, jpeg: Path | None) -> bool:
    """Return whether libjpeg's warning about a local file leaves its pixels sound."""
    if not (jpeg and jpeg.is_file() and any(text in str(warning) for text in _HARMLESS_WARNINGS)):
        return False
    # Only the first warning is reported, so check that an end marker follows the last scan.
    with jpeg.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return data.rfind(END_OF_IMAGE) > data.rfind(START_OF_SCAN)


def _is_complete_tiff(dataset: Any, file_size: int) -> bool:
    """Return whether an uncompressed TIFF is long enough for all its pixels, and holds its last block."""
    rows, columns = dataset.block_shapes[0]
    first, _ = block_extent(dataset, 0, 0)
    last_column, last_row = (dataset.width - 1) // columns, (dataset.height - 1) // rows
    last, length = block_extent(dataset, last_column, last_row, dataset.count)
    pixels = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    return bool(first and last) and max(first + pixels, last + length) <= file_size
