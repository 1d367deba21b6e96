"""Faster R-CNN's second stage: each proposed region's class and refined box."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import roi_align

from skyspeck.networks.efsod import boxes as bx

_BINS = 7
_POSITIVE_OVERLAP = 0.5
_POSITIVE_SHARE = 0.25


def pool(maps: list[Tensor], strides: tuple[int, ...], regions: Tensor) -> Tensor:
    """Aligned RoIAlign of (B, N, 4) regions, each from the level that suits its size: (B·N, C, 7, 7).

    The levels are stacked down one canvas, with a blank row after each. One call then serves them all,
    and no shape depends on which regions fall to which level.
    """
    canvas = torch.cat([F.pad(level, (0, maps[0].shape[3] - level.shape[3], 0, 1)) for level in maps], dim=2)
    sizes = bx.centres_and_sizes(regions)[1]
    areas = sizes[..., :1] * sizes[..., 1:]
    down = (torch.arange(4, device=regions.device) % 2).float()
    placed, top = regions / strides[0], 0
    for finer, stride in zip(maps, strides[1:], strict=False):
        top = top + finer.shape[2] + 1
        # FPN's rule: a region 224 px across belongs to stride 16.
        placed = torch.where(areas >= (14 * stride) ** 2, regions / stride + down * top, placed)
    crops = torch.arange(regions.shape[0], device=regions.device)[:, None, None] + torch.zeros_like(areas)
    rois = torch.cat([crops, placed], dim=2).flatten(0, 1)
    return roi_align(canvas.float(), rois, _BINS, sampling_ratio=2, aligned=True)


class RegionHead(nn.Module):
    """Two dense layers, then a logit for background and for each class, and a box for each class."""

    units: Tensor

    def __init__(self, inputs: int, width: int, classes: int, strides: tuple[int, ...]) -> None:
        super().__init__()
        self.strides = strides
        self.classes = classes
        self.hidden = nn.Sequential(
            nn.Flatten(), nn.Linear(inputs * _BINS**2, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        )
        self.classify = nn.Linear(width, classes + 1)
        self.regress = nn.Linear(width, 4 * classes)
        nn.init.normal_(self.classify.weight, std=0.01)
        nn.init.normal_(self.regress.weight, std=0.001)
        nn.init.zeros_(self.regress.bias)
        self.register_buffer("units", torch.tensor([0.1, 0.1, 0.2, 0.2]), persistent=False)

    def forward(self, maps: list[Tensor], regions: Tensor) -> tuple[Tensor, Tensor]:
        """(B·N, classes + 1) logits with background first, and (B·N, classes, 4) deltas in `units`."""
        hidden = self.hidden(pool(maps, self.strides, regions))
        return self.classify(hidden).float(), self.regress(hidden).float().unflatten(1, (self.classes, 4))

    def detect(self, maps: list[Tensor], regions: Tensor, min_score: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The boxes, scores and classes that one tile's (N, 4) regions give."""
        logits, deltas = self(maps, regions[None])
        scores = logits.softmax(dim=1)[:, 1:].flatten()
        boxes = bx.decode(deltas * self.units, regions[:, None]).flatten(0, 1)
        kept = (scores >= min_score).nonzero()[:, 0]
        return boxes[kept], scores[kept], kept % self.classes

    def losses(
        self, maps: list[Tensor], proposals: Tensor, alive: Tensor, targets: bx.Targets, count: int
    ) -> dict[str, Tensor]:
        """Cross-entropy and smooth L1 on `count` regions a crop, drawn from its proposals and its objects."""
        regions = torch.cat([proposals, targets.boxes], dim=1)
        alive = torch.cat([alive, targets.taught], dim=1)
        overlaps, background = targets.compare(regions)
        best, owner = overlaps.max(dim=2)
        rows, positive, used = bx.sample(
            alive & (best >= _POSITIVE_OVERLAP), alive & background, count, _POSITIVE_SHARE
        )
        regions, owner = bx.pick(regions, rows), owner.gather(1, rows)
        classes = targets.classes.gather(1, owner).where(positive, -1).flatten()
        wanted = bx.encode(bx.pick(targets.boxes, owner), regions).flatten(0, 1) / self.units
        logits, deltas = self(maps, regions)
        deltas = bx.pick(deltas, classes.clamp(min=0)[:, None])[:, 0]
        total = used.sum().clamp(min=1)
        return {
            "class": (F.cross_entropy(logits, classes + 1, reduction="none") * used.flatten()).sum() / total,
            "box": bx.box_loss(deltas, wanted, positive.flatten()) / total,
        }
