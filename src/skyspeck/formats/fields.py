"""Reading a table's or a layer's fields: which are the class, image, score, date, flags and id."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import LabelError
from skyspeck.core.grouping import group_by_key
from skyspeck.core.objects import NO_ID
from skyspeck.formats.labels import DEFAULT_CLASS, ImageRef, Labels, as_text, encode_names, factorize_text
from skyspeck.formats.text.parsing import unreadable_error

Columns = Mapping[str, Sequence[Any]]

# Each of these lists the usual names of one field, as `normalise` gives them, in order of preference.
IMAGE = (
    "image imagepath imagename imagefile imagefilename filename filepath file imageid imgpath imgname imgid "
    "img scene sceneid scenename raster path"
)
_CLASS = (
    "class classname label labelname category categoryname classes labels cls classid categoryid labelid "
    "classvalue typeid"
)
# These often hold something else, so they count only where every row has a value.
_SPECIES = "species speciesname commonname scientificname"
_MAYBE_CLASS = f"{_SPECIES} type objecttype kind name"
_SCORE = "score scores confidence confidencescore conf prob probability"
IMAGE_DATE = "acquisitiondate acqdate acquired imagedate"
_DATE = f"date datetime {IMAGE_DATE} timestamp"
_FLAGS = {"difficult": "difficult ignore", "crowd": "iscrowd crowd"}
# Our writers compute these, so in our own files they are no attributes.
_COMPUTED = "lengthm widthm sizeof cameralon cameralat placement foundgsd"
_PHOTO = re.compile(r"(?i).*\.(jpe?g|heic)(\?.*)?")
# How phones, hand-held cameras and survey apps name their pictures.
_CAMERA_NAME = re.compile(r"(?i)(.*[/\\])?((IMG|DSC[FN]?|PXL|photo)[-_ ]?\d{3}|\d{13}\.)|https?://")
_MAX_ID = 10**15  # Some formats hold ids as floats.
_EMPTY = frozenset(["", "na", "n/a", "null", "<null>", "none", "-"])
_FALSE = _EMPTY | {"0", "0.0", "0,0", "false", "no", "n", "f", "nan"}
_FALSE |= {"falsch", "faux", "falso", "onwaar", "nein", "non", "nee"}  # Excel writes its own language.


@lru_cache(maxsize=1024)
def normalise(name: str) -> str:
    """Return a column's name without its letter case, spaces, punctuation or a unit in brackets."""
    name = re.sub(r"^(lat|long)_\d+_.*", r"\1", name.casefold())  # Epicollect adds the question to these
    return re.sub(r"\([^()]*\)|\[[^\[\]]*\]|[\W_]", "", name)


def matching(names: Iterable[str], wanted: str) -> list[str]:
    """Return those of `names` that normalise to a word of `wanted`, in the order of `wanted`."""
    by_key = {normalise(name): name for name in reversed(list(names))}
    return [by_key[word] for word in wanted.split() if word in by_key]


def to_numbers(path: Path, name: str, values: Sequence[Any]) -> Array:
    """Parse the column `name` as (N,) floats. Decimal commas are read, and an empty cell is NaN."""
    try:
        numbers = np.fromiter(map(float, values), np.float64, len(values))
    except (OverflowError, TypeError, ValueError):
        numbers = np.array([to_number(path, name, as_text(value)) for value in values], np.float64)
    return np.where(np.isinf(numbers), np.nan, numbers)


def to_number(path: Path, name: str, text: str) -> float:
    """Parse one cell as `to_numbers` does."""
    with suppress(ValueError):
        return float(text)
    if text.strip().casefold() in _EMPTY:
        return np.nan
    plain = re.sub(r"[\s']", "", text).replace("−", "-")
    try:
        return float(plain.removesuffix("%").replace(",", ".")) / (100 if plain.endswith("%") else 1)
    except ValueError as error:
        raise LabelError(f"{path}: '{text[:40]}' in the column {name} is not a number. Fix it.") from error


def to_size(width: Any, height: Any) -> tuple[int, int] | None:
    """Parse an image's stated size. Return None unless both parts are positive numbers."""
    try:
        size = int(float(width)), int(float(height))
    except (OverflowError, TypeError, ValueError):
        return None
    return size if min(size) > 0 else None


def to_flag(value: Any) -> bool:
    """Parse one cell as a boolean. Any value is true but an empty one, 0, "false" or "no"."""
    return as_text(value).casefold() not in _FALSE


def to_flags(values: Sequence[Any]) -> Array:
    """Parse a column as (N,) booleans, as `to_flag` does."""
    codes, texts = factorize_text(values)
    return np.array(list(map(to_flag, texts)), bool)[codes]


def to_ids(values: Sequence[Any]) -> Array | None:
    """Parse a column of whole numbers as (N,) ids, with `NO_ID` in empty cells. Return None for any other."""
    try:
        ids = np.fromiter(map(float, values), np.float64, len(values))
    except (OverflowError, TypeError, ValueError):
        texts = [as_text(value) for value in values]
        if not all(re.fullmatch(r"(\d+(\.0*)?)?", text) for text in texts):
            return None
        ids = np.array([float(text or "nan") for text in texts])
    known = ids[~np.isnan(ids)]
    whole = (known >= 0) & (known < _MAX_ID) & (known == np.floor(known))
    return np.nan_to_num(ids, nan=NO_ID).astype(np.int64) if whole.all() else None


def with_fields(
    labels: Labels, columns: Columns, class_field: str | None, spare: str | None = None
) -> Labels:
    """Give bare shapes the class, image, score, date, flags and id in their columns. The rest are attributes.

    Rows with no shape are dropped. One that names an image declares that image empty.

    Args:
        spare: The column to take classes from if none is named as a class.
    """
    for name in matching(columns, IMAGE):
        if not _are_ours(columns) and _are_field_photos(labels, columns[name]):
            columns = {f"field_{key}" if key == name else key: column for key, column in columns.items()}
    labels, used = _with_known_fields(labels, columns)
    has_shape = labels.finite
    declares_empty = np.isnan(labels.corners).all(axis=(1, 2)) & (labels.image_of >= 0)
    labels.dropped["no usable shape"] += (unusable := int((~has_shape & ~declares_empty).sum()))
    if unusable and not has_shape.any():
        raise unreadable_error(
            labels.source, unusable, "they have no point, box or polygon. Fill in their coordinates"
        )
    if not has_shape.all():
        labels, columns = labels[has_shape], take_rows(columns, np.flatnonzero(has_shape).tolist())
    if not len(labels):
        return replace(labels, names=[])
    class_column = _class_column(labels, columns, class_field, spare)
    classes, names = (0, [DEFAULT_CLASS]) if class_column is None else encode_names(columns[class_column])
    _remark_on_spellings(labels, names)
    attributes = {
        name: np.fromiter(column, object, len(column))
        for name, column in columns.items()
        if name and name not in (class_column, *used) and any(map(as_text, column))
    }
    return replace(labels, classes=classes, names=names, attributes=attributes)


def _remark_on_spellings(labels: Labels, names: list[str]) -> None:
    """Point out classes that differ only as typing makes them, such as Oak and oak."""
    spellings = group_by_key(
        (unicodedata.normalize("NFKC", name).casefold().rstrip("."), name) for name in names
    )
    if alike := next((group for group in spellings if len(group) > 1), None):
        labels.remarks.append(
            f"{labels.source.name} has the classes {' and '.join(map(repr, alike))}. If they are one, "
            "correct them or pass --merge-classes."
        )


def take_rows(columns: Columns, rows: list[int]) -> Columns:
    """Return the given rows of every column."""
    return {name: [column[row] for row in rows] for name, column in columns.items()}


def _with_known_fields(labels: Labels, columns: Columns) -> tuple[Labels, list[str]]:
    """Return the labels with their image, score, date, flags and id, and the columns used up."""
    changes: dict[str, Any] = {}
    used = matching(columns, " ".join([*_FLAGS.values(), _COMPUTED if _are_ours(columns) else ""]))
    for name in matching(columns, IMAGE)[:1]:
        codes, texts = factorize_text(columns[name], [""])
        changes |= {"image_of": codes - 1, "images": [ImageRef(t, labels.source.parent) for t in texts[1:]]}
        used.append(name)
    for name in matching(columns, _SCORE)[:1]:
        if (scores := _scores(labels, name, columns[name])) is not None:
            changes["scores"] = scores
            used.append(name)
    for name in matching(columns, _DATE)[:1]:  # It stays an attribute too, as the image may have no date.
        codes, texts = factorize_text(columns[name])
        changes["dates"] = np.array([text or None for text in texts], object)[codes]
    for flag, wanted in _FLAGS.items():
        for name in matching(columns, wanted)[:1]:
            changes[flag] = to_flags(columns[name])
    for name in [name for name in columns if name.casefold() == "id"][:1]:
        if (ids := to_ids(columns[name])) is not None:
            changes["ids"] = ids
            used.append(name)
    return replace(labels, **changes), used


def _are_field_photos(labels: Labels, column: Sequence[Any]) -> bool:
    """Return whether a column names the photographs taken at a survey's points, which are not the imagery."""
    if labels.space != "map" or not len(labels) or np.nan_to_num(np.ptp(labels.corners, axis=1)).any():
        return False
    names = [text for text in map(as_text, column) if text.casefold() not in _EMPTY]
    points = labels.corners[labels.finite, 0]
    if not names or not len(points) or not (labels.crs or on_a_map(points, names_image=True)):
        return False
    if all(map(_CAMERA_NAME.match, names)) and not any(".tif" in name.lower() for name in names):
        return len(set(names)) > len(names) / 4 or all(name.startswith("http") for name in names)
    return all(map(_PHOTO.fullmatch, names)) and len(names) == len(set(names))


def on_a_map(points: Array, names_image: bool) -> bool:
    """Return whether (N, 2) points are too large for pixels, or too precise and close together.

    In a table that names images, pixels are likelier, and it takes more to rule them out.
    """
    centre = np.median(points, axis=0)
    precise = (points != points.round(3)).mean() > 0.5 and np.median(np.abs(points - centre)) < 0.5
    degrees = precise and np.abs(centre).max() > 1 and (np.abs(centre) <= [180, 90]).all()
    large = np.abs(centre).max() > (1e6 if names_image else 1e5)
    return bool(large or (degrees and (len(points) > 1 or not names_image)))


def _are_ours(columns: Columns) -> bool:
    """Return whether the fields start as those that skyspeck writes do."""
    return list(columns)[:3] == ["image", "class", "score"]


def _scores(labels: Labels, name: str, values: Sequence[Any]) -> Array | None:
    """Return (N,) scores from 0 to 1, or None for a column of words such as "high". An empty cell is 1."""
    try:
        scores = to_numbers(labels.source, name, values)
    except LabelError:
        if any(re.search(r"\d", as_text(value)) for value in values):
            raise
        return None
    if (scores > 10).sum() > (scores <= 10).sum() and np.nanmax(scores) <= 100:
        labels.remarks.append(f"The column {name} of {labels.source.name} is read as percentages.")
        scores = scores / 100
    if (invalid := (scores < 0) | (scores > 1 + 1e-6)).any():
        raise LabelError(
            f"{labels.source}: {scores[invalid][0]:g} in the column {name} is no score from 0 to 1. "
            "Correct it, or rename the column if it holds something else."
        )
    return np.nan_to_num(scores, nan=1.0)


def _class_column(labels: Labels, columns: Columns, class_field: str | None, spare: str | None) -> str | None:
    """Return the column that `class_field` names, or else the one most like a class, or None."""
    if class_field is not None:
        found = [class_field] if class_field in columns else matching(columns, normalise(class_field))
        if not found:
            raise LabelError(
                f"{labels.source} has no field {class_field}. "
                f"Pass --class-field one of: {', '.join(columns) or 'none, as it has no fields'}."
            )
        return found[0]
    if _are_ours(columns) and "id" in columns:
        return "class"  # An attribute must not take its place.

    def texts(name: str) -> set[str]:
        return {as_text(value) for value in set(columns[name])}

    # Epicollect puts a question's number before its name, and KoboToolbox its group.
    questions = {re.sub(r"^\d+_|.*/", "", name): name for name in columns}
    likely = [name for name in matching(columns, _CLASS) if any(texts(name))]
    asked = [questions[name] for name in matching(questions, f"{_CLASS} {_SPECIES}")]
    maybe = [name for name in dict.fromkeys(matching(columns, _MAYBE_CLASS) + asked) if all(texts(name))]
    if labels.space == "map" and len(labels) > 1:  # A name that seldom repeats is a feature's own.
        most = min(len(labels) - 1, max(20, len(labels) / 2))
        maybe = [name for name in maybe if normalise(name) != "name" or len(texts(name)) <= most]
    # A name in words is better than the id beside it.
    in_words = [name for name in likely if not all(text.isdigit() for text in texts(name) if text)]
    named = [name for name in maybe if likely and normalise(name) == "name"]
    if candidates := in_words + named + likely + maybe:
        return candidates[0]
    if spare:
        labels.remarks.append(
            f"Each label's class in {labels.source.name} is its {spare}. To change that, pass --class-field, "
            "or --merge-classes with one name."
        )
        return spare
    known = matching(columns, f"{IMAGE} {_DATE} rejected")
    words = [name for name in columns if isinstance(columns[name][0], str) and name not in known]
    if options := [name for name in words if 1 < len(texts(name)) <= min(50, len(labels) / 2)]:
        labels.remarks.append(
            f"No field of {labels.source.name} is named as a class, so all labels are '{DEFAULT_CLASS}'. "
            f"To tell them apart, pass --class-field one of: {', '.join(options[:12])}."
        )
    return None
