"""The interface that an architecture gives to the training loop, to export and to detection."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, TypeVar

import torch
from torch import Tensor, nn

from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Kind
from skyspeck.imagery.band_statistics import Bands
from skyspeck.models.card import ModelCard
from skyspeck.networks.recipe import Recipe

R = TypeVar("R", bound=Recipe)


@dataclass(frozen=True)
class Batch:
    """Crops and their objects, in working pixels. Each crop's objects are padded to the same number, M ≥ 1.

    Attributes:
        pixels: (B, H, W, bands) raw values, as the network's tiles are.
        boxes: (B, M, 5). Points carry a square of their usual spacing. Padding has size 1.
        classes: (B, M), with −1 for padding.
        ignored: (B, M). Objects that count neither as objects nor as background: difficult ones, crowds,
            and those that the crop's edge leaves too little of.
        labelled: (B, H, W). False where labels may be missing, and nothing counts as background.
        sharp: (B, H·k, W·k, bands), the crops before degradation, for a task that `needs_sharp`.
    """

    pixels: Tensor
    boxes: Tensor
    classes: Tensor
    ignored: Tensor
    labelled: Tensor
    sharp: Tensor | None = None

    @property
    def is_target(self) -> Tensor:
        """(B, M) mask of the objects that the network should find."""
        return (self.classes >= 0) & ~self.ignored

    def to(self, device: torch.device) -> "Batch":
        """Return a copy of the batch on a device."""
        tensors = {key: value for key, value in vars(self).items() if value is not None}
        asynchronous = device.type == "cuda"  # On MPS a source could be freed during its copy.
        moved = {key: value.to(device, non_blocking=asynchronous) for key, value in tensors.items()}
        return replace(self, **moved)


@dataclass(frozen=True)
class TrainingProgress:
    """Where training stands. `share` runs from 0 to 1 whether the budget is time, epochs or steps."""

    step: int
    share: float
    epoch: float


@dataclass(frozen=True)
class Phase:
    """One forward pass, backward pass and update. A GAN has two in each step.

    `objective(batch, progress)` runs under mixed precision and returns weighted losses by name, whose
    sum is minimised. It may return none to skip the step. With `clip_apart`, each optimiser's gradient is
    clipped by its own norm, so that one network's large gradient does not shrink another's step.
    """

    objective: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    clip_apart: bool = False


class Normalise(nn.Module):
    """Turns raw (B, H, W, bands) pixels into standardised (B, bands, H, W) ones, laid out channels-last."""

    mean: Tensor
    std: Tensor

    def __init__(self, bands: Bands) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(bands.mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(bands.std).view(1, -1, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        mean, gain = self.mean, self.std.reciprocal()
        if torch.compiler.is_exporting():
            return (pixels.permute(0, 3, 1, 2).float() - mean) * gain
        # torch can vectorise along a whole row, but not across a few bands.
        mean, gain = (each.flatten().repeat(pixels.shape[2], 1) for each in (mean, gain))
        return pixels.to(torch.float32, copy=True).sub_(mean).mul_(gain).permute(0, 3, 1, 2)


class Network(nn.Module):
    """The part of a task that is saved and exported, and that training keeps an EMA of.

    `forward(pixels, min_score)` takes one raw tile of shape (1, H, W, bands) and a scalar tensor. It
    returns a tuple in the order of `outputs`: every candidate that scores at least that much, decoded
    but before NMS, as `boxes` (N, 5) in the tile's pixels, `scores` (N,) and int64 `classes` (N,).
    A network that makes an `image` gives it as (1, H·k, W·k, bands), in raw units.
    """

    outputs: tuple[str, ...] = ("boxes", "scores", "classes")

    float_modules: tuple[str, ...] = ()
    """Submodules, by their dotted names, whose convolutions INT8 must leave in float."""

    class_layers: ClassVar[dict[str, tuple[int, int]]] = {}
    """Layers with outputs for each class, by dotted name, so that `--init` can carry them to other classes.

    Each has its number of groups, such as anchors, and how many entries of a group precede the classes.
    """


class Task(nn.Module, Generic[R]):
    """An architecture's network, optimisers and named losses.

    The constructor builds the network from the card and the recipe alone: it reads no data and fetches
    nothing, since it also serves to load a saved model.
    """

    recipe_type: ClassVar[type[Recipe]]
    recipes: ClassVar[dict[str, dict[str, Any]]] = {}
    """Named recipes, as changes to the defaults of `recipe_type`."""
    kinds: ClassVar[tuple[Kind, ...]] = ("upright",)
    needs_sharp: ClassVar[bool] = False

    network: Network

    def __init__(self, card: ModelCard, recipe: R) -> None:
        super().__init__()
        self.card = card
        self.recipe = recipe

    @classmethod
    def fit_recipe(cls, recipe: R, lengths: Array, classes: int) -> R:
        """Fill in `working_scale` and `crop` where they are unset.

        `lengths` are the objects' longer sides in the pixels that the model will be given, and `classes` is
        how many it must tell apart.
        """
        raise NotImplementedError

    @classmethod
    def credits(cls, recipe: R) -> tuple[str, ...]:
        """Return the credits that a new model owes for its initial weights."""
        return ()

    def prepare(self, sizes: Array, fresh: bool) -> None:
        """Get ready to train on objects of these (N, 2) widths and heights, in working pixels.

        With `fresh`, fetch pretrained weights and fit the network to the data. Without it the network's
        weights are about to be loaded, by `--init` or `--resume`.
        """

    def describe(self) -> dict[str, Any]:
        """Return the fields of the card that the architecture decides. `tiling` is always among them."""
        raise NotImplementedError

    def phases(self) -> list[Phase]:
        """Return each step's objectives with their optimisers. Called once, with the task on its device."""
        raise NotImplementedError

    def lr_factor(self, progress: TrainingProgress) -> float:
        """Return the factor on every learning rate: a warm-up, flat for a third, then linear to zero."""
        return min(1.0, (progress.step + 1) / 50) * min(1.0, 1.5 * (1 - progress.share))

    def schedule(self, group: dict[str, Any], base_lr: float, progress: TrainingProgress) -> None:
        """Set this step's learning rate in one of the optimisers' parameter groups."""
        group["lr"] = base_lr * self.lr_factor(progress)

    def crops_per_update(self, progress: TrainingProgress) -> float | None:
        """Return how many crops' gradients to accumulate for an update, or None to update at every step."""
        return None
