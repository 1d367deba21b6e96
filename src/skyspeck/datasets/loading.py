"""From a label file or a folder, in any format and layout, to a dataset."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn, cast, get_args

import numpy as np

from skyspeck.core.errors import ImageError, LabelError, SettingsError
from skyspeck.core.geometry import Array
from skyspeck.core.notes import counted, note
from skyspeck.core.objects import Kind, Objects
from skyspeck.core.scene_info import SceneInfo
from skyspeck.datasets.areas import Areas, read_areas
from skyspeck.datasets.catalogue import Catalogue
from skyspeck.datasets.classes import Merges
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.findings import Findings, some
from skyspeck.datasets.gathering import (
    Gathered,
    Source,
    best_catalogue,
    gather,
    read_whole,
    sources_in,
    stand_ins,
)
from skyspeck.datasets.layout import LabelFile, Layout, nearby_images, survey
from skyspeck.datasets.mending import by_image, mended
from skyspeck.datasets.sides import SIDES, absolute
from skyspeck.formats import cowc, dota_results, nwpu, reading
from skyspeck.formats.dota import one_word
from skyspeck.formats.labels import DEFAULT_CLASS, ImageRef, Labels
from skyspeck.imagery.finding import ImageFile, find_images
from skyspeck.imagery.opening import open_scene
from skyspeck.imagery.scene import Scene

Images = str | Path | Sequence[str | Path]


def has_own_split(data: str | Path) -> bool:
    """Whether the labels come with a training side, and a validation or a test side."""
    if Path(data).is_file() and Path(data).suffix.lower() not in (".yaml", ".yml"):
        return False
    sides = survey(data).sides
    return "train" in sides and len(sides) > 1


def load_dataset(
    data: str | Path,
    *,
    images: Images | None = None,
    layer: str | None = None,
    class_field: str | None = None,
    merge_classes: Sequence[str] | None = None,
    aoi: str | Path | None = None,
    bands: Sequence[int] | None = None,
    gsd: float | None = None,
    boxes: str | None = None,
    split: str | None = None,
    quiet: bool = False,
) -> Dataset:
    """Read labels, bind them to their images and mend them. No pixels are read.

    Args:
        data: A label file, a data.yaml or a folder.
        images: Files, folders, wildcards or URLs. By default, images are looked for near the labels.
        layer: The layer of a GeoPackage, or a part of the path of the label files to read from a folder.
        class_field: The field or column that holds the class.
        merge_classes: Rules such as `vehicle=car,truck`, or one name for all classes.
        aoi: Where the labels are complete. Objects and images outside it are left out.
        bands: The bands to read, counted from 1.
        gsd: The images' metres per pixel.
        boxes: "upright", "oriented" or "points". By default, what the labels are.
        split: "train", "val" or "test", to read one side of the data's own split.
        quiet: Leave the findings in the dataset, without noting them.
    """
    if boxes not in (None, *get_args(Kind)):
        raise SettingsError(f"--boxes is upright, oriented or points, not {boxes}.")
    merges, findings = Merges(merge_classes), Findings()
    areas = None if aoi is None else read_areas(aoi)
    with _without_collection():
        layout = survey(data, upright=boxes == "upright")
        side = _side(layout, split, findings)
        sources = sources_in(layout, _wanted_files(layout, side, layer, aoi), layer, class_field)
        opener = partial(_open, bands=bands, gsd=gsd)
        catalogue, unseen = _catalogue(layout, sources, images, opener, findings)
        gathered = gather(layout, sources, catalogue, findings)
        numbers = _labelled_images(layout, gathered, catalogue, side, areas, findings)
        if not numbers:
            _refuse_empty(data, catalogue, findings)
        infos = [
            _stated(info, gathered.covered.get(number), gsd, findings)
            for number, info in zip(numbers, catalogue.infos(numbers), strict=True)
        ]
        parts = _classified(
            [part[np.isin(part.image_of, numbers)] for part in gathered.parts], merges, findings
        )
        sides = np.zeros((len(catalogue), 2))
        sides[numbers] = [(info.width, info.height) for info in infos]
        objects, image_of = mended(parts, sides, cast(Kind | None, boxes), findings)
    _check_kept(data, objects, boxes, findings)
    if len(parts) > 1 and not set(findings.formats) & set(reading.PER_IMAGE):
        objects, image_of = _without_copies(objects, image_of, findings)
    scenes = []
    for number, info, own in zip(numbers, infos, by_image(objects, image_of, numbers), strict=True):
        image, ref = catalogue.images[number], gathered.covered.get(number)
        opened = (
            partial(_not_found, info.name, data) if unseen else partial(opener, image, gsd=gsd or _own(info))
        )
        scenes.append(
            LabelledScene(info, own, opened, None, None if unseen else image.location, ref and ref.id)
        )
    if areas:
        scenes = _within(scenes, areas, findings)
    for line in [] if quiet else findings.lines():
        note(f"{data}: {line}")
    class_ids = {key: name for part in reversed(gathered.parts) for key, name in part.class_ids.items()}
    source = f"{data} ({side})" if side else str(data)
    return Dataset(tuple(scenes), objects.names, objects.kind, source, findings, class_ids, merges.rules)


def load_detections(
    path: str | Path, dataset: Dataset, *, layer: str | None = None, class_field: str | None = None
) -> list[Objects]:
    """Detections in any format, for each of a dataset's scenes, under its classes and any others that they have."""
    findings, infos = Findings(), {scene.info.name: scene.info for scene in dataset.scenes}
    files = [ImageFile(scene.info.name, scene.location or f"/{scene.info.name}") for scene in dataset.scenes]
    catalogue = Catalogue(files, lambda image: infos[image.name])
    with _without_collection():
        layout = survey(path)
        sources = sources_in(layout, layout.files, layer, class_field)
        read_whole(layout, sources)
        for source in sources:
            source.parts = [_in_terms_of(dataset, part, source.format, catalogue) for part in source.parts]
        parts = gather(layout, sources, catalogue, findings).parts
        if findings.missing and not any(map(len, parts)) and findings.dropped["its image is missing"]:
            raise LabelError(
                f"{path} is of {some(findings.missing)}, and {dataset.source} of {some(list(infos))}. "
                "Give the detections for those images."
            )
        if not parts:
            return [Objects.empty(dataset.names, dataset.kind) for _ in dataset.scenes]
        merges = Merges(dataset.merges)
        parts = [part.renamed(_matched(merges.apply(part.names), dataset), dataset.names) for part in parts]
        outlined = dataset.kind == "oriented" and any(part.outlines.any() for part in parts)
        objects, image_of = mended(parts, None, "oriented" if outlined else None, findings)
    if skipped := findings.dropped.pop("its image is missing", 0):
        note(
            f"{path}: left out {counted(skipped, 'detection')} on images that {dataset.source} doesn't label."
        )
    findings.missing.clear()
    for line in findings.lines():
        note(f"{path}: {line}")
    return by_image(objects, image_of, range(len(files)))


@contextmanager
def _without_collection() -> Iterator[None]:
    """Parsing makes millions of lists and no cycles, and the collector would walk them all again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _open(image: ImageFile, bands: Sequence[int] | None, gsd: float | None) -> Scene:
    return open_scene(image.location, name=image.name, bands=bands, gsd=gsd)


def _not_found(name: str, data: str | Path) -> NoReturn:
    raise ImageError(f"{name}, which {data} labels, was not found. Say where the images are with --images.")


def _own(info: SceneInfo) -> float | None:
    """The resolution that only the labels know, which the image has to be told when it is opened."""
    return None if info.georeference else info.gsd


def _side(layout: Layout, split: str | None, findings: Findings) -> str | None:
    if split is None or split in layout.sides:
        return split
    if split == "val" and "test" in layout.sides:
        findings.remark("It has no validation side, so its test side stands in.")
        return "test"
    has = ", ".join(side for side in SIDES if side in layout.sides) or "no split of its own"
    raise LabelError(f"{layout.root} has no side '{split}': it has {has}. Name the labels of that side.")


def _wanted_files(
    layout: Layout, side: str | None, layer: str | None, aoi: str | Path | None
) -> list[LabelFile]:
    files = layout.files
    if aoi is not None and not layout.single:
        files = [file for file in files if file.path != absolute(aoi)]
    if side:
        named = [file for file in files if layout.side_of_labels(file) == side]
        files = named or [file for file in files if layout.side_of_labels(file) is None]
    if layer is not None and not any(file.format == "gpkg" for file in files):
        files = [
            file for file in files if layer.casefold() in str(file.path.relative_to(layout.root)).casefold()
        ]
        if not files:
            raise LabelError(f"{layout.root} has no label file with '{layer}' in its path. Check --layer.")
    return files


def _catalogue(
    layout: Layout,
    sources: list[Source],
    images: Images | None,
    opener: Callable[[ImageFile], Scene],
    findings: Findings,
) -> tuple[Catalogue, bool]:
    """The images for these labels, and whether those are only stand-ins, as none was found."""

    def describe(image: ImageFile) -> SceneInfo:
        with opener(image) as scene:
            return scene.info

    if sources and sources[0].format == "coco-results" and not any(ref.name for ref in sources[0].refs):
        raise LabelError(
            f"{sources[0].paths[0]} is a list of COCO results, which knows images only by their ids in a dataset. "
            "Pass it to evaluate as --detections, with that dataset as DATA."
        )
    if images is None:
        catalogue = best_catalogue(nearby_images(layout), sources, describe)
    else:
        found = find_images([images] if isinstance(images, str | Path) else images)
        catalogue = Catalogue(
            [image for image in found if not cowc.is_picture_of_labels(image.name)], describe
        )
    for source in sources:
        if source.format == "dota-results":
            source.parts = [dota_results.untiled(part, catalogue.has_stem) for part in source.parts]
    if len(catalogue):
        return catalogue, False
    if images is None and any(source.format == "dota-results" for source in sources):
        if len(catalogue := best_catalogue(nearby_images(layout), sources, describe)):
            return catalogue, False
    read_whole(layout, sources)
    return stand_ins(sources, findings), True


def _labelled_images(
    layout: Layout,
    gathered: Gathered,
    catalogue: Catalogue,
    side: str | None,
    areas: Areas | None,
    findings: Findings,
) -> list[int]:
    """The images on this side that have labels or are declared empty. The others are reported."""
    if areas:
        areas.require_overlap(
            catalogue.infos(range(len(catalogue)) if gathered.by_place else gathered.covered)
        )
    dates = {info.date and info.date[:10] for info in catalogue.infos(gathered.covered)} if areas else set()
    # A file for one image, or a COCO file, lists its images; those beside it are another file's.
    speaks_for_all = not (layout.single and layout.files[0].format in ("coco", *reading.PER_IMAGE))
    numbers = []
    for number, image in enumerate(catalogue.images):
        if side and side not in (
            {gathered.sides.get(number)} - {None} or layout.sides_of_image(Path(image.location))
        ):
            continue
        declared = layout.cowc or (
            "nwpu" in findings.formats and not layout.single and nwpu.NEGATIVES.search(image.name)
        )
        if areas and gathered.by_place and number not in gathered.covered:
            # Inside the area, no label means no object, but only on a day that was labelled.
            info = catalogue.infos([number])[0]
            declared = (info.date and info.date[:10]) in dates and not areas.on(info).is_empty
        if number in gathered.covered or declared:
            numbers.append(number)
        elif speaks_for_all:
            findings.left_out.append(image.name)
    return numbers


def _refuse_empty(data: str | Path, catalogue: Catalogue, findings: Findings) -> NoReturn:
    if findings.missing:
        found = some([image.name for image in catalogue.images])
        raise LabelError(
            f"{data} labels {some(findings.missing)}, and the images are {found}. Give its own with --images."
        )
    raise LabelError(f"{data} holds no labels, and declares no image empty. Check the path.")


def _stated(info: SceneInfo, ref: ImageRef | None, gsd: float | None, findings: Findings) -> SceneInfo:
    """The image's own word comes first. Its labels may add a resolution."""
    if ref and ref.size and ref.size != (info.width, info.height):
        findings.wrong_size.append(
            f"{info.name} is {info.width} × {info.height}, not {ref.size[0]} × {ref.size[1]}"
        )
    return replace(info, gsd=gsd or info.gsd or (ref.gsd if ref else None))


def _classified(parts: list[Labels], merges: Merges, findings: Findings) -> list[Labels]:
    """Labels under their merged names. One without a class takes the only class, if there is only one."""
    names = list(dict.fromkeys(name for part in parts for name in part.names))
    merges.check(list(filter(None, names)), str(parts[0].source))
    if unknown := merges.unknown(names):
        findings.remark(f"--merge-classes names classes that it doesn't have: {some(unknown)}.")
    merged = dict(zip(names, merges.apply(names), strict=True))
    if merged.get("") == "":
        others = set(merged.values()) - {""}
        blank = [
            int((part.classes == part.names.index("")).sum()) if "" in part.names else 0 for part in parts
        ]
        if len(others) > 1:
            raise LabelError(
                f"{parts[np.argmax(blank)].source} has {counted(max(blank), 'label')} with no class. "
                "Fill those in, or give every label one class with --merge-classes NAME."
            )
        findings.mended["no class, so given the only one"] += sum(blank) if others else 0
        merged[""] = others.pop() if others else DEFAULT_CLASS
    # Where no format lists the classes, their order must not depend on which file came first.
    order = merged.values() if len(parts) == 1 or parts[0].class_ids else sorted(merged.values())
    return [part.renamed([merged[name] for name in part.names], order) for part in parts]


def _check_kept(data: str | Path, objects: Objects, boxes: str | None, findings: Findings) -> None:
    outside = findings.dropped["outside the images"]
    if outside and not len(objects):
        raise LabelError(
            f"Every label in {data} lies outside its image. Check that they are of these images."
        )
    if boxes and boxes != objects.kind:
        raise LabelError(
            f"{data} holds points, which have no size to make {boxes} boxes of. Leave out --boxes."
        )


def _without_copies(objects: Objects, image_of: Array, findings: Findings) -> tuple[Objects, Array]:
    """Tables and layers add up, so all.csv beside train.csv would count everything twice."""
    rows = np.column_stack([image_of, objects.classes, objects.boxes.round(2) + 0.0])
    firsts = np.sort(np.unique(rows.view(f"V{rows.shape[1] * 8}"), return_index=True)[1])
    findings.dropped["a copy of another"] += len(rows) - len(firsts)
    return objects[firsts], image_of[firsts]


def _within(scenes: list[LabelledScene], areas: Areas, findings: Findings) -> list[LabelledScene]:
    kept = []
    for scene in scenes:
        limited = replace(scene, complete=areas.on(scene.info))
        objects = limited.within(scene.objects)
        findings.dropped["outside the area of interest"] += len(scene.objects) - len(objects)
        if not limited.complete.is_empty:
            kept.append(replace(limited, objects=objects))
    if not kept:
        raise LabelError(f"The area of interest {areas.source} covers none of the labelled images. Check it.")
    if len(kept) < len(scenes):
        findings.remark(f"Left out {counted(len(scenes) - len(kept), 'image')} outside the area of interest.")
    return kept


def _in_terms_of(dataset: Dataset, labels: Labels, format_name: str, catalogue: Catalogue) -> Labels:
    """Results with the ids, or the tiles, that they know things by turned into the dataset's names."""
    if format_name == "dota-results":
        return dota_results.untiled(labels, catalogue.has_stem)
    by_id = {scene.id: scene.info.name for scene in dataset.scenes}
    images = [ref._replace(name=ref.name or by_id.get(ref.id) or ref.id or "") for ref in labels.images]
    labels = replace(labels, images=images)
    if labels.class_ids or not all(name.isdigit() and name not in dataset.names for name in labels.names):
        return labels
    ids = dataset.class_ids or {str(n): name for n, name in enumerate(dataset.names, format_name != "yolo")}
    if unknown := [name for name in labels.names if name not in ids]:
        raise LabelError(
            f"{labels.source} has the class id {unknown[0]}, and {dataset.source} has only {some(list(ids), 20)}. "
            "Give detections with its ids, or with class names."
        )
    return labels.renamed([ids[name] for name in labels.names])


def _matched(names: list[str], dataset: Dataset) -> list[str]:
    """Detections with no class are of the only one. DOTA's files spell a name with hyphens."""
    spelt = {one_word(name): name for name in dataset.names} | {name: name for name in dataset.names}
    if len(dataset.names) == 1:
        spelt = dict.fromkeys(["", DEFAULT_CLASS], dataset.names[0]) | spelt
    return [spelt.get(name, name or DEFAULT_CLASS) for name in names]
