"""Scoring a model on held-out scenes, through the same detector that users run."""

from dataclasses import dataclass, replace

import shapely

from skyspeck.core.card import FEW_OBJECTS, UNFITTED_THRESHOLD, ModelCard
from skyspeck.core.objects import Objects
from skyspeck.datasets.dataset import Dataset
from skyspeck.detection.detector import Detector
from skyspeck.detection.runtime import Runtime
from skyspeck.evaluation.scoring import Scores, score


@dataclass(frozen=True)
class Validation:
    """`scores` are at the thresholds that they chose themselves."""

    found: list[Objects]
    scores: Scores
    thresholds: dict[str, float]


def validate(card: ModelCard, runtime: Runtime, dataset: Dataset) -> Validation:
    found = Detector(card, runtime).detect_dataset(dataset)
    truth = [scene.objects for scene in dataset.scenes]
    scores = score(truth, found)
    # A class too rare to fit its own threshold takes that of all objects together.
    pooled = scores.curve_of(None)
    shared = (pooled.best_threshold() if pooled.objects >= FEW_OBJECTS else None) or UNFITTED_THRESHOLD
    thresholds = {name: scores.best_thresholds.get(name, shared) for name in card.classes}
    return Validation(found, score(truth, found, thresholds=thresholds), thresholds)


def sample_of(dataset: Dataset, pixels: float) -> Dataset:
    """About so many pixels of a set, from scenes spread evenly through it, for a quick look."""
    areas = [s.info.width * s.info.height if s.complete is None else s.complete.area for s in dataset.scenes]
    every = max(1, round(sum(areas) / pixels))
    scenes = dataset.scenes[::every]
    first = next((scene for scene in dataset.scenes if len(scene.objects)), scenes[0])
    if sum(areas[::every]) <= 2 * pixels or not len(first.objects):
        return replace(dataset, scenes=scenes)
    square = shapely.points(first.objects.boxes[0, :2]).buffer(pixels**0.5 / 2, cap_style="square")
    part = replace(first, complete=square if first.complete is None else square.intersection(first.complete))
    return replace(dataset, scenes=(replace(part, objects=part.within(first.objects)),))
