"""The probe: a small model, trained for seconds, that looks for objects which have no label."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from skyspeck.core.events import progress_bar
from skyspeck.detection.detector import Detector
from skyspeck.networks.architectures import make_recipe
from skyspeck.networks.openmp import adaptive_threads
from skyspeck.networks.recipe import Recipe
from skyspeck.networks.speck.task import SpeckRecipe, SpeckTask
from skyspeck.networks.task import Network, TrainingProgress
from skyspeck.networks.torch_runtime import TorchRuntime
from skyspeck.training.data import TrainingData
from skyspeck.training.distributed import ProcessGroup
from skyspeck.training.planning import TrainingPlan, make_plan
from skyspeck.training.sampling.batches import make_batch
from skyspeck.training.supervision.blocks import Block, choose_blocks
from skyspeck.training.supervision.held_out import ignoring_held_out
from skyspeck.training.supervision.teacher import Candidates, search, teacher_for
from skyspeck.training.trainer import Trainer, seed_rng

MIN_PROBE_STEPS = 40
_MIN_ORIENTED_STEPS = 80
"""With fewer, oriented boxes are still squares, which the run would then be taught."""
_SETTINGS = {"lr": 5e-4, "object_share": 0.5}
_ZOOMS = (0.65, 0.45)
_SHARED_SETTINGS = ("use_gsd", "pyramid", "flips", "rotation", "precision", "cache_mb", "refine")
"""The user's settings that say something of the data or the machine, and so hold for the probe too."""
_ENOUGH_HELD_OUT, _MIN_RECALL = 20, 0.15
_ASSUMED_SHARE = 0.3
"""The labelled share that sizes the squares of points, until the probe has measured it."""
_STEPS, _STEPS_PER_CLASS, _MAX_STEPS = 130, 20, 400
_PIXELS_PER_STEP = 300_000
"""How much imagery the probe searches for each step that it takes: about a tenth of its time."""


@dataclass(frozen=True)
class Probe:
    """A trained probe.

    Attributes:
        blocks: What it was trained on.
        speed: The crops' pixels that it trained on in a second.
    """

    plan: TrainingPlan
    blocks: list[Block]
    network: Network
    teacher: Detector
    speed: float

    def labelled_share(self) -> float | None:
        """Estimate the share of the objects that have a label, in the images that the labels list.

        Returns None if the probe has learnt too little for its detections to mean anything.
        """
        blocks = [block for block in self.blocks if block.scene.info.name not in self.plan.data.unlabelled]
        scenes, weights = [block.scene for block in blocks], np.array([block.weight for block in blocks])
        found = search(self.teacher, self.plan, scenes)
        candidates = Candidates(scenes, found)
        seen = candidates.held_out_ratios >= candidates.calibration.midpoint / 2
        if not any(map(len, found)) or (len(seen) >= _ENOUGH_HELD_OUT and seen.mean() < _MIN_RECALL):
            return None
        return candidates.labelled_share(weights)


def can_continue_probe(recipe: Recipe) -> bool:
    """Return whether a run would start from the probe's base model, and so may take the probe's weights."""
    return isinstance(recipe, SpeckRecipe) and recipe.uses_base and recipe.encoder == SpeckRecipe().encoder


def train_probe(
    data: TrainingData, recipe: Recipe, max_steps: int, deadline: float, device: torch.device, seed: int
) -> Probe:
    """Train `speck` from its base model, with only random ground and each label's own box as background.

    Args:
        data: Its held-out labels are ignored.
        recipe: The settings of the run that the probe is for.
        deadline: When to stop early, by `time.monotonic`. Infinite for a run that must be repeatable.
    """
    shared = {key: getattr(recipe, key) for key in _SHARED_SETTINGS if key in recipe.model_fields_set}
    data = replace(data, val=None, paired=None, pair_factor=None, labelled_share=_ASSUMED_SHARE)
    settings = _SETTINGS | {"zoom": data.by_labels(*_ZOOMS)} | shared
    plan = make_plan(data, "speck", make_recipe("speck", None, settings), None, None)
    assert isinstance(plan.recipe, SpeckRecipe)
    steps = min(_STEPS + _STEPS_PER_CLASS * len(plan.card.classes), _MAX_STEPS, max_steps)
    blocks = choose_blocks(plan, steps * _PIXELS_PER_STEP, np.random.default_rng(seed))
    scenes = [replace(block.scene, objects=ignoring_held_out(block.scene.objects)) for block in blocks]

    seed_rng(seed, device)
    task = SpeckTask(plan.card, plan.recipe)
    task.prepare(plan.sizes, fresh=True)
    trainer, sampler = Trainer(task, ProcessGroup(device)), plan.sampler(scenes, seed, sparse=True)
    seconds: list[float] = []
    min_steps = _MIN_ORIENTED_STEPS if plan.card.kind == "oriented" else MIN_PROBE_STEPS
    bf16 = device.type == "cpu" and trainer.precision == "bf16"
    with (
        closing(sampler.cache),
        progress_bar("Checking the labels") as show,
        adaptive_threads(repeatable=deadline == math.inf, bf16=bf16) as adapt_threads,
    ):
        sampler.cache.start()
        for step in range(steps):
            adapt_threads()
            began = time.monotonic()
            sampler.cache.advance(step, step / steps)
            trainer.step(make_batch(sampler, step, 0, device, False), TrainingProgress(step, step / steps, 0))
            seconds.append(time.monotonic() - began)
            show((step + 1) / steps, "")
            if began > deadline and len(seconds) >= min_steps:
                break
    runtime = TorchRuntime(trainer.ema.network, device, trainer.precision)
    teacher = teacher_for(plan, plan.card.replace(**task.describe()), runtime)
    speed = plan.recipe.batch * sampler.side**2 / float(np.median(seconds))
    return Probe(plan, blocks, trainer.ema.network, teacher, speed)
