"""The scores of one or more models on one set of labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from skyspeck.core.card import FEW_OBJECTS
from skyspeck.core.notes import counted
from skyspeck.core.objects import Objects
from skyspeck.datasets.dataset import Dataset
from skyspeck.evaluation.intervals import FIGURES, Intervals, bootstrap
from skyspeck.evaluation.mistakes import Mistakes
from skyspeck.evaluation.protocols import Protocol
from skyspeck.evaluation.scoring import Scores, score
from skyspeck.evaluation.wording import plain_text

_FALSE_ALARM_RATES = (0.1, 1, 10, 100)


class Coarser(NamedTuple):
    """The scores on imagery `scale` times coarser. `gsd` is its median metres per pixel, where known."""

    scale: float
    gsd: float | None
    scores: Scores


class Ground(NamedTuple):
    """How much was searched, by which false alarms become a rate."""

    amount: float
    unit: str


@dataclass(frozen=True)
class Result:
    """One model's, or one file's, part of an evaluation."""

    name: str
    scores: Scores
    scales: tuple[Coarser, ...] = ()

    @cached_property
    def intervals(self) -> Intervals:
        return bootstrap(self.scores)

    @cached_property
    def mistakes(self) -> Mistakes:
        return Mistakes(self.scores)

    def summary(self, ground: Ground) -> dict[str, Any]:
        summary = {"name": self.name, **self.scores.summary(), **self._rates(None, ground)}
        for name, figures in summary["classes"].items():
            figures.update(self._rates(name, ground), intervals=self.intervals.classes.get(name, {}))
        return summary | {
            "false_alarms_per": ground.unit,
            "intervals": self.intervals.overall,
            "intervals_over": self.intervals.unit,
            "confusion": self.mistakes.confusion().tolist(),
            "scales": [
                {"scale": scale, "gsd": gsd, **{figure: getattr(scores, figure) for figure in FIGURES}}
                for scale, gsd, scores in self.scales
            ],
        }

    def _rates(self, name: str | None, ground: Ground) -> dict[str, Any]:
        curve = self.scores.curve_of(name)
        return {
            "false_alarm_rate": self.scores.tally_of(name).false_alarms / ground.amount,
            "recall_at_false_alarm_rate": {
                f"{r:g}": curve.recall_at(r * ground.amount) for r in _FALSE_ALARM_RATES
            },
        }


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` returns. The headline figures are fractions, and are those of the first result."""

    dataset: Dataset
    results: tuple[Result, ...]

    @property
    def ap50(self) -> float:
        return self.results[0].scores.ap50

    @property
    def ap(self) -> float:
        return self.results[0].scores.ap

    @property
    def precision(self) -> float:
        return self.results[0].scores.precision

    @property
    def recall(self) -> float:
        return self.results[0].scores.recall

    @property
    def f1(self) -> float:
        return self.results[0].scores.f1

    @property
    def protocol(self) -> Protocol:
        return self.results[0].scores.protocol

    @cached_property
    def ground(self) -> Ground:
        """The square kilometres labelled if every scene's resolution is known, or else the images."""
        scenes = self.dataset.scenes
        pixels = [s.info.width * s.info.height if s.complete is None else s.complete.area for s in scenes]
        area = float(np.dot(pixels, np.square([scene.info.gsd or np.nan for scene in scenes]))) / 1e6
        return Ground(area, "km²") if area > 0 else Ground(max(1, len(scenes)), "image")

    @property
    def scope(self) -> str:
        """Such as '11 images, 2,390 objects, COCO protocol'."""
        objects = self.results[0].scores.tally.objects
        return f"{counted(len(self.dataset.scenes), 'image')}, {counted(objects, 'object')}, {self.protocol}"

    @property
    def rare_classes(self) -> list[str]:
        """The classes with some labels, but too few to judge closely."""
        scores = self.results[0].scores
        return [
            n
            for n, count in zip(scores.names, scores.outcomes.class_counts(), strict=True)
            if 0 < count < FEW_OBJECTS
        ]

    def summary(self) -> dict[str, Any]:
        """The first result's figures. Of several, every one's are also under `results`."""
        summaries = [result.summary(self.ground) for result in self.results]
        return summaries[0] | ({"results": summaries} if len(summaries) > 1 else {})

    def __str__(self) -> str:
        return plain_text(self)

    def __repr__(self) -> str:
        return f"<Evaluation: {self.scope}; AP50 {self.ap50:.3f}, AP {self.ap:.3f}>"


def score_dataset(
    dataset: Dataset,
    found: Sequence[Objects],
    protocol: str | Protocol | None = None,
    radius: float | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Scores:
    """As `score`, over only the ground where each scene's labels are complete."""
    truth = [scene.within(scene.objects) for scene in dataset.scenes]
    inside = [scene.within(objects) for scene, objects in zip(dataset.scenes, found, strict=True)]
    return score(truth, inside, protocol, radius, thresholds)
