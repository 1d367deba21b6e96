"""Which georeferenced scenes show the ground at one and the same time."""

import math
from collections.abc import Hashable, Iterator, Sequence
from pathlib import PurePosixPath

import numpy as np

from skyspeck.core.scene_info import SceneInfo
from skyspeck.datasets import footprints, neighbours

# A longer pause between two scenes makes them two passes, or two flights.
_PAUSE_SECONDS = 600
# An undated scene with this much of its ground in another is taken for a second visit.
_SAME_GROUND = 0.95
_GRID_TOLERANCE = 0.01
_DAY = len("2000-01-01")


class Acquisitions:
    """Scenes sorted into acquisitions. One with no georeference is an acquisition of its own.

    Attributes:
        members: The scenes of each acquisition, as indices.
        numbers: The acquisition of each scene.
        partners: For each scene, those of its acquisition that overlap or touch it.
    """

    def __init__(self, infos: Sequence[SceneInfo]) -> None:
        placed = [i for i, info in enumerate(infos) if info.georeference is not None]
        keys: dict[int, Hashable] = dict(_dated(infos, [i for i in placed if is_dated(infos[i])]))
        keys.update(_undated(infos, [i for i in placed if not is_dated(infos[i])]))
        self.members = neighbours.bucketed((keys.get(i, i), i) for i in range(len(infos)))
        self.numbers = [0] * len(infos)
        self.partners: list[list[int]] = [[] for _ in infos]
        for number, members in enumerate(self.members):
            for i in members:
                self.numbers[i] = number
            for a, b in footprints.overlapping_pairs([infos[i] for i in members], margin=1):
                self.partners[members[a]].append(members[b])
                self.partners[members[b]].append(members[a])


def is_dated(info: SceneInfo) -> bool:
    """Whether the day is known. A year or a month may hold many acquisitions."""
    return info.date is not None and len(info.date) >= _DAY


def _dated(infos: Sequence[SceneInfo], scenes: list[int]) -> Iterator[tuple[int, Hashable]]:
    moments = {i: neighbours.moment(infos[i]) for i in scenes}
    passes: dict[str, set[float]] = {}
    start = last = -math.inf
    for seconds, i in sorted((seconds, i) for i, seconds in moments.items() if seconds is not None):
        start, last = start if seconds - last <= _PAUSE_SECONDS else seconds, seconds
        passes.setdefault(str(infos[i].date)[:_DAY], set()).add(start)
        yield i, ("pass", start)
    for i in scenes:
        if moments[i] is None:
            that_day = passes.get(str(infos[i].date), set())
            yield i, ("pass", *that_day) if len(that_day) == 1 else ("day", infos[i].date)


def _undated(infos: Sequence[SceneInfo], scenes: list[int]) -> Iterator[tuple[int, Hashable]]:
    """Overlapping scenes are one acquisition only where they look like the tiles of one mosaic."""
    for group in footprints.connected(len(scenes), neighbours.map_links([infos[i] for i in scenes])):
        members = [scenes[k] for k in group]
        folders = neighbours.bucketed(((_folder(infos[i]), infos[i].date), i) for i in members)
        for folder in folders:
            own = [infos[i] for i in folder]
            mosaic = all(_are_tiles(own[link.first], own[link.second]) for link in neighbours.map_links(own))
            for i in folder:
                apart = _folder(infos[i]) if len(folders) > 1 else None
                yield i, ("undated", infos[i].date, apart) if mosaic else i


def _folder(info: SceneInfo) -> str:
    return str(PurePosixPath(info.name).parent)


def _are_tiles(first: SceneInfo, second: SceneInfo) -> bool:
    """Whether two scenes lie on one grid of pixels, and each has ground of its own."""
    corners = np.array([[0, 0], [second.width, 0], [0, second.height], [second.width, second.height]], float)
    shifts = footprints.carry_points(corners, second, first) - corners
    if not np.abs(shifts - shifts[0].round()).max() <= _GRID_TOLERANCE:
        return False
    shared = np.minimum([first.width, first.height], shifts[0] + corners[3]) - np.maximum(shifts[0], 0)
    return bool(shared.prod() < _SAME_GROUND * min(first.width * first.height, second.width * second.height))
