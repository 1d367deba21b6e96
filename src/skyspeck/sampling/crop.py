"""A training example, and the cut that makes one."""

from dataclasses import dataclass

import cv2
import numpy as np

from skyspeck.core import geometry
from skyspeck.core.geometry import Array
from skyspeck.core.objects import Objects

_ENOUGH_SHOWS = {"upright": 0.4, "oriented": 0.6, "points": 0.0}


@dataclass(frozen=True)
class Crop:
    """(H, W, bands) pixels with their objects. `difficult` marks those that are not to be taught.

    Attributes:
        labelled: (H, W), false where labels may be missing.
        sharp: The pixels before degradation, at their own larger size.
    """

    pixels: Array
    objects: Objects
    labelled: Array
    sharp: Array | None = None


def warp(pixels: Array, matrix: Array, size: tuple[int, int], fill: tuple[float, ...]) -> Array:
    """Pixels through a 2×3 matrix in continuous coordinates, with `fill` beyond their edge."""
    centred = matrix.copy()  # OpenCV puts a pixel's centre, not its corner, on whole numbers.
    centred[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5
    bands = pixels.shape[2]
    if bands <= 4:
        return cv2.warpAffine(pixels, centred, size, borderValue=fill).reshape(size[1], size[0], bands)
    # OpenCV takes at most four bands. Only the part under the crop is copied to split them.
    frame = np.array([[0, 0], [size[0], 0], size, [0, size[1]]])
    under = geometry.apply_affine(cv2.invertAffineTransform(matrix), frame)
    x, y = np.clip(under.min(axis=0) - 2, 0, np.array(pixels.shape[1::-1]) - 1).astype(int)
    right, bottom = np.maximum(under.max(axis=0) + 3, [x + 1, y + 1]).astype(int)
    moved = np.column_stack([matrix[:, :2], matrix @ [x, y, 1]])
    part = pixels[y:bottom, x:right]
    return np.dstack(
        [warp(part[..., b : b + 4].copy(), moved, size, fill[b : b + 4]) for b in range(0, bands, 4)]
    )


def framed(objects: Objects, width: int, height: int) -> Objects:
    """The objects that show in a frame. Those that show too little become difficult.

    Upright boxes are clipped, as they are at the edge of a scene.
    """
    whole = geometry.bounds(objects.boxes)
    clipped = np.clip(whole, 0, [width, height, width, height])
    shows = (clipped[:, 2:] - clipped[:, :2]).prod(axis=1) / (whole[:, 2:] - whole[:, :2]).prod(axis=1)
    boxes = geometry.from_bounds(clipped) if objects.kind == "upright" else objects.boxes
    centred = ((boxes[:, :2] >= 0) & (boxes[:, :2] < [width, height])).all(axis=1)
    # An object larger than the frame would otherwise never be taught.
    fills = (boxes[:, 2:4] >= 0.8 * np.array([width, height])).any(axis=1) & (shows > 0.25)
    enough = centred & ((shows >= _ENOUGH_SHOWS[objects.kind]) | fills)
    return objects.replace(boxes=boxes, difficult=objects.difficult | objects.crowd | ~enough)[shows > 0]
