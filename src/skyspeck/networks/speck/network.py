"""speck's network: a cheap heatmap of object centres, then a wide head on the few candidate cells.

An encoder and a narrow neck give a stride-4 heatmap, which scores how near each cell is to a centre. Only
candidates, the cells near its peaks, reach the head, which reads the features around each and predicts its
class and box. So the head can be far wider than a dense one, and background costs only the encoder. A
refiner then corrects each box and its class from the features on that box's edges.
"""

import math
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspeck.models.card import ModelCard
from skyspeck.networks.encoders import create_encoder, narrow_stem
from skyspeck.networks.speck.boxes import BOX_VALUES, decode_boxes
from skyspeck.networks.speck.gather import Patch, PatchGather
from skyspeck.networks.speck.plain import PlainEncoder, conv_block
from skyspeck.networks.speck.refiner import Refiner
from skyspeck.networks.task import Network, Normalise

PLAIN, MOBILENET = "plain", "mobilenetv4_conv_small.e2400_r224_in1k"
STRIDE = 4
STRIDES = (STRIDE, 8, 16)
_MIN_HEATMAP_SCORE = 0.01
"""Cells that score less than this on the heatmap are not candidates."""
_NEAR_PEAK = 0.7
"""Nor are cells with less than this share of their best neighbour's score."""
_PRIOR = math.log(0.02 / 0.98)
_HEATMAP_POWER = 0.3
_ABOVE_ANY_FEATURE = 1e4
_NEIGHBOURS = Patch(1, -1, 3)
_HEAD_PATCHES = (_NEIGHBOURS, Patch(1 / 2, 0, 2), Patch(1 / 4, 0.5, 1), Patch(1 / 4, -1.5, 3, step=2))
"""What the head reads of each map. The last patch is for large objects."""


class FeatureMaps(NamedTuple):
    """Features at strides 4, 8 and 16, a narrow copy of the last, and (B, 1, H/4, W/4) heatmap logits."""

    fine: Tensor
    middle: Tensor
    coarse: Tensor
    context: Tensor
    heatmap: Tensor


class Predictions(NamedTuple):
    """The (N, classes) logits and (N, 7) box values of N cells, with their (N, 2) centres as x and y.

    `unrefined` holds the head's own box values, if a refiner has corrected them.
    """

    logits: Tensor
    values: Tensor
    centres: Tensor
    unrefined: Tensor | None = None


def _create_encoder(name: str, bands: int, stem: int) -> tuple[nn.Module, Sequence[int]]:
    if name == PLAIN:
        return PlainEncoder(bands), PlainEncoder.widths
    encoder, widths = create_encoder(name, bands, STRIDES)
    narrow_stem(encoder, stem)
    return encoder, widths


class Speck(Network):
    """The speck network. `encoder` is `PLAIN` or a timm name, and `stem`, `neck` and `head` are widths."""

    class_layers: ClassVar = {"classify": (1, 0), "refiner.classify": (1, 0)}

    def __init__(self, card: ModelCard, encoder: str, stem: int, neck: int, head: int, refine: bool) -> None:
        super().__init__()
        self.oriented = card.kind == "oriented"
        self.normalise = Normalise(card.bands)
        self.encoder, (fine, middle, coarse) = _create_encoder(encoder, card.bands.count, stem)
        self.top = conv_block(coarse, neck, 1)
        self.coarse_heat = None
        if encoder == PLAIN:  # It has no neck, so stride 16 adds to the heatmap directly.
            self.coarse_heat = nn.Conv2d(coarse, 16, 1, bias=False)
            nn.init.normal_(self.coarse_heat.weight, std=0.01)
        else:
            self.lateral, self.blend = conv_block(middle, neck, 1), conv_block(neck, neck, 3)
            middle = neck
        # Saved weights know the heatmap's layer as `heat`.
        self.heat = nn.Conv2d(middle, 4, 1)  # One value for each quarter of a stride-8 cell.
        self.read = nn.Linear(9 * fine + 4 * middle + coarse + 9 * neck, head, bias=False)
        self.place = nn.Embedding(16, head)  # Where in its stride-16 cell a stride-4 cell lies.
        self.mix = nn.Sequential(
            nn.LayerNorm(head), nn.ReLU(), nn.Linear(head, head), nn.LayerNorm(head), nn.ReLU()
        )
        self.classify = nn.Linear(head, len(card.classes))
        self.locate = nn.Linear(head, BOX_VALUES)
        self.neighbours, self.head_patches = PatchGather(_NEIGHBOURS), PatchGather(*_HEAD_PATCHES)
        nn.init.normal_(self.place.weight, std=0.1)
        for layer, bias in ((self.heat, _PRIOR - 1), (self.classify, _PRIOR), (self.locate, 0.0)):
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.constant_(layer.bias, bias)  # type: ignore[arg-type]
        self.refiner = Refiner(fine + middle, head, len(card.classes), self.oriented) if refine else None

    def maps(self, pixels: Tensor) -> FeatureMaps:
        """Run the encoder and the neck on raw (B, H, W, bands) pixels."""
        fine, middle, coarse = self.encoder(self.normalise(pixels))
        context = self.top(coarse)
        if self.coarse_heat:
            heat = self.heat(middle) + F.pixel_shuffle(self.coarse_heat(coarse), 2)
        else:
            middle = self.blend(self.lateral(middle) + F.interpolate(context, scale_factor=2.0))
            heat = self.heat(middle)
        return FeatureMaps(fine, middle, coarse, context, F.pixel_shuffle(heat, 2))

    def run_head(self, maps: FeatureMaps, cells: Tensor) -> Predictions:
        """Run the head and the refiner on (N, 3) cells, given as rows of crop, row and column."""
        places = cells[:, 1:].float()  # (N, 2), as floats because their division exports simply
        within = places - 4 * (places / 4).floor()
        place = self.place((within[:, 0] * 4 + within[:, 1]).long())
        features = self.mix(self.read(self.head_patches(maps[:4], cells)) + place)
        centres = (places.flip(1) + 0.5) * STRIDE
        with torch.autocast(cells.device.type, enabled=False):  # Half precision would cost box accuracy.
            logits, values = self.classify(features.float()), self.locate(features.float())
        if self.refiner is None:
            return Predictions(logits, values, centres)
        # A strided convolution centres each cell on its first pixel, half a pixel from the cell's corner.
        boxes = decode_boxes(values.detach(), centres - 0.5, self.oriented)
        boxes = boxes * boxes.new_tensor([1 / STRIDE] * 4 + [1])
        to_logits, to_values = self.refiner(maps[:2], cells[:, 0], boxes, features)
        return Predictions(logits + to_logits, values.detach() + to_values, centres, values)

    def forward(self, pixels: Tensor, min_score: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        maps = self.maps(pixels)
        if not self.coarse_heat:
            # This changes no value. Read straight from its residual sum, the map is copied twice by OpenVINO.
            maps = maps._replace(coarse=maps.coarse.clamp(max=_ABOVE_ANY_FEATURE))
        # A cell that scores less on the heatmap could not reach `min_score` whatever the head said.
        threshold = (min_score ** (1 / _HEATMAP_POWER)).clamp(_MIN_HEATMAP_SCORE, 0.999)
        cells = (maps.heatmap[:, 0] >= (threshold / (1 - threshold)).log()).nonzero()
        around = self.neighbours([maps.heatmap], cells).float().sigmoid()
        near_peak = (around[:, 4] >= _NEAR_PEAK * around.amax(dim=1)).nonzero()[:, 0]
        cells, centreness = cells.index_select(0, near_peak), around[:, 4].index_select(0, near_peak)
        logits, values, centres, _ = self.run_head(maps, cells)
        quality, classes = logits.sigmoid().max(dim=1)
        scores = quality ** (1 - _HEATMAP_POWER) * centreness**_HEATMAP_POWER
        kept = (scores >= min_score).nonzero()[:, 0]
        boxes = decode_boxes(values, centres, self.oriented)
        return boxes.index_select(0, kept), scores.index_select(0, kept), classes.index_select(0, kept)
