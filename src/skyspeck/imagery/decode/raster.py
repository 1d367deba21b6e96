"""Scenes that GDAL reads."""

import os
from dataclasses import replace
from functools import cached_property

import numpy as np
from rasterio.enums import ColorInterp

from skyspeck.core.box_ops import Array
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.imagery.decode.band_layout import BandLayout
from skyspeck.imagery.decode.handle import GdalHandle, gdal_window
from skyspeck.imagery.decode.jpeg import JpegFormat
from skyspeck.imagery.decode.reader import SEQUENTIAL, PixelReader
from skyspeck.imagery.nodata import MAX_SATURATED_LENGTH, MAX_SHADOW_LENGTH, equals_nodata, exclude_saturated
from skyspeck.imagery.resample import take_bands
from skyspeck.imagery.scene import Scene, Window, make_window


class RasterScene(Scene):
    """A scene that GDAL reads from a file, a URL or an open rasterio dataset. `open_scene` makes these."""

    def __init__(
        self, handle: GdalHandle, layout: BandLayout, info: SceneInfo, jpeg: JpegFormat | None = None
    ) -> None:
        """`jpeg` is the format of a JPEG file, which is then read without GDAL."""
        self.info, self.rgb = info, layout.rgb
        self._handle, self._layout, self._jpeg = handle, layout, jpeg
        self._reader: PixelReader | None = None

    def with_alpha(self) -> Scene | None:
        layout = self._layout
        if not layout.alpha or layout.palette is not None or layout.chosen:
            return None
        nodata = layout.nodata and (*layout.nodata, layout.nodata[-1])
        layout = replace(layout, bands=layout.bands + 1, alpha=False, nodata=nodata)
        return RasterScene(self._handle, layout, replace(self.info, bands=layout.bands, band_names=None))

    def close(self) -> None:
        self._handle.close()
        reader, self._reader = self._reader, None
        if reader is not None:
            reader.close()

    def _read_resampled(self, region: Region, size: tuple[int, int]) -> Window:
        shrink = min(region.width / size[0], region.height / size[1])
        if shrink < 1.5 or shrink < 0.99 * self.first_overview:
            return super()._read_resampled(region, size)
        return self._read(region, size)

    def _read(self, region: Region, size: tuple[int, int] | None = None) -> Window:
        """Read a region at full resolution, or at `size` through an overview, and mark its nodata."""
        pixels, valid = self._pixels(region, size)
        if self._layout.masked:
            with self._handle.use() as dataset:
                shown = dataset.read_masks(1, window=gdal_window(region), out_shape=size and size[::-1]) > 0
            valid = shown if valid is None else valid & shown
        nodata = self._layout.nodata
        if nodata and (mask := equals_nodata(pixels, nodata)) is not None:
            # A sensor can record such values, so a small patch of them is shadow or saturation.
            if pixels.dtype.kind == "u" or not any(nodata):
                white = pixels.dtype.kind == "u" and set(nodata) == {np.iinfo(pixels.dtype).max}
                length = MAX_SATURATED_LENGTH if white else MAX_SHADOW_LENGTH
                mask = exclude_saturated(mask, region, self.info, self._nodata_in, length)
            valid = ~mask if valid is None else valid & ~mask
        return make_window(pixels, valid)

    def _nodata_in(self, region: Region, size: tuple[int, int]) -> Array:
        """Return the (height, width) mask of a region's nodata value, at `size`."""
        stored, _ = self._pixels(region, None if size == region[2:] else size)
        mask = equals_nodata(stored, self._layout.nodata or ())
        return np.zeros(stored.shape[:2], bool) if mask is None else mask

    @cached_property
    def first_overview(self) -> float:
        if self._jpeg:
            return np.inf
        with self._handle.use() as dataset:
            # A JPEG's may be its thumbnail, and a palette's indices can't be averaged.
            if dataset.driver in SEQUENTIAL or self._layout.palette is not None:
                return np.inf
            # GDAL would weigh the other bands by imagery that is tagged as alpha.
            if ColorInterp.alpha in dataset.colorinterp and not self._layout.alpha:
                return np.inf
            return min(dataset.overviews(self._layout.indexes[0]), default=np.inf)

    def _pixels(self, region: Region, size: tuple[int, int] | None) -> tuple[Array, Array | None]:
        """Decode a region and look up its palette. Return the window's bands, and where alpha is not 0."""
        with self._handle.lock:
            # A forked child must not share its parent's files and locks.
            if self._reader is None or self._reader.process != os.getpid():
                self._reader = PixelReader(self._handle, self._layout, self.info, self._jpeg)
            reader = self._reader
        stored = reader.through_gdal(region, size) if size else reader.read(region)
        if self._layout.palette is not None:
            stored = self._layout.palette.take(stored[..., 0], axis=0, mode="clip")
        if not self._layout.alpha:
            return stored, None
        opaque = np.ascontiguousarray(stored[..., -1]) > 0
        if not opaque.any():
            return np.zeros((*opaque.shape, self.info.bands), stored.dtype), opaque
        return take_bands(stored, range(self.info.bands)), opaque
