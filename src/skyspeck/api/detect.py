"""The `detect` command."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skyspeck.api.model import load
from skyspeck.core.notes import counted

if TYPE_CHECKING:
    from skyspeck.core.scene_info import SceneObjects
    from skyspeck.imagery.scene import Scene


@dataclass
class Detected:
    """Totals of a run. With `sightings`, images overlap in unknown ways, so an object may count twice."""

    output: Path
    images: int
    sightings: bool
    classes: dict[str, int] = field(default_factory=dict)

    @property
    def objects(self) -> int:
        return sum(self.classes.values())

    def summary(self) -> dict[str, Any]:
        return {**vars(self), "output": str(self.output), "objects": self.objects}

    def __str__(self) -> str:
        total = counted(self.objects, "sighting" if self.sightings else "object")
        each = ", ".join(f"{count:,} {name}" for name, count in self.classes.items() if count)
        detail = f" ({each})" if each and len(self.classes) > 1 else ""
        return f"Found {total}{detail} in {counted(self.images, 'image')}. Wrote {self.output}."


def detect(
    images: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    model: str | Path = "vehicles",
    min_score: float | None = None,
    to: str | None = None,
    report: str | Path | None = None,
    counts: str | Path | None = None,
    device: str = "auto",
    aoi: str | Path | None = None,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    overwrite: bool = False,
) -> Detected:
    """Find objects in scenes of any size.

    Args:
        images: Image files, folders of them, or URLs of cloud-optimised GeoTIFFs.
        output: Where to write. The suffix picks the format: .gpkg, .geojson, .csv, .shp, .fgb, .parquet,
            .json (COCO), or .png for a picture of one image.
        model: A folder written by `train`, one of its .onnx files, or the bundled `vehicles`.
        min_score: The lowest score to keep. By default each class has the model's own threshold.
        to: The format, where no suffix names it: yolo, voc, dota, dota-task1, dota-task2 or coco-results.
        report: Also write an HTML page that shows the scenes with their objects.
        counts: Also write a CSV of counts by area or image, date and class, with the ground seen.
        device: auto, cpu, cuda, cuda:N or mps.
        aoi: A file of polygons, or xmin,ymin,xmax,ymax. Only what it covers is read.
        bands: The bands to read, counted from 1. The default is those of training.
        gsd: The imagery's metres per pixel, for files that don't state it.
        overwrite: Replace outputs that exist.
    """
    from skyspeck.api.found import PICTURE_SUFFIXES, Found
    from skyspeck.core.errors import OutputError
    from skyspeck.core.progress import progress_bar
    from skyspeck.datasets.areas import read_areas
    from skyspeck.detection.detector import LOWEST_SCORE, Job
    from skyspeck.detection.overlapping import are_sightings, count_once
    from skyspeck.formats.writing import check_output, write_objects
    from skyspeck.imagery.finding import find_images
    from skyspeck.imagery.opening import open_scene

    output = Path(output)
    files = find_images([images] if isinstance(images, str | os.PathLike) else images)
    extras = [Path(path) for path in (report, counts) if path is not None]
    _check_outputs([output, *extras], [file.location for file in files], overwrite)
    picture = to is None and output.suffix.lower() in PICTURE_SUFFIXES
    if picture and len(files) > 1:
        raise OutputError(f"{output} is a picture of one image, and there are {len(files):,}. Use --report.")
    loaded = load(model, device)
    bands = bands or loaded.card.band_numbers
    openers = {
        file.name: partial(open_scene, file.location, name=file.name, bands=bands, gsd=gsd) for file in files
    }
    infos = []
    for opener in openers.values():
        with opener() as scene:
            infos.append(scene.info)
    if not picture and check_output(output, to, overwrite, infos).name.startswith("dota-task"):
        min_score = LOWEST_SCORE if min_score is None else min_score  # The server scores the whole curve.
    areas = None if aoi is None else read_areas(aoi)
    if areas:
        areas.require_overlap(infos)

    total = Detected(output, len(files), are_sightings(infos), dict.fromkeys(loaded.card.classes, 0))
    kept: list[SceneObjects] | None = [] if report or picture else None
    searched: Iterable[Callable[[], Scene]] = openers.values()
    if counts:
        from skyspeck.detection.counts import CountsTable

        table = CountsTable(infos, loaded.card.classes, areas)
        searched = (partial(_seen, opener, table.see) for opener in openers.values())
    jobs = (
        Job(opener, areas.on(info) if areas else None) for opener, info in zip(searched, infos, strict=True)
    )
    with progress_bar("Detecting") as show:
        results = loaded.detector.detect_each(jobs, min_score, lambda scenes: show(scenes / len(files), ""))
        results = count_once(results, infos)
        results = _totalled(table.tally(results) if counts else results, total, kept)
        if picture:
            ((info, objects),) = results
            Found(objects, info, openers[info.name]).save(output, overwrite=overwrite)
        else:
            write_objects(output, results, to, overwrite)
    if counts:
        table.write(counts, overwrite)
    if report:
        from skyspeck.reports.detections import write_detection_page

        title = files[0].name if len(files) == 1 else counted(len(files), "image")
        write_detection_page(
            report, [(openers[i.name], objects) for i, objects in kept or []], title, overwrite
        )
    return total


def _check_outputs(outputs: list[Path], inputs: list[str], overwrite: bool) -> None:
    """Not even --overwrite lets a result replace an image, or another result."""
    from skyspeck.core.atomic import check_free
    from skyspeck.core.errors import OutputError

    for number, path in enumerate(outputs):
        if path.exists() and any(Path(image).exists() and path.samefile(image) for image in inputs):
            raise OutputError(f"{path} is one of the images. Choose another output.")
        if path.resolve() in (other.resolve() for other in outputs[:number]):
            raise OutputError(f"{path} is named for two outputs. Give each its own file.")
        check_free(path, overwrite)


def _seen(opener: "Callable[[], Scene]", see: "Callable[[Scene], None]") -> "Scene":
    scene = opener()
    see(scene)
    return scene


def _totalled(
    results: "Iterable[SceneObjects]", total: Detected, kept: "list[SceneObjects] | None"
) -> "Iterator[SceneObjects]":
    for result in results:
        for name, count in result.objects.counts().items():
            total.classes[name] += count
        if kept is not None:
            kept.append(result)
        yield result
