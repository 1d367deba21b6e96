"""speck's settings, optimisers and losses."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.models.card import ModelCard, Tiling
from skyspeck.networks.encoders import create_encoder, load_pretrained, narrow_stem
from skyspeck.networks.muon import adamw_and_muon
from skyspeck.networks.recipe import Recipe
from skyspeck.networks.speck.base import BASE_FILES, CREDITS, load_base
from skyspeck.networks.speck.boxes import aligned_iou, angle_errors, boxes_at
from skyspeck.networks.speck.network import MOBILENET, PLAIN, STRIDES, FeatureMaps, Speck
from skyspeck.networks.speck.targets import make_targets
from skyspeck.networks.task import Batch, Phase, Task, TrainingProgress

_POSITIVE_TARGET = 0.2
"""The head learns from every cell whose heatmap target is above this."""
_HARD_NEGATIVES = 16
"""It also learns from this many hard negatives for each crop."""
_CELLS_MULTIPLE = 64
"""Extra negatives pad the cell count to a multiple of this, as each new count compiles bfloat16 kernels."""
_FADE_SCORE = 0.02
"""Below this score the loss on background fades out, or it would push unusual objects' scores down too."""
_UNREFINED_WEIGHT = 0.6
"""The weight of the box losses before refinement, beside those after it."""
_FULL_LR_STEPS = 3000
_MAX_CROP = 320


class SpeckRecipe(Recipe):
    """The settings of `speck`, `speck-s` and `speck-l`."""

    encoder: str = MOBILENET
    """A timm model, or `plain`."""
    weights: str = "pretrained"
    """The initial weights: `pretrained`, `imagenet`, `none`, or a safetensors file of the encoder."""
    stem: PositiveInt = 16
    """How many of the encoder's first filters to keep, if it is a MobileNetV4."""
    neck: PositiveInt = 48
    """The neck's width."""
    head: PositiveInt = 192
    """The head's width."""
    refine: bool = True
    """Correct each box and its class from the features on the box's edges."""
    lr: PositiveFloat = 2e-3
    """The learning rate."""
    decay: NonNegativeFloat = 0.2
    """Weight decay."""

    @property
    def uses_base(self) -> bool:
        """Whether training starts from a base model. Networks of other shapes start from ImageNet."""
        fields = type(self).model_fields
        usual = all(getattr(self, key) == fields[key].default for key in ("weights", "stem", "neck", "head"))
        return usual and self.encoder in BASE_FILES


class SpeckTask(Task[SpeckRecipe]):
    """Trains speck, from its base model or a pretrained encoder. The task is its own objective."""

    recipe_type = SpeckRecipe
    kinds = ("upright", "oriented", "points")

    network: Speck

    def __init__(self, card: ModelCard, recipe: SpeckRecipe) -> None:
        super().__init__(card, recipe)
        self.network = Speck(card, recipe.encoder, recipe.stem, recipe.neck, recipe.head, recipe.refine)

    @classmethod
    def fit_recipe(cls, recipe: SpeckRecipe, lengths: Array, classes: int) -> SpeckRecipe:
        """Scale by powers of two, and only as far as needed: enlarging costs speed, and shrinking detail."""
        small, median = np.percentile(lengths, [5, 50])
        enough = 14 if classes == 1 else 26  # Telling classes apart takes more pixels than finding them.
        doublings = min(2, math.ceil(math.log2(enough / median)))
        if doublings <= 0:
            doublings = min(0, max(math.floor(math.log2(52 / median)), math.ceil(math.log2(8 / small))))
        scale = recipe.working_scale or 2.0**doublings
        # Objects that no crop could hold go to a coarser level of the pyramid, and need no larger crop.
        fitting = lengths[lengths * scale <= max(_MAX_CROP, median * scale)] if recipe.pyramid else lengths
        large = np.percentile(fitting, 97) * scale
        crop = recipe.crop or int(np.clip(32 * round(large / 32), 128, _MAX_CROP))
        return recipe.model_copy(update={"working_scale": scale, "crop": crop})

    @classmethod
    def credits(cls, recipe: SpeckRecipe) -> tuple[str, ...]:
        """Return the base model's credits, if it is used."""
        return CREDITS if recipe.uses_base else ()

    def prepare(self, sizes: Array, fresh: bool) -> None:
        """With `fresh`, load a base model. Or load the encoder's weights, and prune its stem by them."""
        if fresh and self.recipe.uses_base:
            load_base(self.network, self.recipe.encoder, self.card.bands.count)
        elif fresh and self.recipe.weights != "none" and self.recipe.encoder == PLAIN:
            raise SettingsError(
                "The plain encoder's only weights are its base model's, which has the default widths. Leave "
                "out weights, stem, neck and head, or train from scratch with --set weights=none."
            )
        elif fresh and self.recipe.encoder != PLAIN:
            unpruned, _ = create_encoder(self.recipe.encoder, self.card.bands.count, STRIDES)
            load_pretrained(unpruned, self.recipe.encoder, self.recipe.weights)
            narrow_stem(unpruned, self.recipe.stem)
            self.network.encoder.load_state_dict(unpruned.state_dict())

    def describe(self) -> dict[str, Any]:
        """Return the card's `tiling` and `box_voting`."""
        return {"tiling": Tiling(multiple=16, preferred=1792), "box_voting": True}

    def phases(self) -> list[Phase]:
        """Use Muon for hidden layers, and AdamW for the first and last, depthwise kernels and vectors."""
        network = self.network
        outputs = [network.heat, network.place, network.classify, network.locate]
        outputs += [network.coarse_heat] if network.coarse_heat else []
        outputs += [network.refiner.classify, network.refiner.locate] if network.refiner else []
        return [Phase(self, adamw_and_muon(network, outputs, self.recipe.lr, self.recipe.decay))]

    def lr_factor(self, progress: TrainingProgress) -> float:
        """Also decay as 1/√step in a long run, which would otherwise forget its pretraining and overfit."""
        return super().lr_factor(progress) * math.sqrt(_FULL_LR_STEPS / max(progress.step, _FULL_LR_STEPS))

    def forward(self, batch: Batch, progress: TrainingProgress) -> dict[str, Tensor]:
        return self.losses(batch, self.network.maps(batch.pixels))

    def losses(self, batch: Batch, maps: FeatureMaps) -> dict[str, Tensor]:
        """Return a batch's weighted losses: the heatmap's (`heat`), `class`, `box` and perhaps `angle`."""
        with torch.no_grad(), torch.autocast(batch.pixels.device.type, enabled=False):
            targets = make_targets(batch)
        heatmap = maps.heatmap.float().flatten()

        # The head learns near every centre, and on hard negatives: the other cells that score highest.
        positive = targets.heatmap > _POSITIVE_TARGET
        negatives = heatmap.detach().masked_fill(positive | ~targets.valid, -torch.inf)
        wanted = _HARD_NEGATIVES * len(batch.pixels)
        wanted += -(int((positive & targets.valid).sum()) + wanted) % _CELLS_MULTIPLE
        picked = negatives.topk(min(len(heatmap), wanted)).indices
        chosen = (positive.index_fill(0, picked, True) & targets.valid).nonzero()[:, 0]
        height, width = maps.heatmap.shape[2:]
        cells = torch.stack([chosen // (height * width), chosen // width % height, chosen % width], dim=1)
        logits, values, centres, unrefined = self.network.run_head(maps, cells)

        assigned = targets.assigned[chosen]
        has_object, assigned = assigned >= 0, assigned.clamp(min=0)
        truth, classes = batch.boxes.flatten(0, 1)[assigned], batch.classes.flatten()[assigned].clamp(min=0)
        # Each object weighs the same in the box loss, however many cells it covers.
        gaussian = targets.heatmap[chosen] * has_object
        totals = gaussian.new_zeros(batch.classes.numel()).index_add(0, assigned, gaussian)
        share = gaussian / totals[assigned].clamp(min=1e-6)
        objects, mass = batch.is_target.sum().clamp(min=4), targets.heatmap.sum().clamp(min=16)
        box_losses, iou = self._box_losses(values, centres, truth, share / objects)
        if unrefined is not None:
            first, _ = self._box_losses(unrefined, centres, truth, _UNREFINED_WEIGHT * share / objects)
            box_losses = {name: loss + first[name] for name, loss in box_losses.items()}
        quality = F.one_hot(classes, logits.shape[1]) * (iou * has_object)[:, None]
        # Focal loss would leave every cell a middling score. Cross-entropy keeps the candidates few.
        entropy = F.binary_cross_entropy_with_logits(heatmap, targets.heatmap, reduction="none")
        highest = heatmap.detach().sigmoid().maximum(targets.heatmap)
        weights = (highest / _FADE_SCORE).clamp(max=1) * targets.valid
        return {
            "heat": (entropy * weights).sum() / mass,
            "class": 4 * _quality_focal(logits, quality).sum() / mass,
            **box_losses,
        }

    def _box_losses(
        self, values: Tensor, centres: Tensor, truth: Tensor, weights: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Return the losses of N cells' box values against their (N, 5) true boxes, and the (N,) IoU."""
        iou, distance = aligned_iou(boxes_at(values, centres, truth[:, 4]), truth)
        losses = {"box": 5 * (weights * (1 - iou + distance)).sum()}
        if self.network.oriented:
            losses["angle"] = 2 * (weights * angle_errors(values, truth[:, 4])).sum()
        return losses, iou.detach()


def _quality_focal(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the quality focal loss, which takes targets between 0 and 1 (Li et al., 2020)."""
    entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return entropy * (logits.sigmoid() - targets).square()
