import numpy as np
import pytest
import torch

from skyspeck.models.card import ModelCard
from skyspeck.networks.fednet.anchors import STOCK, coverage
from skyspeck.networks.fednet.recipe import FednetRecipe
from skyspeck.networks.fednet.task import FednetTask
from skyspeck.networks.task import Batch, TrainingProgress

CARD = ModelCard(arch="fednet", classes=("car", "ship"))
PAPER = FednetTask.recipes["paper"]


def task_with(**settings):
    return FednetTask(CARD, FednetRecipe(**settings))


@pytest.mark.parametrize(
    ("median", "largest", "scale", "crop"),
    [
        (30, 60, 1, 256),
        (30, 260, 1, 384),
        (20, 170, 2, 512),
        (10, 80, 4, 512),
        (1, 2, 4, 256),
        (60, 900, 0.5, 640),
        (0, 0, 4, 256),
    ],
)
def test_scale_and_crop_follow_the_objects(median, largest, scale, crop):
    recipe = FednetTask.fit_recipe(FednetRecipe(), np.array([median] * 90 + [largest] * 10, dtype=float), 1)
    assert (recipe.working_scale, recipe.crop) == (scale, crop)


def test_the_paper_recipe_keeps_its_sizes():
    recipe = FednetTask.fit_recipe(FednetRecipe(**PAPER), np.array([5.0]), 1)
    assert (recipe.working_scale, recipe.crop) == (0.625, 640)


def test_a_crop_that_the_strides_do_not_divide_is_refused():
    with pytest.raises(ValueError, match="multiple of 32"):
        FednetRecipe(crop=200)


def test_eca_fixes_the_tile_which_is_never_less_than_the_crop():
    assert task_with(crop=320).describe()["tiling"].fixed == 1024
    assert task_with(crop=320, tile=512).describe()["tiling"].fixed == 512
    assert task_with(crop=320, tile=None).describe()["tiling"].fixed == 320
    assert task_with(crop=1280).describe()["tiling"].fixed == 1280
    assert task_with(**PAPER).describe()["tiling"].fixed == 640
    assert task_with(crop=320, eca=False).describe()["tiling"].fixed is None


@pytest.mark.parametrize(
    ("size", "anchors", "fresh", "refitted"),
    [
        (2, "auto", True, True),
        (20, "auto", True, False),
        (20, "fit", True, True),
        (2, "stock", True, False),
        (2, "auto", False, False),
    ],
)
def test_anchors_are_refitted_when_needed_and_saved(size, anchors, fresh, refitted):
    task, sizes = task_with(anchors=anchors), size * np.random.default_rng(0).uniform(0.7, 1.3, (200, 2))
    task.prepare(sizes, fresh)
    saved = task.network.state_dict()["anchors"]
    assert torch.equal(saved, torch.tensor(STOCK)) != refitted
    assert not refitted or coverage(sizes, saved) == 1


def test_the_papers_learning_rate_warms_up_for_three_epochs_and_falls_to_a_hundredth():
    task = task_with(**PAPER)
    rates = [
        task.lr_factor(TrainingProgress(100 * epoch, epoch / 100, epoch)) for epoch in (0, 1, 3, 50, 100)
    ]
    assert rates == pytest.approx([0, 0.9901 / 3, 0.9703, 0.505, 0.01])


@pytest.mark.parametrize(
    ("epoch", "weight_lr", "bias_lr", "momentum", "crops"),
    [(0, 0, 0.1, 0.8, 16), (1.5, 0.00492575, 0.05492575, 0.8685, 40), (50, 0.00505, 0.00505, 0.937, 64)],
)
def test_the_papers_warm_up_is_yolov5s(epoch, weight_lr, bias_lr, momentum, crops):
    task, progress = task_with(**PAPER), TrainingProgress(int(100 * epoch), epoch / 100, epoch)
    groups = {}
    for group in task.phases()[0].optimisers[0].param_groups:
        task.schedule(group, 0.01, progress)
        groups |= dict.fromkeys(group["params"], (group["lr"], group["momentum"], group["weight_decay"]))
    conv, norm, _ = task.network.backbone.stem
    assert groups[conv.weight] == pytest.approx((weight_lr, momentum, 5e-4))
    assert groups[norm.weight] == pytest.approx((weight_lr, momentum, 0))
    assert groups[norm.bias] == groups[task.network.head[0].bias] == pytest.approx((bias_lr, momentum, 0))
    assert task.crops_per_update(progress) == crops


@pytest.mark.parametrize("settings", [{}, {"optimiser": "adamw"}, PAPER], ids=["default", "adamw", "paper"])
def test_a_step_in_mixed_precision_moves_every_parameter(settings):
    torch.manual_seed(0)
    task = task_with(**settings)
    batch = Batch(
        pixels=torch.randint(0, 256, (2, 64, 64, 3), dtype=torch.uint8),
        boxes=torch.tensor([[[30.0, 30, 40, 36, 0]], [[10, 50, 9, 12, 0]]]),
        classes=torch.tensor([[0], [1]]),
        ignored=torch.zeros(2, 1, dtype=torch.bool),
        labelled=torch.ones(2, 64, 64, dtype=torch.bool),
    )
    (phase,) = task.phases()
    before = {name: parameter.clone() for name, parameter in task.named_parameters()}
    with torch.autocast("cpu", torch.bfloat16):
        losses = phase.objective(batch, TrainingProgress(0, 0, 0))
    sum(losses.values()).backward()
    for optimiser in phase.optimisers:
        optimiser.step()
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
    assert [name for name, parameter in task.named_parameters() if torch.equal(parameter, before[name])] == []
