"""Tiles from a file that can be decoded only in whole rows, such as a JPEG or a striped TIFF."""

import math
import tempfile
from collections.abc import Callable
from typing import IO

import numpy as np

from skyspeck.core.errors import ImageError
from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import Region, SceneInfo

MOST_BYTES_HELD = 320 << 20
_STRIP_BYTES = 4 << 20


class Strips:
    """Decoded rows, of which the latest are held in memory. Not for two threads at once.

    Reading down the image decodes each row once. If another order has cost two whole passes, a third
    and last goes to a temporary file.
    """

    def __init__(
        self, decode: Callable[[Region], Array], stored: SceneInfo, block: int, sequential: bool
    ) -> None:
        """The file packs `block` rows together. If `sequential`, a row needs all those above it decoded."""
        self._decode, self._stored, self._sequential = decode, stored, sequential
        self._row_bytes = stored.width * stored.bands * np.dtype(stored.dtype).itemsize
        self._rows = min(stored.height, block * max(1, _STRIP_BYTES // (self._row_bytes * block)))
        count = math.ceil(stored.height / self._rows)
        self._room = max(1, min(count, MOST_BYTES_HELD // (self._rows * self._row_bytes)))
        # One buffer, used over and over: the allocator would keep a copy of freed strips for each thread.
        self._free = list(np.empty((self._room, self._rows, stored.width, stored.bands), stored.dtype))
        self._held: dict[int, Array] = {}
        self._next = self._spooled = 0
        self._allowance = 2 * count
        self._spool: IO[bytes] | None = None

    def read(self, region: Region) -> Array:
        x, y, width, height = region
        result = np.empty((height, width, self._stored.bands), self._stored.dtype)
        for number in range(y // self._rows, (y + height - 1) // self._rows + 1):
            top = number * self._rows
            rows = self._strip(number)[max(y - top, 0) : y + height - top, x : x + width]
            result[max(top - y, 0) :][: len(rows)] = rows
        return result

    def close(self) -> None:
        if self._spool is not None:
            self._spool.close()

    def _region(self, number: int) -> Region:
        top = number * self._rows
        return Region(0, top, self._stored.width, min(self._rows, self._stored.height - top))

    def _strip(self, number: int) -> Array:
        if number in self._held:
            return self._held[number]
        first = number if not self._sequential else self._next if number >= self._next else 0
        self._allowance -= number + 1 - first
        if self._allowance < 0:
            return self._from_spool(number)
        for each in range(max(first, number + 1 - self._room), number + 1):
            rows = self._decode(self._region(each))
            if each in self._held or not self._free:
                self._free.append(self._held.pop(each if each in self._held else next(iter(self._held))))
            self._held[each], self._next = self._free.pop(), each + 1
            self._held[each][: len(rows)] = rows
        return self._held[number]

    def _from_spool(self, number: int) -> Array:
        try:
            if self._spool is None:
                self._held, self._free = {}, []
                self._spool = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until `close`)
            while self._spooled <= number:
                self._spool.seek(self._spooled * self._rows * self._row_bytes)
                self._spool.write(self._decode(self._region(self._spooled)).data)
                self._spooled += 1
            self._spool.flush()
        except OSError as error:
            raise ImageError(
                f"{self._stored.name} can't be unpacked into {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with room, or convert the image to a tiled GeoTIFF."
            ) from error
        region = self._region(number)
        shape = (region.height, region.width, self._stored.bands)
        return np.memmap(self._spool, self._stored.dtype, "r", region.y * self._row_bytes, shape)
