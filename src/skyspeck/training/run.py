"""One run of training: build its network, train it, and export it."""

import math
import sys
from pathlib import Path
from typing import Any, NoReturn

import torch

from skyspeck.core.errors import CancelledError, SettingsError, TrainingError
from skyspeck.core.events import note
from skyspeck.core.text import counted
from skyspeck.detection.detector import Detector
from skyspeck.models.card import ModelCard
from skyspeck.models.store import REPORT
from skyspeck.networks.architectures import task_type
from skyspeck.networks.task import Task
from skyspeck.networks.weights import measure_network, transfer_weights
from skyspeck.reports.training import write_training_page
from skyspeck.training.advice import advise
from skyspeck.training.best import BestCheckpoint
from skyspeck.training.checkpoint import Checkpoint
from skyspeck.training.distributed import ProcessGroup
from skyspeck.training.export.model_files import write_model
from skyspeck.training.init_model import as_detector
from skyspeck.training.loop import RESUME_HINT, TrainingLoop
from skyspeck.training.planning import TrainingPlan
from skyspeck.training.run_folder import clear_model, finish_run
from skyspeck.training.supervision.init_teacher import TaughtByInit
from skyspeck.training.supervision.labelling import Labelling
from skyspeck.training.supervision.probe import Probe, can_continue_probe
from skyspeck.training.supervision.self_training import SelfTraining
from skyspeck.training.supervision.supervised import Assessment, FinalFit, Supervised
from skyspeck.training.trainer import Trainer, seed_rng


class TrainingRun:
    """The network and the supervision that a plan calls for, which `train` and `export` make a model of.

    The network starts from the checkpoint's weights, or else the `--init` model's, or else the probe's if
    it has the same shape, or else new ones.

    Args:
        probe: For self-training that begins, the probe that checked the labels.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        checkpoint: Checkpoint,
        probe: Probe | None,
        group: ProcessGroup,
        folder: Path,
    ) -> None:
        self._plan, self._record, self._group, self._folder = plan, checkpoint.record, group, folder
        card, record, self._labelling = plan.card, checkpoint.record, Labelling(**checkpoint.record.labelling)
        group.check_agreement([record.identity, record.budget, record.step], folder)
        seed_rng(record.identity["seed"], group.device)
        task = _build_task(plan, probe, resuming=bool(checkpoint.tensors))
        self._trainer = Trainer(task, group)
        self._loop: TrainingLoop | None = None
        if checkpoint.tensors:
            self._trainer.load_state(checkpoint.tensors, record.trainer)
        self._card = card.replace(**task.describe(), **measure_network(self._trainer.ema.network, card))
        self._supervision = self._supervise(probe)
        self._supervision.load_state(checkpoint.tensors)
        self._best = BestCheckpoint(checkpoint.tensors)
        checkpoint.tensors.clear()  # Frees their memory.

    def train(self, started: float) -> None:
        """Run the training loop. `started` is when the user's call began, by `time.monotonic`."""
        plan, card, trainer, group = self._plan, self._card, self._trainer, self._group
        where = group.device if group.size == 1 else f"{group.size} {group.device.type} processes"
        note(
            f"Training {card.arch} on {counted(len(plan.sizes), 'object')} in "
            f"{counted(len(plan.scales), 'scene')}, at {card.working_scale:g}× scale in "
            f"{plan.recipe.crop} px crops, on {where} in {trainer.precision}."
        )
        self._loop = TrainingLoop(trainer, self._supervision, self._record, self._best, self._folder, started)
        self._loop.run()

    def export(self) -> ModelCard:
        """Write the model in the main process, and return its finished card in every process."""
        text = self._write_folder().to_json() if self._group.is_main else ""
        return ModelCard.from_json(self._group.broadcast_text(text), self._folder)

    def close(self) -> None:
        """Stop the tile cache's threads, and free its memory."""
        if self._loop:
            self._loop.sampler.cache.close()

    def _supervise(self, probe: Probe | None) -> Supervised:
        """Return the supervision that the labels call for. Self-training gets its first pseudo-labels."""
        plan, card, record, labelling = self._plan, self._card, self._record, self._labelling
        if labelling.method == "taught by init":
            taught = TaughtByInit(plan, card, record)
            if not record.stage_values:
                taught.take_labels_from(self._init_detector(self._trainer.precision) or _refuse_teacher())
            return taught
        if labelling.method != "self-training":
            return (FinalFit if labelling.method == "final fit" else Supervised)(plan, card, record)
        starts_trained = bool(plan.init) or can_continue_probe(plan.recipe)
        supervision = SelfTraining(plan, card, record, labelling.speed, starts_trained)
        if probe:
            supervision.first_stage(probe.teacher, self._init_detector())
        return supervision

    def _init_detector(self, precision: str = "fp32") -> Detector | None:
        init = self._plan.init
        return as_detector(init, self._card, self._group.device, precision) if init else None

    def _conclude(self, card: ModelCard, assessment: Assessment) -> ModelCard:
        """Add to a card the scores of the best checkpoint and the `--init` model, and what to do next."""
        if assessment.is_current and assessment.validation:
            network, assess = self._trainer.ema.network, self._supervision.assess
            card = self._best.write_beside(card, network, assess, self._folder)
        before = self._supervision.compare(other, assessment) if (other := self._init_detector()) else {}
        scores = card.scores | {f"init_{key}": round(v, 5) for key, v in before.items() if math.isfinite(v)}
        labels = (self._plan.data.unsplit or self._plan.data.train).objects.counts()
        # The old model may have been trained on any label but those of a validation set that was given.
        is_fair = assessment.is_current and self._plan.data.unsplit is None
        advice = advise(scores if is_fair else card.scores, assessment.by_class, labels, self._record.log)
        return card.replace(scores=scores, training=card.training | {"advice": advice})

    def _write_folder(self) -> ModelCard:
        """Write the model and its report, and remove the checkpoint. Then raise if the loss had diverged."""
        plan, record, folder = self._plan, self._record, self._folder
        card = self._card.replace(training=self._card.training | self._statistics())
        assert self._loop is not None
        try:
            crops = self._loop.sampler.calibration_crops(record.step) if plan.recipe.export == "int8" else []
            self.close()
            clear_model(folder)
            network, assess = self._trainer.ema.network, self._supervision.assess
            card, assessment = write_model(network, card, assess, self._conclude, crops, folder)
            found = assessment.validation.found if assessment.validation else None
            write_training_page(folder / REPORT, card, record.log, plan.val, found)
        except (KeyboardInterrupt, CancelledError):
            note(f"Training is saved in {folder}, and only its export is left. {RESUME_HINT}")
            raise
        finish_run(folder)
        if (step := record.good_step) is not None:
            kept = f"The model of step {step:,}, the last good one," if step else "The untrained model"
            raise TrainingError(
                f"The loss had diverged by step {record.step:,}. {kept} is in {folder}. Train again with a "
                f"lower learning rate or --set precision=fp32; --init {folder} starts from that model."
            )
        return card

    def _statistics(self) -> dict[str, Any]:
        """Return what the run used and did, for the card's `training` field."""
        plan, record, group, labelling = self._plan, self._record, self._group, self._labelling
        stats = {"steps": record.step, "seconds": round(record.seconds, 1), "seed": record.identity["seed"]}
        stats |= {"scenes": len(plan.scales), "objects": len(plan.sizes)}
        stats |= {"val_objects": len(plan.val.objects) if plan.val else 0}
        stats |= {"labelling": labelling.verdict, "method": labelling.method}
        stats |= {"labelled_share": labelling.share}
        if record.good_step is not None:
            stats |= {"steps": record.good_step, "diverged_by_step": record.step}
        machine = {"device": group.device.type, "processes": group.size, "precision": self._trainer.precision}
        return {**stats, **machine, "peak_memory_mb": _peak_memory_mb(group.device)}


def _refuse_teacher() -> NoReturn:
    raise SettingsError("The --init model is for far finer imagery, and can't teach. Leave out teacher=init.")


def _build_task(plan: TrainingPlan, probe: Probe | None, resuming: bool) -> Task[Any]:
    """Build the plan's task with its initial weights, unless a checkpoint's are about to be loaded."""
    card, crop, init = plan.card, plan.recipe.crop, plan.init
    task = task_type(card.arch)(card, plan.recipe)
    task.prepare(plan.sizes, fresh=not resuming and not init)
    if init and not resuming:
        transfer_weights(task.network, card.classes, init.folder, init.card)
    elif probe and can_continue_probe(plan.recipe):
        task.network.load_state_dict(probe.network.state_dict())
    multiple = task.describe()["tiling"].multiple
    if crop is None or crop % multiple:
        raise SettingsError(f"{card.arch} needs a crop that is a multiple of {multiple} pixels.")
    return task


def _peak_memory_mb(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) // 2**20
    if sys.platform == "win32":
        return None
    import resource

    units_per_mb = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // units_per_mb
