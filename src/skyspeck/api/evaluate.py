"""The `evaluate` command."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from skyspeck import datasets, evaluation, reports
from skyspeck.api.arguments import as_list, as_path
from skyspeck.api.calls import public
from skyspeck.api.keywords import LabelKeywords, LabelsArg, PathArg
from skyspeck.api.model import Model, load
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import note, reworded
from skyspeck.core.options import LabelOptions


@public
def evaluate(
    data: LabelsArg,
    *,
    model: PathArg | Sequence[PathArg] | None = None,
    detections: LabelsArg | Sequence[LabelsArg] | None = None,
    protocol: str | None = None,
    radius: float | None = None,
    min_score: float | None = None,
    scales: Sequence[float] | None = None,
    preset: str = "optical",
    seed: int = 0,
    report: PathArg | None = None,
    allow_coarse: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    **keywords: Unpack[LabelKeywords],
) -> "evaluation.Evaluation":
    """Score models, or any tool's detections, against labels.

    Args:
        data: A label file or a folder. If it has a predefined split, the validation split is scored.
        model: A folder written by `train`, one of its .onnx files, or `vehicles`. Repeat it to compare.
        detections: A file or folder of detections, from any tool, or FILE:LAYER of a GeoPackage. Repeat
            it to compare.
        protocol: coco, dota, yolov5 or points. By default it follows the labels' kind.
        radius: For points, how many pixels from its label a detection may lie. By default, half the
            labels' length or spacing.
        min_score: The threshold for precision, recall and counts. By default a model's own, and none
            for a file. AP always takes in every score.
        scales: Also score on imagery this many times coarser, such as 1,2,4,8.
        preset: How --scales degrades the imagery: optical, paper or clean.
        seed: The seed of that degradation.
        report: Also write an HTML page with curves and the worst mistakes.
        aoi: A file of polygons, or xmin,ymin,xmax,ymax. Only what it covers is scored.
        overwrite: Replace a report that exists.
    """
    data, options = as_path(data), LabelOptions(**keywords)
    model_paths, files = as_list(model), [as_path(each) for each in as_list(detections)]
    scoring = evaluation.ScoringOptions(min_score, sorted(set(scales or ())), preset, seed)
    if not model_paths and not files:
        raise SettingsError("There is nothing to score. Give --model, or --detections with a file of them.")
    if scales and files:
        raise SettingsError("--scales detects again on coarser imagery. Give only --model, and no files.")
    if report is not None:
        reports.check_page_path(Path(report), overwrite)

    # Every input is read and checked before the slow part, which is running the models.
    models = [load(path, device, allow_coarse=allow_coarse or bool(scales)) for path in model_paths]
    layer, file_layers = datasets.choose_layers(data, options.layer, files)
    dataset = _load_labels(data, replace(options, layer=layer), models)
    if datasets.is_project(data):
        for path in model_paths:
            if Path(path).resolve().is_relative_to(Path(data).resolve()):
                note(f"{path} learnt from the labels of {data}, so its scores on them are too high.")
    names = iter(_display_names([*model_paths, *files]))
    sources: list[evaluation.ModelDetections | evaluation.FileDetections] = []
    sources += [evaluation.ModelDetections(next(names), dataset, each.detector) for each in models]
    for path, file_layer in file_layers:
        found = datasets.load_detections(path, dataset, layer=file_layer, class_field=options.class_field)
        sources.append(evaluation.FileDetections(next(names), dataset, found))
    rules = evaluation.common_protocol(dataset, sources, protocol, radius)

    result = evaluation.Evaluation(dataset, tuple(source.score(rules, scoring) for source in sources))
    if report is not None:
        reports.write_evaluation_page(Path(report), result, overwrite)
    return result


def _load_labels(data: str | Path, options: LabelOptions, models: Sequence[Model]) -> "datasets.Dataset":
    """Load the labels, or their validation split. Images are read in the bands that the models expect."""
    bands = {model.card.band_numbers for model in models}
    if len(bands) > 1 and not options.bands:
        raise SettingsError("These models were trained on different --bands. Evaluate them one at a time.")
    loader = datasets.DatasetLoader(options.or_bands(next(iter(bands), None)))
    dataset = loader.load_split(data, "val")
    if loader.has_predefined_split(data):
        note(f"{data} has a predefined split: scoring its validation split.")
    return datasets.complete_parts(dataset) if datasets.is_project(data) else dataset


def _display_names(paths: Sequence[str | Path]) -> list[str]:
    """Return a distinct name for each path: its last part, or else all of it, or else that with a number."""
    # The temporary file of an object in memory is named after the object's type.
    paths = [path if reworded(str(path)) == str(path) else Path(path).stem for path in paths]
    names = [Path(path).absolute().name for path in paths]
    names = [name if names.count(name) == 1 else os.fspath(p) for name, p in zip(names, paths, strict=True)]
    return [name if names.count(name) == 1 else f"{name} ({n})" for n, name in enumerate(names, 1)]
