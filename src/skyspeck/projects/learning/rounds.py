"""A project's rounds of training, and the model that makes its suggestions."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from skyspeck.core.atomic import write_text
from skyspeck.core.objects import match_class_names
from skyspeck.datasets.project.database import put_setting
from skyspeck.models.card import ModelCard
from skyspeck.models.store import CARD
from skyspeck.projects.project import Project

ALLOW_COARSE = "allow_coarse"
"""The setting which records that the user insisted on a model whose range the imagery is beyond."""

_MODELS = "models"
_ROUNDS, _CLASS_IDS = "rounds", "model_classes"


class Round(msgspec.Struct, frozen=True):
    """One press of Train. The project's settings hold these, under these names.

    Attributes:
        labels, rejected, drawn, classes: The `LabelCounts` of what it trained on.
        objects: Its detections above their thresholds, on the ground that it searched at once.
        uncertain: Its detections there that score close to their thresholds.
        changed: The share of its detections and the last model's on which the two differ.
        spot_checks: How many were right, and of how many. They are stored once the next round has ended.
        given: The `key` of the model that the project had been given by then, if any.
    """

    round: int
    labels: int
    rejected: int
    drawn: int
    classes: int
    seconds: float
    given: str | None = None
    objects: int | None = None
    uncertain: int | None = None
    changed: float | None = None
    spot_checks: tuple[int, int] = (0, 0)


@dataclass(frozen=True)
class ProjectModel:
    """A model in a project's folder.

    Attributes:
        key: Its path within the project, which no other model has had.
        round: 0 for a model that the project was given.
        class_ids: The project's id of each of its classes, which outlasts a change of name. 0 is none.
    """

    path: Path
    key: str
    round: int
    class_ids: tuple[int, ...]


def read_rounds(project: Project) -> list[Round]:
    """Return the finished rounds, in order."""
    return msgspec.convert(project.setting(_ROUNDS, []), list[Round])


def save_rounds(project: Project, rounds: Sequence[Round], class_ids: Sequence[int]) -> ProjectModel:
    """Record all the rounds, once the last one's model is whole. Earlier models are removed."""
    key = _round_key(len(rounds))
    with project.writing() as database:
        put_setting(database, _ROUNDS, msgspec.to_builtins(rounds))
        put_setting(database, _CLASS_IDS, {key: list(class_ids)})
    for earlier in set((project.folder / _MODELS).glob("round-*")) - {project.folder / key}:
        shutil.rmtree(earlier, ignore_errors=True)
    return ProjectModel(project.folder / key, key, len(rounds), tuple(class_ids))


def next_round_folder(project: Project) -> tuple[int, Path]:
    """Return the next round's number, and its folder, cleared of what a cancelled round left."""
    number = len(read_rounds(project)) + 1
    shutil.rmtree(folder := project.folder / _round_key(number), ignore_errors=True)
    return number, folder


def current_model(project: Project) -> ProjectModel | None:
    """Return the last round's model, or the one that the project was given if that is newer."""
    with project.snapshot():
        rounds, given, class_ids = read_rounds(project), given_key(project), project.setting(_CLASS_IDS, {})
    number, key = 0, given
    if rounds and rounds[-1].given == given and (project.folder / _round_key(len(rounds)) / CARD).is_file():
        number, key = len(rounds), _round_key(len(rounds))
    return ProjectModel(project.folder / key, key, number, tuple(class_ids.get(key, ()))) if key else None


def given_key(project: Project) -> str | None:
    """Return the `key` of the model that the project was given, if there is one."""
    path = project.initial_model
    return path.relative_to(project.folder).as_posix() if path else None


def link_classes(project: Project, model: ProjectModel, names: Sequence[str]) -> ProjectModel:
    """Tie a given model's classes to the project's by name, once, so that they can be renamed later."""
    if model.class_ids:
        return model
    with project.writing() as database:
        ids = class_ids_of(names, project.class_ids())
        put_setting(database, _CLASS_IDS, {model.key: ids})
    return ProjectModel(model.path, model.key, model.round, ids)


def class_ids_of(names: Sequence[str], known: dict[str, int]) -> tuple[int, ...]:
    """Return each name's id among a project's `known` classes, or 0."""
    return tuple(known.get(name, 0) for name in match_class_names(names, list(known)))


def current_names(model: ProjectModel, names: Sequence[str], project: Project) -> tuple[str, ...]:
    """Return what a model's classes are now called. A deleted one keeps its name, unless that is taken."""
    known = project.class_ids()
    by_id = {number: name for name, number in known.items()}
    pairs = zip(model.class_ids, names, strict=True)
    return tuple(by_id.get(number, name + " (deleted)" * (name in known)) for number, name in pairs)


def rename_classes(model: ProjectModel, card: ModelCard, project: Project) -> ModelCard:
    """Return a model's card with the names that its classes now have in the project. Save it, in a folder."""
    names = dict(zip(card.classes, current_names(model, card.classes, project), strict=True))
    if all(old == new for old, new in names.items()):
        return card
    thresholds = {new: card.threshold(old) for old, new in names.items()}
    card = card.replace(classes=tuple(names.values()), thresholds=thresholds)
    if model.path.is_dir():
        write_text(model.path / CARD, card.to_json(), overwrite=True)
    return card


def _round_key(number: int) -> str:
    return f"{_MODELS}/round-{number}"
