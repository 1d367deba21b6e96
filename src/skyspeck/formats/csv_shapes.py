"""The ways in which a table's columns spell a shape."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import shapely

from skyspeck.core import geometry
from skyspeck.core.errors import LabelError
from skyspeck.core.geometry import Array
from skyspeck.formats import fields
from skyspeck.formats.features import LONLAT
from skyspeck.formats.labels import Labels, from_shapes, outlines_from, upright_corners
from skyspeck.formats.text import NUMBER

_W, _H = "w boxwidth bboxwidth bboxw width", "h boxheight bboxheight bboxh height"
_CX, _CY = "cx xc xcenter xcentre centerx centrex", "cy yc ycenter ycentre centery centrey"
_LEFT, _TOP = "xmin minx left xleft xtl bboxxmin", "ymin miny top ytop ytl bboxymin"
_RIGHT, _BOTTOM = "xmax maxx right xright xbr bboxxmax", "ymax maxy bottom ybottom ybr bboxymax"
_ANGLE = "angle theta rotation anglerad angleradians angledeg angledegrees"
_ONE_CELL = (
    "polygonwktpix wkt geometry geom thegeom polygon polygonwkt bounds points coordinates bbox box shape"
)

# In order of preference. Each word list gives the usual names of one column.
_FORMS = [
    ("turned", [f"{_CX} x", f"{_CY} y", _W, _H, _ANGLE]),
    ("corners", [f"{axis}{number}" for number in (1, 2, 3, 4) for axis in "xy"]),
    ("corners", [f"{axis}{number}" for number in (0, 1, 2, 3) for axis in "xy"]),
    ("bounds", [_LEFT, _TOP, _RIGHT, _BOTTOM]),
    ("bounds", ["x0", "y0", "x1", "y1"]),
    ("bounds", ["x1", "y1", "x2", "y2"]),
    ("centre", [_CX, _CY, _W, _H]),
    ("cell", [_ONE_CELL]),
    ("corner", [f"{_LEFT} bboxx x1 x", f"{_TOP} bboxy y1 y", _W, _H]),
    ("point", [f"{_CX} x col column px pixelx easting", f"{_CY} y row py pixely northing"]),
    ("lonlat", ["lon lng long longitude", "lat latitude"]),
]
# A mark, @, that can't be parting thousands: by the digits around it, or since another mark came before.
_SURELY_DECIMAL = r"(?m)@(?:\d\d?|\d{4,}) *$|(?:\d{4}|^ *-?0|(?!@)[.,]\d{3})@\d+ *$"
_WKT = re.compile(r"(?i)\s*(?:SRID=(\d+);)?\s*(?=(?:MULTI)?(?:POLYGON|POINT)|LINESTRING|GEOMETRYCOLL)")


def names_a_shape(header: Sequence[str]) -> bool:
    return next(_forms(header), None) is not None


def _forms(header: Iterable[str]) -> Iterator[tuple[str, list[str]]]:
    header = list(header)
    for form, wanted in _FORMS:
        found = [fields.matching(header, words)[:1] for words in wanted]
        if all(found):
            yield form, [names[0] for names in found]


def read(path: Path, columns: dict[str, tuple[str, ...]], decimal_commas: bool) -> tuple[Labels, list[str]]:
    """Each row's shape, with NaN corners where it has none, and the columns that gave them."""
    forms = list(_forms(columns))
    form, names = forms[0]
    if form == "turned" and not np.nan_to_num(fields.to_numbers(path, names[4], columns[names[4]])).any():
        # Our own upright results have both, and a person who corrects one edits the bounds.
        form, names = next(entry for entry in [*forms[1:], ("centre", names[:4])] if entry[0] != "point")
    count = len(columns[names[0]])
    labels = Labels(path, np.empty((count, 4, 2)), 0, [], [], -1, "upright", "map")
    if form == "cell":
        _read_cells(labels, names[0], columns[names[0]])
        return labels, names
    cells = _without_thousands(path, [columns[name] for name in names], decimal_commas)
    values = np.column_stack([fields.to_numbers(path, *pair) for pair in zip(names, cells, strict=True)])
    if form == "bounds" and not any(entry[0] == "turned" for entry in forms):
        values[(values == 0).all(axis=1)] = np.nan  # DeepForest's way to declare an image empty
    if form == "turned":
        values[:, 4] = _radians(labels, names[4], values[:, 4])
    labels.corners = _corners(form, values)
    labels.kind = "oriented" if form in ("turned", "corners") else "upright"
    labels.crs = LONLAT if form == "lonlat" else None
    if any(entry[0] == "turned" for entry in forms) and "xmin" in columns and "score" in columns:
        labels.space = "pixels"  # our own columns
    return labels, [name for _, found in forms for name in found]


def _without_thousands(path: Path, columns: list[Sequence[str]], decimal_commas: bool) -> list[Sequence[str]]:
    """ "1,205" may be a thousand or one. A number that can be read only one way shows which, for all."""
    text = "\n".join("\n".join(column) for column in columns)
    if "," not in text:
        return columns
    comma, point = (re.search(_SURELY_DECIMAL.replace("@", mark), text) for mark in (",", r"\."))
    if not comma and not point and not (decimal_commas and text.count(",") > text.count("\n") / 2):
        example = next(cell for column in columns for cell in column if "," in cell)
        raise LabelError(
            f"{path}: the comma in '{example}' could mark thousands or decimals. "
            "Save the numbers without thousands separators, or with decimal points."
        )
    if comma and point:
        return columns
    marks = str.maketrans("", "", ",") if point else str.maketrans(",", ".", ".")
    return [[cell.translate(marks) for cell in column] for column in columns]


def _corners(form: str, values: Array) -> Array:
    first, second = values[:, :2], values[:, 2:4]
    if form == "turned":
        return geometry.corners(values)
    if form == "corners":
        return values.reshape(-1, 4, 2)
    if form == "centre":
        return upright_corners(np.hstack([first - second / 2, first + second / 2]))
    if form == "corner":
        return upright_corners(np.hstack([first, first + second]))
    return upright_corners(values if form == "bounds" else np.hstack([first, first]))


def _radians(labels: Labels, name: str, angles: Array) -> Array:
    angles = np.nan_to_num(angles)
    if "deg" in name.lower() or "°" in name:
        return np.radians(angles)
    if np.abs(angles).max() > 2 * np.pi + 1e-3:
        labels.remarks.append(
            f"The column {name} of {labels.source.name} passes 2π, so it is read as degrees."
        )
        return np.radians(angles)
    return angles


def _read_cells(labels: Labels, name: str, cells: Sequence[str]) -> None:
    """WKT, a point, a tuple of bounds, or a list of points."""
    labels.kind = None
    try:
        if found := _WKT.match(next((cell for cell in cells if cell.strip()), "")):
            labels.crs = f"EPSG:{found[1]}" if found[1] else None
            labels.corners, labels.outlines = from_shapes(_from_wkt(cells))
        else:
            _read_lists(labels, name, cells)
    except (ValueError, shapely.errors.GEOSException) as error:
        raise LabelError(f"{labels.source}: the column {name} can't be read: {error}. Mend it.") from error


def _from_wkt(cells: Sequence[str]) -> Array:
    if any(cell.upper().count("COLLECTION") > 1 for cell in cells):
        raise ValueError("a collection of shapes is nested in another")
    texts = [cell.rpartition(";")[2].strip() or None for cell in cells]
    return shapely.force_2d(shapely.from_wkt(np.array(texts, dtype=object), on_invalid="raise"))


def _read_lists(labels: Labels, name: str, cells: Sequence[str]) -> None:
    lists = [NUMBER.findall(cell) for cell in cells]
    sizes = np.array([len(numbers) for numbers in lists], np.int64)
    for cell, size in zip(cells, sizes.tolist(), strict=True):
        if size % 2 or (cell.strip(" []()") and not size):
            raise ValueError(f"'{cell[:60]}' is not bounds, a list of points or WKT")
    points = np.array([float(number) for numbers in lists for number in numbers]).reshape(-1, 2)
    sizes //= 2
    starts, corners = np.cumsum(sizes) - sizes, np.full((len(cells), 4, 2), np.nan)
    rings = sizes > 2
    if rings.any():
        owned = points[np.repeat(rings, sizes)]
        corners, labels.outlines = from_shapes(
            outlines_from(owned, sizes[rings], np.flatnonzero(rings), len(cells))
        )
    else:
        labels.kind = "upright"
    short = (sizes > 0) & ~rings
    bounds = np.hstack([points[starts[short]], points[starts[short] + sizes[short] - 1]])
    # `bbox` is COCO's word for a corner and a size, yet as often holds bounds. Bounds never run backwards.
    if (
        fields.key(name) in ("bbox", "box")
        and (bounds[:, 2:] < bounds[:, :2]).any(axis=1).sum() > len(bounds) / 10
    ):
        bounds[:, 2:] += bounds[:, :2]
        labels.remarks.append(f"The column {name} of {labels.source.name} is read as x, y, width, height.")
    corners[short] = upright_corners(bounds)
    labels.corners = corners
