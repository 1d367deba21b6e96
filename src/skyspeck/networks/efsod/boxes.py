"""What Faster R-CNN's two stages share: box coding, matching and sampling.

Boxes here are `xmin, ymin, xmax, ymax` in the pixels of the image that the detector sees. Shapes never
depend on the data in training, so a GPU has nothing to wait for.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from skyspeck.networks.task import Batch

_MOST_GROWTH = math.log(64)


def centres_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def around(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


def encode(boxes: Tensor, references: Tensor) -> Tensor:
    """The shift from each reference in its own sides, and the logarithm of the growth."""
    (centres, sizes), (origins, units) = centres_and_sizes(boxes), centres_and_sizes(references)
    return torch.cat([(centres - origins) / units, (sizes / units).log()], dim=-1)


def decode(deltas: Tensor, references: Tensor) -> Tensor:
    """The inverse of `encode`."""
    origins, units = centres_and_sizes(references)
    return around(origins + deltas[..., :2] * units, deltas[..., 2:].clamp(max=_MOST_GROWTH).exp() * units)


def clip(boxes: Tensor, height: int, width: int) -> Tensor:
    """The boxes cut to the image, each at least a pixel wide and high."""
    limit = torch.stack([boxes.new_full((), width), boxes.new_full((), height)])
    low = torch.minimum(boxes[..., :2].clamp(min=0), limit - 1)
    return torch.cat([low, torch.maximum(torch.minimum(boxes[..., 2:], limit), low + 1)], dim=-1)


def pick(values: Tensor, rows: Tensor) -> Tensor:
    """The (B, K) rows of (B, N, C) values."""
    return values.gather(1, rows[..., None].expand(-1, -1, values.shape[2]))


@dataclass(frozen=True)
class Targets:
    """A batch's labels as the detector sees them. `labelled` stays in tile pixels, `scale` times coarser."""

    boxes: Tensor
    classes: Tensor
    taught: Tensor
    ignored: Tensor
    labelled: Tensor
    scale: int

    @classmethod
    def of(cls, batch: Batch, scale: int) -> "Targets":
        boxes = batch.boxes.float() * scale
        corners = around(boxes[..., :2], boxes[..., 2:4].clamp(min=1))
        ignored = batch.ignored & (batch.classes >= 0)
        return cls(corners, batch.classes, batch.taught, ignored, batch.labelled, scale)

    def compare(self, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, N, M) IoU of (B, N, 4) boxes with the taught objects, and which may count as background.

        A box may not if its centre is on unlabelled ground, or if it is much like an ignored object or
        mostly inside one.
        """
        ours, theirs = boxes[:, :, None], self.boxes[:, None]
        width, height = (
            (
                torch.minimum(ours[..., k + 2], theirs[..., k + 2])
                - torch.maximum(ours[..., k], theirs[..., k])
            )
            for k in (0, 1)
        )
        shared = width.clamp(min=0) * height.clamp(min=0)
        own_area = centres_and_sizes(ours)[1].prod(-1)
        overlaps = shared / (own_area + centres_and_sizes(theirs)[1].prod(-1) - shared)
        excused = (((overlaps > 0.3) | (shared > own_area / 2)) & self.ignored[:, None]).any(dim=2)
        return overlaps * self.taught[:, None], self._on_labelled_ground(boxes) & ~excused

    def _on_labelled_ground(self, boxes: Tensor) -> Tensor:
        _, height, width = self.labelled.shape
        x, y = (centres_and_sizes(boxes)[0] / self.scale).long().unbind(-1)
        return self.labelled.flatten(1).gather(1, y.clamp(0, height - 1) * width + x.clamp(0, width - 1))


def sample(positive: Tensor, negative: Tensor, count: int, share: float) -> tuple[Tensor, Tensor, Tensor]:
    """Draw `count` of each row of (B, N) flags, no more than `share` of them positive.

    Returns the (B, count) columns, which of them are positive, and which are in use: a row may have
    too few to fill its places.
    """
    count = min(count, positive.shape[1])
    luck = 1 + torch.rand(positive.shape, device=positive.device)
    first = (luck * positive).topk(max(1, int(count * share)), dim=1).indices
    chosen = torch.zeros_like(positive).scatter(1, first, True) & positive
    rank, columns = (3.0 * chosen + luck * (negative & ~positive)).topk(count, dim=1)
    return columns, chosen.gather(1, columns), rank > 0


def box_loss(deltas: Tensor, wanted: Tensor, positive: Tensor) -> Tensor:
    """Smooth L1, summed over the positive rows."""
    return (F.smooth_l1_loss(deltas, wanted, beta=1 / 9, reduction="none").sum(-1) * positive).sum()
