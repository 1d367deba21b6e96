"""Turning files, folders, wildcards and URLs into a list of uniquely named images."""

import glob
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from skyspeck.core.errors import ImageError
from skyspeck.core.notes import counted, note

IMAGE_SUFFIXES = (".tif", ".tiff", ".jp2", ".j2k", ".jpg", ".jpeg", ".png", ".bmp", ".webp", ".vrt")
_SIDE_FILES = (
    ".aux.xml",
    ".ovr",
    ".msk",
    ".prj",
    ".wld",
    ".tfw",
    ".jgw",
    ".pgw",
    ".j2w",
    ".rpb",
    "thumbs.db",
)


class ImageFile(NamedTuple):
    """An image's name in results, and its path or URL."""

    name: str
    location: str


def is_url(location: str) -> bool:
    return location.lower().startswith(("http://", "https://"))


def plain_path(location: str) -> PurePosixPath:
    """A location as a path with `/`. A URL loses its query and user, which may hold secrets."""
    if is_url(location):
        url = urlsplit(location)
        return PurePosixPath(url.netloc.rpartition("@")[2] + unquote(url.path))
    return PurePosixPath(Path(os.path.normpath(Path(location).absolute())).as_posix())


def find_images(sources: Sequence[str | os.PathLike[str]]) -> list[ImageFile]:
    """Every image in `sources`, once each, in a fixed order.

    An image in a folder is named by its path from there. Where names clash, they gain parent folders.
    """
    found: dict[str, ImageFile] = {}
    for source in sources:
        for image in _images_of(os.fspath(source)):
            found.setdefault(
                image.location if is_url(image.location) else str(plain_path(image.location)), image
            )
    if not found:
        raise ImageError("No image was given. Name a file, a folder or a URL.")
    return _named_apart(list(found.values()))


def is_only_imagery(source: str) -> bool:
    """Whether a source is an image, a URL, a wildcard of images, or a folder with nothing to hold labels."""
    if not Path(source).is_dir():
        return is_url(source) or source.lower().endswith(IMAGE_SUFFIXES)
    return all(
        path.name.lower().endswith(IMAGE_SUFFIXES + _SIDE_FILES) for path in _walk(Path(source), ("",))
    )


def _images_of(source: str) -> list[ImageFile]:
    path = Path(source)
    if is_url(source) or path.is_file():
        return [ImageFile(plain_path(source).name, source)]
    if path.is_dir():
        root, files = path, _without_mosaics(list(_walk(path)), path)
    elif any(mark in source for mark in "*?["):
        root = Path(*takewhile(lambda part: not any(mark in part for mark in "*?["), path.parts))
        matches = map(Path, glob.glob(source, recursive=True))  # noqa: PTH207 (the pattern may be absolute)
        files = [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]
        files = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    else:
        raise ImageError(f"{source} does not exist. Check the path.")
    if not files:
        raise ImageError(f"{source} holds no images. Those end in {', '.join(IMAGE_SUFFIXES)}.")
    return [ImageFile(file.relative_to(root).as_posix(), str(file)) for file in sorted(files)]


def _walk(folder: Path, endings: tuple[str, ...] = IMAGE_SUFFIXES) -> Iterator[Path]:
    """Such files in and below a folder, but for hidden ones, such as the `._` twins that macOS leaves."""

    def refuse(error: OSError) -> None:
        raise ImageError(f"{error.filename} can't be listed: {error.strerror}.") from error

    seen = {folder.resolve()}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        names, folders[:] = sorted(folders), []
        for name in names:
            if not name.startswith(".") and (real := Path(parent, name).resolve()) not in seen:
                seen.add(real)
                folders.append(name)
        for name in files:
            if name.lower().endswith(endings) and not name.startswith("."):
                yield Path(parent, name)


def _without_mosaics(files: list[Path], folder: Path) -> list[Path]:
    """A VRT reads other files and URLs, so it is followed only when the user names it."""
    kept = [file for file in files if file.suffix.lower() != ".vrt"]
    if files and not kept:
        raise ImageError(
            f"{folder} holds only VRT files, which are read when named: pass {folder / '*.vrt'}."
        )
    if len(kept) < len(files):
        note(f"{folder}: left out {counted(len(files) - len(kept), 'VRT file')}. Name a VRT to have it read.")
    return kept


def _named_apart(images: list[ImageFile]) -> list[ImageFile]:
    while True:
        uses = Counter(image.name for image in images)
        longer = [_with_parent(image) if uses[image.name] > 1 else image for image in images]
        if longer == images:
            break
        images = longer
    # Only URLs that differ in their queries can still clash.
    return [
        image._replace(name=f"{number}/{image.name}") if uses[image.name] > 1 else image
        for number, image in enumerate(images, 1)
    ]


def _with_parent(image: ImageFile) -> ImageFile:
    parts = plain_path(image.location).parts[-image.name.count("/") - 2 :]
    return image._replace(name="/".join(parts).lstrip("/"))
