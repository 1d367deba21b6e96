"""The one loop that trains every task."""

import csv
import io
import math
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from skyspeck.core.atomic import write_text
from skyspeck.core.errors import TrainingError
from skyspeck.core.model_folder import CHECKPOINT
from skyspeck.core.progress import progress_bar
from skyspeck.networks.task import Progress
from skyspeck.sampling.sampler import Sampler
from skyspeck.training.batches import collate
from skyspeck.training.budget import Budget
from skyspeck.training.checkpoint import Record, write_checkpoint
from skyspeck.training.trainer import Trainer

_LOG_ROWS = 100
_VALIDATIONS = 4
_SECONDS_A_CHECKPOINT = 30.0
_MOST_BAD_STEPS = 20


def run_loop(
    trainer: Trainer,
    sampler: Sampler,
    record: Record,
    folder: Path,
    started: float,
    validate: Callable[[], dict[str, float]],
) -> None:
    """Train until the budget is spent, keeping `record` up to date. `started` is by `time.monotonic`."""
    budget, earlier = Budget(**record.budget), record.seconds
    sampler.crops(record.step)  # Reading the scenes is part of setting up.

    def now() -> Progress:
        record.seconds = earlier + time.monotonic() - started
        epoch = record.step * sampler.recipe.batch / sampler.crops_an_epoch
        return Progress(record.step, budget.share(record.step, epoch, record.seconds, record.set_up), epoch)

    def save() -> None:
        tensors, record.trainer = trainer.state()
        write_checkpoint(folder / CHECKPOINT, tensors, record)
        write_log(folder, record.log)

    if not record.step:
        record.set_up = time.monotonic() - started
    progress, saved, bad_steps, score = now(), record.seconds, 0, ""
    recent: dict[str, list[float]] = defaultdict(list)
    with progress_bar("Training", progress.share) as show:
        while progress.share < 1:
            trainer.seed(hash((sampler.seed, record.step)))
            losses = trainer.step(collate(sampler.crops(record.step), trainer.task.needs_sharp), progress)
            total = sum(losses.values())
            bad_steps = 0 if math.isfinite(total) else bad_steps + 1
            if bad_steps >= _MOST_BAD_STEPS:
                raise DivergedError(f"The loss stopped being finite at step {record.step - bad_steps + 1:,}.")
            for name, value in {"loss": total, **{f"loss_{key}": v for key, v in losses.items()}}.items():
                recent[name] += [] if bad_steps else [value]
            record.step += 1
            before, progress = progress, now()
            if _passed(before, progress, _LOG_ROWS):
                row = {"step": record.step, "seconds": record.seconds, "rate": trainer.task.rate(before)}
                row |= {name: sum(values) / len(values) for name, values in recent.items() if values}
                recent.clear()
                # A short run can't spare the time, and the last validation comes with the export.
                if _passed(before, progress, _VALIDATIONS) and progress.share < 1 and record.seconds > 30:
                    row |= validate()
                    score = "".join(
                        f"  {key.upper()} {100 * row[key]:.1f}" for key in ("ap50",) if key in row
                    )
                record.log.append(row)
            if record.seconds - saved > _SECONDS_A_CHECKPOINT and not bad_steps:
                save()
                saved = record.seconds
            show(progress.share, f"step {record.step:,}  loss {total:.2f}{score}")
    save()


class DivergedError(TrainingError):
    """The loss is no longer finite. The averaged weights are the last good ones."""


def write_log(folder: Path, rows: list[dict[str, float]]) -> None:
    text = io.StringIO()
    writer = csv.DictWriter(text, list({key: None for row in rows for key in row}), lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: f"{value:.7g}" for key, value in row.items()} for row in rows)
    write_text(folder / "log.csv", text.getvalue(), overwrite=True)


def _passed(before: Progress, after: Progress, marks: int) -> bool:
    """Whether one of so many even marks lies between the two."""
    return int(after.share * marks) > int(before.share * marks)
