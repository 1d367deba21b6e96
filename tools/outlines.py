"""Outline objects that have only upright boxes, with a segmentation model. The outlines are model-labelled.

The model is SAM 2.1 (Apache-2.0), which needs `pip install transformers` and is downloaded on first use.
"""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import shapely

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array

SEGMENTER = "facebook/sam2.1-hiera-tiny"
_CELL, _ACROSS = 128, 4
"""Crops are segmented on sheets of 4 × 4. A mask costs in proportion to the sheet, so sheets are small."""
_SHEET = _CELL * _ACROSS
_BOX_SHARE = 0.72
"""The share of a crop that its box's longer side takes."""
_MEAN, _STD = np.array([123.675, 116.28, 103.53]), np.array([58.395, 57.12, 57.375])


def outline_boxes(images: list[Array], bounds: list[Array]) -> list[Array]:
    """Return (N,) shapely polygons for each (H, W, 3) image's (N, 4) bounds. One that failed is empty."""
    segment = _load_segmenter()
    crops = [_crop(image, box) for image, own in zip(images, bounds, strict=True) for box in own]
    outlines = []
    for start in range(0, len(crops), _ACROSS**2):
        batch = crops[start : start + _ACROSS**2]
        sheet, corners = np.zeros((_SHEET, _SHEET, 3), np.uint8), []
        for (pixels, _, _), (row, column) in zip(batch, np.ndindex(_ACROSS, _ACROSS), strict=False):
            corners.append((x := column * _CELL, y := row * _CELL))
            sheet[y : y + _CELL, x : x + _CELL] = pixels
        prompts = np.array([box for _, box, _ in batch]) + np.tile(corners, 2)
        for logits, (x, y), (_, _, matrix) in zip(segment(sheet, prompts), corners, batch, strict=True):
            mask = cv2.resize(logits, (_SHEET, _SHEET))[y : y + _CELL, x : x + _CELL] > 0
            outlines.append(_hull(mask, cv2.invertAffineTransform(matrix)))
    return np.split(np.array(outlines), np.cumsum([len(own) for own in bounds])[:-1])


def _load_segmenter() -> Callable[[Array, Array], Array]:
    """Return a function from a sheet and (N, 4) bounds on it to (N, h, w) mask logits."""
    import torch
    from transformers import Sam2Config, Sam2Model

    config: Any = Sam2Config.from_pretrained(SEGMENTER)
    config.prompt_encoder_config.image_size = _SHEET
    config.vision_config.backbone_feature_sizes = [[_SHEET // stride] * 2 for stride in (4, 8, 16)]
    model = Sam2Model.from_pretrained(SEGMENTER, config=config, use_kernels=False).eval()

    def segment(sheet: Array, bounds: Array) -> Array:
        pixels = torch.tensor((sheet - _MEAN) / _STD, dtype=torch.float32).permute(2, 0, 1)[None]
        boxes = torch.tensor(bounds, dtype=torch.float32)[None]
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
            masks = model(pixel_values=pixels, input_boxes=boxes, multimask_output=False).pred_masks
        return masks[0, :, 0].float().numpy()

    return segment


def _crop(image: Array, bounds: Array) -> tuple[Array, Array, Array]:
    """Return the crop around a box, the (4,) box in it, and the 2×3 matrix from the image to it."""
    scale = _BOX_SHARE * _CELL / (bounds[2:] - bounds[:2]).max()
    matrix = np.column_stack([scale * np.eye(2), _CELL / 2 - scale * (bounds[:2] + bounds[2:]) / 2])
    centred = matrix + np.array([0, 0, (scale - 1) / 2])
    pixels = cv2.warpAffine(image, centred, (_CELL, _CELL), flags=cv2.INTER_CUBIC)
    return pixels, box_ops.apply_affine(matrix, bounds.reshape(2, 2)).ravel(), matrix


def _hull(mask: Array, to_image: Array) -> shapely.Polygon:
    """Return the convex hull of a mask's largest piece, less thin parts such as mirrors, in the image."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (9, 9))
    opened = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, kernel)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not contours:
        return shapely.Polygon()
    centres = cv2.convexHull(max(contours, key=cv2.contourArea))[:, 0] + 0.5
    return shapely.Polygon(box_ops.apply_affine(to_image, centres))
