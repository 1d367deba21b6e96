"""How speck's head describes a box, in values that are continuous at the angle's wrap and for squares.

| Values | Meaning |
|---|---|
| 0, 1 | The centre's offset from the cell |
| 2 | The log of √(w·h) over the usual size |
| 3, 4 | The *stretch* e·(cos 2θ, sin 2θ), with e = ½ log(w/h). A quarter turn flips both factors. |
| 5, 6 | The *heading* (cos 4θ, sin 4θ), which a square has too |

An upright box uses the first four, with θ = 0.
"""

import torch
from torch import Tensor

BOX_VALUES = 7
_OFFSET_PIXELS = 4.0
_USUAL_SIZE = 20.0


def boxes_at(values: Tensor, centres: Tensor, angles: Tensor) -> Tensor:
    """(N, 5) boxes, with their sides measured along the given angles."""
    stretch = values[:, 3] * torch.cos(2 * angles) + values[:, 4] * torch.sin(2 * angles)
    logs = torch.stack([values[:, 2] + stretch, values[:, 2] - stretch], dim=1)
    sides = _USUAL_SIZE * logs.clamp(-6, 6).exp()
    return torch.cat([centres + _OFFSET_PIXELS * values[:, :2], sides, angles[:, None]], dim=1)


def decode_boxes(values: Tensor, centres: Tensor, oriented: bool) -> Tensor:
    angles = torch.zeros_like(values[:, 0])
    if oriented:
        # The stretch, squared as a complex number, also points to 4θ, and is the surer guide for long boxes.
        a, b = 4 * values[:, 3], 4 * values[:, 4]
        angles = torch.atan2(values[:, 6] + 2 * a * b, values[:, 5] + a * a - b * b + 1e-9) / 4
    return boxes_at(values, centres, angles)


def angle_errors(values: Tensor, angles: Tensor) -> Tensor:
    """How far the stretch and the heading are from pointing along the true angles."""
    across = values[:, 4] * torch.cos(2 * angles) - values[:, 3] * torch.sin(2 * angles)
    heading = torch.stack([torch.cos(4 * angles), torch.sin(4 * angles)], dim=1)
    return across.abs() + 0.25 * (values[:, 5:] - heading).square().sum(dim=1)


def aligned_overlaps(found: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """IoU, and DIoU's distance term, of boxes that share their truths' angles."""
    cos, sin = torch.cos(truth[:, 4]), torch.sin(truth[:, 4])
    dx, dy = (found[:, :2] - truth[:, :2]).unbind(dim=1)
    offset = torch.stack([dx * cos + dy * sin, dy * cos - dx * sin], dim=1)
    low, high, half = offset - found[:, 2:4] / 2, offset + found[:, 2:4] / 2, truth[:, 2:4] / 2
    shared = (torch.minimum(high, half) - torch.maximum(low, -half)).clamp(min=0)
    around = torch.maximum(high, half) - torch.minimum(low, -half)
    area = shared[:, 0] * shared[:, 1]
    union = found[:, 2] * found[:, 3] + truth[:, 2] * truth[:, 3] - area
    return area / union, offset.square().sum(dim=1) / around.square().sum(dim=1)
