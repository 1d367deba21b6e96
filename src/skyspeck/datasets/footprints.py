"""The ground that georeferenced scenes cover, and how their pixels map onto each other."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely

from skyspeck.core import geometry
from skyspeck.core.geometry import Array
from skyspeck.core.georeference import reproject
from skyspeck.core.scene_info import SceneInfo

# A straight edge bends in another projection, so each side of a footprint has several vertices.
_STEPS = 8
_UNIT_RING = shapely.get_coordinates(shapely.segmentize(shapely.box(0, 0, 1, 1), 1 / _STEPS))


def extent(info: SceneInfo) -> Any:
    """The scene as a shapely rectangle in its own pixels."""
    return shapely.box(0, 0, info.width, info.height)


def rim(info: SceneInfo, margin: float = 0) -> Array:
    """(N, 2) pixel coordinates around the scene, `margin` pixels outside its edge."""
    return _UNIT_RING * [info.width + 2 * margin, info.height + 2 * margin] - margin


def carry_points(points: Array, source: SceneInfo, target: SceneInfo) -> Array:
    """Pixel coordinates (..., 2) on one georeferenced scene, as pixel coordinates on another."""
    here, there = source.georeference, target.georeference
    assert here is not None and there is not None
    mapped = here.to_map(points)
    return there.to_pixels(mapped if here.crs == there.crs else reproject(mapped, here.crs, there.crs))


def carry_shape(shape: Any, source: SceneInfo, target: SceneInfo) -> Any:
    """A shapely geometry in the pixels of one georeferenced scene, in the pixels of another."""
    dense = shapely.segmentize(shape, max(source.width, source.height) / _STEPS)
    return solid(shapely.transform(dense, lambda points: carry_points(points, source, target)))


def solid(shapes: Any) -> Any:
    """Valid polygons: crossed rings are mended, and the lines that clipping leaves behind are dropped."""
    mended = np.array(shapely.make_valid(shapes, method="structure", keep_collapsed=False), dtype=object)
    mixed = shapely.get_type_id(mended) == shapely.GeometryType.GEOMETRYCOLLECTION
    mended[mixed] = shapely.buffer(mended[mixed], 0)
    return mended[()]


def placement(source: SceneInfo, target: SceneInfo) -> Array:
    """The 2×3 matrix that best takes one georeferenced scene's pixels to another's."""
    points = rim(source)
    rows = np.column_stack([points, np.ones(len(points))])
    return np.linalg.lstsq(rows, carry_points(points, source, target), rcond=None)[0].T


def inverse(matrix: Array) -> Array:
    """The 2×3 matrix that undoes another."""
    return np.linalg.inv(np.vstack([matrix, [0, 0, 1]]))[:2]


def apply_to_shape(matrix: Array, shape: Any) -> Any:
    """A shapely geometry through a 2×3 matrix."""
    return shapely.transform(shape, lambda points: geometry.apply_affine(matrix, points))


def overlapping_pairs(infos: Sequence[SceneInfo], margin: float = -1) -> list[tuple[int, int]]:
    """Indices `i < j` of the georeferenced scenes that share ground.

    Each footprint is grown by `margin` pixels first. The default leaves out scenes that only touch.
    """
    placed = np.array([i for i, info in enumerate(infos) if info.georeference is not None])
    if len(placed) < 2:
        return []
    shapes, owners = _footprints([infos[i] for i in placed], margin)
    pairs = placed[owners[shapely.STRtree(shapes).query(shapes, predicate="intersects")]]
    return [(i, j) for i, j in np.unique(pairs[:, pairs[0] < pairs[1]], axis=1).T.tolist()]


def _footprints(infos: Sequence[SceneInfo], margin: float) -> tuple[Array, Array]:
    """Polygons in one frame, and the scene that each stands for."""
    places = [(info, info.georeference) for info in infos if info.georeference is not None]
    rings = np.stack([place.to_map(rim(info, margin)) for info, place in places])  # (scenes, vertices, 2)
    owners = np.arange(len(rings))
    systems: dict[str, list[int]] = {}
    for index, (_, place) in enumerate(places):
        systems.setdefault(place.crs, []).append(index)
    if len(systems) == 1:
        return shapely.polygons(rings), owners
    for crs, members in systems.items():
        rings[members] = reproject(rings[members], crs, "EPSG:4326")
    on_earth = np.isfinite(rings).all(axis=(1, 2))
    rings, owners = rings[on_earth], owners[on_earth]
    rings[..., 0] = np.unwrap(rings[..., 0], period=360)
    # A scene across the antimeridian is entered a second time, a full turn away.
    across = np.abs(rings[..., 0]).max(axis=1) > 180
    twins = rings[across] - np.sign(rings[across, :1, :1]) * [360, 0]
    return shapely.polygons(np.concatenate([rings, twins])), np.concatenate([owners, owners[across]])


def connected(count: int, pairs: Iterable[Sequence[Any]]) -> list[list[int]]:
    """The groups into which pairs of indices join `count` items, each in order, by first member."""
    parents = list(range(count))

    def root(item: int) -> int:
        while parents[item] != item:
            parents[item] = item = parents[parents[item]]
        return item

    for pair in pairs:
        parents[root(pair[0])] = root(pair[1])
    groups: dict[int, list[int]] = {}
    for item in range(count):
        groups.setdefault(root(item), []).append(item)
    return list(groups.values())
