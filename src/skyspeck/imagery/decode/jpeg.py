"""Local JPEG files and JPEG-compressed TIFF tiles, decoded by libjpeg-turbo through `simplejpeg`.

rasterio 1.4, the last for Python 3.11, has a libjpeg that is three times as slow. Later releases have
libjpeg-turbo themselves, so `simplejpeg` is installed only on Python 3.11. Whatever is damaged or
unusual is left to GDAL, to decode or to refuse.
"""

import re
import struct
from contextlib import suppress
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.geo.scene_info import Region
from skyspeck.imagery.decode.blocks import Decode
from skyspeck.imagery.decode.handle import GdalHandle
from skyspeck.imagery.resample import take_bands

_MAX_DECODED_BYTES = 320 << 20
# Each scan of a progressive file is a pass over the whole image. This is GDAL's limit too.
_MAX_SCANS = 100
START_OF_SCAN, END_OF_IMAGE = b"\xff\xda", b"\xff\xd9"
_START_OF_IMAGE = b"\xff\xd8"
_SCANS = re.compile(START_OF_SCAN)
# JFIF's header, quantisation and Huffman tables, the restart interval, and a comment.
_BARE_SEGMENTS = (0xFFE0, 0xFFDB, 0xFFC4, 0xFFDD, 0xFFFE)
# Baseline, extended and progressive.
_FRAME_HEADERS = (0xFFC0, 0xFFC1, 0xFFC2)
# The colour spaces of a JPEG file, by its number of bands.
_FILE_COLOURS = {1: ["Gray"], 3: ["RGB", "YCbCr"]}
# The colour space of a TIFF's tiles, by its compression and its number of bands.
_TIFF_COLOURS = {("JPEG", 1): "Gray", ("JPEG", 3): "RGB", ("YCbCr JPEG", 3): "YCbCr"}


class JpegFormat(NamedTuple):
    """How a file's JPEG streams are stored.

    Attributes:
        size: A block's width and height. A plain JPEG file is a single block.
        colours: The colour spaces that a stream may have.
        tables: The tables that a TIFF's tiles share.
    """

    size: tuple[int, int]
    bands: int
    colours: list[str]
    tiled: bool = False
    tables: bytes = b""

    @property
    def block_bytes(self) -> int:
        """The size of a decoded block."""
        return self.size[0] * self.size[1] * self.bands


def jpeg_format(handle: GdalHandle, dataset: Any) -> JpegFormat | None:
    """Return a dataset's format, or None if `JpegBlocks` can't decode it."""
    colours, tiled = _colour_spaces(dataset), dataset.driver == "GTiff"
    if not (colours and (dataset.dtypes[0], dataset.mode) == ("uint8", "r") and handle.is_file):
        return None
    height, width = dataset.block_shapes[0] if tiled else dataset.shape
    tables = bytes.fromhex((tiled and dataset.get_tag_item("JPEGTABLES", "TIFF", 1)) or "")
    return _if_decodable(JpegFormat((width, height), dataset.count, colours, tiled, tables))


def bare_jpeg_format(head: bytes) -> JpegFormat | None:
    """Return a file's format from its first bytes, if it is an 8-bit grey or colour JPEG with no metadata."""
    if not (head.startswith(_START_OF_IMAGE) and find_spec("simplejpeg")):
        return None
    import simplejpeg

    with suppress(ValueError, KeyError, struct.error):
        at = len(_START_OF_IMAGE)
        while not head.startswith(START_OF_SCAN, at):
            marker, length, precision = struct.unpack_from(">HHB", head, at)
            if marker not in _BARE_SEGMENTS and not (marker in _FRAME_HEADERS and precision == 8):
                return None
            at += 2 + length
        height, width, colours, _ = simplejpeg.decode_jpeg_header(head)
        for bands, allowed in _FILE_COLOURS.items():
            if colours in allowed:
                return _if_decodable(JpegFormat((width, height), bands, allowed))
    return None


def _if_decodable(stored: JpegFormat) -> JpegFormat | None:
    return stored if stored.block_bytes <= _MAX_DECODED_BYTES and find_spec("simplejpeg") else None


class JpegBlocks:
    """Decodes the JPEG streams of a file, on any thread."""

    def __init__(
        self, handle: GdalHandle, stored: JpegFormat, indexes: tuple[int, ...], fallback: Decode
    ) -> None:
        self._handle, self._fallback, self._picks = handle, fallback, [index - 1 for index in indexes]
        self._size, self._bands, self._colours, self._tiled, self._tables = stored
        self._block_bytes = stored.block_bytes
        self._extents: dict[int, Array] = {}

    def decode(self, block: Region) -> Array:
        """Return the (height, width, bands) pixels of one block."""
        import simplejpeg

        # simplejpeg raises ValueError for libjpeg's warnings too, and KeyError for an unusual subsampling.
        with suppress(OSError, ValueError, KeyError):
            data = self._stream(block)
            height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
            as_expected = (width, height) == self._size and colours in self._colours
            if as_expected and len(_SCANS.findall(data)) <= _MAX_SCANS:
                pixels = simplejpeg.decode_jpeg(data, "GRAY" if self._bands == 1 else "RGB")
                return take_bands(pixels[: block.height, : block.width], self._picks)
        return self._fallback(block)

    def _stream(self, block: Region) -> bytes:
        """Return a block's bytes as a complete JPEG, or none if it is missing or implausibly long."""
        offset, length = 0, self._handle.require_unchanged()
        if self._tiled:
            offset, length = self._row_extents(block.y // self._size[1])[block.x // self._size[0]].tolist()
        if not 0 < length < 2 * self._block_bytes + (1 << 20):
            return b""
        data = self._handle.read_bytes(offset, length)
        if not self._tiled and lacks_only_end(data):
            data += END_OF_IMAGE  # libjpeg still reports a scan that this cuts short.
        # The shared tables are a JPEG with no scan, so their end marker and the tile's start are left out.
        return self._tables[:-2] + data[2:] if self._tables else data

    def _row_extents(self, row: int) -> Array:
        """Return the (columns, 2) offset and length of each tile in a row."""
        if row not in self._extents:
            with self._handle.use() as dataset:
                columns = range(-(-dataset.width // self._size[0]))
                self._extents[row] = np.array([block_extent(dataset, x, row) for x in columns], np.uint64)
        return self._extents[row]


def lacks_only_end(data: bytes) -> bool:
    """Return whether a JPEG has no end marker, but has begun its last scan. libjpeg checks that it ends.

    Cut between two scans, a progressive file would decode without a warning, only less sharply.
    """
    if data.endswith(END_OF_IMAGE) or data.rfind(END_OF_IMAGE) > data.rfind(START_OF_SCAN):
        return False
    frame = data[max(data.rfind(bytes([0xFF, kind])) for kind in (0xC0, 0xC1, 0xC2)) :]
    coefficients = 0
    with suppress(IndexError, ValueError):
        for scan in _SCANS.finditer(frame):
            components = frame[scan.end() + 2]
            first, last, precision = frame[(at := scan.end() + 3 + 2 * components) : at + 3]
            coefficients += 0 if precision & 15 else components * (last - first + 1)
        return coefficients >= 64 * frame[9]
    return False


def _colour_spaces(dataset: Any) -> list[str]:
    """List the colour spaces that a dataset's JPEG streams may have: none, unless it is grey or colour."""
    if dataset.driver == "JPEG":
        return _FILE_COLOURS.get(dataset.count, [])
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    colours = _TIFF_COLOURS.get((structure.get("COMPRESSION"), dataset.count))
    tiled = dataset.driver == "GTiff" and dataset.block_shapes[0][1] != dataset.width
    interleaved = dataset.count == 1 or structure.get("INTERLEAVE") == "PIXEL"
    return [colours] if colours and tiled and interleaved else []


def block_extent(dataset: Any, column: int, row: int, band: int = 1) -> list[int]:
    """Return the offset and length of a TIFF's block in its file. Both are 0 if it was never written."""
    items = (f"BLOCK_{item}_{column}_{row}" for item in ("OFFSET", "SIZE"))
    return [int(dataset.get_tag_item(item, "TIFF", band) or 0) for item in items]
