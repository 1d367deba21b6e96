"""Random changes of pose and colour."""

import math
from collections.abc import Callable

import cv2
import numpy as np

from skyspeck.core.card import Bands
from skyspeck.core.geometry import Array
from skyspeck.core.recipe import Recipe

_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def random_pose(rng: np.random.Generator, zoom: float, flips: str, rotation: float) -> Array:
    """A 2×2 matrix: a mirror, quarter turns, a turn of up to `rotation` degrees, and a zoom."""
    mirror, quarters, turn, growth = rng.random(4)
    angle = math.radians(rotation * (2 * turn - 1))
    cos, sin = math.cos(angle), math.sin(angle)
    for _ in range(int(4 * quarters) if flips == "all" else 0):
        cos, sin = -sin, cos
    hand = -1 if flips != "none" and mirror < 0.5 else 1
    return (1 + zoom * (2 * growth - 1)) * np.array([[hand * cos, -sin], [hand * sin, cos]])


def random_colours(rng: np.random.Generator, recipe: Recipe, bands: Bands) -> Callable[[Array], Array]:
    """A change of hue, saturation, exposure, tint and contrast, for any number of bands and any range.

    All are one matrix on values measured from black: hue turns about the grey axis, and so needs
    three bands, saturation scales away from that axis, and contrast scales about the mean.
    """
    limits = np.array([recipe.hue, recipe.saturation, recipe.exposure, recipe.contrast])
    hue, saturation, exposure, contrast = limits * rng.uniform(-1, 1, 4)
    count, low = bands.count, np.array(bands.low)
    grey = np.full((count, count), 1 / count)
    colour = np.eye(count) - grey
    if count == 3:
        colour = math.cos(math.tau * hue) * colour + math.sin(math.tau * hue) * _ABOUT_GREY
    span = np.maximum(np.array(bands.high) - low, 1e-12)
    linear = (1 + exposure) * (1 + contrast) * (grey + (1 + saturation) * colour) * span[:, None] / span
    if recipe.tint:
        linear *= 1 + recipe.tint * rng.uniform(-1, 1, (count, 1))
    offset = low - linear @ low - (1 + exposure) * contrast * (np.array(bands.mean) - low)
    matrix = np.column_stack([linear, offset])

    def recolour(pixels: Array) -> Array:
        return cv2.transform(pixels, matrix).reshape(pixels.shape)

    return recolour
