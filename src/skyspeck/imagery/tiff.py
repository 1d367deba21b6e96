"""The commonest kinds of TIFF tile, decoded straight from the file.

GDAL takes each tile apart into bands and puts it together again, which adds a third to inflating it.
"""

import sys
import threading
from pathlib import Path
from typing import Any

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region
from skyspeck.imagery.blocks import Decode
from skyspeck.imagery.handle import Handle
from skyspeck.imagery.jpeg import decode_jpeg
from skyspeck.imagery.resizing import take_bands

_PLACES_AT_ONCE = 32
_JPEG_COLOURS = {("JPEG", 1): "Gray", ("JPEG", 3): "RGB", ("YCbCr JPEG", 3): "YCbCr"}


def has_plain_tiles(dataset: Any) -> bool:
    """Whether a tiled TIFF's pixels are stored as GDAL gives them, and packed in a way that `Tiles` knows."""
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    apart = dataset.count > 1 and structure.get("INTERLEAVE") != "PIXEL"
    if apart or "NBITS" in dataset.tags(1, ns="IMAGE_STRUCTURE"):
        return False
    if (structure.get("COMPRESSION"), dataset.count) in _JPEG_COLOURS:
        return dataset.dtypes[0] == "uint8"
    return (
        structure.get("COMPRESSION") in (None, "DEFLATE")
        and structure.get("PREDICTOR", "1") in ("1", "2" if dataset.compression else "1")
        and "SOURCE_COLOR_SPACE" not in structure
    )


class Tiles:
    """A file's tiles, for any thread. One that is at all odd is left to GDAL, to decode or to refuse."""

    def __init__(self, handle: Handle, dataset: Any, indexes: tuple[int, ...], fallback: Decode) -> None:
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        self._handle, self._fallback, self._picks = handle, fallback, [index - 1 for index in indexes]
        self._shape, self._dtype = (*dataset.block_shapes[0], dataset.count), np.dtype(dataset.dtypes[0])
        self._bytes = int(np.prod(self._shape)) * self._dtype.itemsize
        self._compression, self._differences = structure.get("COMPRESSION"), structure.get("PREDICTOR") == "2"
        self._colours = _JPEG_COLOURS.get((self._compression, dataset.count))
        self._tables = bytes.fromhex((self._colours and dataset.get_tag_item("JPEGTABLES", "TIFF", 1)) or "")
        self._across = -(-dataset.width // self._shape[1])
        self._places: dict[tuple[int, int], Array] = {}
        self._unwritten: dict[tuple[int, int], Array] = {}
        self._lock = threading.Lock()
        self._file = handle.open_file()
        self._swapped = self._fetch(0, 2) != (b"II" if sys.byteorder == "little" else b"MM")

    def decode(self, region: Region) -> Array:
        """The tile that `region` is."""
        offset, length = self._place(region.x // self._shape[1], region.y // self._shape[0])
        if not offset:
            if region[2:] not in self._unwritten:
                self._unwritten[region[2:]] = self._fallback(region)
            return self._unwritten[region[2:]]
        pixels = self._unpack(self._fetch(offset, length)) if length < 2 * self._bytes + 4096 else None
        if pixels is None:
            return self._fallback(region)
        return take_bands(pixels[: region.height, : region.width], self._picks)

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _place(self, column: int, row: int) -> list[int]:
        first = column - column % _PLACES_AT_ONCE
        if (first, row) not in self._places:
            columns = range(first, min(first + _PLACES_AT_ONCE, self._across))
            with self._handle.use() as dataset:
                self._places[first, row] = np.array(
                    [_place(dataset, each, row) for each in columns], np.uint64
                )
        return self._places[first, row][column - first].tolist()

    def _fetch(self, offset: int, length: int) -> bytes:
        try:
            with self._lock:
                self._file.seek(offset)
                return self._file.read(length)
        except (OSError, ValueError, OverflowError):
            return b""

    def _unpack(self, data: bytes | bytearray) -> Array | None:
        if self._colours:
            # The tables are an image with no scan, so their end and the tile's start are left out.
            whole = self._tables[:-2] + data[2:] if self._tables else data
            return decode_jpeg(bytes(whole), self._shape, self._colours)
        if self._compression:
            import deflate

            try:
                data = deflate.zlib_decompress(data, self._bytes)
            except (deflate.DeflateError, ValueError):
                return None
        if len(data) != self._bytes:
            return None
        values = np.frombuffer(data, f"u{self._dtype.itemsize}").reshape(self._shape)
        if self._swapped:
            values = values.byteswap()
        if self._differences:
            values = values.cumsum(axis=1, dtype=values.dtype)
        return values.view(self._dtype)


def is_whole(dataset: Any, path: Path) -> bool:
    """Whether an unpacked TIFF is long enough for all its pixels, and holds its last block."""
    rows, columns = dataset.block_shapes[0]
    first, _ = _place(dataset, 0, 0)
    last, length = _place(
        dataset, (dataset.width - 1) // columns, (dataset.height - 1) // rows, dataset.count
    )
    pixels = dataset.width * dataset.height * dataset.count * np.dtype(dataset.dtypes[0]).itemsize
    return (
        bool(first and last) and path.is_file() and max(first + pixels, last + length) <= path.stat().st_size
    )


def _place(dataset: Any, column: int, row: int, band: int = 1) -> list[int]:
    """A block's offset and length in the file. Both are 0 if it was never written."""
    items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
    return [int(dataset.get_tag_item(item, "TIFF", band) or 0) for item in items]
