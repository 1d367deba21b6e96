"""One class's detections in order of score, and what is read off them."""

from dataclasses import dataclass

import numpy as np

from skyspeck.core.geometry import Array


def average_precision(hits: Array, seen: Array, objects: float, recalls: Array) -> float:
    """The mean of the best precision at or beyond each of `recalls`.

    Precision peaks only at true detections, so `hits` and `seen` are the running counts of true and of
    all detections at just those.
    """
    precision = np.append(hits / np.maximum(seen, 1), 0.0)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[np.searchsorted(hits / objects, recalls)].mean())


def ratio(part: float, whole: float) -> float:
    """A share, which is 0 of nothing."""
    return float(part / whole) if whole else 0.0


@dataclass(frozen=True)
class Curve:
    """What each distinct score, highest first, would give as the threshold."""

    scores: Array
    hits: Array
    false_alarms: Array
    objects: int

    @classmethod
    def trace(cls, scores: Array, true: Array, objects: int) -> "Curve":
        """From the detections' scores in any order, and which of them are true."""
        order = np.argsort(-scores, kind="stable")
        ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
        hits = np.cumsum(true[order])[ends]
        return cls(scores[order][ends], hits, ends + 1 - hits, objects)

    @property
    def recall(self) -> Array:
        return self.hits / max(self.objects, 1)

    @property
    def precision(self) -> Array:
        return self.hits / (self.hits + self.false_alarms)

    @property
    def f1(self) -> Array:
        return 2 * self.hits / (self.hits + self.false_alarms + self.objects)

    def best_threshold(self) -> float | None:
        """The threshold of the best F1, midway to the next score down. None if nothing was found."""
        if not self.hits.any():
            return None
        best = int(self.f1.argmax())
        return float(np.clip(self.scores[best : best + 2].mean(), 0, 1))

    def recall_at(self, false_alarms: float) -> float:
        """The best recall with no more than so many false alarms."""
        return float(self.recall[self.false_alarms <= false_alarms].max(initial=0))
