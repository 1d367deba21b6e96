"""Training pixels in bounded memory: scenes in pieces, of which a changing few are decoded at a time."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely
from rasterio.features import geometry_mask
from rasterio.transform import Affine

from skyspeck.core.card import Bands
from skyspeck.core.geometry import Array
from skyspeck.core.objects import Objects
from skyspeck.core.scene_info import Region
from skyspeck.datasets.dataset import LabelledScene
from skyspeck.detection.detector import as_tile
from skyspeck.detection.tiles import plan_tiles
from skyspeck.imagery.bands import adapt
from skyspeck.imagery.scene import Scene

_PIECE_BYTES = 24 * 2**20
_STEPS_A_CHANGE = 16
"""When the pieces don't all fit, one makes way for the next this often."""
_EMPTY_SHARE = 0.25
"""Pieces with no objects get at least this share of the memory, and whatever else is free."""


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of a scene, held at no finer a scale than crops need.

    Attributes:
        region: Where it lies, in the scene's pixels.
        size: Its width and height as held.
        scale: Working pixels for each held pixel.
        objects: All that touch it, in held pixels.
        own: Which of those are to be taught, and belong to this piece rather than a neighbour.
        ground: The bounds, in held pixels, of its own labelled ground.
        twin: Opens the real coarse image of the same scene, where there is one.
    """

    scene: LabelledScene
    region: Region
    size: tuple[int, int]
    scale: float
    objects: Objects
    own: Array
    ground: Array
    twin: Callable[[], Scene] | None


class Held(NamedTuple):
    """A piece's pixels, where it is labelled (None: everywhere), and its twin with the matrix to `pixels`."""

    pixels: Array
    labelled: Array | None
    twin: tuple[Array, Array] | None


def cut_into_pieces(
    scene: LabelledScene, scale: Array, detail: float, overlap: int, bands: Bands, twin: Any = None
) -> list[Piece]:
    """`scale` is working pixels a scene pixel, in x and y. `detail` is the most held pixels a working one."""
    detail = min(detail, 1 / scale.min())
    held = scale * detail
    overlap = round(overlap / scale.min())
    side = max(3 * overlap, round((_PIECE_BYTES / _pixel_bytes(bands)) ** 0.5 / held.max()))
    tree, centres = shapely.STRtree(shapely.box(*scene.objects.bounds.T)), scene.objects.boxes[:, :2]
    pieces = []
    for region, core in plan_tiles(scene.info.width, scene.info.height, side, overlap):
        ground = _outline(core) if scene.complete is None else _outline(core).intersection(scene.complete)
        if not ground.area:
            continue
        size = (max(1, round(region.width * held[0])), max(1, round(region.height * held[1])))
        factor = np.array(size) / region[2:]
        near = np.sort(tree.query(_outline(region)))
        objects = scene.objects[near].moved(-factor[0] * region.x, -factor[1] * region.y, tuple(factor))
        own = shapely.intersects_xy(_outline(core), *centres[near].T) & ~objects.difficult & ~objects.crowd
        edges = (np.reshape(ground.bounds, (2, 2)) - region[:2]) * factor
        pieces.append(Piece(scene, region, size, 1 / detail, objects, own, edges, twin))
    return pieces


class Pool:
    """Which pieces are held at a step depends on the step and the seed alone, as resuming needs."""

    def __init__(self, pieces: Sequence[Piece], bands: Bands, budget: int, seed: int) -> None:
        self._bands = bands
        self._order = {piece: number for number, piece in enumerate(pieces)}
        shuffled = [pieces[number] for number in np.random.default_rng(seed).permutation(len(pieces))]
        self._queues = [[p for p in shuffled if p.own.any()], [p for p in shuffled if not p.own.any()]]
        full, empty = (sum(map(self._bytes, queue)) for queue in self._queues)
        for_full = min(full, budget - min(empty, _EMPTY_SHARE * budget))
        self._budgets = [for_full, budget - for_full]
        self._moves = full + empty > budget
        self._turn: int | None = None
        self.held: dict[Piece, Held] = {}

    def advance(self, step: int) -> bool:
        """Hold the pieces of this step, and say whether they have changed."""
        turn = step // _STEPS_A_CHANGE if self._moves else 0
        if turn == self._turn:
            return False
        self._turn = turn
        wanted = set()
        for queue, budget in zip(self._queues, self._budgets, strict=True):
            for offset in range(len(queue)):
                piece = queue[(turn + offset) % len(queue)]
                budget -= self._bytes(piece)
                if budget < 0 and offset:
                    break
                wanted.add(piece)
        self.held = {piece: held for piece, held in self.held.items() if piece in wanted}
        self._load(sorted(wanted - self.held.keys(), key=self._order.__getitem__))
        self.held = dict(sorted(self.held.items(), key=lambda item: self._order[item[0]]))
        return True

    def _bytes(self, piece: Piece) -> int:
        return piece.size[0] * piece.size[1] * _pixel_bytes(self._bands)

    def _load(self, pieces: list[Piece]) -> None:
        """In scene order, so that a file that can only be read from its start is decoded once."""
        for _, group in itertools.groupby(pieces, key=lambda piece: id(piece.scene)):
            same_scene = list(group)
            with same_scene[0].scene.open() as opened:
                scene = adapt(opened, self._bands)
                for piece in same_scene:
                    pixels = as_tile(scene.read(piece.region, piece.size), self._bands, 1)
                    self.held[piece] = Held(pixels, _labelled(piece), self._twin(piece))

    def _twin(self, piece: Piece) -> tuple[Array, Array] | None:
        if piece.twin is None:
            return None
        with piece.twin() as opened:
            sharp, limit = piece.scene.info, np.array([opened.info.width, opened.info.height])
            coarser = np.array([sharp.width, sharp.height]) / limit
            start, extent = np.array(piece.region[:2]), np.array(piece.region[2:])
            low = (start / coarser).astype(int)
            high = np.minimum(np.ceil((start + extent) / coarser).astype(int), limit)
            window = adapt(opened, self._bands).read(Region(*low.tolist(), *(high - low).tolist()))
        factor = piece.size / extent
        matrix = np.column_stack([np.diag(coarser * factor), (low * coarser - start) * factor])
        return as_tile(window, self._bands, 1), matrix


def _pixel_bytes(bands: Bands) -> int:
    return bands.count * np.dtype(bands.tile_dtype).itemsize


def _outline(region: Region) -> Any:
    return shapely.box(region.x, region.y, region.x + region.width, region.y + region.height)


def _labelled(piece: Piece) -> Array | None:
    region, (width, height), complete = piece.region, piece.size, piece.scene.complete
    if complete is None or complete.covers(_outline(region)):
        return None
    transform = Affine(region.width / width, 0, region.x, 0, region.height / height, region.y)
    return geometry_mask([complete], (height, width), transform, invert=True).astype(np.uint8)[..., None]
