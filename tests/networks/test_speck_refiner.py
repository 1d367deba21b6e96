import numpy as np
import pytest
import torch
from torch.nn import functional as F

from skyspeck.core import box_ops
from skyspeck.models.card import ModelCard
from skyspeck.networks.architectures import make_recipe, task_type
from skyspeck.networks.speck.gather import PointSampler
from skyspeck.networks.speck.refiner import Refiner


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_points_are_sampled_as_grid_sample_does_within_and_beyond_the_maps(seed, training):
    torch.manual_seed(seed)
    height, width = (2 * torch.randint(2, 9, (2,))).tolist()
    maps = [torch.randn(3, 4, height, width), torch.randn(3, 5, height // 2, width // 2)]
    maps = [features.requires_grad_(training) for features in maps]
    crops, (x, y) = torch.randint(3, (20,)), torch.rand(2, 20, 6) * 24 - 4
    expected = []
    for features, scale in zip(maps, (1, 0.5), strict=True):
        last = torch.tensor(features.shape[:1:-1]) - 1
        grid = 2 * scale * torch.stack([x, y], dim=2)[:, None] / last - 1
        sampled = F.grid_sample(features[crops], grid, padding_mode="border", align_corners=True)
        expected.append(sampled[:, :, 0].transpose(1, 2).flatten(1))
    both = PointSampler(1, 0.5)(maps, crops, x, y), torch.cat(expected, dim=1)
    assert torch.allclose(*both, atol=1e-4)
    if training:
        gradients = (torch.autograd.grad(each.square().sum(), maps) for each in both)
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_point_that_is_not_finite_gives_features_that_are_not(value, training):
    x = torch.tensor([[value], [1.0]])
    sampled = PointSampler(1)([torch.ones(1, 2, 4, 4, requires_grad=training)], torch.zeros(2), x, x)
    assert sampled.isfinite().tolist() == [[False, False], [True, True]]


@pytest.mark.parametrize("angle", [0, 0.6, -0.4])
def test_the_refiner_reads_the_middle_of_each_side(angle):
    box = [30.3, 20.8, 24, 10, angle]
    rows, columns = torch.meshgrid(torch.arange(48.0), torch.arange(64.0), indexing="ij")
    places = torch.stack([columns, rows])[None]
    refiner, read = Refiner(4, 8, 1, oriented=True), []
    refiner.sample.register_forward_hook(lambda _module, _inputs, output: read.append(output))
    refiner([places, places[..., ::2, ::2]], torch.zeros(1), torch.tensor([box]), torch.zeros(1, 8))
    corners = box_ops.corners(np.array([box]))[0]
    for points in read[0].view(2, 8, 2).numpy():
        for middle in (corners + np.roll(corners, 1, axis=0)) / 2:
            assert np.linalg.norm(points - middle, axis=1).min() < 1e-3


@pytest.mark.parametrize("kind", ["upright", "oriented"])
def test_an_untrained_refiner_leaves_the_base_model_as_it_is(kind):
    card = ModelCard(arch="speck", classes=("a", "b"), kind=kind)
    pixels = torch.randint(256, (1, 96, 96, 3), generator=torch.Generator().manual_seed(0))
    found = []
    for refine in (True, False):
        torch.manual_seed(0)
        task = task_type("speck")(card, make_recipe("speck", changes={"refine": refine}))
        task.prepare(np.ones((1, 2)), fresh=True)
        with torch.no_grad():
            found.append(task.network.train()(pixels, torch.tensor(0.0)))
    assert len(found[0][0]) > 0
    assert all(map(torch.equal, *found))
