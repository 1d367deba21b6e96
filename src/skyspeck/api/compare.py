"""The `compare` command."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

from skyspeck import analysis, api, datasets, detection, formats, geo, imagery, reports
from skyspeck.api.calls import public
from skyspeck.api.keywords import ImageArg, ImageKeywords, PathArg
from skyspeck.api.model import load
from skyspeck.api.overwriting import check_outputs
from skyspeck.core.atomic import check_free
from skyspeck.core.errors import ImageError, OutputError
from skyspeck.core.options import ImageOptions
from skyspeck.core.text import counted, first_few

_DATES = ("before", "after")
_METHODS = {"pixels": "their pixels", "objects": "their objects", "neighbours": "their neighbours"}


@dataclass
class Compared:
    """What changed between two dates. Iterating gives a `Found` for each image, the earlier date's first.

    Each object is listed once, on one image, and `found.attributes["status"]` says what became of it.

    Attributes:
        appeared, vanished, stayed, unseen: The number of objects of each status, in all classes.
        reclassified: How many of those that stayed are of another class on each date.
        classes: For each class, the number of objects of each status.
        alignment: For each pair of images, their names, what aligned them, and how far apart they lay.
        skipped: The name of each bad image, with what is wrong with it.
        before: A `Found` for each image of the earlier date. Objects that vanished are here.
        after: The same for the later date. Objects that appeared are here.
    """

    output: Path | None
    appeared: int
    vanished: int
    stayed: int
    unseen: int
    reclassified: int
    classes: dict[str, dict[str, int]]
    alignment: list[dict[str, Any]] = field(repr=False)
    skipped: dict[str, str]
    before: "list[api.Found]" = field(repr=False)
    after: "list[api.Found]" = field(repr=False)

    @property
    def exit_status(self) -> int:
        """The command's exit status: 3 if an image was skipped, or a pair could not be aligned."""
        return 3 if self.skipped or any(pair["method"] == "failed" for pair in self.alignment) else 0

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        names = ("appeared", "vanished", "stayed", "unseen", "reclassified", "classes", "alignment")
        return {
            "output": self.output and str(self.output),
            **{name: getattr(self, name) for name in names},
            "skipped": [{"image": name, "error": error} for name, error in self.skipped.items()],
        }

    @public
    def save(self, path: PathArg, overwrite: bool = False) -> None:
        """Write all the objects to one layer or table that can hold their status."""
        _check_layer_format(Path(path))
        api.save_found(Path(path), [*self], None, overwrite)

    @public
    def to_geopandas(self) -> Any:
        """Return all the objects as one GeoDataFrame of what a GeoPackage would hold."""
        return api.found_to_geopandas([*self])

    def __iter__(self) -> "Iterator[api.Found]":
        return iter(self.before + self.after)

    def __str__(self) -> str:
        classes = f" ({self.reclassified:,} as another class)" if self.reclassified else ""
        text = (
            f"{counted(self.appeared, 'object')} appeared, {self.vanished:,} vanished and {self.stayed:,} "
            f"stayed{classes}. {self.unseen:,} unseen, on ground that one date lacks."
        )
        if self.output:
            text += f" Wrote {self.output}."
        if measured := [pair for pair in self.alignment if pair["method"] in _METHODS]:
            methods = " and ".join(dict.fromkeys(_METHODS[pair["method"]] for pair in measured))
            largest = max(pair["max_shift_px"] for pair in measured)
            pairs = counted(len(measured), "pair")
            text += f"\nAligned {pairs} of images by {methods}. They lay up to {largest:.1f} px apart."
        if self.skipped:
            text += f"\nSkipped {counted(len(self.skipped), 'bad image')}: {first_few([*self.skipped], 10)}"
        return text


class _Outputs(NamedTuple):
    """The files that a run writes."""

    layer: Path | None
    counts: Path | None
    report: Path | None


@public
def compare(
    before: ImageArg,
    after: ImageArg,
    output: PathArg | None = None,
    *,
    model: PathArg = "vehicles",
    min_score: float | None = None,
    report: PathArg | None = None,
    counts: PathArg | None = None,
    aligned: bool = False,
    allow_coarse: bool = False,
    device: str = "auto",
    overwrite: bool = False,
    **keywords: Unpack[ImageKeywords],
) -> Compared:
    """Find the objects that appeared or vanished between two dates.

    The dates are aligned first. Each object gets a status: appeared, vanished, stayed, or unseen where one
    date lacks its ground. If an image is bad or a pair can't be aligned, the exit status is 3.

    Args:
        before: The earlier date: an image, a folder of them, or the URL of a cloud-optimised GeoTIFF.
        after: The later date. Georeferenced scenes are paired by their ground, and other images by name.
        output: A layer that ends in .gpkg, .geojson, .csv, .shp, .fgb or .parquet. A name with no suffix is
            a folder, which gets changes.gpkg, counts.csv and report.html. In Python it may be left out.
        model: A folder written by `train`, one of its .onnx files, or the bundled `vehicles`.
        min_score: The lowest score of an object. By default each class has the model's own threshold.
        report: Also write an HTML page that shows each change on both dates.
        counts: Also write a CSV of the changes by area and class.
        aligned: The images already lie on each other, so neither align them nor check that they match.
        overwrite: Replace outputs that exist.
    """
    options, outputs = ImageOptions(**keywords), _plan_outputs(output, counts, report, overwrite)
    sources = [imagery.find_images([images], options, other_rasters=True) for images in (before, after)]
    _require_separate_dates(*sources)
    locations = [source.location for date in sources for source in date]
    check_outputs([path for path in outputs if path], images=locations, aoi=options.aoi, model=model)
    if outputs.counts:
        formats.check_csv_path(outputs.counts)
    for path in filter(None, outputs):
        check_free(path, overwrite)

    loaded = load(model, device, allow_coarse=allow_coarse)
    areas = None if options.aoi is None else datasets.read_areas(options.aoi)
    batches = [analysis.DateBatch(date, loaded.card, min_score, areas) for date in sources]
    if outputs.layer:
        formats.check_output(outputs.layer, None, overwrite, [i for b in batches for i in b.infos.values()])
    comparison = analysis.compare_dates(batches[0], batches[1], loaded.detector, areas, aligned)

    compared = _result(comparison, batches, output, aoi=options.aoi, model=loaded.path)
    if outputs.report:
        reports.write_change_page(outputs.report, comparison, overwrite)
    if outputs.counts:
        comparison.table.write(outputs.counts, overwrite)
    if outputs.layer:
        formats.write_objects(
            outputs.layer, (geo.SceneObjects(f.scene, f) for f in compared), None, overwrite
        )
    return compared


def _plan_outputs(
    output: PathArg | None, counts: PathArg | None, report: PathArg | None, overwrite: bool
) -> _Outputs:
    """Return the files to write, and refuse names that can't be right."""
    layer, table, page = (None if path is None else Path(path) for path in (output, counts, report))
    if layer and (layer.is_dir() or not layer.suffix):
        if layer.is_file():
            raise OutputError(
                f"{layer} is a file, and a name with no suffix is a folder. Choose another output."
            )
        layer, table, page = (
            layer / "changes.gpkg",
            table or layer / "counts.csv",
            page or layer / "report.html",
        )
    elif layer:
        _check_layer_format(layer)
    if page:
        reports.check_page_path(page, overwrite)
    return _Outputs(layer, table, page)


def _require_separate_dates(
    before: "Sequence[imagery.ImageSource]", after: "Sequence[imagery.ImageSource]"
) -> None:
    """Refuse a date that holds the other's images and more, as a folder does that holds the other date's."""
    places = ({Path(s.location).absolute(): s.name for s in date} for date in (before, after))
    fewer, more = sorted(places, key=len)
    if fewer.keys() < more.keys():
        raise ImageError(
            f"Both dates have {first_few([more[place] for place in fewer])}, which would hide changes. "
            "Keep each date in a folder of its own, with neither inside the other."
        )


def _check_layer_format(path: Path) -> None:
    """Refuse a file whose format has no place for the objects' status."""
    suffixes = [each.suffixes for each in formats.OUTPUT_FORMATS.values() if each.can_hold("attributes")]
    if not any(path.suffix.lower() in each for each in suffixes):
        *others, last = (each[0] for each in suffixes)
        raise OutputError(f"{path} can't hold the objects' status. End it in {', '.join(others)} or {last}.")


def _result(
    comparison: "analysis.Comparison",
    batches: "Sequence[analysis.DateBatch]",
    output: PathArg | None,
    **inputs: Any,
) -> Compared:
    """Number the objects and total them. If an image's name is on both dates, all gain a folder."""
    clash = not {s.name for s in batches[0].sources}.isdisjoint(s.name for s in batches[1].sources)
    folders = [f"{date}/" * clash for date in _DATES]
    found: list[list[api.Found]] = [[], []]
    results = detection.number_objects(geo.SceneObjects(s.scene.info, s.objects) for s in comparison.scenes)
    for each, (info, objects) in zip(comparison.scenes, results, strict=True):
        if not each.scene.area.is_empty:
            named = replace(info, name=folders[each.is_after] + info.name)
            found[each.is_after].append(api.Found(objects, named, each.scene.source, **inputs))
    classes = comparison.totals()
    return Compared(
        None if output is None else Path(output),
        **{status: sum(each[status] for each in classes.values()) for status in analysis.STATUSES},
        reclassified=sum(int(each.reclassified.sum()) for each in comparison.scenes),
        classes=classes,
        alignment=comparison.alignment,
        skipped={
            f + name: error
            for f, b in zip(folders, batches, strict=True)
            for name, error in b.skipped.items()
        },
        before=found[0],
        after=found[1],
    )
