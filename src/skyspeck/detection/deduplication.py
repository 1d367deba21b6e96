"""Removing duplicate detections where the scenes of one acquisition overlap, as results stream by."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.events import note
from skyspeck.core.text import counted
from skyspeck.datasets.acquisitions import find_acquisitions
from skyspeck.datasets.split.links import frame_links
from skyspeck.geo import footprints
from skyspeck.geo.acquisitions import dates_differ
from skyspeck.geo.duplicates import MIN_IOU, AlignedObjects, MatchRule, is_cut
from skyspeck.geo.scene_info import SceneInfo, SceneObjects

_RULE = MatchRule()
# Two halves that together outgrow every whole object of their class are neighbours parked along the seam.
_MAX_GROWTH, _MIN_WHOLE_OBJECTS = 1.25, 5
# A scene is matched with this many of its latest neighbours, and with earlier ones only if `may_duplicate`
# says so. Matches are transitive, so that is enough, and a deep stack of scenes takes about linear time.
_ALWAYS_MATCHED = 8


def deduplicate_across_scenes(
    results: Iterable[SceneObjects], infos: Sequence[SceneInfo], neighbours: list[list[int]] | None = None
) -> Iterator[SceneObjects]:
    """Yield every scene's results, less the objects that another scene of its acquisition shows better.

    A scene is buffered only until its neighbours have arrived, so memory is bounded and the order may change.

    Args:
        infos: All the scenes that `results` may bring, which are identified by name.
        neighbours: For each scene, those of its acquisition that it touches, if the caller knows them.
    """
    numbers = {info.name: i for i, info in enumerate(infos)}
    if neighbours is None:
        neighbours = find_acquisitions(infos).neighbours
    awaited = [len(others) for others in neighbours]
    buffer: dict[int, _BufferedScene] = {}
    removed = 0
    for result in results:
        i = numbers[result.scene.name]
        buffer[i] = _BufferedScene(result)
        for j in neighbours[i]:
            awaited[j] -= 1
        for rank, j in enumerate(j for j in reversed(neighbours[i]) if j in buffer):
            if rank < _ALWAYS_MATCHED or buffer[i].may_duplicate(buffer[j]):
                removed += _remove_duplicates(buffer[j], buffer[i])
        for j in sorted([*neighbours[i], i]):
            if j in buffer and not awaited[j]:
                yield buffer.pop(j).release()
    yield from (scene.release() for scene in buffer.values())
    if removed:
        note(f"Merged {counted(removed, 'duplicate detection')} where scenes of one acquisition overlap.")


def may_count_twice(infos: Sequence[SceneInfo]) -> bool:
    """Return whether a total over these scenes may count an object twice, even after deduplication.

    That is so for neighbouring frames or tiles without a georeference, and for overlapping scenes that
    were kept apart though their dates don't show them to be of different times.
    """
    if any(frame_links(infos)):
        return True
    numbers, pairs = find_acquisitions(infos).numbers, footprints.spanning_overlaps(infos)
    return any(numbers[i] != numbers[j] and not dates_differ(infos[i], infos[j]) for i, j in pairs)


@dataclass(slots=True)
class _Duplicate:
    """A detection that another scene shows too. `better` links make a union-find tree of each object."""

    scene: "_BufferedScene"
    row: int
    quality: float
    better: "_Duplicate | None" = None

    def merge(self, other: "_Duplicate") -> bool:
        """Drop the worse of two roots, or the one not yet released. Return whether one was dropped."""
        if self is other:
            return False
        winner, loser = sorted((self, other), key=lambda each: (not each.scene.released, -each.quality))
        loser.better, loser.scene.kept[loser.row] = winner, False
        return not loser.scene.released


class _BufferedScene:
    """A scene's detections, while they wait for its neighbours.

    Attributes:
        kept: (N,) whether each detection is still the best of its object.
    """

    def __init__(self, result: SceneObjects) -> None:
        self.info, self.objects = result
        self.kept = np.ones(len(self.objects), dtype=bool)
        self._duplicates: dict[int, _Duplicate] = {}
        self.released = False

    @cached_property
    def tree(self) -> shapely.STRtree:
        margin = np.array([-1, -1, 1, 1]) * (_RULE.radius if self.objects.kind == "points" else 0)
        return shapely.STRtree(shapely.box(*(box_ops.bounds(self.objects.boxes) + margin).T))

    @cached_property
    def max_sizes(self) -> Array:
        """(classes, 2) the area and length that joined halves may have. Infinite if whole objects are few."""
        whole = self.objects[~is_cut(self.info, self.objects)]
        largest, sizes = np.zeros((len(whole.names), 2)), whole.boxes[:, 2:4]
        np.maximum.at(largest, whole.classes, np.column_stack([sizes.prod(axis=1), sizes.max(axis=1)]))
        largest[np.bincount(whole.classes, minlength=len(largest)) < _MIN_WHOLE_OBJECTS] = np.inf
        return _MAX_GROWTH * largest

    def best_of(self, row: int, quality: float) -> _Duplicate:
        """Return the best detection so far, on any scene, of the object in one row."""
        duplicate = self._duplicates.setdefault(row, _Duplicate(self, row, quality))
        while duplicate.better is not None:
            duplicate = duplicate.better
        return duplicate

    def may_duplicate(self, earlier: "_BufferedScene") -> bool:
        """Return whether a detection that this scene keeps touches one that `earlier` keeps."""
        if not (self.kept.any() and earlier.kept.any()):
            return False
        corners = box_ops.corners(self.objects.boxes[self.kept])
        shapes = shapely.linestrings(footprints.transform_points(corners, self.info, earlier.info))
        return bool(earlier.kept[earlier.tree.query(shapes)[1]].any())

    def rows_near(self, other: SceneInfo) -> Array:
        """Return the rows of the detections that reach another scene's bounding box."""
        border = footprints.border_points(other, _RULE.seam_gap / 2)
        border = footprints.transform_points(border, other, self.info)
        low, high = border.min(axis=0) - _RULE.seam_gap / 2, border.max(axis=0) + _RULE.seam_gap / 2
        bounds = box_ops.bounds(self.objects.boxes)
        return np.flatnonzero(((bounds[:, :2] <= high) & (bounds[:, 2:] >= low)).all(axis=1))

    def release(self) -> SceneObjects:
        """Return the kept detections, and free all that later matches don't need."""
        result = SceneObjects(self.info, self.objects if self.kept.all() else self.objects[self.kept])
        self.released = True
        for name in ("objects", "_duplicates", "tree"):
            vars(self).pop(name, None)
        return result


def _remove_duplicates(earlier: _BufferedScene, latest: _BufferedScene) -> int:
    """Keep the better of each two detections of one object. Return how many were dropped."""
    if not (len(latest.objects) and len(earlier.objects) and len(first := earlier.rows_near(latest.info))):
        return 0
    scenes, near = (earlier, latest), (first, latest.rows_near(earlier.info))
    if not len(near[1]):
        return 0
    aligned = AlignedObjects([SceneObjects(s.info, s.objects[r]) for s, r in zip(scenes, near, strict=True)])
    rows, quality = np.concatenate(near).tolist(), _quality(aligned, scenes).tolist()
    matches = aligned.match(_RULE, earlier.max_sizes)

    def join(i: int, j: int) -> bool:
        return earlier.best_of(rows[i], quality[i]).merge(latest.best_of(rows[j], quality[j]))

    dropped = sum(join(*pair) for pair in aligned.group(matches))
    # If a scene reported one object twice, matching one to one can leave two near copies. NMS takes one.
    overlapping = ((i, j) for i, j, fit in matches if fit > MIN_IOU)
    return dropped + sum(join(i, j) for i, j in overlapping if earlier.kept[rows[i]] and latest.kept[rows[j]])


def _quality(aligned: AlignedObjects, scenes: Sequence[_BufferedScene]) -> Array:
    """Rate detections: whole beats cut, then size counts, as nodata cuts objects too, and then score."""
    objects, gsds = aligned.objects, np.array([scene.info.gsd or 1 for scene in scenes])[aligned.scenes]
    size = 1 if objects.kind == "points" else objects.boxes[:, 2] * objects.boxes[:, 3] * gsds**2
    return size * (1 + objects.scores / 2) * np.where(aligned.cut, 0.25, 1)
