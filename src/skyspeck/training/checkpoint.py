"""Save and resume a run. Its checkpoint is one safetensors file, with JSON in the metadata."""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor

from skyspeck.core.errors import TrainingError
from skyspeck.core.events import note
from skyspeck.datasets.dataset import Dataset
from skyspeck.models.card import FORMAT_VERSION, ModelCard
from skyspeck.models.store import CHECKPOINT
from skyspeck.networks.architectures import resumed_settings
from skyspeck.networks.recipe import Recipe
from skyspeck.networks.weights import write_tensors
from skyspeck.training.budget import Budget


@dataclass
class RunRecord:
    """What a run is, and how far it has come. Checkpoints store the fields under these names.

    Attributes:
        identity: The settings and data that a resumed run must share.
        seconds: Wall-clock time spent, of which `set_up` went before the first step.
        log: The rows of `log.csv`.
        first_losses: Each loss's initial value, by which divergence is judged.
        good_step: Set once the loss has diverged: the step whose EMA was kept.
        cache_positions: How far a set larger than the tile cache has rotated through it.
        trainer: The trainer's state that is not tensors.
        labelling: The fields of the run's `Labelling`.
        stage, stage_values: The stage of its supervision, and what that keeps besides tensors.
    """

    identity: dict[str, Any]
    budget: dict[str, Any]
    step: int = 0
    seconds: float = 0.0
    set_up: float = 0.0
    log: list[dict[str, float]] = field(default_factory=list)
    first_losses: dict[str, float] = field(default_factory=dict)
    good_step: int | None = None
    cache_positions: list[int] = field(default_factory=lambda: [0, 0])
    trainer: dict[str, Any] = field(default_factory=dict)
    labelling: dict[str, Any] = field(default_factory=dict)
    stage: int = 0
    stage_values: dict[str, Any] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True)
class Checkpoint:
    """A run's record, with the tensors of `Trainer.state` and the file that they came from, if any."""

    record: RunRecord
    tensors: dict[str, Tensor] = field(default_factory=dict)
    path: Path | None = None

    def restore_fitted_settings(self, recipe: Recipe) -> Recipe:
        """Return the recipe with the defaults, and the fitted crop and scale, that the run began with."""
        unset = [key for key in ("crop", "working_scale") if getattr(recipe, key) is None]
        fitted = {key: self.record.identity.get(key) for key in unset}
        return recipe.model_copy(update=fitted | resumed_settings(recipe, self.record.identity))


def write_checkpoint(folder: Path, tensors: dict[str, Tensor], record: RunRecord) -> None:
    """Replace a run folder's checkpoint, atomically."""
    write_tensors(folder / CHECKPOINT, tensors, {"record": json.dumps(asdict(record))})


def read_checkpoint(folder: Path) -> Checkpoint | None:
    """Read a run folder's checkpoint, if it has one."""
    if not (path := folder / CHECKPOINT).exists():
        return None
    try:
        with safe_open(path, "pt") as file:
            record = RunRecord(**json.loads(file.metadata()["record"]))
            return Checkpoint(record, {key: file.get_tensor(key).clone() for key in file.keys()}, path)  # noqa: SIM118
    except (OSError, SafetensorError, ValueError, KeyError, TypeError) as error:
        raise TrainingError(f"{path} is not a readable checkpoint. Train again into a new folder.") from error


def run_identity(dataset: Dataset, card: ModelCard, seed: int, processes: int) -> dict[str, Any]:
    """Return what a resumed run must share with its checkpoint. Errors show the keys to the user."""
    objects = dataset.objects
    labels = hashlib.sha256(objects.boxes.tobytes() + objects.classes.tobytes()).hexdigest()
    # Stored checkpoints hold a checksum of this text, so a field that they lack must not show in it.
    described = repr(card.bands).replace(", optional_nir=UNSET", "")
    bands = hashlib.sha256(json.dumps([described, card.band_numbers]).encode()).hexdigest()
    sizes = hashlib.sha256(repr([(s.info.width, s.info.height) for s in dataset.scenes]).encode()).hexdigest()
    identity = {"arch": card.arch, "seed": seed, "labels": labels, "images": sizes, **card.recipe}
    return identity | {"number of processes": processes, "bands or pixel values": bands}


def start_or_resume(
    saved: Checkpoint | None, identity: dict[str, Any], budget: Budget, labelling: dict[str, Any]
) -> Checkpoint:
    """Return the saved checkpoint, which must be of this same run, or an empty one if there is none."""
    if saved is None:
        return Checkpoint(RunRecord(identity, asdict(budget), labelling=labelling))
    changed = [key for key, value in identity.items() if saved.record.identity.get(key, value) != value]
    changed += ["budget"] if budget not in (Budget(), Budget(**saved.record.budget)) else []
    if changed:
        raise TrainingError(
            f"{saved.path} is from a run with other {', '.join(changed)}. Resume it with the same command."
        )
    note(f"Resuming from step {saved.record.step:,}.")
    return saved
