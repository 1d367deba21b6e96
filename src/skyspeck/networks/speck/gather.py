"""Read feature maps at a few places: in patches around cells, or between cells at points.

One table indexes all the maps, since each operation that depends on the number of places costs OpenVINO time.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Patch(NamedTuple):
    """The square of a map that is read for a stride-4 cell at p: from ⌊p·scale + start⌋, `step` apart."""

    scale: float
    start: float
    side: int
    step: int = 1


class PatchGather(nn.Module):
    """Gathers a patch around each cell from each of several feature maps."""

    table: Tensor

    def __init__(self, *patches: Patch) -> None:
        super().__init__()
        self.counts = [patch.side**2 for patch in patches]
        table = [
            (scale, start + row * step, start + column * step)
            for scale, start, side, step in patches
            for row, column in itertools.product(range(side), repeat=2)
        ]
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32).T.clone(), persistent=False)

    def forward(self, maps: Sequence[Tensor], cells: Tensor) -> Tensor:
        """Return (N, features) for (N, 3) rows of crop, row and column on the first map. Edges repeat."""
        (scale, down, across), (crop, row, column) = self.table, cells.float().split(1, dim=1)
        rows, columns = (row * scale + down).floor(), (column * scale + across).floor()
        indices = _flat_indices(maps[0], scale, crop, rows, columns).split(self.counts, dim=1)
        return torch.cat([_gather(*pair) for pair in zip(maps, indices, strict=True)], dim=1)


class PointSampler(nn.Module):
    """Samples several feature maps bilinearly. `scales` are their sizes, as shares of the first one's."""

    table: Tensor

    def __init__(self, *scales: float) -> None:
        super().__init__()
        table = list(itertools.product(scales, (0, 1), (0, 1)))
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32).T.clone(), persistent=False)

    def forward(self, maps: Sequence[Tensor], crops: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Return (N, features) at (N, P) points in (N,) crops, in cells of the first map. Edges repeat."""
        scale, down, across = self.table
        x, y = x[..., None] * scale, y[..., None] * scale  # (N, P, four corners on each map)
        rows, columns = y.floor() + down, x.floor() + across
        weights = (1 - (y - rows).abs()) * (1 - (x - columns).abs())
        # Points that are not finite must give a loss that is not finite, and no index error.
        indices = _flat_indices(maps[0], scale, crops.float()[:, None, None], rows, columns).clamp(min=0)
        by_map = zip(maps, indices.split(4, 2), weights.split(4, 2), strict=True)
        return torch.cat([_weighted_sum(*each) for each in by_map], dim=1)


def _flat_indices(first: Tensor, scale: Tensor, crops: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return the indices of cells, moved onto maps that are `scale` times the size of `first`."""
    heights, widths = scale * first.shape[2], scale * first.shape[3]
    rows, columns = rows.clamp(min=0).minimum(heights - 1), columns.clamp(min=0).minimum(widths - 1)
    return ((crops * heights + rows) * widths + columns).long()


def _gather(features: Tensor, indices: Tensor) -> Tensor:
    """Return the (N, K·C) features of a (B, C, H, W) map at (N, K) flat indices."""
    picked = _rows(features).index_select(0, indices.flatten())
    return picked.reshape(-1, indices.shape[1] * features.shape[1])


def _weighted_sum(features: Tensor, corners: Tensor, weights: Tensor) -> Tensor:
    """Return the (N, P·C) sums of a (B, C, H, W) map's features at (N, P, 4) flat indices, with weights."""
    points, channels = corners.shape[1], features.shape[1]
    if features.requires_grad and features.is_cpu:  # This trains faster, but ONNX has no such operation.
        corners, weights = corners.reshape(-1, 4), weights.reshape(-1, 4)
        sums = F.embedding_bag(corners, _rows(features).float(), mode="sum", per_sample_weights=weights)
    else:  # For a matrix product, OpenVINO would compile and keep a kernel for each number of points.
        picked = _gather(features, corners.flatten(1)).reshape(-1, 4, channels)
        sums = (weights.reshape(-1, 4, 1).to(picked.dtype) * picked).sum(dim=1)
    return sums.to(features.dtype).reshape(-1, points * channels)


def _rows(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).reshape(-1, features.shape[1])
