"""EFSOD as a task for the training loop."""

import math
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import note
from skyspeck.models.card import ModelCard, Tiling
from skyspeck.networks.efsod.discriminator import Discriminator, load_perceptual
from skyspeck.networks.efsod.network import Efsod
from skyspeck.networks.efsod.objectives import DiscriminatorObjective, JointObjective, LossNetworks
from skyspeck.networks.efsod.recipe import RECIPES, UPSCALE, EfsodRecipe
from skyspeck.networks.efsod.warm_start import start_from
from skyspeck.networks.encoders import load_pretrained
from skyspeck.networks.muon import adamw_and_muon
from skyspeck.networks.recipe import Recipe
from skyspeck.networks.task import Phase, Task

# In the pixels of the image that the detector sees.
_MULTIPLE = 32
_TILE = 1280
_CROPS = (192, 384)
_WHOLE_OBJECT_CROPS = (256, 1024)


class EfsodTask(Task[EfsodRecipe]):
    """Trains EFSOD in two phases a step: the generator with the detector, then the discriminator."""

    recipe_type: ClassVar[type[Recipe]] = EfsodRecipe
    recipes: ClassVar[dict[str, dict[str, Any]]] = RECIPES
    needs_sharp: ClassVar[bool] = True

    network: Efsod

    def __init__(self, card: ModelCard, recipe: EfsodRecipe) -> None:
        super().__init__(card, recipe)
        self.network = Efsod(card.bands, len(card.classes), recipe)
        self.loss_networks = LossNetworks(0, None, None)
        self.discriminator: Discriminator | None = None

    @classmethod
    def fit_recipe(cls, recipe: EfsodRecipe, lengths: Array, classes: int) -> EfsodRecipe:
        """Choose a crop that holds the larger objects with some context, alike for every `upsampler`."""
        if recipe.upsampler == "generator" and recipe.coarsen == 1:
            raise SettingsError(
                "EFSOD's generator learns from images sharper than those it will be given, and coarsen=1 "
                "leaves it none. Use --recipe coarse to train the detector on these images as they are."
            )
        scale = recipe.working_scale or 1.0
        if recipe.whole_objects:
            wanted, limits = (1 + recipe.zoom) * lengths.max(initial=0), _WHOLE_OBJECT_CROPS
        else:
            wanted, limits = 1.5 * np.percentile(lengths, 90) if len(lengths) else 0, _CROPS
        side = math.ceil(np.clip(wanted * scale * recipe.enlargement, *limits) / _MULTIPLE) * _MULTIPLE
        crop = recipe.crop or side // recipe.enlargement
        return recipe.model_copy(update={"working_scale": scale, "crop": crop})

    def prepare(self, sizes: Array, fresh: bool) -> None:
        """Build the loss networks. With `fresh`, also load the first weights and fit the anchors."""
        recipe, detector = self.recipe, self.network.detector
        if recipe.coarsen > 1:
            note(
                f"This model will be for imagery {recipe.coarsen:g} times coarser than the labelled images. "
                "If those are already as coarse as what you will detect on, use --recipe coarse."
            )
        if fresh and recipe.generator_weights and self.network.generator is not None:
            start_from(self.network, "generator", Path(recipe.generator_weights), self.card)
        if fresh and recipe.detector_weights:
            start_from(self.network, "detector", Path(recipe.detector_weights), self.card)
        elif fresh:
            load_pretrained(detector.encoder, recipe.encoder, recipe.weights)
            if len(sizes):
                detector.proposals.fit(sizes * recipe.enlargement)
        if self.network.generator is not None:
            self._build_loss_networks()

    def _build_loss_networks(self) -> None:
        recipe, bands, networks = self.recipe, self.card.bands.count, self.loss_networks
        whole = UPSCALE * recipe.crop if recipe.crop else _CROPS[0]
        networks.patch = min(recipe.patch or whole, whole)
        if recipe.adversarial_loss:
            networks.discriminator = Discriminator(bands, recipe.critic_width, networks.patch)
            self.discriminator = networks.discriminator
        if recipe.perceptual_loss:
            networks.perceptual = load_perceptual(
                recipe.perceptual, recipe.perceptual_weights, bands, recipe.perceptual_stage
            )

    def describe(self) -> dict[str, Any]:
        """Return the card's `tiling` and `upscale`, and which perceptual network is in use."""
        scale = self.recipe.enlargement
        fields: dict[str, Any] = {
            "tiling": Tiling(multiple=_MULTIPLE // scale, preferred=_TILE // scale),
            "upscale": None if self.network.generator is None else UPSCALE,
        }
        if self.loss_networks.perceptual is not None:
            weights = Path(self.recipe.perceptual_weights).name
            fields["training"] = {
                "perceptual": self.loss_networks.perceptual.name,
                "perceptual_weights": weights,
            }
        return fields

    def phases(self) -> list[Phase]:
        """Return the joint phase, and the discriminator's if there is an adversarial loss."""
        recipe, network, networks = self.recipe, self.network, self.loss_networks
        if networks.perceptual is not None:
            networks.perceptual.to(network.normalise.mean.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        optimisers = self._detector_optimisers()
        if network.generator is not None:
            optimisers.append(_adam(network.generator, recipe.generator_rate))
        phases = [
            Phase(JointObjective(network, networks, self.card.bands, recipe), optimisers, clip_apart=True)
        ]
        if self.discriminator is not None:
            objective = DiscriminatorObjective(self.discriminator, networks)
            phases.append(Phase(objective, [_adam(self.discriminator, recipe.critic_rate)]))
        return phases

    def _detector_optimisers(self) -> list[torch.optim.Optimizer]:
        recipe, detector = self.recipe, self.network.detector
        if recipe.detector_optimiser == "muon":
            rpn, head = detector.proposals.head, detector.regions
            outputs = (rpn.cls_logits, rpn.bbox_pred, head.classify, head.regress)
            return adamw_and_muon(detector, outputs, recipe.detector_rate, recipe.detector_decay)
        weights = list(detector.parameters())
        groups = [
            {"params": [w for w in weights if w.ndim > 1], "weight_decay": recipe.detector_decay},
            {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
        ]
        if recipe.detector_optimiser == "sgd":
            return [torch.optim.SGD(groups, recipe.detector_rate, momentum=0.9)]
        return [torch.optim.AdamW(groups, recipe.detector_rate, fused=True)]


def _adam(module: nn.Module, lr: float) -> torch.optim.Optimizer:
    return torch.optim.Adam(module.parameters(), lr, betas=(0.9, 0.99), fused=True)
