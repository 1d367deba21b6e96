"""Tiles from a file that can be decoded only in whole rows, such as a JPEG or a striped TIFF."""

import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from skyspeck.core.errors import ImageError
from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region

MOST_BYTES_HELD = 320 << 20
_STRIP_BYTES = 4 << 20


class Strips:
    """Decoded rows, of which the lowest are held in memory. Not for two threads at once.

    Reading down the image decodes each row once. Once a dropped row is wanted again, rows go to a
    temporary file instead, so that no order of reading decodes any of them more than twice.
    """

    def __init__(
        self,
        decode: Callable[[Region], Array],
        shape: tuple[int, int, int],
        dtype: str,
        block: int,
        name: str,
    ) -> None:
        """`shape` is (height, width, bands), and `block` is how many rows the file stores together."""
        self._decode, self._shape, self._dtype, self._name = decode, shape, dtype, name
        self._row_bytes = shape[1] * shape[2] * np.dtype(dtype).itemsize
        self._rows = block * max(1, _STRIP_BYTES // (self._row_bytes * block))
        self._room = max(1, MOST_BYTES_HELD // (self._rows * self._row_bytes))
        self._held: dict[int, Array] = {}
        self._lowest = -1
        self._spool: IO[bytes] | None = None
        self._spooled = 0

    def read(self, region: Region) -> Array:
        x, y, width, height = region
        result = np.empty((height, width, self._shape[2]), self._dtype)
        for number in range(y // self._rows, (y + height - 1) // self._rows + 1):
            top = number * self._rows
            rows = self._strip(number)[max(y - top, 0) : y + height - top, x : x + width]
            result[max(top - y, 0) :][: len(rows)] = rows
        return result

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()
        self._held, self._lowest, self._spool, self._spooled = {}, -1, None, 0

    def _region(self, number: int) -> Region:
        top = number * self._rows
        return Region(0, top, self._shape[1], min(self._rows, self._shape[0] - top))

    def _strip(self, number: int) -> Array:
        if number in self._held:
            return self._held[number]
        if self._room * self._rows >= self._shape[0]:
            # Rows skipped on the way down have to be decoded anyway by JPEG and PNG.
            wanted = range(self._lowest + 1, number + 1)
        elif self._spool is None and number > self._lowest:
            wanted = range(number, number + 1)
        else:
            return self._from_spool(number)
        for each in wanted:
            if len(self._held) >= self._room:
                del self._held[min(self._held)]
            self._held[each], self._lowest = self._decode(self._region(each)), each
        return self._held[number]

    def _from_spool(self, number: int) -> Array:
        try:
            if self._spool is None:
                self._held.clear()
                self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `close`)
            while self._spooled <= number:
                self._spool.seek(self._spooled * self._rows * self._row_bytes)
                self._spool.write(self._decode(self._region(self._spooled)).data)
                self._spooled += 1
            self._spool.flush()
        except OSError as error:
            raise ImageError(
                f"{self._name} can't be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room, or convert the image to a tiled GeoTIFF."
            ) from error
        region = self._region(number)
        shape = (region.height, *self._shape[1:])
        return np.memmap(self._spool, self._dtype, "r", region.y * self._row_bytes, shape)
