"""An architecture for `train_base.py`: speck that also learns to predict the MobileNet base's features.

The plain encoder has no ImageNet weights, so it gets hints from one that had (Romero et al., 2015).
"""

import sys

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspeck.models.card import ModelCard
from skyspeck.networks.architectures import ARCHITECTURES
from skyspeck.networks.speck.base import load_base
from skyspeck.networks.speck.network import MOBILENET, FeatureMaps
from skyspeck.networks.speck.plain import PlainEncoder
from skyspeck.networks.speck.task import SpeckRecipe, SpeckTask
from skyspeck.networks.task import Batch, Phase

DISTILLED = "speck-distilled"
_WEIGHT = 2.0


class DistilledTask(SpeckTask):
    """Adds a loss for the maps at strides 8 and 16. Linear adapters map them to the teacher's channels."""

    def __init__(self, card: ModelCard, recipe: SpeckRecipe) -> None:
        super().__init__(card, recipe)
        self.teacher = SpeckTask(card, SpeckRecipe(encoder=MOBILENET)).network.requires_grad_(False)
        load_base(self.teacher, MOBILENET, card.bands.count)
        _, middle, coarse = PlainEncoder.widths
        joined, deepest = self.teacher.heat.in_channels, self.teacher.top[0].in_channels
        # The teacher's neck has joined its two maps, so both of the student's predict its stride 8.
        self.adapters = nn.ModuleList(
            nn.Conv2d(*widths, 1) for widths in ((middle, joined), (coarse, 4 * joined), (coarse, deepest))
        )

    def phases(self) -> list[Phase]:
        """Train the adapters too."""
        (phase,) = super().phases()
        adam = torch.optim.AdamW(self.adapters.parameters(), self.recipe.lr, weight_decay=0, fused=True)
        return [Phase(self, [*phase.optimisers, adam])]

    def losses(self, batch: Batch, maps: FeatureMaps) -> dict[str, Tensor]:
        """Add the mean squared errors of the teacher's features, each channel of which is standardised."""
        taught = self.teacher.eval().maps(batch.pixels)
        across, down, deep = self.adapters
        pairs = {
            "middle": (across(maps.middle) + F.pixel_shuffle(down(maps.coarse), 2), taught.middle),
            "coarse": (deep(maps.coarse), taught.coarse),
        }
        return super().losses(batch, maps) | {
            name: _WEIGHT * F.mse_loss(guess.float(), F.batch_norm(truth.float(), None, None, training=True))
            for name, (guess, truth) in pairs.items()
        }


def register() -> None:
    """Let `train` take `DISTILLED`. It looks for an architecture's task in a subpackage of `networks`."""
    sys.modules["skyspeck.networks.distilled.task"] = sys.modules[__name__]
    ARCHITECTURES[DISTILLED] = ("distilled", "DistilledTask", {})
