"""Clipping and accumulation, on a loss whose gradient is known."""

import math

import pytest
import torch
from efsod_cases import MIDWAY, make_task

from skyspeck.models.card import ModelCard
from skyspeck.networks.recipe import Recipe
from skyspeck.networks.task import Batch, Network, Phase, Task
from skyspeck.training.distributed import ProcessGroup
from skyspeck.training.trainer import Trainer


class Linear(Task):
    """Two weights, each with plain SGD at a rate of 1. Their gradients are the sums of a batch's columns."""

    def __init__(self, clip_apart, accumulate, decay, recipe):
        super().__init__(ModelCard(arch="speck", classes=("a",)), recipe)
        self.network, self.clip_apart, self.accumulate, self.decay = Network(), clip_apart, accumulate, decay
        self.network.pair = torch.nn.ParameterList([torch.ones(1), torch.ones(1)])

    def phases(self):
        optimisers = [torch.optim.SGD([weight], 1, weight_decay=self.decay) for weight in self.parameters()]
        return [Phase(self, optimisers, self.clip_apart)]

    def lr_factor(self, progress):
        return 1.0

    def crops_per_update(self, progress):
        return self.accumulate

    def forward(self, batch, progress):
        return {"loss": (batch.pixels * torch.cat(list(self.parameters()))).sum()}


def trainer(clip_apart=False, accumulate=None, decay=0, clip=0, precision="fp32"):
    task = Linear(clip_apart, accumulate, decay, Recipe(clip=clip, precision=precision))
    return Trainer(task, ProcessGroup(torch.device("cpu")))


def step(trainer, *gradient):
    """Train on one crop, and return how far each weight has come."""
    trainer.step(Batch(torch.tensor([gradient]).float(), *[torch.empty(0)] * 4), MIDWAY)
    return [1 - weight.item() for weight in trainer.task.parameters()]


@pytest.mark.parametrize(("apart", "moved"), [(False, [0.6, 0.8]), (True, [1, 1])])
def test_optimisers_are_clipped_together_or_apart(apart, moved):
    assert step(trainer(apart, clip=1), 3, 4) == pytest.approx(moved, abs=1e-5)


def test_efsod_clips_its_generator_and_its_detector_apart():
    task = make_task()
    joint = task.phases()[0]
    *detector, generator = (
        {weight for group in each.param_groups for weight in group["params"]} for each in joint.optimisers
    )
    assert joint.clip_apart
    assert generator == set(task.network.generator.parameters())
    assert set().union(*detector) == set(task.network.detector.parameters())


def test_an_update_has_the_sum_of_the_gradients_and_decays_once():
    summing = trainer(accumulate=3, decay=0.5)
    assert [step(summing, 1, 2), step(summing, 1, 0), step(summing, 1, 4)] == [[0, 0], [0, 0], [3.5, 6.5]]
    assert step(summing, 1, 1) == [3.5, 6.5]


def test_the_sum_is_clipped_and_not_its_parts():
    summing = trainer(accumulate=2, clip=1)
    step(summing, 30, 0)
    assert step(summing, 0, 40) == pytest.approx([0.6, 0.8], abs=1e-5)


def test_a_step_that_is_not_finite_stays_out_of_the_sum():
    summing = trainer(accumulate=2)
    step(summing, 1, 2)
    assert step(summing, math.inf, 0) == [0, 0]
    assert step(summing, 3, 4) == [4, 6]


def test_a_run_resumes_between_two_updates():
    first, resumed = trainer(accumulate=2), trainer(accumulate=2)
    step(first, 1, 2)
    resumed.load_state(*first.state())
    assert step(resumed, 3, 4) == [4, 6]
