"""Searching a project for suggestions: first where the user is looking, then a sample of all the scenes."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import shapely

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SkyspeckError
from skyspeck.core.events import note
from skyspeck.core.objects import Objects
from skyspeck.detection.batch.fingerprints import checksum
from skyspeck.detection.detector import Detector
from skyspeck.detection.jobs import SCENE_ERRORS, SceneJob
from skyspeck.detection.resolution import resampling_factors
from skyspeck.detection.shared_scale import GroupPlanner, camera_groups
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.projects.learning.decisions import with_squares
from skyspeck.projects.learning.rounds import ProjectModel
from skyspeck.projects.learning.store import SuggestingModel, SuggestionStore
from skyspeck.projects.project import Project

LOWEST_RATIO = 0.3
"""Suggestions go down to this share of their class's threshold."""

_BLOCK_SIDE = 2560
_BLOCKS_IN_VIEW = 9
_SAMPLE_PIXELS = 4e8
"""The working pixels that each model searches without being asked: about ten seconds on two cores."""
_MIN_BLOCK_PIXELS = 2**18
"""Opening a scene and storing its suggestions takes about as long as searching this many pixels."""

Block = tuple[int, int]
"""A scene's id, and the number of a block in it."""


class View(NamedTuple):
    """Where the user is looking: a scene's id, and `xmin, ymin, xmax, ymax` in its pixels."""

    scene: int
    bounds: tuple[float, float, float, float]


def block_bounds(info: SceneInfo) -> Array:
    """Return the (N, 4) bounds of a scene's blocks."""
    x, y = (np.linspace(0, size, -(-size // _BLOCK_SIDE) + 1) for size in (info.width, info.height))
    return np.stack([*np.meshgrid(x[:-1], y[:-1]), *np.meshgrid(x[1:], y[1:])], axis=-1).reshape(-1, 4)


def blocks_in_view(project: Project, view: View) -> list[Block]:
    """Return the blocks that a view shows, from its middle outwards. A wide view gets only the first few."""
    blocks, (low, high) = block_bounds(project.scene(view.scene).info), np.reshape(view.bounds, (2, 2))
    shown = np.flatnonzero((blocks[:, :2] < high).all(axis=1) & (blocks[:, 2:] > low).all(axis=1))
    distances = np.abs(blocks[shown, :2] + blocks[shown, 2:] - low - high).max(axis=1)
    return [(view.scene, int(n)) for n in shown[np.argsort(distances, kind="stable")][:_BLOCKS_IN_VIEW]]


def describe_inputs(project: Project) -> str:
    """Return a checksum of the images and how they are read. Suggestions depend on these too."""
    scenes = [(s.id, s.source.bands, s.source.gsd, s.version and s.version.digest) for s in project.scenes]
    return checksum([repr((project.kind, scenes)).encode()])


class Suggester:
    """Runs one model on blocks of a project, each once, and stores what it finds."""

    def __init__(self, project: Project, model: ProjectModel, detector: Detector) -> None:
        self._project, self._detector, self._store = project, detector, SuggestionStore(project.folder)
        card = detector.card
        self._thresholds = np.array([card.threshold(name) for name in card.classes])
        kind = card.kind if card.kind == "points" else project.kind
        self._model = SuggestingModel(
            model.key,
            describe_inputs(project),
            model.round,
            kind,
            [*model.class_ids],
            self._thresholds.tolist(),
        )
        self._searched = self._store.searched(*self._model[:2])
        self._error: SkyspeckError | None = None
        groups = camera_groups(card, {scene.id: scene.info for scene in project.scenes})
        self._groups = {scene_id: group for group in groups for scene_id in group}
        self._planners: dict[int, GroupPlanner] = {}

    def search_view(self, view: View | None) -> None:
        """Search what a view shows."""
        self._searched = self._store.searched(*self._model[:2])  # The cache may have been deleted.
        for scene, block in blocks_in_view(self._project, view) if view else ():
            self._search(scene, [block])

    def search_sample(self, on_progress: Callable[[float], None], share: float = 1.0) -> None:
        """Search a random sample of all blocks, or a share of it. Every model gets the same order.

        If no block can be searched, this raises the first one's error.

        Args:
            on_progress: Takes the share that is done. It may call `search_view`.
        """
        by_scene, done = defaultdict(list), 0
        for scene, block in (sample := self._sample(share * _SAMPLE_PIXELS)):
            by_scene[scene].append(block)
        for scene, blocks in by_scene.items():
            # A few blocks at a time, so that a change of view does not wait long.
            for some in np.array_split(sorted(blocks), -(-len(blocks) // _BLOCKS_IN_VIEW)):
                self._search(scene, some.tolist())
                on_progress((done := done + len(some)) / len(sample))
        if self._error and not self._store.searched(*self._model[:2]):
            raise self._error

    def _sample(self, pixels: float) -> list[Block]:
        card, blocks, costs = self._detector.card, [], []
        for scene in self._project.scenes:
            bounds = block_bounds(scene.info)
            scale = resampling_factors(scene.info, card.gsd).prod() * card.working_scale**2
            blocks += [(scene.id, number) for number in range(len(bounds))]
            costs.append((bounds[:, 2:] - bounds[:, :2]).prod(axis=1) * max(scale, 0.25))
        order = np.random.default_rng(0).permutation(len(blocks))
        totals = np.cumsum(np.maximum(np.concatenate(costs), _MIN_BLOCK_PIXELS)[order])
        return [blocks[number] for number in order[: np.searchsorted(totals, pixels) + 1]]

    def _search(self, scene_id: int, blocks: Iterable[int]) -> None:
        """Search blocks of one scene. An image that can't be read gets no suggestions."""
        scene, card = self._project.scene(scene_id), self._detector.card
        wanted = [block for block in blocks if (scene_id, block) not in self._searched]
        if not wanted or scene.state() != "ok":
            return
        bounds = block_bounds(scene.info)[wanted]
        job = self._at_shared_scale(
            self._job(scene_id)._replace(area=shapely.union_all(shapely.box(*bounds.T)))
        )
        self._searched.update((scene_id, block) for block in wanted)
        try:
            ((_, found),) = self._detector.detect_each([job], LOWEST_RATIO * self._thresholds.min())
        except SCENE_ERRORS as error:
            note(f"No suggestions: {error}", key="no suggestions")
            self._error = self._error or type(error)(*error.args)
            return
        found = found[found.scores >= LOWEST_RATIO * self._thresholds[found.classes]]
        found = with_squares(found.as_kind(self._model.kind), card, scene.info)
        self._store.add(self._model, scene_id, dict(zip(wanted, _split(found, bounds), strict=True)))

    def _job(self, scene_id: int) -> SceneJob:
        scene = self._project.scene(scene_id)
        source = replace(scene.source, bands=scene.source.bands or self._detector.card.band_numbers)
        return SceneJob(source.open, number=scene_id, info=scene.info)

    def _at_shared_scale(self, job: SceneJob) -> SceneJob:
        """Plan a photograph of unknown GSD with the help of its camera's others. Other jobs stay the same."""
        if (group := self._groups.get(job.number)) is None:
            return job
        if group[0] not in self._planners:
            jobs = [*map(self._job, group)]
            self._planners[group[0]] = GroupPlanner(self._detector.search, self._detector.card, jobs)
        return self._planners[group[0]].planned(job)


def _split(found: Objects, bounds: Array) -> list[Array]:
    """Return the store's rows for each of (B, 4) blocks. An object goes to the one that holds its centre."""
    middles, sizes = (bounds[:, :2] + bounds[:, 2:]) / 2, bounds[:, 2:] - bounds[:, :2]
    nearest = (np.abs(found.boxes[:, None, :2] - middles) / sizes).max(axis=2).argmin(axis=1)
    rows = np.column_stack([found.boxes, found.scores, found.classes])
    return [rows[nearest == number] for number in range(len(bounds))]
