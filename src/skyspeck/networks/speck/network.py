"""speck looks everywhere cheaply, then looks closely at the few places that may hold an object.

An encoder and a narrow neck give a stride-4 map of *heat*: how near each cell is to an object's centre.
Only the warm cells reach the head, which reads the maps around each and gives its classes and its box.
So the head can be far wider than a dense one, and empty ground costs no more than the encoder.
"""

import math
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspeck.core.card import ModelCard
from skyspeck.networks.encoders import create_encoder
from skyspeck.networks.speck.boxes import BOX_VALUES, decode_boxes
from skyspeck.networks.task import Network, Normalise

STRIDE = 4
_WARM = math.log(0.04 / 0.96)
"""Cells whose heat's logit is below this never reach the head."""
_NEAR_PEAK = 0.7
"""Nor do cells with less than this share of their warmest neighbour's heat."""
_PRIOR = math.log(0.02 / 0.98)
_HEAT_POWER = 0.3


class Maps(NamedTuple):
    """Features at strides 4, 8 and 16, a narrow copy of the last, and the (B, 1, H/4, W/4) logits of heat."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor
    context: Tensor
    heat: Tensor


def _conv(inputs: int, outputs: int, kernel: int) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


def _square(like: Tensor, cells: Tensor, side: int, step: int = 1) -> Tensor:
    """(N, side²) flat indices into a map: the square from each (crop, row, column) on. Edges repeat."""
    height, width = like.shape[2:]
    steps = torch.arange(0, side * step, step, device=cells.device)
    rows = (cells[:, 1:2] + steps).clamp(0, height - 1) + cells[:, 0:1] * height
    columns = (cells[:, 2:3] + steps).clamp(0, width - 1)
    return (rows[:, :, None] * width + columns[:, None, :]).flatten(1)


def _gather(features: Tensor, indices: Tensor) -> Tensor:
    """(N, K·C) features at (N, K) flat indices."""
    channels = features.shape[1]
    if torch.compiler.is_exporting():  # OpenVINO would spend a third of its time on the permute below.
        picked = features.reshape(channels, -1).index_select(1, indices.flatten()).T
    else:
        picked = features.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, indices.flatten())
    return picked.reshape(-1, indices.shape[1] * channels)


class Speck(Network):
    class_layers: ClassVar = {"classify": (1, 0)}
    diagonal: Tensor

    def __init__(self, card: ModelCard, encoder: str, neck: int, head: int) -> None:
        super().__init__()
        self.oriented = card.kind == "oriented"
        self.normalise = Normalise(card.bands)
        self.encoder, (fine, middle, coarse) = create_encoder(encoder, card.bands.count, (4, 8, 16))
        self.top = _conv(coarse, neck, 1)
        self.lateral = _conv(middle, neck, 1)
        self.blend = _conv(neck, neck, 3)
        self.heat = nn.Conv2d(neck, 4, 1)  # One value for each quarter of a stride-8 cell.
        self.read = nn.Linear(9 * fine + 4 * neck + coarse + 9 * neck, head, bias=False)
        self.place = nn.Embedding(16, head)  # Where in its stride-16 cell a stride-4 cell lies.
        self.mix = nn.Sequential(
            nn.LayerNorm(head), nn.ReLU(), nn.Linear(head, head), nn.LayerNorm(head), nn.ReLU()
        )
        self.classify = nn.Linear(head, len(card.classes))
        self.locate = nn.Linear(head, BOX_VALUES)
        self.register_buffer("diagonal", torch.tensor([0, 1, 1]), persistent=False)
        nn.init.normal_(self.place.weight, std=0.1)
        for layer, bias in ((self.heat, _PRIOR - 1), (self.classify, _PRIOR), (self.locate, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]

    def maps(self, pixels: Tensor) -> Maps:
        fine, middle, coarse = self.encoder(self.normalise(pixels))
        context = self.top(coarse)
        middle = self.blend(self.lateral(middle) + F.interpolate(context, scale_factor=2.0))
        return Maps(fine, middle, coarse, context, F.pixel_shuffle(self.heat(middle), 2))

    def look(self, maps: Maps, cells: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class logits, raw box values and (x, y) centres of cells: rows of crop, row and column."""
        places = cells[:, 1:].float()  # (N, 2), as floats because their division exports simply
        nearest = (places / 4 + 0.5).floor()
        # The first cell, the side and the step of what is read from each map. The last is for large objects.
        squares = ((places - 1, 3, 1), ((places / 2).floor(), 2, 1), (nearest, 1, 1), (nearest - 2, 3, 2))
        seen = [
            _gather(features, _square(features, torch.cat([cells[:, :1], start.long()], dim=1), side, step))
            for features, (start, side, step) in zip(maps, squares, strict=False)
        ]
        within = (places - 4 * (places / 4).floor()).long()
        features = self.mix(self.read(torch.cat(seen, dim=1)) + self.place(within[:, 0] * 4 + within[:, 1]))
        centres = (places.flip(1) + 0.5) * STRIDE
        with torch.autocast(cells.device.type, enabled=False):  # Half precision would cost box accuracy.
            return self.classify(features.float()), self.locate(features.float()), centres

    def forward(self, pixels: Tensor, min_score: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = self.maps(pixels)
        cells = (maps.heat[:, 0] >= _WARM).nonzero()
        around = _gather(maps.heat, _square(maps.heat, cells - self.diagonal, 3)).float().sigmoid()
        near_peak = (around[:, 4] >= _NEAR_PEAK * around.amax(dim=1)).nonzero()[:, 0]
        cells, heat = cells.index_select(0, near_peak), around[:, 4].index_select(0, near_peak)
        logits, values, centres = self.look(maps, cells)
        quality, classes = logits.sigmoid().max(dim=1)
        scores = quality ** (1 - _HEAT_POWER) * heat**_HEAT_POWER
        kept = (scores >= min_score).nonzero()[:, 0]
        boxes = decode_boxes(values[kept], centres[kept], self.oriented)
        return boxes, scores[kept], classes[kept]
