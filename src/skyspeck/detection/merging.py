"""Merging the objects of a scene's tiles into the scene's objects."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import shapely

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.core.objects import Objects
from skyspeck.detection.jobs import SceneFailure, TileResult
from skyspeck.detection.nms import IOU_THRESHOLDS, nms
from skyspeck.geo.scene_info import SceneInfo, SceneObjects
from skyspeck.models.card import ModelCard


def score_thresholds(card: ModelCard, min_score: float | None) -> Array:
    """Return (classes,) the lowest score to keep in each class: `min_score`, or else the card's."""
    if min_score is not None and not 0 <= min_score <= 1:
        raise SettingsError(f"--min-score must be from 0 to 1, not {min_score}.")
    return np.array([card.threshold(name) if min_score is None else min_score for name in card.classes])


def merge_scenes(
    outcomes: Iterable[TileResult | SceneFailure],
    thresholds: Array,
    on_tile: Callable[[float], None] | None = None,
) -> Iterator[SceneObjects]:
    """Yield each scene's objects, best first, once its last tile has come. A failed scene raises its error.

    Args:
        outcomes: Every tile of each scene in order, from `Detector.search` or from a journal.
        thresholds: (classes,) the lowest score to keep in each class.
        on_tile: Is told how many scenes are done, with fractions.
    """
    tiles: list[TileResult] = []
    scenes_done = 0
    for outcome in outcomes:
        if isinstance(outcome, SceneFailure):
            raise outcome.error
        tiles.append(outcome)
        if on_tile:
            on_tile(scenes_done + len(tiles) / outcome.total)
        if len(tiles) == outcome.total:
            yield _merge_tiles(tiles, thresholds)
            tiles, scenes_done = [], scenes_done + 1


def number_objects(results: Iterable[SceneObjects]) -> Iterator[SceneObjects]:
    """Give the objects ids that count from 1, through all the scenes."""
    next_id = 1
    for scene, objects in results:
        yield SceneObjects(scene, objects.replace(ids=np.arange(next_id, next_id + len(objects))))
        next_id += len(objects)


def _merge_tiles(tiles: Sequence[TileResult], thresholds: Array) -> SceneObjects:
    """Run NMS across one scene's tiles, and keep what lies in the searched area and scores high enough."""
    job, objects = tiles[0].job, tiles[0].objects
    assert job.info is not None
    if len(tiles) > 1:
        objects = Objects.concatenate([tile.objects for tile in tiles])
        truncated = np.concatenate([tile.truncated for tile in tiles])
        objects = objects[nms(objects, truncated, IOU_THRESHOLDS[objects.kind])]
    objects = _clip_to_scene(objects[np.argsort(-objects.scores, kind="stable")], job.info)
    if job.area is not None:
        shapely.prepare(job.area)
        objects = objects[shapely.intersects_xy(job.area, *objects.boxes[:, :2].T)]
    return SceneObjects(job.info, objects[objects.scores >= thresholds[objects.classes]])


def _clip_to_scene(objects: Objects, info: SceneInfo) -> Objects:
    """Clip upright boxes to the scene, and drop other objects centred off it. Points lose their squares."""
    size = np.array([info.width, info.height])
    if objects.kind == "upright":
        objects = objects.clipped(info.width, info.height)
        return objects[(objects.boxes[:, 2:4] > 0).all(axis=1)]
    if objects.kind == "points":
        objects = objects.replace(boxes=box_ops.from_points(objects.boxes[:, :2]))
    return objects[((objects.boxes[:, :2] >= 0) & (objects.boxes[:, :2] <= size)).all(axis=1)]
