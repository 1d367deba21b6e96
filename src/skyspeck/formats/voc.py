"""Pascal VOC: an XML file for each image. `robndbox` comes in DIOR-R's dialect and in roLabelImg's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from xml.parsers import expat
from xml.sax.saxutils import escape

import numpy as np

from skyspeck.core import geometry
from skyspeck.core.errors import LabelError
from skyspeck.formats import fields
from skyspeck.formats.labels import ImageRef, Labels, encode_names, label_paths, ref_to, upright_corners
from skyspeck.formats.results import Results, fill, per_object
from skyspeck.formats.text import MAX_DEPTH, read_bytes, too_deep

Entry = dict[str, str]

_BOUNDS = ("xmin", "ymin", "xmax", "ymax")
_TURNED = ("cx", "cy", "w", "h", "angle")
_CORNERS = tuple(
    f"{axis}_{corner}" for corner in ("left_top", "right_top", "right_bottom", "left_bottom") for axis in "xy"
)
_NUMBERED = [tuple(f"{axis}{n + first}" for n in range(4) for axis in "xy") for first in (0, 1)]


def read(paths: Sequence[Path]) -> Labels:
    """The file's own name tells its image: `filename` and `path` are too often stale."""
    images: list[ImageRef] = []
    entries: list[Entry] = []
    parts, counts, oriented = [np.empty((0, 4, 2))], [], False
    for path in paths:
        size, objects = _parse(path)
        images.append(ref_to(path, size=_size(size)))
        if objects:
            corners, turned = _corners(path, objects)
            parts.append(corners)
            oriented |= turned
        entries += objects
        counts.append(len(objects))
    source = paths[0] if len(paths) == 1 else paths[0].parent
    classes, names = encode_names([entry.get("name") for entry in entries])
    scores = [entry.get("score") or entry.get("confidence") or 1 for entry in entries]
    return Labels(
        source,
        np.concatenate(parts),
        classes,
        names,
        images,
        np.repeat(np.arange(len(paths)), counts),
        "oriented" if oriented else "upright",
        scores=fields.to_numbers(source, "score", scores),
        difficult=[
            entry.get("difficult", "").strip().lower() in ("1", "2", "true", "yes") for entry in entries
        ],
    )


def _parse(path: Path) -> tuple[Entry, list[Entry]]:
    """The text of the elements inside `size`, and inside each `object`, by tag."""
    content = read_bytes(path).lstrip()
    size: Entry = {}
    objects: list[Entry] = []
    stack: list[str] = []
    text: list[str] = []

    def start(tag: str, _: Any) -> None:
        stack.append(tag.rpartition(":")[2].lower())
        text.clear()
        if len(stack) > MAX_DEPTH:
            raise too_deep(path)
        if stack[0] != "annotation":
            raise LabelError(
                f"{path} is XML, but starts with <{tag}>, not VOC's <annotation>. Export it as VOC."
            )
        if len(stack) == 2 and stack[1] == "object":
            objects.append({})

    def end(_: str) -> None:
        tag = stack.pop()
        if len(stack) > 1 and stack[1] == "object":
            # A `part` or an `attribute` has a name, and may have a box, of its own.
            if len(stack) == 2 or (len(stack) == 3 and stack[2] in ("bndbox", "robndbox", "polygon")):
                objects[-1][tag] = "".join(text)
        elif len(stack) == 2 and stack[1] == "size":
            size[tag] = "".join(text)

    def refuse_entity(*_: Any) -> None:
        raise LabelError(f"{path} declares XML entities, which can expand without bound. Remove its DOCTYPE.")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler, parser.EntityDeclHandler = text.append, refuse_entity
    try:
        if content:
            parser.Parse(content, True)
    except (expat.ExpatError, LookupError, ValueError) as error:
        raise LabelError(f"{path} is not valid XML: {error}. Mend it, or save it as UTF-8.") from error
    return size, objects


def _size(entry: Entry) -> tuple[int, int] | None:
    try:
        width, height = int(float(entry["width"])), int(float(entry["height"]))
    except (KeyError, OverflowError, ValueError):
        return None
    return (width, height) if width > 0 and height > 0 else None


def _corners(path: Path, objects: list[Entry]) -> tuple[geometry.Array, bool]:
    """Each object's corners, NaN if it has no box, and whether any is oriented."""
    corners, oriented = np.full((len(objects), 4, 2), np.nan), False
    for tags in (_BOUNDS, *_NUMBERED, _TURNED, _CORNERS):
        rows = [row for row, entry in enumerate(objects) if tags[0] in entry and tags[-1] in entry]
        if not rows:
            continue
        texts = [objects[row].get(tag) for row in rows for tag in tags]
        values = fields.to_numbers(path, "of a box", texts).reshape(len(rows), -1)
        oriented |= tags is not _BOUNDS
        if tags is _BOUNDS:
            corners[rows] = upright_corners(values)
        else:
            corners[rows] = geometry.corners(values) if tags is _TURNED else values.reshape(-1, 4, 2)
    return corners, oriented


def write(folder: Path, results: Results) -> None:
    """An oriented box is written in roLabelImg's dialect, with its bounds for tools that know only those."""
    template = "  <object>\n    <name>%s</name>\n    <difficult>%d</difficult>\n" + _element(
        "bndbox", _BOUNDS
    )
    template += _element("robndbox", _TURNED) if results.kind == "oriented" else ""
    template += "    <score>%.6f</score>\n" if results.scored else ""
    paths = label_paths(folder / "Annotations", results.scenes, ".xml")
    for path, (scene, objects) in zip(paths, results, strict=True):
        columns = [
            per_object(map(escape, objects.names), objects),
            objects.difficult,
            objects.bounds.round(3),
        ]
        columns += [objects.boxes.round(6)] if results.kind == "oriented" else []
        columns += [objects.scores] if results.scored else []
        path.write_text(
            f"<annotation>\n  <filename>{escape(scene.name)}</filename>\n  <size><width>{scene.width}</width>"
            f"<height>{scene.height}</height><depth>{scene.bands}</depth></size>\n"
            + fill(template + "  </object>\n", *columns)
            + "</annotation>\n",
            "utf-8",
        )


def _element(name: str, tags: Sequence[str]) -> str:
    return f"    <{name}>{''.join(f'<{tag}>%.12g</{tag}>' for tag in tags)}</{name}>\n"
