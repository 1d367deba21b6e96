"""Open the model given to `--init`, and work out what it knows about the scale of the new training set."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import note
from skyspeck.core.objects import Objects
from skyspeck.datasets.dataset import Dataset
from skyspeck.detection.detector import Detector
from skyspeck.evaluation.metrics import score
from skyspeck.models.card import ModelCard
from skyspeck.models.runtime import Runtime
from skyspeck.models.store import locate_model, read_card
from skyspeck.networks.torch_runtime import TorchRuntime
from skyspeck.networks.weights import load_network
from skyspeck.training.validation import sample_windows

_SAMPLE_WINDOWS = 16
_RECOGNISED_AP50 = 0.4
"""A model that scores this much on the labels, whatever their classes are called, knows these objects."""
_SIMILAR_RATIO = 1.25
_LEARNABLE_LENGTH = 8
_MAX_COARSER = 4


@dataclass(frozen=True)
class InitModel:
    """The model that a run starts from."""

    folder: Path
    card: ModelCard


def open_init_model(model: str | os.PathLike[str], arch: str | None) -> InitModel:
    """Read the card of the model given to `--init`, which must have weights and agree with `--arch`."""
    folder = locate_model(model)
    if not folder.is_dir():
        raise SettingsError(f"--init needs a model's folder, with its weights, and {folder} is one file.")
    card = read_card(folder).for_any_gsd()
    if arch not in (None, card.arch):
        raise SettingsError(f"{os.fspath(model)} is a {card.arch} model, and can't start --arch {arch}.")
    return InitModel(folder, card)


def as_detector(init: InitModel, card: ModelCard, device: torch.device, precision: str) -> Detector | None:
    """Return the old model as a detector of a new card's objects, or None if it can't be one.

    It needs a class in common, and imagery that is not far coarser than its own. If each has one class,
    those are the same whatever their names.
    """
    old = init.card
    if len(old.classes) == len(card.classes) == 1:
        old = old.replace(classes=card.classes, thresholds={card.classes[0]: old.threshold(old.classes[0])})
    if (old.kind == "points") != (card.kind == "points") or not set(old.classes) & set(card.classes):
        return None
    if old.gsd and card.gsd and card.gsd > _MAX_COARSER * old.gsd:
        return None
    if old.finds_scale:  # `inherit_scale` has found it already.
        old = old.replace(gsd=card.gsd, working_scale=card.working_scale, finds_scale=False)
    return Detector(old, TorchRuntime(load_network(init.folder, init.card), device, precision))


def inherit_scale(init: InitModel, dataset: Dataset, gsd: float | None, lengths: Array) -> float | None:
    """Return the working scale at which `init` knows the labelled objects, or None if they are new to it.

    Where both GSDs are known, they give the scale. Otherwise the imagery may be like the old model's, or
    the objects may be as long as its own. Each guess is checked by running the old model.

    Args:
        gsd: The usual GSD of the new set, if it is known.
        lengths: (N,) longer sides of the new objects, in pixels of that GSD.
    """
    old, runtime = init.card, TorchRuntime(load_network(init.folder, init.card), torch.device("cpu"))
    if gsd and old.gsd:
        scales = [old.working_scale * gsd / old.gsd]
    else:
        by_size = old.sizes.median / float(np.median(lengths))
        similar = 1 / _SIMILAR_RATIO < by_size / old.working_scale < _SIMILAR_RATIO
        scales = [old.working_scale] if similar else [by_size, old.working_scale]
    # A class that is new may be too small to learn at the old scale.
    min_scale = min(_LEARNABLE_LENGTH, old.sizes.smallest) / np.percentile(lengths, 5)
    scales = [round(scale, 3) for scale in scales if max(min_scale, 1 / 64) <= scale <= 8]
    scores = [_class_agnostic_ap50(old.replace(gsd=gsd, working_scale=s), runtime, dataset) for s in scales]
    if max(scores, default=0) >= _RECOGNISED_AP50:
        return scales[int(np.argmax(scores))]
    return scales[0] if scales and set(old.classes) == set(dataset.names) else None


def implied_gsd(old: ModelCard, scale: float | None) -> float | None:
    """Return the GSD of images that state none, given the `scale` that `inherit_scale` found for them."""
    if not old.gsd:
        return None
    if not scale:
        note("The --init model doesn't know these objects, so it can't tell the resolution. --gsd states it.")
        return None
    gsd = old.gsd * scale / old.working_scale
    note(f"The objects' sizes put the images at about {gsd:.2g} m. --gsd states it.")
    return gsd


def _class_agnostic_ap50(card: ModelCard, runtime: Runtime, dataset: Dataset) -> float:
    """Score a model on a sample of the dataset, with all classes taken as one."""
    sample = sample_windows(dataset, card, _SAMPLE_WINDOWS)
    found = Detector(card.replace(finds_scale=False), runtime).detect_dataset(sample)

    def one_class(objects: Objects) -> Objects:
        merged = objects.replace(classes=np.zeros_like(objects.classes), names=("object",))
        return merged.as_kind("points" if "points" in (card.kind, dataset.kind) else "upright")

    truth = [one_class(scene.objects) for scene in sample.scenes]
    return float(np.nan_to_num(score(truth, [one_class(objects) for objects in found]).ap50))
