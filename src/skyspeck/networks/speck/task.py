"""How speck is trained."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from skyspeck.core.card import ModelCard, Tiling
from skyspeck.core.geometry import Array
from skyspeck.core.recipe import Recipe
from skyspeck.networks.devices import runs_bf16
from skyspeck.networks.encoders import load_pretrained
from skyspeck.networks.muon import Muon
from skyspeck.networks.speck.boxes import aligned_overlaps, angle_errors, boxes_at
from skyspeck.networks.speck.network import Speck
from skyspeck.networks.speck.targets import make_targets
from skyspeck.networks.task import Batch, Phase, Progress, Task


class SpeckRecipe(Recipe):
    encoder: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    """A timm model."""
    weights: str = "pretrained"
    """The encoder's first weights: `pretrained`, `none`, or a safetensors file."""
    neck: PositiveInt = 48
    """The neck's width."""
    head: PositiveInt = 192
    """The head's width."""
    lr: PositiveFloat = 2e-3
    """The learning rate."""
    decay: NonNegativeFloat = 0.05
    """Weight decay."""
    muon: bool = True
    spread: float = 0.15
    widest: float = 5.0
    box_gain: float = 3.0
    hard: int = 16
    taught_heat: float = 0.2


class SpeckTask(Task[SpeckRecipe]):
    recipe_type = SpeckRecipe
    kinds = ("upright", "oriented", "points")

    network: Speck

    def __init__(self, card: ModelCard, recipe: SpeckRecipe) -> None:
        super().__init__(card, recipe)
        self.network = Speck(card, recipe.encoder, recipe.neck, recipe.head)

    @classmethod
    def fit_classes(cls, recipe: SpeckRecipe, lengths: Array, classes: int) -> SpeckRecipe:
        """Scale by powers of two, and only as far as needed: enlarging costs speed, and shrinking detail."""
        small, median = np.percentile(lengths, [5, 50])
        enough = 14 if classes == 1 else 26  # Telling classes apart takes more pixels than finding them.
        doublings = min(2, math.ceil(math.log2(enough / median)))
        if doublings <= 0:
            doublings = min(0, max(math.floor(math.log2(52 / median)), math.ceil(math.log2(8 / small))))
        return recipe.model_copy(update={"working_scale": recipe.working_scale or 2.0**doublings})

    @classmethod
    def fit_recipe(cls, recipe: SpeckRecipe, lengths: Array) -> SpeckRecipe:
        crop = int(
            np.clip(32 * round(np.percentile(lengths, 97) * (recipe.working_scale or 1) / 32), 128, 320)
        )
        return recipe.model_copy(update={"crop": recipe.crop or crop})

    def prepare(self, sizes: Array, fresh: bool) -> None:
        if fresh:
            load_pretrained(self.network.encoder, self.recipe.encoder, self.recipe.weights)

    def describe(self) -> dict[str, Any]:
        return {"tiling": Tiling(multiple=16, preferred=1408)}

    def phases(self) -> list[Phase]:
        network, lr, decay = self.network, self.recipe.lr, self.recipe.decay
        ends = {
            next(network.parameters()),
            network.heat.weight,
            network.classify.weight,
            network.locate.weight,
        }
        ends.add(network.place.weight)
        hidden = [p for p in network.parameters() if p.ndim > 1 and p.shape[1] > 1 and p not in ends]
        hidden = hidden if self.recipe.muon else []
        rest = [p for p in network.parameters() if p not in set(hidden)]
        groups = [{"params": [p for p in rest if p.ndim > 1]}]
        groups.append({"params": [p for p in rest if p.ndim == 1], "weight_decay": 0.0})
        optimisers = [torch.optim.AdamW(groups, lr, weight_decay=decay, fused=True)]
        if hidden:
            optimisers.append(Muon(hidden, lr, decay, half=runs_bf16(hidden[0].device)))
        return [Phase(self, optimisers)]

    def forward(self, batch: Batch, progress: Progress) -> dict[str, Tensor]:
        maps = self.network.maps(batch.pixels)
        with torch.no_grad(), torch.autocast(batch.pixels.device.type, enabled=False):
            targets = make_targets(batch, self.recipe.spread, self.recipe.widest)
        heat = maps.heat.float().flatten()

        # The head learns near every centre, and wherever else the heat is highest: its own likely mistakes.
        near = targets.heat > self.recipe.taught_heat
        warmest = heat.detach().masked_fill(near | ~targets.counted, -torch.inf)
        picked = warmest.topk(min(len(heat), self.recipe.hard * len(batch.pixels))).indices
        chosen = (near.index_fill(0, picked, True) & targets.counted).nonzero()[:, 0]
        cells = torch.stack(torch.unravel_index(chosen, maps.heat[:, 0].shape), dim=1)
        logits, values, centres = self.network.look(maps, cells)

        owner = targets.owner[chosen]
        owned, owner = owner >= 0, owner.clamp(min=0)
        truth, classes = batch.boxes.flatten(0, 1)[owner], batch.classes.flatten()[owner].clamp(min=0)
        overlap, distance = aligned_overlaps(boxes_at(values, centres, truth[:, 4]), truth)
        quality = F.one_hot(classes, logits.shape[1]) * (overlap.detach() * owned)[:, None]
        # Each object weighs the same in the box loss, however many cells it covers.
        glow = targets.heat[chosen] * owned
        share = glow / glow.new_zeros(batch.classes.numel()).index_add(0, owner, glow)[owner].clamp(min=1e-6)
        objects, mass = batch.taught.sum().clamp(min=4), targets.heat.sum().clamp(min=16)
        losses = {
            "heat": 4 * (_quality_focal(heat, targets.heat) * targets.counted).sum() / mass,
            "class": 2 * _quality_focal(logits, quality).sum() / mass,
            "box": self.recipe.box_gain * (share * (1 - overlap + distance)).sum() / objects,
        }
        if self.network.oriented:
            losses["angle"] = 2 * (share * angle_errors(values, truth[:, 4])).sum() / objects
        return losses


def _quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    """Focal loss for targets between 0 and 1 (Li et al., 2020)."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()
