"""Resampling a scene to a model's GSD, and refusing one that is too coarse for it."""

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.geo.georeferencing import pixel_aspect
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.models.card import ModelCard

_TOLERANCE = 1.05
"""Training zooms by more than this, so a smaller difference is not worth the blur of resampling."""
_TOO_COARSE = 1.98
"""Twice a model's limit, less what a map projection may take off a round GSD."""


def check_gsd(card: ModelCard, info: SceneInfo) -> None:
    """Refuse a scene so far beyond a model's `gsd_range` that its detections would be mostly false."""
    if card.gsd_range and info.gsd and info.gsd >= _TOO_COARSE * card.gsd_range[1]:
        raise SettingsError(
            f"{info.name} has {info.gsd:.3g} m pixels, too coarse for this model, which needs "
            f"{card.gsd_range[1]:g} m or finer. Use finer imagery, train a model on this, or insist with "
            "--allow-coarse."
        )


def resampling_factors(info: SceneInfo, gsd: float | None) -> Array:
    """Return (2,) factors along x and y that give a scene square pixels, of `gsd` metres if known."""
    ratio = _snap_to_one(info.gsd / gsd) if info.gsd and gsd else 1.0
    return ratio * _snap_to_one(pixel_aspect(info)) ** np.array([0.5, -0.5])


def _snap_to_one(factor: float) -> float:
    """Return the factor, or 1 if it is within the tolerance of 1."""
    return 1.0 if 1 / _TOLERANCE <= factor <= _TOLERANCE else factor
