"""What each stride-4 cell should say."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from skyspeck.networks.speck.network import STRIDE
from skyspeck.networks.task import Batch

_REACH = 4
"""Cells further than this from an object's own cell have none of its heat."""
_SPREAD, _WIDEST = 0.15, 5.0
"""σ as a share of a side, and its limit in pixels."""
_OWNED = 0.02


class Targets(NamedTuple):
    """Each is flat over (B, H/4, W/4).

    Attributes:
        heat: 1 in an object's own cell, however small the object, and falling off around it.
        owner: The object that a cell speaks for, as an index into the flattened batch, or −1.
        counted: False where nothing is taught: on ignored objects and on unlabelled ground.
    """

    heat: Tensor
    owner: Tensor
    counted: Tensor


def make_targets(batch: Batch) -> Targets:
    """Heat is a Gaussian along the box's own axes. It is kept narrow, so that few cells reach the head."""
    crops, height, width = batch.labelled.shape[0], *(side // STRIDE for side in batch.labelled.shape[1:])
    device = batch.boxes.device
    objects = batch.taught.flatten().nonzero()[:, 0]
    boxes = batch.boxes.flatten(0, 1)[objects, :, None, None]  # (N, 5, 1, 1)
    steps = torch.arange(-_REACH, _REACH + 1, device=device)
    columns = (boxes[:, 0] / STRIDE).long().clamp(0, width - 1) + steps
    rows = (boxes[:, 1] / STRIDE).long().clamp(0, height - 1) + steps[:, None]
    dx, dy = (columns + 0.5) * STRIDE - boxes[:, 0], (rows + 0.5) * STRIDE - boxes[:, 1]
    cos, sin, sigma = (
        boxes[:, 4].cos(),
        boxes[:, 4].sin(),
        (_SPREAD * boxes[:, 2:4]).clamp(STRIDE / 2, _WIDEST),
    )
    distance = ((dx * cos + dy * sin) / sigma[:, 0]) ** 2 + ((dy * cos - dx * sin) / sigma[:, 1]) ** 2
    glow = torch.exp((distance[:, _REACH, _REACH, None, None] - distance).clamp(max=0) / 2)
    inside = (columns >= 0) & (columns < width) & (rows >= 0) & (rows < height)
    crop = (objects // batch.boxes.shape[1])[:, None, None]
    cells = ((crop * height + rows.clamp(0, height - 1)) * width + columns.clamp(0, width - 1)).flatten()
    glow = (glow * inside).flatten()

    heat = torch.zeros(crops * height * width, device=device).scatter_reduce(0, cells, glow, "amax")
    claims = torch.where(
        (glow == heat[cells]) & (glow > _OWNED), objects.repeat_interleave(len(steps) ** 2), -1
    )
    owner = (
        torch.full_like(heat, -1).scatter_reduce(0, cells, claims.float(), "amax").long()
    )  # MPS needs floats.
    background = batch.labelled[:, STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE] & ~_ignored(
        batch, height, width
    )
    return Targets(heat, owner, background.flatten() | (owner >= 0))


def _ignored(batch: Batch, height: int, width: int) -> Tensor:
    """(B, H/4, W/4): the cells within a cell of an ignored object's bounds."""
    boxes = batch.boxes
    reach = boxes[..., 2:4] * boxes[..., 4:].cos() + boxes[..., 2:4].flip(-1) * boxes[..., 4:].sin().abs()
    centres = (torch.arange(max(height, width), device=boxes.device) + 0.5) * STRIDE
    within = F.relu(
        reach[..., None] / 2 + STRIDE / 2 - (centres - boxes[..., :2, None]).abs()
    )  # (B, M, 2, L)
    return (within[:, :, 1, :height] * batch.ignored[..., None]).mT @ within[:, :, 0, :width] > 0
