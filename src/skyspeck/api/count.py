"""The `count` command."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skyspeck import analysis, datasets, formats, projects
from skyspeck.api.arguments import as_list, as_path
from skyspeck.api.calls import public
from skyspeck.api.keywords import LabelsArg, PathArg
from skyspeck.api.overwriting import check_outputs
from skyspeck.core.atomic import check_free
from skyspeck.core.errors import OutputError, SettingsError
from skyspeck.core.events import note
from skyspeck.core.options import LabelOptions
from skyspeck.core.text import counted


@dataclass
class Counted:
    """A count over all classes and areas, with its 95% confidence interval from `low` to `high`.

    Attributes:
        detected: The model's own count.
        checked: How many of the survey's `plots` the estimate rests on.
        plots_to_halve: About how many more checked plots would halve the interval.
        sightings: Whether the images overlap in unknown ways, so that an object may count twice.
        estimates: The same for each class and area. None stands for all, and the total comes first.
    """

    detected: int
    estimate: float
    low: float
    high: float
    checked: int
    plots: int
    plots_to_halve: int
    sightings: bool
    estimates: "list[analysis.Estimate]" = field(repr=False)

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        totals = {key: value for key, value in vars(self).items() if key != "estimates"}
        zones: list[dict[str, Any]] = []
        for row in self.estimates:
            if row.name is None:
                zones.append({"area": row.area, "date": row.date, "image": row.image, **_figures(row)})
            else:
                zones[-1].setdefault("classes", {})[row.name] = _figures(row)
        return totals | {"classes": zones[0]["classes"], "areas": zones[1:]}

    def __str__(self) -> str:
        total = counted(round(self.estimate), "sighting" if self.sightings else "object")
        if not self.plots_to_halve and self.low == self.high:
            heading = f"{total}, with all the ground checked. The model found {self.detected:,}."
        else:
            heading = (
                f"About {total}, with a 95% interval of {analysis.interval_text(self.estimates[0])}. "
                f"The model found {self.detected:,}.\n{self.checked:,} of {counted(self.plots, 'plot')} "
                f"checked. About {self.plots_to_halve:,} more would halve the interval."
            )
        return "\n\n".join([heading, *map(str, analysis.estimate_tables(self.estimates))])


def _figures(row: "analysis.Estimate") -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("detected", "seen", "estimate", "low", "high")}


@public
def count(
    survey: PathArg,
    *,
    labels: LabelsArg | None = None,
    plots: int | None = None,
    counts: PathArg | None = None,
    layer: str | None = None,
    class_field: str | None = None,
    merge_classes: str | Sequence[str] | None = None,
    overwrite: bool = False,
) -> Counted:
    """Estimate how many objects there are, with a 95% interval, from a survey's checked plots.

    Args:
        survey: A folder written by `sample`, or a studio project in which a survey was started.
        labels: The true objects centred in the plots, in any label format. A plot with no label holds none.
            By default, the plots that were checked in the studio.
        plots: Use only this many plots, from the first on, as when the rest are not checked yet.
        counts: Also write a CSV of the estimates by area, date and class.
        overwrite: Replace a CSV that exists.
    """
    folder, table = _survey_folder(Path(survey)), None if counts is None else Path(counts)
    opened, path = analysis.open_survey(folder), None if labels is None else as_path(labels)
    if plots is not None and not 0 < plots <= len(opened.plots):
        raise SettingsError(
            f"--plots must be from 1 to {len(opened.plots)}, which {folder} has, not {plots}."
        )
    if path is None and (layer or class_field or merge_classes):
        raise SettingsError(
            "--layer, --class-field and --merge-classes need --labels. Give it, or leave them out."
        )
    if table:
        _check_table(table, folder, path, layer, overwrite)

    if path is None:
        truth = _checked_in_studio(opened, folder)[:plots]
    else:
        options = LabelOptions(layer=layer, class_field=class_field, merge_classes=as_list(merge_classes))
        truth = analysis.read_truth(opened, path, options, plots)

    total, *_ = estimates = opened.estimate(truth)
    _note_limits(opened, len(truth), total)
    if table:
        analysis.write_estimates(table, estimates, overwrite)
    figures = total.detected, total.estimate, total.low, total.high
    more = opened.plots_to_halve(truth)
    return Counted(*figures, len(truth), len(opened.plots), more, opened.frame.sightings, estimates)


def _survey_folder(given: Path) -> Path:
    """Return the folder of a project's survey, or any other path as it is."""
    if not datasets.is_project(given):
        return given
    if folder := projects.survey_folder(given):
        return folder
    raise SettingsError(
        f"{given} has no survey yet. Run `skyspeck studio -o {given}`, and start one on the Count screen."
    )


def _checked_in_studio(survey: "analysis.Survey", folder: Path) -> Any:
    """Return the tally of the plots that the survey's own project has checked, up to the first gap."""
    home = projects.project_folder(folder)
    remedy = f"Check the plots in order with `skyspeck studio -o {home or folder}`, or give --labels."
    if home is None:
        raise SettingsError(f"No plot of {folder} is checked. {remedy}")
    with projects.Project.open(home) as project:
        truth, waiting, notes = projects.checked_plots(project, survey)
    if not len(truth):
        raise SettingsError(f"The first plot of {folder} is not checked. {remedy}")
    for line in notes:
        note(line)
    if waiting:
        note(
            f"Plot {len(truth) + 1} is not checked, so the count leaves out "
            f"{counted(len(waiting), 'checked plot')} after it. Passing over a plot would bias the count."
        )
    return truth


def _check_table(table: Path, folder: Path, labels: str | None, layer: str | None, overwrite: bool) -> None:
    formats.check_csv_path(table)
    if table.exists() and (folder / "plots.csv").exists() and table.samefile(folder / "plots.csv"):
        raise OutputError(f"{table} lists the survey's plots. Choose another output.")
    check_outputs([table], labels=labels, layer=layer)
    check_free(table, overwrite)


def _note_limits(survey: "analysis.Survey", checked: int, total: "analysis.Estimate") -> None:
    if checked < survey.enough_plots:
        note(f"With under {survey.enough_plots} plots the interval is rough. Check more before you quote it.")
    for line in analysis.limit_notes(survey, total):
        note(line)
