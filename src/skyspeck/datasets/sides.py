"""A data set's own split: in the names of its folders and files, in VOC's ImageSets, or in a data.yaml."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import Any

from skyspeck.formats import yolo
from skyspeck.formats.text import read_text

SIDES = ("train", "val", "test")

_SIDE = re.compile(
    r"(?i)(?<![a-z])(?:(train)(?:ing|val)?|(val)(?:id|idation)?|(test)(?:ing)?)(?:set)?(?![a-z])"
)


def side_in(names: Iterable[str]) -> str | None:
    """The side that the last of these names to mention one gives, as in `valid` or `instances_train2017`."""
    for name in reversed(list(names)):
        if found := _SIDE.search(name):
            return SIDES[(found.lastindex or 1) - 1]
    return None


@dataclass
class SideLists:
    """A split that is written down. An image may be on several sides, which is a leak to be found later.

    Attributes:
        by_stem: The sides of images, by their stems in lower case.
        by_path: The sides of images, or of whole folders.
    """

    by_stem: dict[str, set[str]] = field(default_factory=dict)
    by_path: dict[Path, set[str]] = field(default_factory=dict)

    @property
    def sides(self) -> set[str]:
        return set().union(*self.by_stem.values(), *self.by_path.values())

    def of(self, image: Path) -> set[str]:
        listed = [self.by_path.get(place, ()) for place in (image, *image.parents)] if self.by_path else []
        return self.by_stem.get(image.stem.casefold(), set()).union(*listed)

    def add_image_sets(self, files: Iterable[Path]) -> None:
        """VOC's and DIOR's lists of stems. `trainval` counts only where there is no `train`."""
        lists = {path.stem.lower(): path for path in files}
        for side in SIDES:
            if path := lists.get(side) or (lists.get("trainval") if side == "train" else None):
                for line in filter(None, map(str.strip, read_text(path).splitlines())):
                    name = re.split(r"[/\\]", line)[-1].casefold()
                    for stem in {name, Path(name).stem}:
                        self.by_stem.setdefault(stem, set()).add(side)

    def add_settings(self, path: Path) -> Path:
        """The entries of a data.yaml. Returns the folder that they lie under.

        Exports name `val` after `train` when they have no split, and that is none.
        """
        settings = yolo.read_settings(path)
        stated = settings.get("path")
        bases = [absolute(path.parent / stated), path.parent] if isinstance(stated, str) else [path.parent]
        places = {side: _places(settings.get(side) or settings.get(f"{side}id"), bases) for side in SIDES}
        if places["train"] and places["val"] != places["train"]:
            for side, found in places.items():
                for place in found:
                    self.by_path.setdefault(place, set()).add(side)
        everywhere = [place for found in places.values() for place in found]
        if all(place.is_relative_to(path.parent) for place in everywhere):
            return path.parent
        shared = Path(os.path.commonpath(everywhere))
        while shared.is_file() or "images" in shared.parts[-2:]:  # YOLO keeps labels/ beside images/
            shared = shared.parent
        return shared


def shared_start(*paths: Sequence[str]) -> int:
    """How many names all these paths begin with."""
    return sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False)))


def absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def _places(entries: Any, bases: list[Path]) -> list[Path]:
    """The folders and images that one side's entries name, outright or in a text file."""
    places: list[Path | None] = []
    for entry in entries if isinstance(entries, list) else [entries]:
        place = _locate(entry, bases) if isinstance(entry, str) else None
        if place and place.suffix.lower() == ".txt":
            places += [
                _locate(line.strip(), [place.parent, *bases]) for line in read_text(place).splitlines()
            ]
        else:
            places.append(place)
    return [place for place in places if place]


def _locate(entry: str, bases: list[Path]) -> Path | None:
    """Paths are often another machine's, or Roboflow's `../train`, so the longest tail that exists wins."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part]
    tails = [Path(*parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]]
    # A last name alone, such as `images`, could be any side's.
    tails = tails if len(tails) == 1 else [tail for tail in tails if tail.parts != ("images",)]
    for tail in [*tails, Path(entry)] if parts else []:
        for base in bases:
            if os.path.exists(base / tail):  # noqa: PTH110 (which, unlike Path's, takes a name of any length)
                return absolute(base / tail)
    return None
