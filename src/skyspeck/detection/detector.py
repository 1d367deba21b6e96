"""Plans tiles, runs them and merges their objects: the one path for detection, scoring and validation."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import shapely

from skyspeck.core import geometry
from skyspeck.core.card import Bands, ModelCard
from skyspeck.core.errors import SettingsError
from skyspeck.core.geometry import Array
from skyspeck.core.notes import note
from skyspeck.core.objects import Objects
from skyspeck.core.scene_info import Region, SceneInfo, SceneObjects
from skyspeck.datasets.dataset import Dataset
from skyspeck.detection.resolution import resampling
from skyspeck.detection.runtime import Runtime
from skyspeck.detection.scale_search import SURE, find_scale
from skyspeck.detection.streams import in_streams
from skyspeck.detection.suppression import survivors
from skyspeck.detection.tiles import Tile, plan_tiles, round_up
from skyspeck.imagery.bands import adapt
from skyspeck.imagery.notices import note_once
from skyspeck.imagery.scene import Scene, Window

LOWEST_SCORE = 0.01
"""Scoring needs the whole precision-recall curve, so it takes detections down to this score."""

_SEAM_SLACK = 8
"""Two tiles place one object a little differently, so each answers this far beyond its core."""
_MOST_ENLARGED = 16


class Job(NamedTuple):
    """A scene to open, search and close. `area` is the shapely geometry, in its pixels, to search."""

    open: Callable[[], Scene]
    area: Any = None


@dataclass
class _Search:
    """A scene whose tiles are under way."""

    scene: Scene
    area: Any
    scale: Array  # Working pixels for each scene pixel, along x and y.
    tiles: list[Tile]
    close: Callable[[], None]
    parts: list[tuple[Objects, Array]] = field(default_factory=list)


class Detector:
    def __init__(self, card: ModelCard, runtime: Runtime) -> None:
        self.card = card
        self.runtime = runtime
        self._scales_noted: set[float] = set()

    def detect(self, scene: Scene, min_score: float | None = None, area: Any = None) -> Objects:
        """The objects of an open scene, best first. Without `min_score`, each class has the card's own."""
        (result,) = self._run([(scene, area, lambda: None)], min_score, None)
        return result.objects

    def detect_each(
        self,
        jobs: Iterable[Job],
        min_score: float | None = None,
        on_tile: Callable[[float], None] | None = None,
    ) -> Iterator[SceneObjects]:
        """Each job's objects, in order. `on_tile` is told how many scenes are done, with fractions."""
        opened = ((job.open(), job.area) for job in jobs)
        return self._run(((scene, area, scene.close) for scene, area in opened), min_score, on_tile)

    def detect_dataset(self, dataset: Dataset, min_score: float | None = LOWEST_SCORE) -> list[Objects]:
        """The objects of each scene, where its labels are complete."""
        jobs = (Job(scene.open, scene.complete) for scene in dataset.scenes)
        return [result.objects for result in self.detect_each(jobs, min_score)]

    def _run(
        self,
        scenes: Iterable[tuple[Scene, Any, Callable[[], None]]],
        min_score: float | None,
        on_tile: Callable[[float], None] | None,
    ) -> Iterator[SceneObjects]:
        """Tiles of all scenes form one queue, so that small files keep every stream busy too."""
        if min_score is not None and not 0 <= min_score <= 1:
            raise SettingsError(f"--min-score must be from 0 to 1, not {min_score}.")
        limits = np.array(
            [self.card.threshold(n) if min_score is None else min_score for n in self.card.classes]
        )
        unfinished: set[Callable[[], None]] = set()
        done = 0.0

        def queue() -> Iterator[tuple[_Search, Tile | None]]:
            for scene, area, close in scenes:
                unfinished.add(close)
                search = self._plan(scene, area, close)
                yield from ((search, tile) for tile in search.tiles) if search.tiles else [(search, None)]

        def work(item: tuple[_Search, Tile | None]) -> tuple[_Search, tuple[Objects, Array]]:
            return item[0], self._search_tile(*item, float(limits.min()))

        with ExitStack() as stack:
            stack.callback(lambda: [close() for close in unfinished])
            results = stack.enter_context(closing(in_streams(work, queue(), self.runtime.streams)))
            for search, part in results:
                search.parts.append(part)
                if on_tile:
                    done += 1 / max(1, len(search.tiles))
                    on_tile(done)
                if len(search.parts) >= len(search.tiles):
                    unfinished.remove(search.close)
                    search.close()
                    found = self._merge(search)
                    yield SceneObjects(search.scene.info, found[found.scores >= limits[found.classes]])

    def _plan(self, scene: Scene, area: Any, close: Callable[[], None]) -> _Search:
        """Tiles are planned in working pixels."""
        info, tiling = scene.info, self.card.tiling
        scale = self._found_scale(scene) if self.card.finds_scale and not info.gsd else self._scale(info)
        overlap = math.ceil(self.card.sizes.largest) + _SEAM_SLACK
        side = tiling.fixed or max(tiling.preferred, min(4 * overlap, 2 * tiling.preferred))
        overlap = min(overlap, side // 2)
        extent = np.array([0, 0, *np.maximum(1, np.rint(scale * [info.width, info.height]))], dtype=int)
        if area is not None:
            if area.is_empty:
                return _Search(scene, area, scale, [], close)
            wanted = np.array(area.bounds) * np.tile(scale, 2) + np.array([-1, -1, 1, 1]) * overlap
            wanted[:2] = wanted[:2] // tiling.multiple * tiling.multiple
            extent = np.clip(wanted, 0, extent[[2, 3, 2, 3]]).astype(int)
        x, y, right, bottom = extent.tolist()
        tiles = [
            Tile(*(part._replace(x=part.x + x, y=part.y + y) for part in tile))
            for tile in plan_tiles(
                right - x, bottom - y, side, overlap, tiling.multiple, fixed=bool(tiling.fixed)
            )
            if tile.region.width and tile.region.height
        ]
        if area is not None:
            shapely.prepare(area)
            tiles = [
                tile for tile in tiles if area.intersects(shapely.box(*_edges(tile.core) / np.tile(scale, 2)))
            ]
        return _Search(adapt(scene, self.card.bands), area, scale, tiles, close)

    def _scale(self, info: SceneInfo) -> Array:
        ratios = resampling(info, self.card.gsd)
        ratio = math.sqrt(ratios.prod())
        if ratio > _MOST_ENLARGED:
            raise SettingsError(
                f"{info.name} has {info.gsd:.3g} m pixels, far too coarse for a model made for "
                f"{self.card.gsd:.3g} m. If that resolution is wrong, state the true one with --gsd."
            )
        if abs(ratio - 1) > 1e-6 and (step := round(math.log(ratio), 1)) not in self._scales_noted:
            self._scales_noted.add(step)
            note(f"{info.name} has {info.gsd:.3g} m pixels: resampling to the model's {self.card.gsd:.3g} m.")
        return ratios * self.card.working_scale

    def _found_scale(self, scene: Scene) -> Array:
        def look(scale: float, area: Any) -> Objects:
            card = self.card.replace(finds_scale=False, working_scale=scale)
            return Detector(card, self.runtime).detect(scene, SURE, area)

        scale = find_scale(look, scene.info, self.card)
        reading = (
            "the size of the objects in it" if scale else "the model's own, as no scale shows any objects"
        )
        note_once(
            scene.info.name, f"states no resolution, so its scale is taken from {reading}. --gsd states it."
        )
        return np.full(2, scale or self.card.working_scale)

    def _search_tile(self, search: _Search, tile: Tile | None, min_score: float) -> tuple[Objects, Array]:
        """The tile's own objects in scene pixels, and which of them its edge may have cut."""
        nothing = Objects.empty(self.card.classes, self.card.kind), np.zeros(0, dtype=bool)
        if tile is None:
            return nothing
        info, size = search.scene.info, np.array(tile.region[2:])
        limit = np.array([info.width, info.height])
        edges = np.rint(_edges(tile.region) / np.tile(search.scale, 2)).astype(int)
        low = np.minimum(edges[:2], limit - 1)
        high = np.clip(edges[2:], low + 1, limit)
        window = search.scene.read(Region(*low.tolist(), *(high - low).tolist()), tile.region[2:])
        if window.valid is not None and not window.valid.any():
            return nothing
        outputs = self.runtime.run(as_tile(window, self.card.bands, self.card.tiling.multiple), min_score)
        boxes = geometry.canonical(outputs["boxes"])
        found = Objects(
            boxes, outputs["classes"], self.card.classes, self.card.kind, scores=outputs["scores"]
        )

        core = _edges(tile.core) - np.tile(tile.region[:2], 2) + np.array([-1, -1, 1, 1]) * _SEAM_SLACK
        centres = boxes[:, :2]
        own = np.isfinite(boxes).all(axis=1) & ((centres >= core[:2]) & (centres < core[2:])).all(axis=1)
        found = found[own]
        if window.valid is not None:
            column, row = np.clip(found.boxes[:, :2].astype(int), 0, size - 1).T
            found = found[window.valid[row, column]]
        reach = geometry.bounds(found.boxes)
        near = 2 + 0.03 * (reach[:, 2:] - reach[:, :2])
        cut = (((reach[:, :2] < near) & (low > 0)) | ((reach[:, 2:] > size - near) & (high < limit))).any(
            axis=1
        )
        kept = survivors(found, cut)
        return found[kept].moved(low[0], low[1], tuple((high - low) / size)), cut[kept]

    def _merge(self, search: _Search) -> Objects:
        found = Objects.concatenate([objects for objects, _ in search.parts])
        if len(search.parts) > 1:
            found = found[survivors(found, np.concatenate([cut for _, cut in search.parts]))]
        found = _inside(found[np.argsort(-found.scores, kind="stable")], search.scene.info)
        if search.area is not None:
            found = found[shapely.intersects_xy(search.area, *found.boxes[:, :2].T)]
        return found


def as_tile(window: Window, bands: Bands, multiple: int) -> Array:
    """Pixels as a network takes them. Blank ground, and padding up to `multiple`, have the mean value."""
    height, width = window.pixels.shape[:2]
    shape = (round_up(height, multiple), round_up(width, multiple), bands.count)
    if window.valid is None and shape == window.pixels.shape:
        return np.ascontiguousarray(window.pixels, dtype=bands.tile_dtype)
    tile = np.empty(shape, dtype=bands.tile_dtype)
    tile[:height, :width] = window.pixels
    tile[height:] = tile[:, width:] = bands.mean
    if window.valid is not None:
        tile[:height, :width][~window.valid] = bands.mean
    return tile


def _edges(region: Region) -> Array:
    return np.array([region.x, region.y, region.x + region.width, region.y + region.height])


def _inside(found: Objects, info: SceneInfo) -> Objects:
    """Upright boxes clipped to the scene, other objects centred on it, and points without their squares."""
    limit = np.array([info.width, info.height])
    if found.kind == "upright":
        found = found.replace(boxes=geometry.from_bounds(np.clip(found.bounds, 0, np.tile(limit, 2))))
        return found[(found.boxes[:, 2:4] > 0).all(axis=1)]
    found = found[((found.boxes[:, :2] >= 0) & (found.boxes[:, :2] <= limit)).all(axis=1)]
    return found.replace(boxes=geometry.from_points(found.boxes[:, :2])) if found.kind == "points" else found
