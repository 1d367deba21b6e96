"""The plain encoder: seven dense convolutions, chosen by their measured INT8 time on a CPU.

Depthwise and narrow layers run at a fraction of the rate of these, and every feature map that is written
costs time of its own. So the first layer goes straight to stride 4, and there are no shortcuts.
"""

from typing import NamedTuple

from torch import Tensor, nn


class _Stage(NamedTuple):
    """`depth` convolutions of one width and kernel size. The first has the `stride`."""

    width: int
    depth: int
    kernel: int = 3
    stride: int = 2


_STAGES = (_Stage(32, 1, kernel=5, stride=4), _Stage(48, 2), _Stage(64, 4))


def conv_block(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Return a convolution with batch norm and ReLU."""
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class PlainEncoder(nn.ModuleList):
    """Turns (B, bands, H, W) pixels into feature maps at strides 4, 8 and 16, which have `widths`."""

    widths = tuple(stage.width for stage in _STAGES)

    def __init__(self, bands: int) -> None:
        super().__init__()
        for inputs, (width, depth, kernel, stride) in zip((bands, *self.widths), _STAGES, strict=False):
            first = conv_block(inputs, width, kernel, stride)
            self.append(nn.Sequential(first, *(conv_block(width, width, kernel) for _ in range(depth - 1))))

    def forward(self, features: Tensor) -> list[Tensor]:
        maps = []
        for stage in self:
            features = stage(features)
            maps.append(features)
        return maps
