"""The anchors, optimiser and schedule that train `yolov5s` and `fednet`."""

import math
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from skyspeck.core.box_ops import Array
from skyspeck.core.events import note
from skyspeck.models.card import ModelCard, Tiling
from skyspeck.networks.fednet.anchors import STRIDES, coverage, fit_anchors
from skyspeck.networks.fednet.loss import detection_losses
from skyspeck.networks.fednet.network import FednetNetwork
from skyspeck.networks.fednet.recipe import PAPER, FednetRecipe
from skyspeck.networks.muon import adamw_and_muon
from skyspeck.networks.task import Batch, Phase, Task, TrainingProgress

_ENOUGH_COVERAGE = 0.98
_MEDIAN_LENGTHS = (24.0, 48.0)
_CROPS = (256, 640)
_MOMENTUM = 0.937
_WARM_UP_EPOCHS = 3
_FINAL_LR_FACTOR = 0.01
_FIRST_MOMENTUM = 0.8
_FIRST_BIAS_LR_FACTOR = 10
_MIN_ACCUMULATION_RAMP = 100
"""Accumulation grows over at least this many steps, so that a very short run still makes updates."""


class FednetTask(Task[FednetRecipe]):
    """An anchor-based detector of upright boxes, trained from scratch. The task is its own objective."""

    recipe_type = FednetRecipe
    recipes: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER}

    network: FednetNetwork

    def __init__(self, card: ModelCard, recipe: FednetRecipe) -> None:
        super().__init__(card, recipe)
        self.network = FednetNetwork(card.bands, len(card.classes), recipe)

    @classmethod
    def fit_recipe(cls, recipe: FednetRecipe, lengths: Array, classes: int) -> FednetRecipe:
        """Bring the median object to between three and six of the finest cells, by a power of two.

        The crop is half as long again as a large object. A larger one would cost a short run its steps.
        """
        median, large = np.quantile(lengths, [0.5, 0.99]).clip(min=1)
        needed = math.log2(np.clip(median, *_MEDIAN_LENGTHS) / median)
        scale = recipe.working_scale or 2.0 ** math.copysign(min(math.ceil(abs(needed)), 2), needed)
        crop = recipe.crop or int(np.clip(64 * round(1.5 * large * scale / 64), *_CROPS))
        return recipe.model_copy(update={"working_scale": scale, "crop": crop})

    def prepare(self, sizes: Array, fresh: bool) -> None:
        """With `fresh`, fit the anchors to the objects if the recipe asks, or the stock ones miss many."""
        sizes = sizes[(sizes > 0).all(axis=1)]
        if not fresh or self.recipe.anchors == "stock" or not len(sizes):
            return
        if self.recipe.flips == "all":
            sizes = np.concatenate([sizes, sizes[:, ::-1]])
        fitted = fit_anchors(sizes)
        before, after = coverage(sizes, self.network.anchors), coverage(sizes, fitted)
        if self.recipe.anchors == "fit" or before < min(_ENOUGH_COVERAGE, after):
            self.network.anchors.copy_(fitted)
            note(f"Fitted anchors match {after:.1%} of the objects, where the stock ones match {before:.1%}.")

    def describe(self) -> dict[str, Any]:
        """Return the card's `tiling`, which is fixed for a network with ECA."""
        tile = max(self.recipe.tile or 0, self.recipe.crop or _CROPS[1])
        # ECA averages over the whole tile, so tiles of unequal sizes would score one object differently.
        fixed = tile if self.recipe.eca else None
        return {"tiling": Tiling(multiple=STRIDES[-1], preferred=tile, fixed=fixed)}

    def phases(self) -> list[Phase]:
        """Use Muon, or one optimiser with weight decay on convolutions and linear layers only."""
        if self.recipe.optimiser == "muon":
            optimisers = adamw_and_muon(self.network, self.network.head, self.recipe.lr, self.recipe.decay)
            return [Phase(self, optimisers)]
        layers = [part for part in self.network.modules() if isinstance(part, nn.Conv2d | nn.Linear)]
        decayed = {id(layer.weight): layer.weight for layer in layers}
        others = {name: each for name, each in self.network.named_parameters() if id(each) not in decayed}
        biases = [others.pop(name) for name in list(others) if self._warms_biases and name.endswith(".bias")]
        groups = [
            {"params": list(decayed.values()), "weight_decay": self.recipe.decay},
            {"params": list(others.values()), "weight_decay": 0.0},
            *([{"params": biases, "weight_decay": 0.0, "biases": True}] if biases else []),
        ]
        lr = self.recipe.lr
        optimiser: torch.optim.Optimizer
        if self.recipe.optimiser == "sgd":
            optimiser = torch.optim.SGD(groups, lr, momentum=_MOMENTUM, nesterov=True)
        else:
            optimiser = torch.optim.AdamW(groups, lr, fused=True)
        return [Phase(self, [optimiser])]

    def lr_factor(self, progress: TrainingProgress) -> float:
        """With SGD, follow YOLOv5's schedule: a warm-up, and a linear fall to 1%."""
        if self.recipe.optimiser != "sgd":
            return super().lr_factor(progress)
        return _warmed_up(progress) * (1 - (1 - _FINAL_LR_FACTOR) * progress.share)

    def schedule(self, group: dict[str, Any], base_lr: float, progress: TrainingProgress) -> None:
        """With `bias_warmup`, also raise the momentum, and bring the biases' rate down to the others'."""
        super().schedule(group, base_lr, progress)
        if self._warms_biases:
            left = 1 - _warmed_up(progress)
            group["momentum"] = _MOMENTUM - left * (_MOMENTUM - _FIRST_MOMENTUM)
            if group.get("biases"):
                group["lr"] += left * _FIRST_BIAS_LR_FACTOR * base_lr

    def crops_per_update(self, progress: TrainingProgress) -> float | None:
        """Return the recipe's `accumulate`, which is reached by the end of the warm-up."""
        if self.recipe.accumulate is None:
            return None
        ramp = min(_warmed_up(progress), progress.step / _MIN_ACCUMULATION_RAMP)
        return self.recipe.batch + ramp * (self.recipe.accumulate - self.recipe.batch)

    @property
    def _warms_biases(self) -> bool:
        return self.recipe.bias_warmup and self.recipe.optimiser == "sgd"

    def forward(self, batch: Batch, progress: TrainingProgress) -> dict[str, Tensor]:
        """Return a batch's weighted losses by name."""
        levels = self.network.predict(batch.pixels)
        with torch.autocast(batch.pixels.device.type, enabled=False):
            return detection_losses(levels, self.network.anchors, batch, self.recipe)


def _warmed_up(progress: TrainingProgress) -> float:
    """Return the share of YOLOv5's warm-up that is over: three epochs, or a tenth of a shorter run."""
    return min(1.0, max(progress.epoch / _WARM_UP_EPOCHS, 10 * progress.share))
