import math

import pytest
import torch
from efsod_cases import MIDWAY, make_batch, make_task
from torch.nn import functional as F

from skyspeck.networks.efsod import losses


def test_the_pixel_losses_on_a_worked_case():
    difference = torch.tensor([0.0, 0.001, -0.5])
    assert losses.l1(difference) == pytest.approx(0.501 / 3)
    assert losses.charbonnier(difference) == pytest.approx(
        (0.001 + math.sqrt(2e-6) + math.sqrt(0.250001)) / 3
    )


def test_the_perceptual_loss_is_l1_on_features_and_moves_only_the_fake():
    fake, real = torch.tensor([1.0, 2.0], requires_grad=True), torch.tensor([3.0, 1.0], requires_grad=True)
    loss = losses.perceptual(torch.square, fake, real)
    loss.backward()
    assert loss.item() == (8 + 3) / 2
    assert fake.grad.tolist() == [-1, 2]
    assert real.grad is None


def test_the_relativistic_loss_on_a_worked_case():
    def surprise(logit):
        return -math.log(1 / (1 + math.exp(-logit)))

    real, fake = torch.tensor([2.0, 0.0]), torch.tensor([-1.0, -3.0])  # Their means are 1 and −2.
    assert losses.relativistic(real, fake) == pytest.approx((surprise(4) + surprise(2)) / 2)
    assert losses.relativistic(fake, real) == pytest.approx((surprise(-4) + surprise(-2)) / 2)
    assert losses.relativistic(torch.ones(3), torch.ones(3)) == pytest.approx(math.log(2))


def test_matching_light_finds_each_crops_haze():
    sharp = F.interpolate(3 * torch.randn(2, 3, 4, 4), scale_factor=16) + 0.1 * torch.randn(2, 3, 64, 64)
    hazy = sharp * torch.tensor([0.6, 1.2]).view(2, 1, 1, 1) + torch.tensor([0.5, 0, -1]).view(1, 3, 1, 1)
    assert torch.allclose(losses.match_light(sharp, F.avg_pool2d(hazy, 4)), hazy, atol=0.01)
    flat = losses.match_light(torch.zeros(1, 1, 32, 32), torch.ones(1, 1, 8, 8))
    assert torch.equal(flat, torch.ones(1, 1, 32, 32))


def test_the_pixel_losses_are_weighted_on_values_from_0_to_1():
    task, batch = make_task(match_light=False), make_batch()
    task.network.generator.paint.weight.data.zero_()
    batch.pixels.fill_(100)
    batch.sharp.fill_(151)
    terms = task.phases()[0].objective(batch, MIDWAY)
    assert terms["l1"].item() == pytest.approx(0.01 * 0.2, rel=1e-4)
    assert terms["charbonnier"].item() == pytest.approx(5 * math.sqrt(0.04 + 1e-6), rel=1e-4)
