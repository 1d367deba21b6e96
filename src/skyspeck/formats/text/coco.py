"""COCO: a dataset of images, annotations and categories, or a bare list of results."""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.errors import LabelError
from skyspeck.core.objects import NO_ID, Objects
from skyspeck.formats import fields
from skyspeck.formats.gis import geojson
from skyspeck.formats.labels import (
    DEFAULT_CLASS,
    REJECTED,
    ImageRef,
    Labels,
    ReadOptions,
    as_text,
    factorize_text,
    outlines_from,
    relative_path,
    upright_corners,
)
from skyspeck.formats.results import CocoIds, Results, by_class, escape_percent, format_rows, write_json_list
from skyspeck.formats.text.parsing import FileHead, read_json, refusing, unreadable_error

Record = dict[str, Any]

_NO_BOX = [np.nan] * 4
_MIN_IMAGE_ID = 10**9  # Our own image ids lie above those that other tools count out.


def recognise(start: FileHead) -> bool:
    """Look for a JSON object that lists images, annotations or categories."""
    pattern = r'"(annotations|images|categories)"\s*:\s*\['
    return start.narrow_text[:1] != "[" and bool(re.search(pattern, start.narrow_text))


def recognise_results(start: FileHead) -> bool:
    """Look for a JSON list of records with an `image_id`."""
    return start.narrow_text[:1] == "[" and '"image_id"' in start.narrow_text


def read_labels(paths: Sequence[Path], options: ReadOptions) -> Labels:
    """Read a COCO dataset or a list of results; or GeoJSON, which the start of a .json file may not show."""
    content = read_json(path := paths[0])
    if geojson.is_geojson(content):
        return geojson.parse(path, content).labels(path, options.class_field)
    return read(path, content)


@np.errstate(all="ignore")  # Huge or missing numbers are dropped and counted later.
def read(path: Path, content: Any) -> Labels:
    """Make labels of parsed JSON. The ids of images and classes are kept in `ImageRef.id` and `class_ids`."""
    with refusing(path, "COCO"):
        if isinstance(content, list) and all("image_id" in record for record in content[:1]):
            return _read_results(path, content)
        if not isinstance(content, dict) or not {"images", "annotations"} & content.keys():
            raise LabelError(
                f"{path} is JSON, but neither COCO, which lists 'images' and 'annotations', nor GeoJSON, "
                "which lists 'features', nor a file of labelme or Label Studio. Export it as one of those."
            )
        return _read_dataset(path, content)


def _read_dataset(path: Path, content: Record) -> Labels:
    images = [_image(path, entry) for entry in content["images"]]
    if repeated := [key for key, count in Counter(image.id for image in images).items() if count > 1]:
        raise LabelError(f"{path} gives the id {repeated[0]} to several images. Give each its own.")
    categories = content.get("categories") or []
    pairs = [(as_text(entry["id"]), as_text(entry["name"])) for entry in categories]
    if len(set(pairs)) > len(class_ids := dict(pairs)):
        raise LabelError(f"{path} gives one id to categories of different names. Give each its own.")
    if "annotations" not in content:
        raise LabelError(f"{path} lists images, but no 'annotations'. Give a COCO file that has both.")
    records = content["annotations"] or []
    labels = _labels(path, records, images, class_ids)
    if isinstance(info := content.get("info"), dict) and info.get("boxes") == "oriented":
        labels.kind = "oriented"
    listed = labels.image_of < len(images)
    if records and not listed.any():
        raise unreadable_error(
            path, len(records), "no image_id is among the ids of its images. Correct the ids"
        )
    labels.dropped["its image_id is not among the images"] += int((~listed).sum())
    _check_bbox_order(labels, records)
    labels = _without_root_category(labels, categories)
    return labels if listed.all() else labels[listed]


def _check_bbox_order(labels: Labels, records: list[Record]) -> None:
    """Refuse boxes written as xmin, ymin, xmax, ymax, where their areas or the image sizes show it."""
    boxes = np.array([record.get("bbox") or _NO_BOX for record in records], np.float64).reshape(-1, 4)
    start, last = boxes[:, :2], boxes[:, 2:]
    sizes = np.array([ref.size or (np.inf, np.inf) for ref in labels.images] + [(np.inf, np.inf)])
    sizes = sizes[np.minimum(labels.image_of, len(labels.images))]
    possible = ((last > start) & (last <= sizes + 1)).all(axis=1)
    overflows = (start + 0.8 * last > sizes).any(axis=1)
    by_area = np.isclose(labels.areas, (last - start).prod(axis=1)) & start.any(axis=1)
    by_outline = (np.abs(shapely.bounds(labels.outlines) - boxes) < 1).all(axis=1) & (start > 2).any(axis=1)
    if possible.sum() > 0.9 * len(boxes) and (possible & (overflows | by_area | by_outline)).mean() > 0.1:
        raise LabelError(
            f"{labels.source} has boxes such as {boxes[possible][0].tolist()} that are xmin, ymin, xmax, "
            "ymax. Write them as COCO's x, y, width, height."
        )


def _without_root_category(labels: Labels, categories: list[Record]) -> Labels:
    """Remove the unused category that Roboflow adds as the parent of all the classes."""
    parents = {as_text(entry.get("supercategory")) for entry in categories}
    roots = {as_text(entry["name"]) for entry in categories if entry.get("supercategory") == "none"} & parents
    roots -= {labels.names[number] for number in np.unique(labels.classes)}
    roots -= {as_text(entry["name"]) for entry in categories if entry.get("supercategory") != "none"}
    kept = [name for name in labels.names if name not in roots]
    if not kept:
        return labels
    return labels.renamed([kept[0] if name in roots else name for name in labels.names], kept)


def _read_results(path: Path, records: list[Record]) -> Labels:
    firsts: dict[Any, Record] = {}
    for record in records:
        firsts.setdefault(record["image_id"], record)
    files = {as_text(key): as_text(record.get("file_name")) for key, record in firsts.items()}
    images = [ImageRef(name, path.parent, id=key) for key, name in files.items()]
    named = {record.get("category_id"): record.get("category_name") for record in records}
    class_ids = {as_text(key): as_text(name) for key, name in named.items() if name is not None}
    labels = _labels(path, records, images, class_ids)
    return replace(labels, kind="oriented") if any("poly" in record for record in records) else labels


def _image(path: Path, entry: Record) -> ImageRef:
    size = fields.to_size(entry.get("width"), entry.get("height"))
    name = entry.get("file_name") or entry.get("filename") or entry["file_name"]
    gsd = entry.get("gsd")
    stated = gsd if isinstance(gsd, int | float) and gsd > 0 else None
    return ImageRef(as_text(name), path.parent, size, stated, as_text(entry["id"]))


def _boxes(path: Path, records: list[Record]) -> Array:
    """Return each record's bbox as an (N, 4) array of x, y, width, height, with NaN where it has none."""
    boxes = [record.get("bbox") or _NO_BOX for record in records]
    if invalid := next((box for box in boxes if not isinstance(box, list) or len(box) != 4), None):
        if isinstance(invalid, list) and len(invalid) == 5:
            raise LabelError(
                f"{path}: the bbox {invalid} has a fifth number. If that is an angle, tools disagree on its "
                "unit and pivot: give the four corners as the segmentation, and pass --boxes oriented."
            )
        raise ValueError(f"the bbox {invalid} is not [x, y, width, height]")
    if any(record.get("bbox_mode", 1) != 1 for record in records):
        raise LabelError(f"{path} has a bbox_mode other than 1. Write each bbox as x, y, width, height.")
    return np.array(boxes, np.float64).reshape(-1, 4)


def _labels(path: Path, records: list[Record], images: list[ImageRef], class_ids: dict[str, str]) -> Labels:
    """Make a label of each annotation or result. `image_of` is past the end of `images` for an unknown id."""

    def column(name: str, default: float) -> Array:
        values = np.array([record.get(name) for record in records], np.float64)
        return np.where(np.isnan(values), default, values)

    bounds = _boxes(path, records)
    bounds[:, 2:] += bounds[:, :2]
    outlines = _outlines(records)
    boxless = np.isnan(bounds).all(axis=1)
    bounds[boxless] = shapely.bounds(outlines[boxless])
    shapeless = np.flatnonzero(np.isnan(bounds).all(axis=1))
    if any(isinstance(records[row].get("segmentation"), dict) for row in shapeless):
        raise LabelError(f"{path} has run-length masks with no bbox, which skyspeck doesn't read. Add boxes.")
    if records and len(shapeless) == len(records):
        given = ", ".join(records[0])[:80]
        raise unreadable_error(path, len(records), f"they have {given}, but no box. Give a bbox or a polygon")
    corners, rotated = _rotated(path, records, bounds, outlines)
    classes, keys = factorize_text([record.get("category_id") for record in records], class_ids)
    image_of, _ = factorize_text([record["image_id"] for record in records], [ref.id for ref in images])
    labels = replace(
        Labels(path, corners, classes, keys, images, image_of, "oriented" if rotated else "upright"),
        scores=column("score", 1),
        difficult=(column("difficult", 0) != 0) | (column("ignore", 0) > column("iscrowd", 0)),
        crowd=column("iscrowd", 0) != 0,
        outlines=outlines,
        areas=column("area", np.nan),
        ids=NO_ID if (ids := fields.to_ids([record.get("id", "nan") for record in records])) is None else ids,
        attributes=_rejected_field(records),
        class_ids=class_ids,
    )
    return labels.renamed([class_ids.get(key, key) or DEFAULT_CLASS for key in keys])


def _rejected_field(records: list[Record]) -> dict[str, Array]:
    """Return the (N,) column `rejected`, if it is true in any record or in its `attributes`, as in CVAT."""
    nested = [entry if isinstance(entry := record.get("attributes"), dict) else {} for record in records]
    flags = np.zeros(len(records), bool)
    for entries in (records, nested):
        for key in set(chain.from_iterable(entries)):
            if fields.normalise(key) == REJECTED:
                flags |= fields.to_flags([as_text(entry.get(key)) for entry in entries])
    return {REJECTED: flags.astype(object)} if flags.any() else {}


def _rotated(path: Path, records: list[Record], bounds: Array, outlines: Array) -> tuple[Array, bool]:
    """Return (N, 4, 2) corners after CVAT's `rotation`, in degrees, and whether any has it.

    An outline that only repeats the unrotated box is removed from `outlines`. Any other outline is kept.
    """
    corners, boxes = upright_corners(bounds), box_ops.from_bounds(bounds)
    outlined = shapely.area(outlines) < 0.99 * boxes[:, 2] * boxes[:, 3]
    for key in ("rotation", "angle", "theta"):
        if any(record.get(key) and not own for record, own in zip(records, outlined.tolist(), strict=True)):
            raise LabelError(
                f"{path} gives its boxes the key '{key}', and tools disagree on its unit and pivot. "
                "Give the four corners as the segmentation, and pass --boxes oriented."
            )
    attributes = (record.get("attributes") for record in records)
    degrees = [entry.get("rotation") or 0 if isinstance(entry, dict) else 0 for entry in attributes]
    boxes[:, 4] = np.radians(np.array(degrees, np.float64) % 360)
    rotate = (boxes[:, 4] != 0) & ~outlined
    corners[rotate], outlines[rotate] = box_ops.corners(boxes[rotate]), None
    return corners, bool(boxes[:, 4].any())


def _outlines(records: list[Record]) -> Array:
    """Return (N,) polygons, from nested lists as in COCO, or flat ones. A run-length mask gives None."""
    rings, owners = [], []
    for number, record in enumerate(records):
        parts = record.get("segmentation") or record.get("poly")
        if isinstance(parts, list):
            for ring in parts if isinstance(parts[0], list) else [parts]:
                if len(ring) >= 6 and len(ring) % 2 == 0:
                    rings.append(ring)
                    owners.append(number)
    points = np.fromiter(chain.from_iterable(rings), np.float64).reshape(-1, 2)
    return outlines_from(points, [len(ring) // 2 for ring in rings], owners, len(records))


def write(path: Path, results: Results) -> None:
    """Write a dataset. An oriented box has its bounds as the bbox and its corners as the segmentation."""
    ids = results.coco_ids or _own_ids(results)
    images = [
        {"id": ids.images[scene.name], "file_name": scene.name, "width": scene.width, "height": scene.height}
        | ({"gsd": scene.gsd} if scene.gsd else {})
        | ({"found_gsd": scene.found_gsd} if scene.found_gsd else {})
        for scene in results.scenes
    ]
    categories = [{"id": ids.categories[name], "name": name} for name in results.names]
    header = _members({"info": {"boxes": results.kind}, "images": images, "categories": categories})
    write_json_list(path, "{" + header + ', "annotations": [', _records(results, ids, standalone=False), "]}")


def write_results(path: Path, results: Results) -> None:
    """Write a list of results. Ids mean something only beside one dataset, so records carry names too."""
    write_json_list(path, "[", _records(results, results.coco_ids or _own_ids(results), standalone=True), "]")


def _own_ids(results: Results) -> CocoIds:
    """Make ids where no COCO labels give any: classes count from 1, and an image's id is a checksum.

    The checksum covers the file's name and the classes. So results match any of our own files with the same
    classes, whatever images it lists, and pycocotools refuses them against a file with other ids.
    """
    files = [relative_path(scene.name).name for scene in results.scenes]
    uses, classes = Counter(files), zlib.crc32(ascii(results.names).encode())
    names: dict[int, str] = {}
    for file, name in sorted(zip(files, (scene.name for scene in results.scenes), strict=True)):
        number = zlib.crc32(ascii(file if uses[file] == 1 else name).encode(), classes)
        # Some tools hold ids in 32 signed bits.
        while (key := _MIN_IMAGE_ID + number % (2**31 - _MIN_IMAGE_ID)) in names:
            number += 1
        names[key] = name
    return CocoIds(
        {name: key for key, name in names.items()}, {name: key for key, name in enumerate(results.names, 1)}
    )


def _records(results: Results, ids: CocoIds, standalone: bool) -> Iterable[str]:
    """Yield batches of JSON records. `standalone` ones always have a score and name their image and class."""
    classes = [
        _members({"category_id": ids.categories[name]} | ({"category_name": name} if standalone else {}))
        for name in results.names
    ]
    for scene, objects in results.batches():
        image = {"image_id": ids.images[scene.name]} | ({"file_name": scene.name} if standalone else {})
        template = ",\n{" + escape_percent(_members(image))
        template += ',"id":%d,%s,"bbox":[%.3f,%.3f,%.3f,%.3f],"area":%.3f,"iscrowd":%d'
        # An oriented detection's bbox is scored against upright labels, which end at the image's edge.
        may_overhang = results.scored and objects.kind == "oriented"
        boxed = objects.clipped(scene.width, scene.height) if may_overhang else objects
        start, end = np.hsplit(boxed.bounds, 2)
        areas = np.where(np.isnan(objects.areas), objects.boxes[:, 2] * objects.boxes[:, 3], objects.areas)
        columns = [objects.ids, by_class(classes, objects), start, end - start, areas, objects.crowd]
        if results.scored or standalone:
            template += ',"score":%.6f'
            columns.append(objects.scores)
        if results.has_difficult:
            template += ',"difficult":%d'
            columns.append(objects.difficult)
        if results.has_outlines or objects.kind == "oriented":
            template += ',"segmentation":%s'
            columns.append(_segmentations(objects))
        yield format_rows(template + "}", *columns)


def _members(record: Record) -> str:
    """Return a JSON object's text without its braces."""
    return json.dumps(record, ensure_ascii=False, separators=(",", ":"))[1:-1]


def _segmentations(objects: Objects) -> Array:
    """Return the (N,) JSON texts of each object's outline, or else of its box's corners."""
    corners = box_ops.corners(objects.boxes).reshape(-1, 8)
    texts = np.array(format_rows("[[" + ",".join(["%.3f"] * 8) + "]]\n", corners).split(), dtype=object)
    for row in np.flatnonzero(objects.has_outline):
        rings = shapely.get_exterior_ring(shapely.get_parts(objects.outlines[row]))
        texts[row] = json.dumps(
            [shapely.get_coordinates(ring)[:-1].round(3).ravel().tolist() for ring in rings]
        )
    return texts
