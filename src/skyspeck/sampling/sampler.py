"""Training crops, drawn straight from whole scenes."""

import math
from collections.abc import Callable, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from skyspeck.core.card import ModelCard
from skyspeck.core.geometry import Array
from skyspeck.core.objects import Objects
from skyspeck.core.recipe import Recipe
from skyspeck.datasets.dataset import Dataset
from skyspeck.imagery.degradation import degrade_pixels
from skyspeck.imagery.scene import Scene, Window, resample
from skyspeck.sampling.augmentation import random_colours, random_poses
from skyspeck.sampling.crop import Crop, framed, recoloured, warp
from skyspeck.sampling.mosaic import mosaic, quarter_sizes
from skyspeck.sampling.pool import Held, Piece, Pool, cut_into_pieces

_OVERHANG = 0.05
"""How far a crop may hang over the edge of its scene, as a share of its side."""


class Cut(NamedTuple):
    """All that is chosen for a crop, before any pixel is touched.

    Attributes:
        matrix: 2×3, from the held pixels to the crop's.
        colours: (bands, bands + 1), from the held values to the crop's.
    """

    held: Held
    size: tuple[int, int]
    matrix: Array
    colours: Array
    objects: Objects


class Sampler:
    """The crops of a step depend on the step and the seed alone.

    Args:
        dataset: Its objects all have a size, points too.
        scales: Working pixels for each pixel of each scene, along x and y.
        twins: For each scene, opens a real coarse image of it to use instead of a degraded one.
    """

    def __init__(
        self,
        dataset: Dataset,
        scales: Sequence[Array],
        card: ModelCard,
        recipe: Recipe,
        seed: int,
        twins: Sequence[Callable[[], Scene]] | None = None,
    ) -> None:
        assert recipe.crop is not None
        self.side, self.recipe, self.bands, self.seed = recipe.crop, recipe, card.bands, seed
        self._working_scale = card.working_scale
        self._detail = recipe.coarsen / card.working_scale if recipe.coarsen > 1 else 1.0
        overlap = 2 * self.side
        pieces = [
            piece
            for scene, scale, twin in zip_longest(dataset.scenes, scales, twins or ())
            for piece in cut_into_pieces(scene, scale, self._detail, overlap, self.bands, twin)
        ]
        self._pool = Pool(pieces, self.bands, recipe.cache_mb * 2**20, seed)
        self.crops_an_epoch = max(1.0, sum(map(_ground_area, pieces)) / self.side**2)
        objects = dataset.objects
        self._class_weights = (
            np.maximum(np.bincount(objects.classes, minlength=len(dataset.names)), 1) ** -0.5
        )
        turns_freely = objects.kind != "upright" or objects.has_outline.all()
        self._rotation = recipe.rotation if recipe.rotation is not None else 180.0 if turns_freely else 0.0
        # Outlines cost time, and only a turned upright box needs its own.
        self._needs_outlines = objects.kind == "upright" and self._rotation > 0

    def crops(self, step: int, stream: int = 0) -> list[Crop]:
        """A batch. Each `stream`, such as each of several processes, has its own."""
        rng, pieced, cuts = self._draw(step, stream)
        made = (self._crop(rng, cut) for cut in cuts)
        return [mosaic(list(islice(made, 4))) if in_four else next(made) for in_four in pieced]

    @property
    def only_cuts(self) -> bool:
        """Whether every crop is one warp and one change of colour, with no mosaic and no degradation."""
        return self.recipe.coarsen == 1 and not self.recipe.mosaic

    def cuts(self, step: int, stream: int = 0) -> list[Cut]:
        """What `crops` would be made from."""
        return self._draw(step, stream)[2]

    def _draw(self, step: int, stream: int) -> tuple[np.random.Generator, Array, list[Cut]]:
        """The step's generator, which of its crops are mosaics, and four cuts for those or else one."""
        if self._pool.advance(step):
            self._index()
        rng, recipe, side = np.random.default_rng([self.seed, step, stream]), self.recipe, self.side
        pieced, sizes = rng.random(recipe.batch) < recipe.mosaic, []
        for in_four in pieced:
            sizes += quarter_sizes(rng, side, recipe.translation) if in_four else [(side, side)]
        return rng, pieced, self._choose(rng, sizes)

    def _index(self) -> None:
        """Running totals of weight, so that a draw is one search. Rare classes are drawn more often."""
        self._pieces = list(self._pool.held)
        self._ground = np.cumsum([_ground_area(piece) for piece in self._pieces])
        self._anchors = np.cumsum([0, *(len(piece.objects) for piece in self._pieces)])
        weights = [self._class_weights[piece.objects.classes] * piece.own for piece in self._pieces]
        self._weights = np.cumsum(np.concatenate([[0.0], *weights]))

    def _choose(self, rng: np.random.Generator, sizes: list[tuple[int, int]]) -> list[Cut]:
        """A whole batch at once, since numpy takes as long over one small array as over sixteen."""
        recipe, frames = self.recipe, np.array(sizes)
        poses = random_poses(rng, len(sizes), recipe.zoom, recipe.flips, self._rotation)
        pieces, matrices = self._place(rng, poses, frames)
        colours = random_colours(rng, len(sizes), recipe, self.bands)
        objects = framed(list(map(self._near, pieces, matrices, frames / 2)), frames)
        return list(map(Cut, (self._pool.held[piece] for piece in pieces), sizes, matrices, colours, objects))

    def _place(self, rng: np.random.Generator, poses: Array, frames: Array) -> tuple[list[Piece], Array]:
        """For each crop a piece, and the matrix from its pixels to the crop's."""
        (kinds, draws), spots = rng.random((2, len(poses))), rng.random((len(poses), 2))
        on_object = (kinds < self.recipe.object_share) & (self._weights[-1] > 0)
        anchors = self._weights.searchsorted(draws * self._weights[-1], side="right") - 1
        numbers = np.where(
            on_object,
            self._anchors.searchsorted(anchors, side="right") - 1,
            self._ground.searchsorted(draws * self._ground[-1], side="right"),
        )
        pieces, boxes = [self._pieces[number] for number in numbers], np.zeros((len(poses), 5))
        for row in on_object.nonzero()[0]:
            boxes[row] = pieces[row].objects.boxes[anchors[row] - self._anchors[numbers[row]]]
        sizes, ground = (
            np.array([piece.size for piece in pieces]),
            np.array([piece.ground for piece in pieces]),
        )
        linear = poses * np.array([piece.scale for piece in pieces])[:, None, None]
        zoom = np.hypot(*linear[:, 0].T)[:, None]
        room = np.maximum(frames - boxes[:, 2:4].max(axis=1, keepdims=True) * zoom, frames / 8)
        centres = np.where(
            on_object[:, None],
            boxes[:, :2] + np.einsum("nji,nj->ni", linear, room * (spots - 0.5)) / zoom**2,
            ground[:, 0] + spots * (ground[:, 1] - ground[:, 0]),
        )
        reach = np.minimum(frames.min(axis=1, keepdims=True) * (0.5 - _OVERHANG) / zoom, sizes / 2)
        centres = np.clip(centres, reach, sizes - reach)
        return pieces, np.concatenate([linear, frames[..., None] / 2 - linear @ centres[..., None]], axis=2)

    def _near(self, piece: Piece, matrix: Array, middle: Array) -> Objects:
        """The objects that may show in a crop, in its pixels."""
        boxes = piece.objects.boxes
        beyond = np.abs(matrix[:, :2] @ boxes[:, :2].T + (matrix[:, 2] - middle)[:, None]) - middle[:, None]
        reach = (boxes[:, 2] + boxes[:, 3]) * (math.hypot(*matrix[0, :2]) / 2)
        near = piece.objects[(np.maximum(*beyond) < reach).nonzero()[0]]
        if not self._needs_outlines:
            near.outlines[:] = None
        return near.transformed(matrix)

    def _crop(self, rng: np.random.Generator, cut: Cut) -> Crop:
        recipe, (held, size, matrix, colours, objects) = self.recipe, cut
        labelled = np.ones(size[::-1], dtype=bool)
        if held.labelled is not None:
            labelled = warp(held.labelled, matrix, size, (0,))[..., 0] > 0

        def view(pixels: Array, to_crop: Array, shape: tuple[int, int]) -> Array:
            if shape != size:
                to_crop = to_crop * np.divide(shape, size)[:, None]
            return recoloured(warp(pixels, to_crop, shape, self.bands.mean), colours)

        pixels = view(held.pixels, matrix, _scaled(size, self._detail))
        if recipe.coarsen == 1:
            return Crop(pixels, objects, labelled)
        if held.twin is not None:
            twin = view(held.twin[0], matrix @ np.vstack([held.twin[1], [0, 0, 1]]), size)
            return Crop(twin, objects, labelled, pixels)
        coarse_size = _scaled(size, 1 / self._working_scale)
        coarse = degrade_pixels(pixels, coarse_size, recipe.coarsen, recipe.preset, rng, self.bands)
        return Crop(resample(Window(coarse), size).pixels, objects, labelled, pixels)


def _ground_area(piece: Piece) -> float:
    """In working pixels."""
    return float((piece.ground[1] - piece.ground[0]).prod() * piece.scale**2)


def _scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
