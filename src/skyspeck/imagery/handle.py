"""A GDAL dataset that is safe to open, and to share between threads and forked processes."""

import os
import threading
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError

from skyspeck.core.errors import ImageError
from skyspeck.core.machine import cores
from skyspeck.core.scene_info import Region
from skyspeck.imagery.finding import is_url, plain_path

# GDAL picks a driver by content, and many of its drivers read other files or URLs. These don't.
DRIVERS = ["GTiff", "JPEG", "PNG", "JP2OpenJPEG", "BMP", "WEBP"]
BLOCK_CACHE_BYTES = 128 << 20
# Enough where decoded blocks are held outside GDAL.
SMALL_BLOCK_CACHE_BYTES = 16 << 20

_MOST_THREADS = 8
# rasterio decodes tags, and the CRS's name, as UTF-8.
_DAMAGE = (RasterioError, CPLE_BaseError, UnicodeError, CRSError)
# Side files are looked for by name, not by listing the folder.
_LOCAL = {"GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}
_REMOTE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "1",
}
_handles: "weakref.WeakSet[Handle]" = weakref.WeakSet()
_opening = threading.Lock()
_forked = False
_cache_bytes = 0
_cache_needs: dict[object, int] = {}
_inherited: list[Any] = []


class Handle:
    """A dataset for one thread at a time, opened on first use and again after a fork or a `close`.

    Attributes:
        label: The path or URL as messages give it.
        name: The last part of that.
        path: The file, if it is a local one.
        borrowed: Whether the dataset is the caller's.
        own_file: Whether it is a local file that is ours to open as often as we like.
        parallel: Whether a thread that finds the dataset in use opens another, rather than wait.
    """

    def __init__(self, source: Any) -> None:
        """`source` is a path, a URL, or a rasterio dataset, which stays its owner's to close."""
        self.borrowed = not isinstance(source, str)
        self._source = source
        self._idle: list[Any] = []
        self._opened: list[Any] = []
        self._version: tuple[int, int] | None = None
        self._location = source.name if self.borrowed else source
        remote = is_url(self._location)
        self.label = str(plain_path(self._location)) if remote else self._location
        self.path = None if remote else Path(self._location)
        self.name = plain_path(self._location).name if self.path is None else self.path.name
        self._file = self._location if self.path is None else str(self.path.absolute())
        self.own_file, self.parallel = not (remote or self.borrowed), False
        wanted = {} if self.borrowed else _REMOTE if remote else _LOCAL
        # Reading takes turns with inference, which has the other half of the cores.
        wanted = {**wanted, "GDAL_NUM_THREADS": str(min(max(1, cores() // 2), _MOST_THREADS))}
        self._options = {key: value for key, value in wanted.items() if key not in os.environ}
        # GDAL's short cut for whole PNGs does not notice when the file ends early.
        self._options["GDAL_PNG_WHOLE_IMAGE_OPTIM"] = "NO"
        self.lock = threading.RLock()
        _handles.add(self)

    @contextmanager
    def use(self) -> Iterator[Any]:
        """The dataset, for this thread alone. GDAL's errors leave as `ImageError`."""
        # GDAL's pool of threads does not survive a fork, and a child that used it would wait for ever.
        options = {**self._options, "GDAL_NUM_THREADS": "1"} if _forked else self._options
        with nullcontext() if self.parallel else self.lock, rasterio.Env(**options):
            with self.lock:
                dataset = self._source if self.borrowed else self._idle.pop() if self._idle else self._open()
            try:
                if dataset.closed:
                    raise ImageError(f"{self.label} has been closed. Pass an open dataset, or its path.")
                yield dataset
            except _DAMAGE as error:
                # A decoder that has failed may hand out its half-filled buffer the next time.
                self.close()
                raise ImageError(
                    f"{self.label} can't be read: it is cut short or damaged, or a part is out of reach "
                    f"({self._cause(error)}). Copy or download it again."
                ) from error
            finally:
                with self.lock:
                    if dataset in self._opened:
                        self._idle.append(dataset)
                    elif not self.borrowed:
                        dataset.close()

    def skip_georeference(self) -> None:
        """Have datasets opened from now on leave out a TIFF's CRS, which is most of the time to open one."""
        if self.own_file and not self.name.lower().endswith(".vrt"):
            self.configure(GDAL_GEOREF_SOURCES="PAM")

    def open_file(self) -> IO[bytes]:
        """The local file's own bytes."""
        try:
            self.require_unchanged()
            return open(self._file, "rb", buffering=0)  # noqa: PTH123
        except OSError as error:
            raise ImageError(f"{self.label} can't be read: {error.strerror}.") from error

    def require_unchanged(self) -> None:
        """Refuse a local file that is no longer as it was first opened, lest two versions be mixed."""
        try:
            status = os.stat(self._file)  # noqa: PTH116
        except OSError as error:
            raise ImageError(f"{self.label} can't be read: {error.strerror}.") from error
        version = status.st_size, status.st_mtime_ns
        self._version = self._version or version
        if version != self._version:
            raise ImageError(f"{self.label} changed while it was being read. Try again once it is complete.")

    def configure(self, **options: str | None) -> None:
        """Set GDAL options from the next `use` on. None restores the default."""
        with self.lock:
            self._options = {key: value for key, value in (self._options | options).items() if value}

    def close(self) -> None:
        """Make the next `use` open the file anew. A dataset that is in use is closed when that ends."""
        with self.lock:
            idle, self._idle, self._opened = self._idle, [], []
            for dataset in idle:
                dataset.close()

    def _open(self) -> Any:
        bound_block_cache()
        if self.path is not None:
            _check_file(self.path)
            self.require_unchanged()
        drivers = ["VRT"] if self.name.lower().endswith(".vrt") else DRIVERS
        # An absolute path can't be taken for a URL, or for one of GDAL's prefixes.
        location = f"/vsicurl/{self._location}" if self.path is None else self._file
        try:
            # The filters of `warnings` belong to the whole process.
            with _opening, warnings.catch_warnings():
                warnings.simplefilter("ignore", NotGeoreferencedWarning)
                dataset = rasterio.DatasetReader(location, driver=drivers, sharing=False)
        except _DAMAGE as error:
            raise ImageError(self._refusal(error)) from error
        self._opened.append(dataset)
        return dataset

    def _refusal(self, error: BaseException) -> str:
        if self.path is None:
            return (
                f"{self.label} can't be opened ({self._cause(error)}). Check the URL, or download the file."
            )
        if "not recognized as" not in str(error):
            return f"{self.label} is cut short or damaged ({self._cause(error)}). Copy or download it again."
        if b"<VRTDataset" in _start_of(self.path) and self.path.suffix.lower() != ".vrt":
            return (
                f"{self.label} is a VRT, which reads other files or URLs. If you trust it, rename it to .vrt."
            )
        return (
            f"{self.label} is not a TIFF, JPEG, JPEG 2000, PNG, BMP or WebP image, nor a VRT named .vrt. "
            "Convert it with gdal_translate."
        )

    def _cause(self, error: BaseException) -> str:
        while error.__cause__ is not None:
            error = error.__cause__
        text = " ".join(str(error).replace(self._location, self.label).split())
        query = self._location.partition("?")[2] if self.path is None else ""
        return (text.replace(query, "") if query else text).partition(" (this error")[0].rstrip(".")[:200]

    def _after_fork(self) -> None:
        """The child shares its parent's file position, and may hold a lock that no thread will release."""
        self.lock = threading.RLock()
        # Closing would move the file position under the parent.
        _inherited.extend(self._opened)
        self._idle, self._opened = [], []


def _after_fork() -> None:
    global _opening, _forked
    _opening, _forked = threading.Lock(), True
    for handle in _handles:
        handle._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def gdal_window(region: Region) -> rasterio.windows.Window:
    return rasterio.windows.Window(*region)


def bound_block_cache() -> None:
    """GDAL's own bound is 5% of the machine's memory, in every process."""
    global _cache_bytes
    wanted = max(_cache_needs.copy().values(), default=BLOCK_CACHE_BYTES)
    if wanted != _cache_bytes and "GDAL_CACHEMAX" not in os.environ:
        _cache_bytes = wanted
        rasterio.env.set_gdal_config("GDAL_CACHEMAX", wanted)


@contextmanager
def block_cache(most_bytes: int = BLOCK_CACHE_BYTES) -> Iterator[None]:
    """State a need for GDAL's one cache. While there are any, it is as large as the largest."""
    key = object()
    _cache_needs[key] = most_bytes
    try:
        bound_block_cache()
        yield
    finally:
        del _cache_needs[key]
    bound_block_cache()


def _start_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1024)
    except OSError as error:
        raise ImageError(f"{path} can't be read: {error.strerror}.") from error


def _check_file(path: Path) -> None:
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        cause = "is not a file" if os.path.exists(path) else "does not exist"  # noqa: PTH110
        raise ImageError(f"{path} {cause}. Check the path.")
    if not _start_of(path):
        raise ImageError(f"{path} is empty. Copy or download it again.")
    # GDAL opens overviews and masks beside an image with any driver at all.
    for suffix in (".ovr", ".OVR", ".msk", ".MSK"):
        side = f"{path}{suffix}"
        if os.path.isfile(side) and not _start_of(Path(side)).startswith((b"II*\0", b"MM\0", b"II+\0")):  # noqa: PTH113
            raise ImageError(
                f"{side} is not a TIFF, so {path.name} can't use it. Remove it, or build it again."
            )
