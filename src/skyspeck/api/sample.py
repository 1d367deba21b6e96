"""The `sample` command."""

import filecmp
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Unpack

from skyspeck import analysis, datasets, detection, geo, imagery
from skyspeck.api.arguments import as_list
from skyspeck.api.calls import public
from skyspeck.api.keywords import ImageKeywords, PathArg
from skyspeck.api.model import Model, load, model_checksum
from skyspeck.core.atomic import check_free
from skyspeck.core.errors import OutputError, SettingsError
from skyspeck.core.events import note
from skyspeck.core.options import ImageOptions
from skyspeck.core.text import counted, first_few
from skyspeck.core.urls import is_url, plain_path

_DEFAULT_SIZE, _MIN_SIZE = 256, 8


@dataclass
class Sampled:
    """A survey, after plots were drawn for it. It stands for its folder, so it can be passed to `count`.

    Attributes:
        plots: The number of plots, of which `added` are new.
        cells: The number of plots that would cover all the ground.
        detected: The number of detections on all of it.
        skipped: The name of each bad image, with what is wrong with it.
    """

    output: Path
    plots: int
    added: int
    cells: int
    detected: int
    skipped: dict[str, str] = field(default_factory=dict)

    @property
    def exit_status(self) -> int:
        """The command's exit status: 3 if any image was skipped."""
        return 3 if self.skipped else 0

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        skipped = [{"image": name, "error": error} for name, error in self.skipped.items()]
        return vars(self) | {"output": str(self.output), "skipped": skipped}

    def __fspath__(self) -> str:
        return str(self.output)

    def __str__(self) -> str:
        drawn = counted(self.added, "plot" if self.added == self.plots else "more plot")
        share = "all the ground" if self.plots == self.cells else f"{self.plots:,} of {self.cells:,} possible"
        text = (
            f"Drew {drawn}, so {self.output} has {share}. The model found {counted(self.detected, 'object')}."
        )
        if self.skipped:
            text += f"\nSkipped {counted(len(self.skipped), 'bad image')}: {first_few([*self.skipped], 10)}"
        return (
            f"{text}\nCheck the plots in order, with `skyspeck studio -o {self.output}` or in a GIS. "
            f"Then run `skyspeck count {self.output}`."
        )


@public
def sample(
    images: PathArg | Sequence[PathArg],
    output: PathArg,
    *,
    model: PathArg | None = None,
    plots: int = 100,
    size: int | None = None,
    seed: int | None = None,
    allow_coarse: bool = False,
    device: str = "auto",
    **keywords: Unpack[ImageKeywords],
) -> Sampled:
    """Draw plots for a person to check, so that `count` can correct the model's count.

    Most plots fall where the count is least certain, and all ground has a chance. Run it again with the
    same output to add plots.

    Args:
        images: Image files, folders of them, or URLs of cloud-optimised GeoTIFFs. To add plots, the
            survey itself will do.
        output: The survey's folder: a new one, or a survey to add plots to.
        model: A folder written by `train`, one of its .onnx files, or the bundled `vehicles`, the default.
        plots: How many plots to draw, or to add.
        size: A plot's side in pixels, by default 256.
        seed: The seed of the draw, by default 0.
        aoi: A file of polygons, or xmin,ymin,xmax,ymax. Only what it covers is counted, area by area.
    """
    options, folder = ImageOptions(**keywords), Path(output)
    for flag, value, least in (("--plots", plots, 1), ("--size", size, _MIN_SIZE), ("--seed", seed, 0)):
        if value is not None and value < least:
            raise SettingsError(f"{flag} must be at least {least}, not {value}.")
    areas = None if options.aoi is None else datasets.read_areas(options.aoi)
    settings: dict[str, Any] = {"aoi": areas and detection.checksum(areas.contents()), "gsd": options.gsd}
    settings |= {"bands": options.bands and list(options.bands), "size": size, "seed": seed}

    if analysis.is_survey(folder):
        old = analysis.open_survey(folder)
        if [Path(each).resolve() for each in as_list(images)] != [folder.resolve()]:
            _require_same_images(old, folder, imagery.find_images(images, options, other_rasters=True))
        _require_same_settings(old, folder, settings, None if model is None else load(model, "cpu"))
        return _result(analysis.add_plots(folder, plots), folder, len(old.plots))

    if folder.is_file():
        raise OutputError(f"{folder} is a file, and a survey is a folder. Choose another output.")
    check_free(folder)
    sources = imagery.find_images(images, options, other_rasters=True)
    loaded = load(model or "vehicles", device, allow_coarse=allow_coarse)
    settings |= {"size": size or _DEFAULT_SIZE, "seed": seed or 0}
    return draw_survey(sources, folder, loaded, plots, settings, areas)


def draw_survey(
    sources: "Sequence[imagery.ImageSource]",
    folder: Path,
    model: Model,
    plots: int,
    settings: dict[str, Any],
    areas: "geo.Areas | None" = None,
) -> Sampled:
    """Detect, draw plots and save a new survey. Its `settings` hold at least `size` and `seed`."""
    frame, skipped = _detect_frame(sources, model, settings["size"], areas)
    settings = settings | {"model": model_checksum(model), "skipped": [*skipped]}
    survey = analysis.Survey(frame, analysis.draw(frame.strata, settings["seed"]), plots, settings)
    analysis.save_survey(survey, folder)
    return _result(survey, folder, 0, skipped)


def _detect_frame(
    sources: "Sequence[imagery.ImageSource]", model: Model, size: int, areas: "geo.Areas | None"
) -> "tuple[analysis.Frame, dict[str, str]]":
    """Detect far below the thresholds, and return the sampling frame and the bad images' errors."""
    batch = detection.SceneBatch(sources, model.card, detection.LOWEST_SCORE, areas, fingerprint=False)
    analysis.cell_counts(((info.width, info.height) for info in batch.infos.values()), size)
    with detection.resumable_run(journal := detection.Journal(None), [], False, False, False):
        batch.search(model.detector.search, journal)
        results = list(batch.merge(journal))
    good, thresholds = [batch.sources[n] for n in batch.infos], detection.score_thresholds(model.card, None)
    return analysis.build_frame(good, results, thresholds, size, areas), batch.skipped


def _require_same_images(
    survey: "analysis.Survey", folder: Path, images: "Sequence[imagery.ImageSource]"
) -> None:
    """Refuse other images than the survey's. They may have been moved or copied since."""
    names = [*(scene.info.name for scene in survey.scenes), *survey.settings.get("skipped", [])]
    own, given = (
        sorted(plain_path(name).name for name in each) for each in (names, [i.name for i in images])
    )
    remedy = "Give its own to add plots to it, or choose another output."
    if own != given:
        raise OutputError(f"{folder} is a survey of other images: {first_few(names)}. {remedy}")
    by_name = {image.name: image for image in images}
    for scene in survey.scenes:
        if (image := by_name.get(scene.info.name)) and not _is_same_image(scene.source, scene.info, image):
            raise OutputError(f"{folder} is a survey of another image named {image.name}. {remedy}")


def _is_same_image(own: "imagery.ImageSource", info: "geo.SceneInfo", given: "imagery.ImageSource") -> bool:
    """Compare an image with a survey's, byte by byte if that is still there, and else by its size."""
    if is_url(given.location):
        return True
    if not is_url(own.location) and Path(own.location).is_file() and Path(given.location).is_file():
        return filecmp.cmp(own.location, given.location)
    with given.open() as scene:
        return (scene.info.width, scene.info.height) == (info.width, info.height)


def _require_same_settings(
    survey: "analysis.Survey", folder: Path, settings: dict[str, Any], model: Model | None
) -> None:
    """Refuse settings that would count other ground. A new model or seed can't help, and is only noted."""
    changed = [key for key, value in settings.items() if value not in (None, survey.settings.get(key))]
    if fixed := [key for key in changed if key != "seed"]:
        raise SettingsError(
            f"{folder} was drawn with another value of --{fixed[0]}, which can't change. "
            "Leave it out to add plots, or choose another output."
        )
    if "seed" in changed:
        note(f"{folder} keeps the order of plots that its first seed gave.")
    if model and model_checksum(model) != survey.settings.get("model"):
        note(f"{folder} keeps its first model's detections: one trained on the plots would bias the count.")


def _result(
    survey: "analysis.Survey", folder: Path, earlier: int, skipped: dict[str, str] | None = None
) -> Sampled:
    plots, detected = len(survey.plots), sum(map(len, survey.frame.detections))
    return Sampled(folder, plots, plots - earlier, len(survey.design.order), detected, skipped or {})
