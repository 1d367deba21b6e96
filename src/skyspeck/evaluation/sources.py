"""The two sources of detections to score: a model, which is run on the scenes, and a file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from statistics import fmean, median

from skyspeck.core.errors import LabelError, SettingsError
from skyspeck.core.events import note, progress_bar
from skyspeck.core.objects import Objects
from skyspeck.core.text import first_few
from skyspeck.datasets.dataset import Dataset
from skyspeck.datasets.degrade import degrade_dataset
from skyspeck.datasets.load.detections import dataset_class_names
from skyspeck.detection.deduplication import deduplicate_across_scenes
from skyspeck.detection.detector import LOWEST_SCORE, Detector, SceneJob
from skyspeck.evaluation.protocols import Protocol
from skyspeck.evaluation.results import Result, ScaleScores, score_dataset
from skyspeck.geo.scene_info import SceneObjects
from skyspeck.imagery.degrade.chain import check_degradation, exact_factor

_MAX_NAMES_LISTED = 8


@dataclass(frozen=True)
class ScoringOptions:
    """The options of `evaluate` that every source is scored under. `evaluate` describes each field."""

    min_score: float | None
    scales: Sequence[float]
    preset: str
    seed: int

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise SettingsError(f"--min-score must be from 0 to 1, not {self.min_score}.")
        for scale in self.scales:
            check_degradation(scale, self.preset, self.seed)


class FileDetections:
    """Detections that `load_detections` read: one `Objects` for each of a dataset's scenes."""

    def __init__(self, name: str, dataset: Dataset, found: Sequence[Objects]) -> None:
        self.name, self.dataset, self.kind = name, dataset, found[0].kind
        present = {each: each for each, count in Objects.concatenate(found).counts().items() if count}
        self._classes = _check_classes(name, present, dataset, is_model=False)
        self._found = [objects.with_names(self._classes) for objects in found]

    def score(self, protocol: Protocol, options: ScoringOptions) -> Result:
        """Score the detections. Without `min_score`, all of them count."""
        thresholds = dict.fromkeys([*self.dataset.names, *self._classes], options.min_score or 0.0)
        return Result(self.name, self.dataset, score_dataset(self.dataset, self._found, protocol, thresholds))


class ModelDetections:
    """A model to run on a dataset's scenes. Its classes are checked at once, before any slow work."""

    def __init__(self, name: str, dataset: Dataset, detector: Detector) -> None:
        self.name, self.dataset, self.kind, self._detector = name, dataset, detector.card.kind, detector
        classes = detector.card.classes
        self._renames = dict(zip(classes, dataset_class_names(classes, dataset), strict=True))
        self._classes = _check_classes(name, self._renames, dataset, is_model=True)

    def score(self, protocol: Protocol, options: ScoringOptions) -> Result:
        """Run and score the model on the imagery as it is, and then at each coarser scale."""
        thresholds = {name: self._threshold(name, options.min_score) for name in self._classes}
        scores = {
            scale: score_dataset(self.dataset, self._detect_at(scale, options), protocol, thresholds)
            for scale in sorted({1, *options.scales})
        }
        gsds = [scene.info.gsd or 0 for scene in self.dataset.scenes]
        scales = (ScaleScores(k, median(gsds) * k if all(gsds) else None, scores[k]) for k in options.scales)
        return Result(self.name, self.dataset, scores[1], tuple(scales))

    def _threshold(self, name: str, min_score: float | None) -> float:
        """Return `min_score`, or else the mean threshold of the model's classes that merge into `name`."""
        merged = (own for own, new in self._renames.items() if new == name)
        return fmean(map(self._detector.card.threshold, merged)) if min_score is None else min_score

    def _detect_at(self, scale: float, options: ScoringOptions) -> list[Objects]:
        """Detect on imagery `scale` times coarser. The objects are returned in the original pixels."""
        if scale == 1:
            return self._detect(self._detector, self.dataset, self.name)
        # A card that expects the coarser imagery enlarges it to the usual size, whether or not it has a GSD.
        factor, card = float(exact_factor(scale)), self._detector.card
        card = card.replace(gsd=card.gsd and card.gsd * factor, working_scale=card.working_scale * factor)
        coarse = degrade_dataset(self.dataset, scale, options.preset, options.seed)
        found = self._detect(Detector(card, self._detector.runtime), coarse, f"{self.name} at ×{scale:g}")
        return [objects.moved(scale=factor) for objects in found]

    def _detect(self, detector: Detector, dataset: Dataset, title: str) -> list[Objects]:
        """Return each scene's detections as `detect` would write them, under the labels' class names."""
        jobs = [SceneJob(scene.open, scene.labelled_area, info=scene.info) for scene in dataset.scenes]
        infos = [scene.info for scene in dataset.scenes]
        with progress_bar(f"Detecting with {title}") as show:
            results = detector.detect_together(jobs, LOWEST_SCORE, lambda done: show(done / len(jobs), ""))
            found = [SceneObjects(info, result.objects) for info, result in zip(infos, results, strict=True)]
        by_scene = {
            info.name: objects.replace(names=[self._renames[name] for name in objects.names])
            for info, objects in deduplicate_across_scenes(found, infos)
        }
        return [by_scene[info.name].with_names(self._classes) for info in infos]


def _check_classes(source: str, renames: Mapping[str, str], dataset: Dataset, is_model: bool) -> list[str]:
    """Return the detected classes that the labels have too. Note the others, and refuse if there are none.

    Args:
        renames: Each detected class, with its name in the dataset's terms.
        is_model: Whether `source` can find no other classes. A file may just have no detections of one.
    """
    shared = list(
        dict.fromkeys(name for name in renames.values() if name in dataset.names or not dataset.names)
    )
    extra = [own for own, name in renames.items() if name not in shared]
    if extra and not shared:
        label = (get_close_matches(extra[0], dataset.names, 1, cutoff=0.5) or dataset.names)[0]
        raise LabelError(
            f"{source} finds {_quoted(extra)}, but {dataset.source} labels {_quoted(dataset.names)}. "
            f"If they are the same things, join them: --merge-classes '{label}={label},{extra[0]}'."
        )
    if extra:
        note(f"The labels lack these classes of {source}, so they are not scored: {_quoted(extra)}.")
    lacking = [name for name, count in dataset.objects.counts().items() if count and name not in shared]
    if lacking and (is_model or extra):
        note(f"{source} has no class for these labels, so they count as missed: {_quoted(lacking)}.")
    return shared


def _quoted(names: Sequence[str]) -> str:
    return first_few([repr(name) for name in names], _MAX_NAMES_LISTED)
