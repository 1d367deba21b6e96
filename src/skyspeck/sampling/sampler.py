"""Training crops, drawn straight from whole scenes."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import numpy as np

from skyspeck.core import geometry
from skyspeck.core.card import ModelCard
from skyspeck.core.geometry import Array
from skyspeck.core.objects import Objects
from skyspeck.core.recipe import Recipe
from skyspeck.datasets.dataset import Dataset
from skyspeck.imagery.degradation import degrade_pixels
from skyspeck.imagery.scene import Scene, Window, resample
from skyspeck.sampling.augmentation import random_colours, random_pose
from skyspeck.sampling.crop import Crop, framed, warp
from skyspeck.sampling.mosaic import mosaic
from skyspeck.sampling.pool import Piece, Pool, cut_into_pieces

_OVERHANG = 0.05
"""How far a crop may hang over the edge of its scene, as a share of its side."""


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
        if self._pool.advance(step):
            self._index()
        rng = np.random.default_rng([self.seed, step, stream])

        def cut(width: int, height: int) -> Crop:
            return self._cut(rng, width, height)

        return [
            mosaic(cut, self.side, self.recipe.translation, rng) if pieced else cut(self.side, self.side)
            for pieced in rng.random(self.recipe.batch) < self.recipe.mosaic
        ]

    def _index(self) -> None:
        """Running totals of weight, so that a draw is one search. Rare classes are drawn more often."""
        self._pieces = list(self._pool.held)
        self._ground = np.cumsum([_ground_area(piece) for piece in self._pieces])
        self._anchors = np.cumsum([0, *(len(piece.objects) for piece in self._pieces)])
        weights = [self._class_weights[piece.objects.classes] * piece.own for piece in self._pieces]
        self._weights = np.cumsum(np.concatenate([[0.0], *weights]))

    def _place(self, rng: np.random.Generator, pose: Array, frame: Array) -> tuple[Piece, Array]:
        """A piece, and the matrix from its pixels to a crop's."""
        kind, draw, *spot = rng.random(4)
        if kind < self.recipe.object_share and self._weights[-1]:
            anchor = np.searchsorted(self._weights, draw * self._weights[-1], side="right") - 1
            number = np.searchsorted(self._anchors, anchor, side="right") - 1
            piece = self._pieces[number]
            linear = pose * piece.scale
            box = piece.objects.boxes[anchor - self._anchors[number]]
            room = np.maximum(frame - box[2:4].max() * np.hypot(*linear[0]), frame / 8)
            centre = box[:2] + _inverse(linear) @ (room * (np.array(spot) - 0.5))
        else:
            piece = self._pieces[np.searchsorted(self._ground, draw * self._ground[-1], side="right")]
            linear = pose * piece.scale
            centre = piece.ground[0] + spot * (piece.ground[1] - piece.ground[0])
        reach = np.minimum(frame.min() * (0.5 - _OVERHANG) / np.hypot(*linear[0]), np.array(piece.size) / 2)
        centre = np.clip(centre, reach, piece.size - reach)
        return piece, np.column_stack([linear, frame / 2 - linear @ centre])

    def _cut(self, rng: np.random.Generator, width: int, height: int) -> Crop:
        recipe, size = self.recipe, (width, height)
        pose = random_pose(rng, recipe.zoom, recipe.flips, self._rotation)
        piece, matrix = self._place(rng, pose, np.array(size))
        held, recolour = self._pool.held[piece], random_colours(rng, recipe, self.bands)
        objects = framed(self._near(piece.objects, matrix, size).transformed(matrix), width, height)
        labelled = np.ones((height, width), dtype=bool)
        if held.labelled is not None:
            labelled = warp(held.labelled, matrix, size, (0,))[..., 0] > 0

        def view(pixels: Array, to_crop: Array, detail: float) -> Array:
            shape = _scaled(size, detail)
            return recolour(warp(pixels, to_crop * np.divide(shape, size)[:, None], shape, self.bands.mean))

        pixels = view(held.pixels, matrix, self._detail)
        if recipe.coarsen == 1:
            return Crop(pixels, objects, labelled)
        if held.twin is not None:
            return Crop(
                view(held.twin[0], matrix @ np.vstack([held.twin[1], [0, 0, 1]]), 1),
                objects,
                labelled,
                pixels,
            )
        coarse_size = _scaled(size, 1 / self._working_scale)
        coarse = degrade_pixels(pixels, coarse_size, recipe.coarsen, recipe.preset, rng, self.bands)
        return Crop(resample(Window(coarse), size).pixels, objects, labelled, pixels)

    def _near(self, objects: Objects, matrix: Array, size: tuple[int, int]) -> Objects:
        """The objects that may show in a crop."""
        centres = geometry.apply_affine(matrix, objects.boxes[:, :2]) - np.divide(size, 2)
        reach = np.hypot(objects.boxes[:, 2], objects.boxes[:, 3]) * (np.hypot(*matrix[0, :2]) / 2)
        near = objects[(np.abs(centres) - np.divide(size, 2) < reach[:, None]).all(axis=1).nonzero()[0]]
        if not self._needs_outlines:
            near.outlines[:] = None
        return near


def _ground_area(piece: Piece) -> float:
    """In working pixels."""
    return float((piece.ground[1] - piece.ground[0]).prod() * piece.scale**2)


def _inverse(similarity: Array) -> Array:
    return similarity.T / (similarity[0] @ similarity[0])


def _scaled(size: tuple[int, int], factor: float) -> tuple[int, int]:
    return max(1, round(size[0] * factor)), max(1, round(size[1] * factor))
