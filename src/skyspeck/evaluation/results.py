"""Score one model's or one file's detections on a dataset, with intervals and error analysis."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import shapely

from skyspeck.core.objects import Kind, Objects
from skyspeck.datasets.dataset import Dataset
from skyspeck.datasets.scene_overlaps import deduplicate_for_scoring, repeated_area
from skyspeck.datasets.split.spatial_blocks import labelled_shape
from skyspeck.evaluation.bootstrap import METRICS, Intervals, bootstrap
from skyspeck.evaluation.errors import Mistakes
from skyspeck.evaluation.metrics import Scores, score
from skyspeck.evaluation.pairs import pool_objects
from skyspeck.evaluation.protocols import Protocol, choose_protocol

_FALSE_POSITIVE_RATES = (0.1, 1, 10, 100)


def score_dataset(
    dataset: Dataset,
    found: Sequence[Objects],
    protocol: Protocol | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> Scores:
    """Score each scene's detections within its labelled area. An object on overlapping scenes counts once.

    `protocol` and `thresholds` are as for `metrics.score`.
    """
    protocol = protocol or protocol_for(dataset, found[0].kind if found else dataset.kind)
    truth = [scene.within(scene.objects) for scene in dataset.scenes]
    inside = [scene.within(objects) for scene, objects in zip(dataset.scenes, found, strict=True)]
    infos = [scene.info for scene in dataset.scenes]
    truth, inside = deduplicate_for_scoring(infos, truth, inside, protocol.radius)
    if dataset.kind == "upright" and protocol.name != "points" and not dataset.report.unsized:
        # Upright labels end at the image's edge, whereas an oriented detection spans its whole object.
        inside = [
            own.clipped(info.width, info.height) if own.kind == "oriented" else own
            for info, own in zip(infos, inside, strict=True)
        ]
    return score(truth, inside, protocol, thresholds=thresholds)


def protocol_for(
    dataset: Dataset, found_kind: Kind, name: str | None = None, radius: float | None = None
) -> Protocol:
    """Return the named protocol, or the default one for a dataset's labels and a kind of detections."""
    truth = pool_objects([scene.within(scene.objects) for scene in dataset.scenes], dataset.names)
    return choose_protocol(name, radius, truth, found_kind)


class ScaleScores(NamedTuple):
    """The scores on imagery `scale` times coarser. `gsd` is its median metres per pixel, where known."""

    scale: float
    gsd: float | None
    scores: Scores


class SearchedArea(NamedTuple):
    """The denominator of the false positive rate: so many km², or so many images."""

    amount: float
    unit: str


@dataclass(frozen=True)
class Result:
    """The scores of one model, or one file of detections, on a dataset."""

    name: str
    dataset: Dataset
    scores: Scores
    scales: tuple[ScaleScores, ...] = ()

    @cached_property
    def intervals(self) -> Intervals:
        """The 95% confidence intervals of the scores."""
        return bootstrap(self.scores)

    @cached_property
    def mistakes(self) -> Mistakes:
        """The misses and false positives, with their causes."""
        return Mistakes(self.scores)

    @cached_property
    def area(self) -> SearchedArea:
        """The labelled km² if every scene's GSD is known, or else the number of images."""
        infos = [scene.info for scene in self.dataset.scenes]
        shapes = [labelled_shape(scene) for scene in self.dataset.scenes]
        area = float(np.dot(shapely.area(shapes), np.square([info.gsd or np.nan for info in infos])))
        if area > 0:
            return SearchedArea((area - repeated_area(infos, shapes)) / 1e6, "km²")
        return SearchedArea(max(1, len(infos)), "image")

    def false_positive_rate(self, name: str | None) -> float:
        """Return the false positives per unit of `area`, in one class or with None in all."""
        return self.scores.counts_of(name).false_positives / self.area.amount

    def summary(self) -> dict[str, Any]:
        """Return every figure, ready for JSON."""
        summary = {"name": self.name, **self.scores.summary(), **self._class_summary(None)}
        for name, figures in summary["classes"].items():
            figures.update(self._class_summary(name))
        return summary | {
            "false_alarms_per": self.area.unit,
            "intervals_over": self.intervals.unit,
            "confusion": self.mistakes.confusion().tolist(),
            "scales": [
                {"scale": scale, "gsd": gsd, **{metric: getattr(scores, metric) for metric in METRICS}}
                for scale, gsd, scores in self.scales
            ],
        }

    def _class_summary(self, name: str | None) -> dict[str, Any]:
        curve = self.scores.curve_of(name)
        recalls = {f"{rate:g}": curve.recall_at(rate * self.area.amount) for rate in _FALSE_POSITIVE_RATES}
        return {
            "false_alarm_rate": self.false_positive_rate(name),
            "recall_at_false_alarm_rate": recalls,
            "intervals": self.intervals.of(name),
            "false_positive_causes": self.mistakes.causes(name),
        }
