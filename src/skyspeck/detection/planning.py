"""The scale at which a scene is searched, and the tiles that cover it."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import shapely

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import note_once
from skyspeck.detection.resolution import check_gsd, resampling_factors
from skyspeck.detection.tiling import Sizing, plan_tiles
from skyspeck.geo.scene_info import Region, SceneInfo
from skyspeck.models.card import Level, ModelCard

SEAM_SLACK = 8
"""Two tiles place one object a little differently, so each keeps objects this far beyond its core."""
_LEVEL_MARGIN = 1.4
"""A pyramid level keeps objects up to this many times beyond its range of lengths."""
_MAX_ENLARGEMENT = 16
_BEYOND_RANGE = 1.05


class SearchTile(NamedTuple):
    """A tile at one level of the image pyramid. `region` and `core` are in that level's pixels."""

    region: Region
    core: Region
    level: Level

    def scene_region(self, info: SceneInfo, scale: Array) -> Region:
        """Return the scene's pixels that are resampled to make this tile, given the plan's (2,) `scale`."""
        corners = np.rint(edges(self.region) / np.tile(scale / self.level.reduction, 2)).astype(int)
        size = np.array([info.width, info.height])
        start = np.minimum(corners[:2], size - 1)
        end = np.clip(corners[2:], start + 1, size)
        return Region(*start.tolist(), *(end - start).tolist())

    def owns(self, boxes: Array) -> Array:
        """Return which of (N, 5) boxes in the tile's pixels are centred in its core and suit its level."""
        core = edges(self.core) - np.tile(self.region[:2], 2) + np.array([-1, -1, 1, 1]) * SEAM_SLACK
        in_core = ((boxes[:, :2] >= core[:2]) & (boxes[:, :2] < core[2:])).all(axis=1)
        lengths = boxes[:, 2:4].max(axis=1) * self.level.reduction
        return np.isfinite(boxes).all(axis=1) & in_core & self.level.covers(lengths, _LEVEL_MARGIN)


class TilePlan(NamedTuple):
    """The tiles to search in one scene: all of them, or a part.

    Attributes:
        scale: (2,) working pixels per scene pixel, along x and y.
        total: The number of tiles in the whole search.
        tiles: Those to run, by their numbers, in working pixels. A scene with nothing to search has the
            one tile None, so that it still gives a result.
        found_gsd: The GSD that `scale` stands for, if a scale search gave it.
    """

    scale: Array
    total: int
    tiles: dict[int, SearchTile | None]
    found_gsd: float | None = None


def stated_scale(card: ModelCard, info: SceneInfo) -> Array | None:
    """Return the (2,) scale that the scene's GSD calls for, or None if it must be found from the pixels."""
    if card.finds_scale and not info.gsd:
        return None
    check_gsd(card, info)
    ratios = resampling_factors(info, card.gsd)
    ratio = math.sqrt(ratios.prod())
    if ratio > _MAX_ENLARGEMENT:
        raise SettingsError(
            f"{info.name} has {info.gsd:.3g} m pixels, far too coarse for a model made for "
            f"{card.gsd:.3g} m. If that resolution is wrong, state the true one with --gsd."
        )
    if card.gsd_range and info.gsd and info.gsd > _BEYOND_RANGE * card.gsd_range[1]:
        note_once(
            f"{info.name} at {info.gsd:.3g} m",
            f"is beyond the model's limit of {card.gsd_range[1]:g} m: expect misses and false positives.",
        )
    elif abs(ratio - 1) > 1e-6:
        comparison = "coarser" if ratio > 1 else "finer"
        note_once(
            f"{info.name} at {info.gsd:.3g} m",
            f"has {comparison} pixels than the model's {card.gsd:.3g} m: resampling to that.",
        )
    return ratios * card.working_scale


def plan_scene(card: ModelCard, info: SceneInfo, scale: Array, area: Any = None) -> TilePlan:
    """Plan the tiles of a scene, or those that reach into `area`, a shapely geometry in its pixels."""
    tiles = [tile for level in card.levels for tile in _level_tiles(card, info, scale, level, area)]
    return TilePlan(scale, len(tiles) or 1, dict(enumerate(tiles)) if tiles else {0: None})


def plan_at_found_scale(card: ModelCard, info: SceneInfo, scale: float | None, area: Any = None) -> TilePlan:
    """Plan a scene whose GSD seems `scale` times the model's. With None it is taken to be the model's.

    The GSD is rounded to the two digits that are reported, so that `--gsd` can repeat the result.
    """
    if scale is None:
        return plan_scene(card, info, np.full(2, card.working_scale), area)
    own = card.gsd or 1.0
    gsd = float(f"{scale * own:.2g}")
    factors = resampling_factors(replace(info, gsd=gsd), own)
    return plan_scene(card, info, factors * card.working_scale, area)._replace(found_gsd=card.gsd and gsd)


def edges(region: Region) -> Array:
    """Return a region as (4,) `xmin, ymin, xmax, ymax`."""
    return np.array([region.x, region.y, region.x + region.width, region.y + region.height])


def _level_tiles(card: ModelCard, info: SceneInfo, scale: Array, level: Level, area: Any) -> list[SearchTile]:
    """Return one pyramid level's tiles. They overlap by the length of the model's largest object."""
    tiling, scale = card.tiling, scale / level.reduction
    overlap = math.ceil(card.sizes.largest) + SEAM_SLACK
    tile_size = tiling.fixed or max(tiling.preferred, min(4 * overlap, 2 * tiling.preferred))
    overlap = min(overlap, tile_size // 2)
    extent = np.array([0, 0, *np.maximum(1, np.rint(scale * [info.width, info.height]))], dtype=int)
    if area is not None:
        if area.is_empty:
            return []
        wanted = np.array(area.bounds) * np.tile(scale, 2) + np.array([-1, -1, 1, 1]) * overlap
        wanted[:2] = wanted[:2] // tiling.multiple * tiling.multiple
        extent = np.clip(wanted, 0, extent[[2, 3, 2, 3]]).astype(int)
    x, y, right, bottom = extent.tolist()
    sizes: Sizing = "full" if tiling.fixed else "mostly full"

    def moved(part: Region) -> Region:
        return part._replace(x=part.x + x, y=part.y + y)

    planned = plan_tiles(right - x, bottom - y, tile_size, overlap, tiling.multiple, sizes=sizes)
    tiles = [
        SearchTile(moved(region), moved(core), level)
        for region, core in planned
        if region.width and region.height
    ]
    if area is None or not tiles:
        return tiles
    shapely.prepare(area)
    cores = shapely.box(*(np.array([edges(tile.core) for tile in tiles]) / np.tile(scale, 2)).T)
    return [tile for tile, wanted in zip(tiles, shapely.intersects(area, cores), strict=True) if wanted]
