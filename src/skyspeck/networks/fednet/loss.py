"""The box, class and objectness losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from skyspeck.networks.fednet.assigner import assign, background
from skyspeck.networks.fednet.box_losses import complete_iou, shape_iou
from skyspeck.networks.fednet.network import decode
from skyspeck.networks.fednet.recipe import FednetRecipe
from skyspeck.networks.task import Batch

_BOX_GAIN = 0.05
_CLASS_GAIN = 0.5 / 80
_LEVEL_GAINS = (4.0, 1.0, 0.4)


def detection_losses(
    levels: Sequence[Tensor], anchors: Tensor, batch: Batch, recipe: FednetRecipe
) -> dict[str, Tensor]:
    """Weighted losses from each level's float32 (B, h, w, anchors, 5 + classes) logits.

    Each is a mean within a level, summed over the levels and multiplied by the number of crops.
    """
    crops, height, width = batch.labelled.shape
    logits = torch.cat([level.flatten(1, 3) for level in levels], dim=1)  # (B, predictions, 5 + classes)
    classes = logits.shape[2] - 5
    matches = assign(batch, anchors, recipe.match_all)
    places = matches.crops * logits.shape[1] + matches.places
    matched = logits.flatten(0, 1).index_select(0, places)
    counts = logits.new_zeros(len(levels)).index_add(0, matches.levels, logits.new_ones(len(places)))
    shares = crops / counts[matches.levels]

    found = decode(matched[:, :4], matches.cells, anchors[matches.levels, matches.anchors], matches.strides)
    truth = batch.boxes[matches.crops, matches.objects, :4].float()
    quality = shape_iou(found, truth, recipe.shape_scale) if recipe.shape_iou else complete_iou(found, truth)
    losses = {"box": _BOX_GAIN * (shares * (1 - quality)).sum()}

    if classes > 1:
        wanted = batch.classes[matches.crops, matches.objects]
        targets = (wanted[:, None] == torch.arange(classes, device=wanted.device)).float()
        errors = F.binary_cross_entropy_with_logits(matched[:, 5:], targets, reduction="none")
        losses["class"] = _CLASS_GAIN * (shares * errors.sum(dim=1)).sum()

    errors = _objectness_errors(logits[..., 4], places, quality.detach(), background(batch))
    by_level = errors.split([level.shape[1:4].numel() for level in levels], dim=1)
    objectness = torch.stack([gain * part.mean() for gain, part in zip(_LEVEL_GAINS, by_level, strict=True)])
    losses["objectness"] = recipe.objectness_gain * height * width / 640**2 * crops * objectness.sum()
    return losses


def _objectness_errors(logits: Tensor, places: Tensor, quality: Tensor, may_be_empty: Tensor) -> Tensor:
    """(B, predictions). A match aims at its box's score, from 0 up, and at the best one if it has several."""
    targets = logits.new_zeros(logits.numel()).scatter_reduce(0, places, quality, "amax").view_as(logits)
    taught = may_be_empty.flatten().index_fill(0, places, True).view_as(logits)
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * taught
