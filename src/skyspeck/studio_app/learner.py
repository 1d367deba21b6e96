"""What the worker process does for a project: train a round, make suggestions, and export."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from skyspeck import training
from skyspeck.api.model import Model, load
from skyspeck.api.train import train
from skyspeck.core.errors import ImageError, ModelError
from skyspeck.core.events import Events, muted, note
from skyspeck.detection.detector import Detector
from skyspeck.detection.openvino import read_onnx_card
from skyspeck.models.card import ModelCard
from skyspeck.models.store import read_card
from skyspeck.projects.learning import rounds
from skyspeck.projects.learning.export import export_objects, export_path
from skyspeck.projects.learning.progress import compare_models, count_labels, rounds_so_far
from skyspeck.projects.learning.rounds import ProjectModel, Round
from skyspeck.projects.learning.search import Suggester, View
from skyspeck.projects.learning.suggestions import Suggestions
from skyspeck.projects.project import Project
from skyspeck.studio_app import surveying
from skyspeck.studio_app.round_models import export_round, start_from

_FIRST_SAMPLE = 0.1
"""The share of the usual sample that the first teacher searches, so that review can begin."""
_MAX_NOTES = 20
_TRAINING_STAGES = {
    "Checking the labels": ("Learning from your labels", 0.05, 0.2),
    "Training": ("Learning from the rest of the imagery", 0.25, 0.9),
}
_FINISHING_STAGES = {"Detecting": ("Detecting everywhere", 0.4, 0.95), "Merging": ("Writing", 0.95, 1.0)}


class Learner:
    """Runs one job at a time, and between its steps searches where the user is looking.

    Args:
        report: Takes a stage's name and the share of the job that is done.
        view: Returns where the user is looking now.
    """

    def __init__(
        self, project: Project, report: Callable[[str, float], None], view: Callable[[], View | None]
    ) -> None:
        self._project, self._report, self._view = project, report, view
        self._suggester: Suggester | None = None
        self._looked: tuple[Suggester | None, View | None] = (None, None)

    def look(self) -> None:
        """Search what the user is looking at, if that has not been done."""
        if self._suggester is None and (model := self._usable_model()):
            self._use(model)
        if self._suggester and self._looked != (now := (self._suggester, self._view())):
            self._looked = now
            self._suggester.search_view(now[1])

    def suggest(self, start: float = 0.0, end: float = 1.0, share: float = 1.0) -> None:
        """Search the user's view and then a sample of the project, as the job from `start` to `end`."""

        def on_progress(done: float) -> None:
            self._report("Finding suggestions", start + (end - start) * done)
            self.look()

        on_progress(0)
        if self._suggester:
            self._suggester.search_sample(on_progress, share)

    def train(self, minutes: float) -> None:
        """Train from the last model on the labels as they are now, and replace the suggestions."""
        project, began = self._project, time.monotonic()
        with project.snapshot():
            class_ids, counts = project.class_ids(), count_labels(project)
        last, (number, folder) = self._usable_model(), rounds.next_round_folder(project)
        events, replaced = self._events(_TRAINING_STAGES), []

        def ids_of(card: ModelCard) -> tuple[int, ...]:
            # Training read the classes a moment later, and one may have been renamed by then.
            return rounds.class_ids_of(card.classes, project.class_ids() | class_ids)

        def suggest_early(detector: Detector) -> None:
            if not (last and set(ids_of(detector.card)) <= set(last.class_ids)):
                replaced.append(self._suggestions())
                self._use(ProjectModel(folder, f"first-{time.time_ns()}", 0, ids_of(detector.card)), detector)
                self.suggest(0.2, 0.25, _FIRST_SAMPLE)

        events.on_first_detector = suggest_early
        start = start_from(project, last, self._reviewed_card(last), counts) if last else {"set": []}
        start["set"].append("export=none")
        with events:
            trained = train(
                project.folder, folder, labelling="partial", minutes=minutes, seed=number, **start
            )

        ids, before = ids_of(trained.card), replaced[0] if replaced else self._suggestions()
        earlier = rounds_so_far(project, before)
        done = Round(number, *counts, round(time.monotonic() - began, 1), rounds.given_key(project))
        self._use(rounds.save_rounds(project, [*earlier, done], ids))
        self.suggest(start=0.9)
        figures = compare_models(project, before, self._suggestions())
        figures["changed"] = figures["changed"] if last else None
        done = msgspec.structs.replace(done, seconds=round(time.monotonic() - began, 1), **figures)
        rounds.save_rounds(project, [*earlier, done], ids)

    def finish(self, to: str) -> dict[str, Any]:
        """Export the last model, detect everywhere with it, and write that with the labels."""
        path, exported, finder = export_path(self._project, to), None, None
        with self._events(_FINISHING_STAGES) as events:
            if model := self._usable_model():
                try:
                    loaded, card = self._final_model(model)
                    exported, finder = str(loaded.path), (model, Detector(card, loaded.detector.runtime))
                except ImageError as error:
                    note(f"Only the labels were exported. {error}")
            by_status = export_objects(self._project, finder, path, to)
        totals = {"objects": sum(by_status.values()), "by_status": by_status}
        return {"path": str(path), "model": exported, **totals, "notes": events.notes[:_MAX_NOTES]}

    def survey(self, plots: int, size: int) -> None:
        """Export the last model, and draw a survey of all the scenes with it."""
        if (model := self._usable_model()) is None:
            raise ModelError("The model finds points, and this project's labels are boxes. Train one first.")
        with self._events(surveying.STAGES):
            surveying.survey_project(self._project, *self._final_model(model), plots, size)

    def _events(self, stages: dict[str, tuple[str, float, float]]) -> Events:
        def on_progress(stage: str, done: float) -> None:
            if stage in stages:
                name, start, end = stages[stage]
                self._report(name, start + (end - start) * done)
                self.look()

        return Events(lambda _: None, on_progress)

    def _usable_model(self) -> ProjectModel | None:
        """Return the current model, unless it finds points and the project needs boxes."""
        project = self._project
        if (model := rounds.current_model(project)) is None:
            return None
        card = _card_of(model)
        if card.kind == "points" and project.kind != "points":
            note(
                f"The model is not used, since it finds points and the labels are {project.kind} boxes.",
                "points",
            )
            return None
        return rounds.link_classes(project, model, card.classes)

    def _use(self, model: ProjectModel, detector: Detector | None = None) -> None:
        if detector is None:
            detector = training.open_teacher(model.path) if model.round else self._load(model.path).detector
        self._suggester = Suggester(self._project, model, detector)

    def _suggestions(self) -> Suggestions:
        (suggestions := Suggestions(self._project)).refresh()
        return suggestions

    def _reviewed_card(self, model: ProjectModel) -> ModelCard:
        """Return a model's card with the project's class names, and thresholds as review corrected them."""
        card, suggestions = rounds.rename_classes(model, _card_of(model), self._project), self._suggestions()
        if suggestions.model and suggestions.model.key == model.key:
            return card.replace(thresholds=card.thresholds | suggestions.thresholds())
        return card

    def _final_model(self, model: ProjectModel) -> tuple[Model, ModelCard]:
        """Load a model as `detect` would, exporting a round's first. Also return the card to detect by."""
        card, path = self._reviewed_card(model), model.path
        if model.round:
            self._report("Exporting the model", 0.1)
            with muted():
                path = export_round(self._project, model, card)
        loaded = self._load(path)
        return loaded, card.replace(gsd_range=loaded.card.gsd_range)

    def _load(self, path: Path) -> Model:
        return load(path, allow_coarse=self._project.setting(rounds.ALLOW_COARSE, False))


def _card_of(model: ProjectModel) -> ModelCard:
    return read_card(model.path) if model.path.is_dir() else read_onnx_card(model.path)
