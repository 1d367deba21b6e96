"""Outputs appear under their final name whole, or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from skyspeck.core.errors import OutputError


def check_free(path: Path, overwrite: bool = False) -> None:
    """Refuse an output that would replace something. A folder with contents is never replaced."""
    if path.is_dir():
        if any(path.iterdir()):
            raise OutputError(f"{path} is a folder that already holds files. Choose another output.")
    elif path.exists() and not overwrite:
        raise OutputError(f"{path} already exists. Choose another output, or pass --overwrite.")


@contextmanager
def atomic(path: Path, overwrite: bool = False) -> Iterator[Path]:
    """Yield a draft path of the same name, to be written as a file or made as a folder.

    On success the draft takes the place of `path`. Files written beside the draft, such as the parts
    of a Shapefile, move with it.
    """
    check_free(path, overwrite)
    final = Path(os.path.normpath(path.absolute()))
    try:
        final.parent.mkdir(parents=True, exist_ok=True)
        drafts = Path(tempfile.mkdtemp(prefix=".skyspeck-", dir=final.parent))
        try:
            yield drafts / final.name
            written = sorted(drafts.iterdir(), key=lambda draft: draft.name == final.name)
            for draft in written:
                check_free(final.with_name(draft.name), overwrite)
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
