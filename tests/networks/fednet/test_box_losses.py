from functools import partial
from math import exp

import pytest
import torch
from torchvision.ops import box_convert, complete_box_iou_loss

from skyspeck.networks.fednet.box_losses import complete_iou, shape_iou

SCORES = [complete_iou, *(partial(shape_iou, scale=scale) for scale in (0, 0.5, 1, 4))]


def omega(*terms):
    return sum((1 - exp(-term)) ** 4 for term in terms)


# The true box is 8 wide and 2 high, so (ww, hh) is (1, 1), (4/3, 2/3) and (1.6, 0.4) at scales 0, 0.5 and 1.
@pytest.mark.parametrize(
    ("found", "scale", "loss"),
    [
        ((0, 0, 8, 2), 1, 0),
        ((1, 0, 8, 2), 0, 1 - 14 / 18 + 1 / 85),
        ((1, 0, 8, 2), 1, 1 - 14 / 18 + 0.4 / 85),
        ((0, 1, 8, 2), 1, 1 - 8 / 24 + 1.6 / 73),
        ((0, 0, 4, 2), 0, 1 - 0.5 + omega(0.5) / 2),
        ((0, 0, 8, 8), 1, 1 - 0.25 + omega(1.6 * 0.75) / 2),
        ((2, 1, 6, 4), 0.5, 1 - 10 / 30 + (2 / 3 * 4 + 4 / 3) / 97 + omega(2 / 3 / 4, 4 / 3 / 2) / 2),
        ((20, 0, 8, 2), 0, 1 + 400 / 788),
    ],
)
def test_shape_iou_on_worked_cases(found, scale, loss):
    origin = torch.tensor([[100.0, 50, 0, 0]], dtype=torch.float64)
    score = shape_iou(origin + torch.tensor(found), origin + torch.tensor([0, 0, 8, 2]), scale)
    assert 1 - score.item() == pytest.approx(loss, abs=1e-12)


def test_ciou_and_its_gradient_equal_torchvisions():
    torch.manual_seed(0)
    found, truth = (1 + 20 * torch.rand(200, 4, dtype=torch.float64) for _ in range(2))
    found.requires_grad_()
    ours = 1 - complete_iou(found, truth)
    corners = (box_convert(boxes, "cxcywh", "xyxy") for boxes in (found, truth))
    theirs = complete_box_iou_loss(*corners)
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    gradients = (torch.autograd.grad(loss.sum(), found) for loss in (ours, theirs))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=0)


@pytest.mark.parametrize("score", SCORES)
def test_degenerate_boxes_have_finite_gradients(score):
    sides = torch.tensor([0, 1e-30, 1e-4, 2e-4, 5, 1e4])
    boxes = torch.cartesian_prod(torch.tensor([0.0, 600]), torch.tensor([3.0]), sides, sides)
    found = boxes.repeat_interleave(len(boxes), dim=0).requires_grad_()
    scores = score(found, boxes.repeat(len(boxes), 1))
    scores.sum().backward()
    assert ((scores > -3) & (scores <= 1 + 1e-6)).all()
    assert found.grad.isfinite().all()
