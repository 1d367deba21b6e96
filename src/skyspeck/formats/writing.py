"""Choosing an output format, and writing objects in it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import SpooledTemporaryFile

from skyspeck.core.atomic import atomic, check_free
from skyspeck.core.errors import OutputError, SettingsError
from skyspeck.core.events import note
from skyspeck.core.text import counted, first_few
from skyspeck.formats.gis import geopackage, ogr
from skyspeck.formats.registry import REGISTRY, Format
from skyspeck.formats.results import CocoIds, Results
from skyspeck.geo.placement import is_placed, on_map
from skyspeck.geo.scene_info import SceneInfo, SceneObjects

OUTPUT_FORMATS = {name: entry for name, entry in REGISTRY.items() if entry.write}
"""The formats that can be written, by name."""

_SPOOL_BYTES = 8 * 2**20  # Smaller results wait in memory.
_OTHER_SUFFIXES = {".xlsx", ".xls", ".ods", ".kml", ".kmz", ".html", ".htm", ".pdf", ".png", ".jpg", ".tif"}


def choose_format(path: Path, to: str | None = None) -> Format:
    """Return the format that `to` names, or else the one that the path's suffix does."""
    suffix = path.suffix.lower()
    by_suffix = [entry for entry in OUTPUT_FORMATS.values() if suffix in entry.suffixes]
    if to is None:
        if suffix == ".zip":
            raise OutputError(f"{path} could be either DOTA task. Pass --to dota-task1 or --to dota-task2.")
        if not by_suffix:
            raise OutputError(
                f"{path} doesn't name a format. End it in .gpkg, .geojson, .shp, .fgb, .parquet, .csv or "
                ".json, or pass --to yolo, voc or dota for a folder."
            )
        return by_suffix[0]
    chosen = next(
        (entry for entry in OUTPUT_FORMATS.values() if to.lower() in (entry.name, *entry.aliases)), None
    )
    if chosen is None:
        raise OutputError(f"--to {to} is not a format. Choose from {', '.join(OUTPUT_FORMATS)}.")
    if by_suffix and chosen not in by_suffix and (chosen.name, suffix) != ("geojson", ".json"):
        remedy = f"End it in {chosen.suffixes[0]}" if chosen.suffixes else "Name a folder"
        raise OutputError(f"{path} has the suffix of another format than --to {to}. {remedy}.")
    return chosen


def check_output(
    path: str | Path, to: str | None = None, overwrite: bool = False, scenes: Iterable[SceneInfo] = ()
) -> Format:
    """Return an output's format, or raise if it can't be written or can't hold these scenes' objects."""
    path = Path(path)
    chosen = choose_format(path, to)
    for taken in (path, *output_sidecars(path)):
        check_free(taken, overwrite)
    if chosen.suffixes and path.is_dir():
        raise OutputError(f"{path} is a folder, and {chosen.name} is one file. Name a file.")
    if chosen.read_layers is ogr.read and path.suffix.lower() not in chosen.suffixes:
        raise OutputError(f"{path} must end in {chosen.suffixes[0]} for a GIS to open it.")
    if not chosen.suffixes and path.is_file():
        raise OutputError(f"{path} is a file, and {chosen.name} is a folder. Choose another output.")
    _check_scenes(path, chosen, _with_frames_placed(chosen, list(scenes)))
    return chosen


def check_labels_option(labels: str | Path | None, path: Path, to: str | None) -> None:
    """Refuse `--labels` unless the output is a list of COCO results, which takes its ids from them."""
    if labels is not None and ((to or "").lower(), path.suffix.lower()) != ("coco-results", ".json"):
        raise SettingsError(
            "--labels gives ids to a .json file of --to coco-results. Pass that, or no --labels."
        )


def check_csv_path(path: Path) -> None:
    """Refuse a name for `--counts` that another program would take for a file of another format."""
    others = {suffix for entry in OUTPUT_FORMATS.values() for suffix in entry.suffixes} | _OTHER_SUFFIXES
    if path.suffix.lower() in others - {".csv"}:
        raise OutputError(f"{path} would be a CSV file. End its name in .csv.")


def write_objects(
    path: str | Path,
    results: Iterable[SceneObjects],
    to: str | None = None,
    overwrite: bool = False,
    coco_ids: CocoIds | None = None,
) -> None:
    """Write detections atomically, and note what the format could not hold."""
    chosen = check_output(path, to, overwrite)
    with replacing(Path(path), overwrite) as draft:
        losses = write_draft(draft, results, chosen, scored=True, coco_ids=coco_ids)
    for loss in losses:
        note(loss)


def output_sidecars(path: Path) -> list[Path]:
    """List the sidecars that a file may have. Left behind, they would be applied to its replacement."""
    if path.suffix.lower() == ".gpkg" and not geopackage.is_geopackage(path):
        return [Path(f"{path}-{ending}") for ending in ("wal", "shm", "journal")]
    return ogr.shapefile_sidecars(path)


@contextmanager
def replacing(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a draft path, as `atomic` does. Old sidecars are removed, and a GeoPackage keeps other layers."""
    with atomic(path, overwrite, output_sidecars) as draft:
        is_update = geopackage.is_geopackage(path)
        with geopackage.updating(path, draft) if is_update else nullcontext():
            yield draft


def write_draft(
    path: Path, results: Iterable[SceneObjects], chosen: Format, scored: bool, coco_ids: CocoIds | None = None
) -> list[str]:
    """Write detections, or labels if not `scored`, straight to `path`. Return what the format lost."""
    assert chosen.write is not None
    with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
        spooled = Results(results, spool, scored, chosen.min_id)
        spooled.coco_ids = coco_ids
        spooled.scenes = _with_frames_placed(chosen, spooled.scenes)
        _check_scenes(path, chosen, spooled.scenes)
        chosen.write(path, spooled)
        return [*_losses(chosen, spooled), *spooled.losses, *_placement_notes(chosen, spooled.scenes)]


def _with_frames_placed(chosen: Format, scenes: list[SceneInfo]) -> list[SceneInfo]:
    """Put drone frames on the map, unless the format can hold the other scenes only if all stay in pixels."""
    holds_both = chosen.name in ("csv", "gpkg")
    all_on_map = all(scene.georeference or scene.placement for scene in scenes)
    needs_map = chosen.name == "geojson" or any(scene.georeference for scene in scenes)
    return (
        list(map(on_map, scenes))
        if holds_both or (chosen.read_layers and (all_on_map or needs_map))
        else scenes
    )


def _placement_notes(chosen: Format, scenes: list[SceneInfo]) -> list[str]:
    """Say that drone frames are only roughly on the map, or why they are not on it."""
    if placed := sum(map(is_placed, scenes)):
        return [
            f"Positions on {counted(placed, 'drone frame')} are approximate, from GPS and yaw over flat "
            "ground: expect errors of metres. An object is listed for each frame that shows it."
        ]
    if chosen.read_layers and any(scene.placement for scene in scenes):
        plain = next(scene.name for scene in scenes if not scene.placement)
        return [f"{plain} can't be placed on a map, so all objects are in pixels. A .gpkg holds both kinds."]
    return []


def _check_scenes(path: Path, chosen: Format, scenes: list[SceneInfo]) -> None:
    """Refuse to put pixels in a layer with a CRS. GeoJSON always has one; a GeoPackage has two layers."""
    plain = [scene.name for scene in scenes if scene.georeference is None]
    has_crs = chosen.name == "geojson" or len(plain) < len(scenes)
    if plain and has_crs and chosen.read_layers and chosen.name != "gpkg":
        raise OutputError(
            f"{path.name} would hold map coordinates, and {plain[0]} has no georeference. "
            "Write a .csv or a .gpkg, which can hold pixels."
        )


def _losses(chosen: Format, results: Results) -> list[str]:
    """Return a sentence for each feature of the results that the format can't hold."""
    empty = 0 if results.scored else results.counts.count(0)
    has_gsd = not results.scored and any(
        s.gsd and not (s.georeference or s.estimated_gsd) for s in results.scenes
    )
    # A format that holds some outlines reports the others itself.
    outlined = results.has_outlines and not chosen.can_hold("quadrilaterals")
    fields = list(results.attribute_dtypes)
    features = {
        "gsd": (has_gsd, "the resolution of plain images: state it with --gsd"),
        "oriented": (results.kind == "oriented", "oriented boxes: each is the upright box around it"),
        "outlines": (outlined, "outlines: each is its box"),
        "scores": (results.scored and any(results.counts), "scores"),
        "difficult": (results.has_difficult, "the difficult flag: those objects are ordinary ones"),
        "crowd": (results.has_crowd, "the crowd flag: those regions are ordinary objects"),
        "empty": (empty, f"images without objects: {counted(empty, 'negative example')} left out"),
        "attributes": (fields, f"other fields: {first_few(fields)}"),
    }
    return [
        f"{chosen.name} can't hold {what}."
        for feature, (present, what) in features.items()
        if present and not chosen.can_hold(feature)
    ]
