"""The `train` command. Its one function shows the whole way from labels to a model folder."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, Unpack

from skyspeck import datasets, models, networks, reports, training
from skyspeck.api.arguments import as_path
from skyspeck.api.calls import public
from skyspeck.api.extras import require_torch
from skyspeck.api.keywords import LabelKeywords, LabelsArg, PathArg
from skyspeck.core.errors import SettingsError
from skyspeck.core.options import LabelOptions


@dataclass(frozen=True)
class Trained:
    """A finished run. It can be passed wherever a model's path is taken."""

    folder: Path
    card: "models.ModelCard"

    def __fspath__(self) -> str:
        return str(self.folder)

    def summary(self) -> dict[str, Any]:
        """Return the folder, the run's statistics and the validation scores, as `--json` prints them."""
        statistics = dict(self.card.training)
        statistics["arithmetic"] = statistics.pop("precision", None)  # `precision` is also a score's name.
        unknown = dict.fromkeys(("ap50", "ap", "precision", "recall", "f1"))
        return {"model": str(self.folder), **statistics, **unknown, **self.card.scores}

    def __str__(self) -> str:
        wrote = (
            f"Wrote {self.folder}. {reports.describe_scores(self.card)} See {self.folder / models.REPORT}."
        )
        return f"{wrote}\nNext: {self.card.training['advice']}"


@public
def train(
    data: LabelsArg,
    output: PathArg,
    *,
    val: LabelsArg | None = None,
    labelling: Literal["auto", "complete", "partial"] = "auto",
    arch: str | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    init: PathArg | None = None,
    target_gsd: float | None = None,
    pairs: PathArg | None = None,
    seed: int = 0,
    resume: bool = False,
    device: str = "auto",
    recipe: str | Path | None = None,
    set: Sequence[str] | None = None,
    **keywords: Unpack[LabelKeywords],
) -> Trained:
    """Train a detector on labelled scenes, and export it.

    Args:
        data: A label file or a folder, in any format that skyspeck reads.
        output: A new folder for the model.
        val: Validation labels. Without them, the data's own split is used, or a fifth is held out by scene.
        labelling: Whether every object has a label: complete, partial, or auto to find out.
        images: Where the images are. With few or partial labels, those that have none are learnt from too.
        arch: speck (the default), speck-s, speck-l, fednet, yolov5s or efsod.
        minutes: Train for this long in all. Export adds about a minute.
        epochs: Train on as many crops as would cover the scenes this many times.
        steps: Train for this many steps. With a seed, this makes a run repeatable.
        init: A model to start from. Its classes carry over by name.
        target_gsd: Train for imagery of this many metres per pixel, by degrading sharper data.
        pairs: A folder of real coarse images of the labelled scenes, under the same names.
        seed: Seeds the split, the crops and the first weights.
        resume: Continue the interrupted run in the output folder.
        recipe: A recipe's name, or a TOML file of settings.
        set: Change one setting, as KEY=VALUE. `skyspeck info ARCH` lists them.
        aoi: Polygons within which the labels are complete. The rest is not used as background.
    """
    started = time.monotonic()
    data, val = as_path(data), None if val is None else as_path(val)
    require_torch("Training")
    if seed < 0:
        raise SettingsError(f"--seed must be 0 or more, not {seed}.")
    options, budget, folder = LabelOptions(**keywords), training.Budget(minutes, epochs, steps), Path(output)
    # Under torchrun every process runs all of this, and only the main one writes to the folder.
    with (
        training.init_process_group(device) as group,
        training.lock_run_folder(folder, resume) if group.is_main else nullcontext(),
        training.forked_rng(group.device),
    ):
        # Read the inputs.
        start = training.open_init_model(init, arch) if init else None
        arch = start.card.arch if start else arch or "speck"
        inherited = networks.inherited_settings(start.card) if start else None
        settings = networks.make_recipe(arch, recipe, set, inherited)
        options = options.or_bands(datasets.project_bands(data)).or_bands(
            start.card.band_numbers if start else None
        )
        labelling = "complete" if labelling == "auto" and options.aoi is not None else labelling
        scenes = training.load_training_data(data, val, pairs, options, settings, labelling != "complete")
        saved = training.read_checkpoint(folder)
        budget = budget if saved else budget.or_default(settings, scenes.labels)

        # Find out whether the labels are complete, and hold out what that calls for.
        if saved:
            labels, probe = training.Labelling(**saved.record.labelling), None
        elif settings.teacher == "init":
            labels, probe = training.taught_by(start.card if start else None, scenes), None
        else:
            labels, probe = training.check_labelling(scenes, labelling, settings, budget, group, seed)
        scenes, settings = labels.prepare(scenes, seed), labels.adjust(settings, arch, scenes)

        # Fit the model's bands, GSD and scale to the labels. A resumed run must come to the same plan.
        settings = saved.restore_fitted_settings(settings) if saved else settings
        plan = training.make_plan(scenes, arch, settings, target_gsd, start)
        identity = training.run_identity(scenes.train, plan.card, seed, group.size) | {"labelling": labelling}
        checkpoint = training.start_or_resume(saved, identity, budget, asdict(labels))

        # Train until the budget is spent. Then export the EMA of the weights, and validate it.
        with closing(training.TrainingRun(plan, checkpoint, probe, group, folder)) as run:
            run.train(started)
            return Trained(folder, run.export())
