"""Boxes as rows of `cx, cy, w, h, angle`.

Coordinates are continuous pixels from the top-left corner. The angle is in radians within
[−π/4, π/4), turning from +x toward +y. An upright box has angle 0, and a point has no size.
"""

from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]

_QUARTER_TURN = np.pi / 2
_PAIRS_IN_CACHE = 2048
_UNIT_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def canonical(boxes: ArrayLike) -> Array:
    """Return the (N, 5) boxes with their angles in [−π/4, π/4). Each quarter turn swaps width and height."""
    result = np.array(boxes, dtype=np.float64).reshape(-1, 5)
    turns = np.floor(result[:, 4] / _QUARTER_TURN + 0.5)
    angles = result[:, 4] - turns * _QUARTER_TURN
    result[:, 4] = np.clip(angles, -np.pi / 4, np.nextafter(np.pi / 4, 0))
    odd = turns % 2 == 1
    result[odd, 2:4] = result[odd, 3:1:-1]
    return result


def from_bounds(bounds: ArrayLike) -> Array:
    """Make (N, 5) upright boxes from (N, 4) rows of `xmin, ymin, xmax, ymax`."""
    edges = np.asarray(bounds, dtype=np.float64).reshape(-1, 4)
    low, high = edges[:, :2], edges[:, 2:]
    return np.column_stack([(low + high) / 2, high - low, np.zeros(len(edges))])


def from_points(points: ArrayLike) -> Array:
    """Make (N, 5) boxes of no size from (N, 2) rows of `x, y`."""
    centres = np.asarray(points, dtype=np.float64).reshape(-1, 2)
    return np.column_stack([centres, np.zeros((len(centres), 3))])


def from_corners(points: Array) -> Array:
    """Make (N, 5) boxes from the (N, 4, 2) corners, in order, of rectangles or shapes close to them."""
    along = (points[:, 1] - points[:, 0] + points[:, 2] - points[:, 3]) / 2
    across = (points[:, 3] - points[:, 0] + points[:, 2] - points[:, 1]) / 2
    angles = np.arctan2(along[:, 1], along[:, 0])
    return canonical(np.column_stack([points.mean(axis=1), np.hypot(*along.T), np.hypot(*across.T), angles]))


def from_outlines(outlines: Array) -> Array:
    """Return the (N, 5) smallest rectangles around shapely geometries. One with no area gets no size."""
    rectangles = shapely.oriented_envelope(outlines)
    # The rectangle around something flat is a line or a point.
    has_area = shapely.get_num_coordinates(rectangles) == 5
    boxes = from_bounds(shapely.bounds(outlines))
    boxes[~has_area, 2:4] = 0
    boxes[has_area] = from_corners(shapely.get_coordinates(rectangles[has_area]).reshape(-1, 5, 2)[:, :4])
    return boxes


def corners(boxes: Array) -> Array:
    """Return the (N, 4, 2) corners of boxes, clockwise on screen from the top-left one."""
    along, across = _UNIT_CORNERS[:, 0] * boxes[:, 2:3], _UNIT_CORNERS[:, 1] * boxes[:, 3:4]
    cos, sin = np.cos(boxes[:, 4:5]), np.sin(boxes[:, 4:5])
    x, y = boxes[:, 0:1] + along * cos - across * sin, boxes[:, 1:2] + along * sin + across * cos
    return np.stack([x, y], axis=-1)


def bounds(boxes: Array) -> Array:
    """Return the (N, 4) `xmin, ymin, xmax, ymax` around each box."""
    cos, sin = np.abs(np.cos(boxes[:, 4:5])), np.abs(np.sin(boxes[:, 4:5]))
    reach = (boxes[:, 2:4] * cos + boxes[:, 3:1:-1] * sin) / 2
    return np.concatenate([boxes[:, :2] - reach, boxes[:, :2] + reach], axis=1)


def polygons(boxes: Array) -> Array:
    """Return (N,) shapely polygons, one for each box."""
    return shapely.polygons(corners(boxes))


def apply_affine(matrix: Array, points: Array) -> Array:
    """Transform points of shape (..., 2) by a 2×3 matrix."""
    x, y = points[..., 0:1], points[..., 1:2]
    return x * matrix[:, 0] + y * matrix[:, 1] + matrix[:, 2]


def touching_pairs(first: Array, second: Array) -> tuple[Array, Array]:
    """Return two (P,) index arrays for the pairs of boxes whose bounds meet, found with an R-tree."""
    tree = shapely.STRtree(_diagonals(second))
    pairs = tree.query(tree.geometries if first is second else _diagonals(first))
    return pairs[0], pairs[1]


def _diagonals(boxes: Array) -> Array:
    """Return each box's bounds as a diagonal line, the cheapest geometry that an R-tree can index."""
    return shapely.linestrings(bounds(boxes).reshape(-1, 2, 2))


def intersection_area(first: Array, second: Array) -> Array:
    """Return the (N,) exact areas that each box shares with the box in the same row of `second`."""
    a, b = bounds(first), bounds(second)
    sides = np.maximum(np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2]), 0)
    shared = sides[:, 0] * sides[:, 1]
    rotated = np.flatnonzero((shared > 0) & ((first[:, 4] != 0) | (second[:, 4] != 0)))
    for start in range(0, len(rotated), _PAIRS_IN_CACHE):
        rows = rotated[start : start + _PAIRS_IN_CACHE]
        shared[rows] = _rotated_intersection_area(first[rows], second[rows])
    return shared


def _rotated_intersection_area(first: Array, second: Array) -> Array:
    """Return the (N,) intersection areas of rotated boxes, by Green's theorem.

    The outline of `first` is clamped to `second`, in that box's own frame. A closed path that is clamped
    to a rectangle encloses just what the two shared. It bends only where an edge crosses a side's line,
    so those crossings are all that it needs.
    """
    cos, sin = np.cos(second[:, 4]), np.sin(second[:, 4])
    dx, dy = (first[:, :2] - second[:, :2]).T
    centres = [dx * cos + dy * sin, dy * cos - dx * sin]
    start = corners(np.column_stack([*centres, first[:, 2:4], first[:, 4] - second[:, 4]]))  # (N, 4, 2)
    edge = np.roll(start, -1, axis=1) - start
    half = second[:, None, 2:4] / 2
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        crossings = np.concatenate([(-half - start) / edge, (half - start) / edge], axis=2)
    stops = np.sort(np.clip(np.nan_to_num(crossings), 0, 1), axis=2)  # (N, 4 edges, 4 crossings)
    stops = np.concatenate([np.zeros_like(stops[..., :1]), stops], axis=2)
    path = np.clip((start[:, :, None] + stops[..., None] * edge[:, :, None]).reshape(-1, 20, 2), -half, half)
    following = np.roll(path, -1, axis=1)
    return np.abs((path[..., 0] * following[..., 1] - path[..., 1] * following[..., 0]).sum(axis=1)) / 2


def iou(first: Array, second: Array) -> Array:
    """Return the (N,) intersection over union of each box with the box in the same row of `second`."""
    shared = intersection_area(first, second)
    union = first[:, 2] * first[:, 3] + second[:, 2] * second[:, 3] - shared
    return np.divide(shared, union, out=np.zeros_like(shared), where=union > 0)


def greedy_nms(count: int, better: Array, worse: Array) -> Array:
    """Return the (count,) mask of the boxes that greedy non-maximum suppression keeps.

    It works in rounds: keep each box with no remaining better overlap, then drop the boxes that it overlaps.

    Args:
        better, worse: (P,) indices of the pairs that overlap too much, by whatever rule the caller has.
    """
    keep = np.ones(count, dtype=bool)
    while len(better):
        has_better = np.zeros(count, dtype=bool)
        has_better[worse] = True
        keep[worse[~has_better[better]]] = False
        undecided = keep[better] & keep[worse]
        better, worse = better[undecided], worse[undecided]
    return keep
