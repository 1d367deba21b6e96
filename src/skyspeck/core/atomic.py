"""Outputs appear under their final name whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from skyspeck.core.errors import OutputError

DRAFTS = ".skyspeck-"
"""How the names of unfinished files begin."""


def check_free(path: Path, overwrite: bool = False) -> None:
    """Refuse an output that would replace something. A folder with contents is never replaced."""
    if path.is_dir():
        if any(path.iterdir()):
            raise OutputError(f"{path} is a folder that already holds files. Choose another output.")
    elif path.exists() and not overwrite:
        raise OutputError(f"{path} already exists. Choose another output, or pass --overwrite.")


@contextmanager
def atomic(
    path: Path, overwrite: bool = False, side_files: Callable[[Path], Iterable[Path]] | None = None
) -> Iterator[Path]:
    """Yield a draft path of the same name, to be written as a file or made as a folder.

    On success the draft takes the place of `path`. Files written beside the draft, such as the parts
    of a Shapefile, move with it. `side_files` finds those that describe what was at `path`, and they are
    removed, since readers would apply them to the new file.
    """
    check_free(path, overwrite)
    final = Path(os.path.normpath(path.absolute()))
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        drafts = Path(tempfile.mkdtemp(prefix=DRAFTS, dir=final.parent))
        try:
            yield drafts / final.name
            written = sorted(drafts.iterdir(), key=lambda draft: draft.name == final.name)
            stale = list(side_files(final)) if side_files else []
            for taken in (*(final.with_name(draft.name) for draft in written), *stale):
                check_free(taken, overwrite)
            for side_file in stale:
                side_file.unlink(missing_ok=True)
            for draft in written:
                if draft.is_dir() and final.is_dir():
                    final.rmdir()
                draft.replace(final.with_name(draft.name))
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
    except OSError as error:
        raise OutputError(f"{path} can't be written: {error.strerror or error}.") from error


def write_text(path: Path, text: str, overwrite: bool = False) -> None:
    with atomic(path, overwrite) as draft:
        draft.write_text(text, encoding="utf-8")


def flush_to_disk(path: Path) -> None:
    """Wait until a file would survive a power cut. Some file systems report a full disk only now."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
