"""The folder that a run writes to, held by one run at a time."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from skyspeck.core.errors import OutputError, TrainingError
from skyspeck.core.model_folder import CARD, CHECKPOINT

_LOCK = ".lock"
_DRAFTS = ".skyspeck-"


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """Refuse a folder whose files a run would replace. One that ends up empty is not left behind."""
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"{folder} is a file. Name a folder for the model.")
    _check(folder, resume)
    existed = folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK)
        lock.acquire(blocking=False)
    except Timeout as error:
        raise TrainingError(
            f"Another run is writing to {folder}. Wait for it, or choose another folder."
        ) from error
    except OSError as error:
        raise OutputError(f"{folder} can't be written: {error.strerror}.") from error
    try:
        for leftover in folder.glob(f"{_DRAFTS}*"):
            shutil.rmtree(leftover, ignore_errors=True)
        yield
    finally:
        lock.release()
        with suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
            if not existed:
                folder.rmdir()


def _check(folder: Path, resume: bool) -> None:
    if (folder / CARD).exists():
        raise OutputError(f"{folder} already holds a finished model. Choose another output.")
    if (folder / CHECKPOINT).exists():
        if not resume:
            raise OutputError(f"{folder} holds an unfinished run. Pass --resume, or choose another output.")
    elif any(p.name != _LOCK and not p.name.startswith(_DRAFTS) for p in folder.glob("*")):
        raise OutputError(f"{folder} is a folder that already holds files. Choose another output.")
