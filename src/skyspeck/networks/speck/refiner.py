"""speck's second look at a candidate: it reads the features on the edges of the box that the head drew."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from skyspeck.networks.speck.boxes import BOX_VALUES
from skyspeck.networks.speck.gather import PointSampler

_SIDES = ((-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5))
_DIAGONALS = ((-0.35, -0.35), (0.35, -0.35), (-0.35, 0.35), (0.35, 0.35))
_POINTS = _SIDES + _DIAGONALS
"""They lie on the ellipse within a box, and are given as shares of its width and height."""
_BOX_GAIN = 0.25


class Refiner(nn.Module):
    """Corrects the head's class logits and box values. Until it is trained, it changes nothing.

    Args:
        channels: Those of the two maps that it reads, together. The second has half the first one's size.
    """

    offsets: Tensor

    def __init__(self, channels: int, width: int, classes: int, oriented: bool) -> None:
        super().__init__()
        self.oriented, self.sample = oriented, PointSampler(1, 1 / 2)
        self.mix = nn.Sequential(
            nn.Linear(len(_POINTS) * channels + width, width), nn.LayerNorm(width), nn.ReLU()
        )
        self.classify, self.locate = nn.Linear(width, classes), nn.Linear(width, BOX_VALUES)
        for weight in (*self.classify.parameters(), *self.locate.parameters()):
            nn.init.zeros_(weight)
        self.register_buffer("offsets", torch.tensor(_POINTS).T.clone(), persistent=False)

    def forward(
        self, maps: Sequence[Tensor], crops: Tensor, boxes: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return what to add to the (N, classes) logits and to the (N, 7) box values.

        Args:
            crops: (N,) the crop that each box is in.
            boxes: (N, 5), in cells of the first map.
            features: (N, width) the head's last hidden layer.
        """
        x, y, width, height, angle = boxes.split(1, dim=1)
        dx, dy = width * self.offsets[0], height * self.offsets[1]
        if self.oriented:
            cos, sin = angle.cos(), angle.sin()
            dx, dy = dx * cos - dy * sin, dx * sin + dy * cos
        features = self.mix(torch.cat([self.sample(maps, crops, x + dx, y + dy), features], dim=1))
        with torch.autocast(boxes.device.type, enabled=False):
            return self.classify(features.float()), _BOX_GAIN * self.locate(features.float())
