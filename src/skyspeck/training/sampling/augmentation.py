"""Random geometric and colour augmentation, as matrices."""

import math

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.imagery.band_statistics import Bands
from skyspeck.networks.recipe import Recipe

_HUE_ROTATION = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)


def random_geometry(rng: np.random.Generator, count: int, zoom: float, flips: str, rotation: float) -> Array:
    """Return (count, 2, 2) matrices: a flip, quarter turns, up to `rotation` degrees, and a zoom."""
    mirror, quarters, turn, scaling = rng.random((4, count))
    # As complex numbers, whose quarter turns are exact.
    x_axis = (1 + zoom * (2 * scaling - 1)) * np.exp(1j * np.radians(rotation * (2 * turn - 1)))
    if flips == "all":
        x_axis *= np.array([1, 1j, -1, -1j])[(4 * quarters).astype(int)]
    handedness = np.where((mirror < 0.5) & (flips != "none"), -1, 1)
    axes = np.stack([handedness * x_axis, 1j * x_axis], axis=1)
    return np.stack([axes.real, axes.imag], axis=1)


def random_colours(rng: np.random.Generator, count: int, recipe: Recipe, bands: Bands) -> Array:
    """Return (count, bands, bands + 1) affine changes of hue, saturation, exposure, tint and contrast.

    They act on values measured from black, and so suit any number of bands and any range. Hue turns about
    the grey axis, and so needs three bands, saturation scales away from that axis, and contrast scales
    about the mean. In a share of them, near-infrared is replaced by its mean.
    """
    limits = np.array([recipe.hue, recipe.saturation, recipe.exposure, recipe.contrast])
    hue, saturation, exposure, contrast = (limits * rng.uniform(-1, 1, (count, 4))).T[..., None, None]
    low = np.array(bands.low)[:, None]
    grey = np.full((bands.count, bands.count), 1 / bands.count)
    colour = np.eye(bands.count) - grey
    if bands.count == 3:
        colour = np.cos(math.tau * hue) * colour + np.sin(math.tau * hue) * _HUE_ROTATION
    span = np.maximum(np.array(bands.high)[:, None] - low, 1e-12)
    linear = (1 + exposure) * (1 + contrast) * (grey + (1 + saturation) * colour) * span / span.T
    linear *= 1 + recipe.tint * rng.uniform(-1, 1, (count, bands.count, 1))
    offset = low - linear @ low - (1 + exposure) * contrast * (np.array(bands.mean)[:, None] - low)
    if recipe.drop_nir:
        dropped = rng.random(count) < recipe.drop_nir
        offset[dropped] += linear[dropped, :, 3:] * bands.mean[3]
        linear[dropped, :, 3] = linear[dropped, 3] = 0
        offset[dropped, 3] = bands.mean[3]
    return np.concatenate([linear, offset], axis=2)
