"""Tiled inference: the one path for detection, evaluation, validation and clusters."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.core.threads import thread_map
from skyspeck.detection.jobs import SCENE_ERRORS, Outcomes, SceneFailure, SceneJob, TileResult
from skyspeck.detection.merging import merge_scenes, score_thresholds
from skyspeck.detection.nms import IOU_THRESHOLDS, nms
from skyspeck.detection.planning import (
    SearchTile,
    TilePlan,
    edges,
    plan_at_found_scale,
    plan_scene,
    stated_scale,
)
from skyspeck.detection.scale_search import Prober, note_found_gsds
from skyspeck.detection.shared_scale import camera_groups, search_group
from skyspeck.detection.tiling import round_up
from skyspeck.detection.voting import VOTER_SCORE_RATIO, vote_boxes
from skyspeck.geo.scene_info import Region, SceneObjects
from skyspeck.imagery.band_statistics import Bands
from skyspeck.imagery.bands import adapt_to_model
from skyspeck.imagery.scene import Scene, Window
from skyspeck.models.card import ModelCard
from skyspeck.models.runtime import Runtime

if TYPE_CHECKING:
    from skyspeck.datasets.dataset import Dataset

LOWEST_SCORE = 0.01
"""AP needs the whole precision-recall curve, so evaluation takes detections down to this score."""
_SCORE_DECIMALS = 6
"""Outputs hold this many. Scores are rounded first, so that a threshold keeps what filtering a file would."""


@dataclass
class _OpenScene:
    """A scene whose tiles are being searched. Closing `resources` closes it."""

    job: SceneJob
    scene: Scene
    plan: TilePlan
    resources: ExitStack
    tiles_left: int
    failure: SceneFailure | None = None


class _TileTask(NamedTuple):
    """One tile for a thread to search, by its number in the scene's plan."""

    opened: _OpenScene
    tile: int


@dataclass(frozen=True)
class Detector:
    """Finds objects in scenes of any size, by running a network on overlapping tiles.

    1. `planning` picks the scale at which the network sees a scene, and the tiles that cover it.
    2. `search` reads each tile, runs the network and applies NMS, on one thread for each stream.
    3. `merge_scenes` joins a scene's tiles, with NMS across their seams.

    Example:
        >>> detector = Detector(card, OpenVinoRuntime(Path("model.onnx")))
        >>> with open_scene("port.tif") as scene:
        ...     objects = detector.detect(scene, min_score=0.5)
    """

    card: ModelCard
    runtime: Runtime

    def detect(self, scene: Scene, min_score: float | None = None, area: Any = None) -> Objects:
        """Return the objects of one scene, or of a shapely `area` in its pixels. The scene stays open."""
        (result,) = self.detect_each([SceneJob(lambda: nullcontext(scene), area)], min_score)
        return result.objects

    def detect_dataset(self, dataset: "Dataset") -> list[Objects]:
        """Return the objects, down to `LOWEST_SCORE`, in the labelled area of each of a dataset's scenes."""
        jobs = (SceneJob(scene.open, scene.labelled_area) for scene in dataset.scenes)
        return [result.objects for result in self.detect_each(jobs, LOWEST_SCORE)]

    def detect_each(
        self,
        jobs: Iterable[SceneJob],
        min_score: float | None = None,
        on_tile: Callable[[float], None] | None = None,
    ) -> Iterator[SceneObjects]:
        """Yield each job's objects, best first and in the scene's pixels. A bad scene raises its error.

        Args:
            min_score: The lowest score to keep. By default each class has the card's threshold.
            on_tile: Is told how many scenes are done, with fractions.
        """
        numbered = (job._replace(number=number) for number, job in enumerate(jobs))
        unstated = []
        with closing(self.search(numbered, min_score)) as tiles:
            for result in merge_scenes(tiles, score_thresholds(self.card, min_score), on_tile):
                unstated += [] if result.scene.gsd else [result.scene]
                yield result
        note_found_gsds(self.card, unstated)

    def detect_together(
        self, jobs: Sequence[SceneJob], min_score: float | None, on_tile: Callable[[float], None]
    ) -> list[SceneObjects]:
        """Do as `detect_each`, but let photographs of one camera share a scale search. Jobs need `info`."""
        jobs = [job._replace(number=number) for number, job in enumerate(jobs)]
        groups = camera_groups(self.card, {job.number: job.info for job in jobs if job.info})
        alone = sorted(set(range(len(jobs))).difference(*groups))

        def outcomes() -> Outcomes:
            yield from self.search([jobs[number] for number in alone], min_score)
            for group in groups:
                yield from search_group(self.search, self.card, [jobs[number] for number in group], min_score)

        with closing(outcomes()) as tiles:
            results = list(merge_scenes(tiles, score_thresholds(self.card, min_score), on_tile))
        note_found_gsds(self.card, (result.scene for result in results))
        return [results[place] for place in np.argsort(list(chain(alone, *groups)))]

    def search(self, jobs: Iterable[SceneJob], min_score: float | None) -> Outcomes:
        """Yield each tile's objects, in order. Once a scene has failed, its other tiles give that failure.

        The tiles of all scenes form one queue, so that small files keep every stream busy too.
        """
        run_task = partial(self._run_task, min_score=float(score_thresholds(self.card, min_score).min()))
        open_scenes: dict[int, _OpenScene] = {}
        try:
            with closing(thread_map(run_task, self._tasks(jobs, open_scenes), self.runtime.streams)) as done:
                for outcome in done:
                    if opened := open_scenes.get(outcome.job.number):
                        opened.tiles_left -= 1
                        if isinstance(outcome, SceneFailure):
                            opened.failure = outcome
                        if not opened.tiles_left:
                            open_scenes.pop(outcome.job.number).resources.close()
                    yield outcome
        finally:
            for opened in open_scenes.values():
                opened.resources.close()

    def find_scale(self, scene: Scene) -> float | None:
        """Return a scene's GSD over the model's, judged by its objects, or None if they are too few."""
        job = SceneJob(lambda: nullcontext(scene), info=scene.info)
        estimate = Prober(self.search, self.card).find_scale([job])
        return estimate.scale if estimate else None

    def _plan(self, scene: Scene, area: Any) -> TilePlan:
        if (stated := stated_scale(self.card, scene.info)) is not None:
            return plan_scene(self.card, scene.info, stated, area)
        return plan_at_found_scale(self.card, scene.info, self.find_scale(scene), area)

    def _tasks(
        self, jobs: Iterable[SceneJob], open_scenes: dict[int, _OpenScene]
    ) -> Iterator[_TileTask | SceneFailure]:
        """Open each scene in its turn, add it to `open_scenes`, and yield its tiles."""
        for job in jobs:
            try:
                opened = open_scenes[job.number] = self._open(job)
            except SCENE_ERRORS as error:
                yield SceneFailure(job, error)
            else:
                yield from (_TileTask(opened, tile) for tile in opened.plan.tiles)

    def _open(self, job: SceneJob) -> _OpenScene:
        """Open a job's scene, plan its tiles, and adapt its bands to the model's if any tile will be read."""
        with ExitStack() as resources:
            scene = resources.enter_context(job.open())
            plan = job.plan or self._plan(scene, job.area)
            info = replace(scene.info, found_gsd=plan.found_gsd) if plan.found_gsd else scene.info
            job = job._replace(info=info)
            if any(plan.tiles.values()):
                scene = adapt_to_model(scene, self.card.bands)
            return _OpenScene(job, scene, plan, resources.pop_all(), len(plan.tiles))

    def _run_task(self, task: _TileTask | SceneFailure, min_score: float) -> TileResult | SceneFailure:
        """Search one tile, on a worker thread. A scene that could not be opened passes through in order."""
        if isinstance(task, SceneFailure):
            return task
        opened, plan = task.opened, task.opened.plan
        if opened.failure:
            return opened.failure
        try:
            objects, truncated = self._search_tile(opened.scene, plan.tiles[task.tile], plan.scale, min_score)
        except SCENE_ERRORS as error:
            return SceneFailure(opened.job, error)
        return TileResult(opened.job, plan.scale, plan.total, task.tile, objects, truncated)

    @cached_property
    def _no_objects(self) -> Objects:
        return Objects.empty(self.card.classes, self.card.kind)

    def _search_tile(
        self, scene: Scene, tile: SearchTile | None, scale: Array, min_score: float
    ) -> tuple[Objects, Array]:
        """Return a tile's N objects in the scene's pixels, and an (N,) mask of those its edge may cut."""
        nothing = self._no_objects, np.empty(0, bool)
        if tile is None:
            return nothing
        region, size = tile.scene_region(scene.info, scale), tile.region[2:]
        window = scene.read(region, size)
        if window.valid is not None and not window.valid.any():
            return nothing
        lowest = min_score * VOTER_SCORE_RATIO if self.card.box_voting else min_score
        lowest = max(0, lowest - 10**-_SCORE_DECIMALS)  # A score may be rounded up to the threshold.
        outputs = self.runtime.run(as_tile(window, self.card.bands, self.card.tiling.multiple), lowest)
        if not len(outputs["scores"]):
            return nothing
        boxes, kind = box_ops.canonical(outputs["boxes"]), self.card.kind
        scores = np.asarray(outputs["scores"], np.float64).round(_SCORE_DECIMALS)
        objects = Objects(boxes, outputs["classes"], self.card.classes, kind, scores=scores)
        objects = objects[tile.owns(boxes)]
        if window.valid is not None:
            objects = objects[_on_valid_pixels(objects.boxes, window.valid)]
        truncated = _touch_seam(objects.boxes, size, region, scene)
        keep = np.flatnonzero(objects.scores >= min_score)
        keep = keep[nms(objects[keep], truncated[keep], IOU_THRESHOLDS[kind])]
        kept = vote_boxes(objects, keep) if self.card.box_voting else objects[keep]
        to_scene = region.width / size[0], region.height / size[1]
        return kept.moved(region.x, region.y, to_scene), truncated[keep]


def _touch_seam(boxes: Array, size: tuple[int, int], region: Region, scene: Scene) -> Array:
    """Return which of (N, 5) boxes in a tile of `size` reach an edge of it that is not the scene's edge."""
    if region[2:] == (scene.info.width, scene.info.height):
        return np.zeros(len(boxes), bool)
    bounds, corners = box_ops.bounds(boxes), edges(region)
    margin = 2 + 0.03 * (bounds[:, 2:] - bounds[:, :2])
    at_start = (bounds[:, :2] < margin) & (corners[:2] > 0)
    at_end = (bounds[:, 2:] > size - margin) & (corners[2:] < [scene.info.width, scene.info.height])
    return (at_start | at_end).any(axis=1)


def _on_valid_pixels(boxes: Array, valid: Array) -> Array:
    """Return which of (N, 5) boxes are centred on data, or on a small nodata hole, of an (H, W) mask."""
    column, row = np.clip(boxes[:, :2].astype(int), 0, np.subtract(valid.shape[::-1], 1)).T
    keep = valid[row, column]
    for i in np.flatnonzero(~keep):
        x, y, reach = column[i], row[i], max(2, int(boxes[i, 2:4].max() / 2))
        keep[i] = valid[max(0, y - reach) : y + reach + 1, max(0, x - reach) : x + reach + 1].mean() > 0.6
    return keep


def as_tile(window: Window, bands: Bands, multiple: int) -> Array:
    """Return a window's pixels as (H, W, bands) network input, padded to `multiple` with the mean value.

    The window comes from `adapt_to_model`, which fills nodata with that value too.
    """
    height, width = window.pixels.shape[:2]
    shape = (round_up(height, multiple), round_up(width, multiple), bands.count)
    if shape == window.pixels.shape:
        return np.ascontiguousarray(window.pixels, dtype=bands.tile_dtype)
    tile = np.empty(shape, dtype=bands.tile_dtype)
    tile[:height, :width] = window.pixels
    tile[height:] = tile[:, width:] = bands.mean
    return tile
