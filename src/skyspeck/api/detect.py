"""The `detect` command."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from skyspeck import analysis, api, datasets, detection, formats, geo, imagery, models
from skyspeck import cluster as clusters
from skyspeck.api.calls import public
from skyspeck.api.keywords import ImageArg, ImageKeywords, PathArg
from skyspeck.api.model import Model, load, model_checksum
from skyspeck.api.overwriting import check_outputs
from skyspeck.core.errors import SettingsError
from skyspeck.core.options import ImageOptions
from skyspeck.core.text import counted, first_few
from skyspeck.core.urls import is_url


@dataclass
class Detected:
    """The totals of a run and, if it had no output, its objects: `for found in detected: ...`.

    Attributes:
        images: The number of good images.
        sightings: Whether they overlap in unknown ways, so that an object may count twice.
        classes: The number of objects in each class.
        skipped: The name of each bad image, with what is wrong with it.
        found_gsd: By name, each image whose scale was searched for, with the metres per pixel that were
            taken from the sizes of its objects, or None if they were too few.
        outside_aoi: The names of the images that the area of interest misses. No output lists them, since
            they were not searched and so are no negative examples.
        found: One `Found` for each good image, in order. None if they were written, to keep memory bounded.
        files: Everything that was written: the output, the report and the counts.
    """

    output: Path | None
    images: int
    sightings: bool
    classes: dict[str, int]
    skipped: dict[str, str]
    found_gsd: dict[str, float | None] = field(repr=False)
    outside_aoi: set[str] = field(repr=False)
    found: "list[api.Found] | None" = field(default=None, repr=False)
    files: list[Path] = field(default_factory=list, repr=False)

    @property
    def exit_status(self) -> int:
        """The command's exit status: 3 if any image was skipped."""
        return 3 if self.skipped else 0

    @property
    def objects(self) -> int:
        """The number of objects in all classes."""
        return sum(self.classes.values())

    def counts(self) -> dict[str, int]:
        """Return the number of objects in each class, as `Found.counts` does for one image."""
        return dict(self.classes)

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {
            "output": self.output and str(self.output),
            "images": self.images,
            "sightings": self.sightings,
            "classes": self.classes,
            "skipped": [{"image": name, "error": error} for name, error in self.skipped.items()],
            "objects": self.objects,
            "found_gsd": self.found_gsd,
        }

    @public
    def save(self, path: PathArg, to: str | None = None, overwrite: bool = False) -> None:
        """Write all the objects to one output, in any format of `Found.save`."""
        api.save_found(Path(path), self._searched(), to, overwrite)

    @public
    def to_geopandas(self) -> Any:
        """Return all the objects as one GeoDataFrame of what a GeoPackage would hold."""
        return api.found_to_geopandas(self._searched())

    def __len__(self) -> int:
        return self.images if self.found is None else len(self.found)

    def __getitem__(self, index: int | slice) -> Any:
        return self._found()[index]

    def __iter__(self) -> "Iterator[api.Found]":
        return iter(self._found())

    def __str__(self) -> str:
        total = counted(self.objects, "sighting" if self.sightings else "object")
        each = ", ".join(f"{count:,} {name}" for name, count in self.classes.items() if count)
        detail = f" ({each})" if each and len(self.classes) > 1 else ""
        text = f"Found {total}{detail} in {counted(self.images, 'image')}."
        if self.files:
            text += f" Wrote {', '.join(map(str, self.files))}."
        if self.skipped:
            text += f"\nSkipped {counted(len(self.skipped), 'bad image')}: {first_few([*self.skipped], 10)}"
        return text

    def _found(self) -> "list[api.Found]":
        if self.found is None:
            raise SettingsError(f"The objects are in {self.output}. To get them in Python, give no output.")
        return self.found

    def _searched(self) -> "list[api.Found]":
        return [found for found in self if found.scene.name not in self.outside_aoi]


class _Outputs(NamedTuple):
    """The files that a run writes, the main one's format, and the COCO file that gives its ids."""

    main: Path | None
    report: Path | None
    counts: Path | None
    labels: Path | None
    to: str | None

    @property
    def paths(self) -> list[Path]:
        """Every file to write, the main one first."""
        return [path for path in (self.main, self.report, self.counts) if path]


@public
def detect(
    images: ImageArg | Sequence[ImageArg],
    output: PathArg | None = None,
    *,
    model: PathArg = "vehicles",
    min_score: float | None = None,
    to: str | None = None,
    labels: PathArg | None = None,
    report: PathArg | None = None,
    counts: PathArg | None = None,
    allow_coarse: bool = False,
    device: str = "auto",
    resume: bool = False,
    cluster: str | None = None,
    overwrite: bool = False,
    **keywords: Unpack[ImageKeywords],
) -> Detected:
    """Find objects in scenes of any size.

    Among several images, a bad one is named and skipped, and the exit status is 3.

    Args:
        images: Image files, folders of them, or URLs of cloud-optimised GeoTIFFs.
        output: Where to write. The suffix picks the format: .gpkg, .geojson, .csv, .shp, .fgb, .parquet,
            .json (COCO), or .png for a picture of one image. In Python, leave it out to get the objects.
        model: A folder written by `train`, one of its .onnx files, or a bundled model, which `info` lists.
        min_score: The lowest score to keep. By default each class has the model's own threshold.
        to: The format, where no suffix names it: yolo, voc, dota, dota-task1, dota-task2 or coco-results.
        labels: For coco-results, the COCO file that they will be scored against, which gives their ids.
        report: Also write an HTML page that shows the scenes with their objects.
        counts: Also write a CSV of counts by area or image, date and class, with the area seen.
        resume: Do the rest of a run that was stopped. Its model, settings and images must be the same.
        cluster: Spread the work over a Ray cluster that this machine is in: its head's host:port, or `auto`.
        overwrite: Replace outputs that exist.
    """
    options = ImageOptions(**keywords)
    outputs = _Outputs(_path(output), _path(report), _path(counts), _path(labels), to)
    sources = imagery.find_images(images, options, other_rasters=True)
    locations = [source.location for source in sources]
    check_outputs(outputs.paths, images=locations, labels=outputs.labels, aoi=options.aoi, model=model)
    if outputs.counts:
        formats.check_csv_path(outputs.counts)
    format_name = _choose_format(outputs, len(sources), resume)
    if min_score is None and format_name in ("dota-task1", "dota-task2"):
        min_score = detection.LOWEST_SCORE  # DOTA's server scores the whole precision-recall curve.
    address = None if cluster == "local" else cluster  # This process already uses every core.
    single_file = len(sources) == 1 and not is_url(locations[0])

    journal = detection.Journal(outputs.main)
    with detection.resumable_run(journal, outputs.paths, resume, overwrite, single_file) as run:
        # 1. Load the model and read every header, so that mistakes show before any work.
        loaded = load(model, "cpu" if address else device, allow_coarse=allow_coarse)
        areas = None if options.aoi is None else datasets.read_areas(options.aoi)
        batch = detection.SceneBatch(sources, loaded.card, min_score, areas, fingerprint=bool(outputs.main))
        if outputs.main and format_name:
            formats.check_output(outputs.main, to, run.may_replace(outputs.main), batch.infos.values())
        coco_ids = _restrict_to_coco_file(batch, outputs.labels) if outputs.labels else None
        if outputs.main:
            settings = _checksums(loaded, areas) | batch.settings | {"--device": device}
            run.start(detection.Fingerprints(settings, batch.fingerprints), batch.infos.values())

        # 2. Search the tiles that the journal lacks.
        with _searcher(address, loaded, device, batch) as searcher:
            batch.search(searcher, journal)

        # 3. Merge each scene's tiles, drop what overlapping scenes repeat, and number the objects.
        infos = list(batch.infos.values())
        results = batch.merge(journal)
        if len(infos) > 1:
            results = detection.deduplicate_across_scenes(results, infos)
        results = detection.number_objects(results)

        # 4. Write them scene by scene, or keep them.
        run.before_writing()
        return _deliver(
            results, batch, outputs, run, coco_ids, card=loaded.card, aoi=options.aoi, model=loaded.path
        )


def _path(path: PathArg | None) -> Path | None:
    return None if path is None else Path(path)


def _choose_format(outputs: _Outputs, images: int, resume: bool) -> str | None:
    """Return the name of the main output's format, or None for a picture or for no output."""
    if outputs.main is None:
        if outputs.to or outputs.labels or resume:
            raise SettingsError("--to, --labels and --resume need an output. Give one, or leave them out.")
        return None
    formats.check_labels_option(outputs.labels, outputs.main, outputs.to)
    picture = api.is_picture(outputs.main, outputs.to, images)
    return None if picture else formats.choose_format(outputs.main, outputs.to).name


def _restrict_to_coco_file(batch: "detection.SceneBatch", labels: Path) -> "formats.CocoIds":
    """Return a COCO file's ids, and drop from the batch the images that it doesn't list."""
    scenes = {batch.sources[number]: info for number, info in batch.infos.items()}
    ids = datasets.ids_from_labels(labels, scenes, batch.card.classes)
    batch.infos = {number: info for number, info in batch.infos.items() if info.name in ids.images}
    return ids


def _checksums(model: Model, areas: "geo.Areas | None") -> dict[str, Any]:
    """Return checksums of the model and the area of interest, whose files may move before a resumption."""
    return {
        "the model": model_checksum(model),
        "the area of interest": areas and detection.checksum(areas.contents()),
    }


def _searcher(
    address: str | None, model: Model, device: str, batch: "detection.SceneBatch"
) -> "AbstractContextManager[detection.Searcher]":
    """Return what searches the tiles: this process, or the cluster at `address`."""
    if address is None:
        return nullcontext(model.detector.search)
    return clusters.on_cluster(address, batch, models.locate_model(model), device, _load_on_worker)


def _load_on_worker(model: Path, device: str) -> "detection.Detector":
    return load(model, device).detector


def _deliver(
    results: "Iterable[geo.SceneObjects]",
    batch: "detection.SceneBatch",
    outputs: _Outputs,
    run: "detection.ResumableRun",
    coco_ids: "formats.CocoIds | None",
    **inputs: Any,
) -> Detected:
    """Write the results to each output, or keep them if there is no main one. `inputs` go to each `Found`."""
    infos = list(batch.infos.values())
    sources = {info.name: batch.sources[number] for number, info in batch.infos.items()}
    detected = Detected(
        outputs.main,
        images=len(infos),
        sightings=len(infos) > 1 and detection.may_count_twice(infos),
        classes=dict.fromkeys(batch.card.classes, 0),
        skipped=batch.skipped,
        found_gsd={info.name: info.found_gsd for info in infos if batch.card.finds_scale and not info.gsd},
        outside_aoi={info.name for info in infos if batch.areas and batch.area_on(info).is_empty},
        files=outputs.paths,
    )
    if outputs.counts:
        table = analysis.CountsTable(infos, batch.card.classes, batch.areas)
        for source in sources.values():
            with source.open() as scene:
                table.add_scene(scene)
        results = table.count(results)
    stream = (api.Found(objects, info, sources[info.name], **inputs) for info, objects in results)
    found = _add_to_totals(stream, detected.classes)
    if outputs.report:
        found = list(found)
    if not outputs.main:
        by_name = {each.scene.name: each for each in found}
        detected.found = [by_name[name] for name in sources]
    elif api.is_picture(outputs.main, outputs.to, len(infos)):
        api.write_picture(outputs.main, found, run.may_replace(outputs.main))
    else:
        searched = (geo.SceneObjects(f.scene, f) for f in found if f.scene.name not in detected.outside_aoi)
        formats.write_objects(outputs.main, searched, outputs.to, run.may_replace(outputs.main), coco_ids)
    if outputs.counts:
        table.write(outputs.counts, run.may_replace(outputs.counts))
    if outputs.report:
        api.write_page(outputs.report, list(found), run.may_replace(outputs.report))
    return detected


def _add_to_totals(found: "Iterable[api.Found]", totals: dict[str, int]) -> "Iterable[api.Found]":
    """Yield each image's objects unchanged, adding their counts by class to `totals`."""
    for objects in found:
        for name, count in objects.counts().items():
            totals[name] += count
        yield objects
