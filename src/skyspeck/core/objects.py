"""Labels and detections alike, as columns of numpy arrays."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import Any, Literal, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError

Kind = Literal["upright", "oriented", "points"]

FEW_OBJECTS = 30
"""With fewer labels than this, a class's figures are rough, and its threshold is not fitted to them."""

NO_ID = -1

_COLUMNS = ("boxes", "classes", "scores", "difficult", "crowd", "outlines", "areas", "ids")


class ClassColumn(np.ndarray):
    """(N,) class indices that can also be compared with class names, by `==`, `!=`, `in` and `np.isin`."""

    names: tuple[str, ...] = ()

    def __array_finalize__(self, source: Any) -> None:
        self.names = getattr(source, "names", ())

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        # The results of arithmetic are not class indices.
        return array[()] if return_scalar else np.asarray(array)

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if func is np.isin and args[0] is self:
            wanted = args[1] if len(args) > 1 else kwargs.pop("test_elements")
            return np.isin(np.asarray(self), self._indices(wanted), *args[2:], **kwargs)
        return super().__array_function__(func, types, args, kwargs)

    def __eq__(self, other: Any) -> Any:
        return np.asarray(self) == self._indices(other)

    def __ne__(self, other: Any) -> Any:
        return np.asarray(self) != self._indices(other)

    def __contains__(self, other: Any) -> bool:
        return bool(np.any(self == other))

    def __repr__(self) -> str:
        return repr(np.asarray(self))

    def _indices(self, wanted: Any) -> Any:
        """Return `wanted` with any class names replaced by their indices."""
        values = np.asarray(list(wanted) if isinstance(wanted, Set) else wanted)
        if values.dtype.kind not in "UOT" or not all(isinstance(value, str) for value in values.flat):
            return values if isinstance(wanted, Set) else wanted
        if unknown := [str(name) for name in values.flat if name not in self.names]:
            raise SettingsError(f"There is no class {unknown[0]!r}. Use one of: {', '.join(self.names)}.")
        return np.reshape([self.names.index(name) for name in values.flat], values.shape)


class Objects:
    """The objects of one image. Index with a mask, indices or a slice: `found[found.scores > 0.5]`.

    Attributes:
        boxes: (N, 5) rows of `cx, cy, w, h, angle`, in pixels and radians, as `box_ops` defines them.
        classes: Indices into `names`. They compare with names too: `found[found.classes == "car"]`.
        names: The class names.
        kind: Whether the boxes are upright, oriented, or points of no size.
        scores: From 0 to 1. Labels have 1.
        difficult: Objects that training and scoring ignore.
        crowd: Regions that hold many objects, as COCO has them.
        outlines: The label's own shapely polygon in pixels, or None.
        areas: The area that the label states, or NaN.
        ids: Whole numbers that outputs keep, or `NO_ID` where none has been given yet.
        attributes: Any further (N,) columns, by name. Objects that lack one hold None there.
    """

    def __init__(
        self,
        boxes: ArrayLike,
        classes: ArrayLike,
        names: Sequence[str],
        kind: Kind = "upright",
        *,
        scores: ArrayLike = 1.0,
        difficult: ArrayLike = False,
        crowd: ArrayLike = False,
        outlines: Any = None,
        areas: ArrayLike = np.nan,
        ids: ArrayLike = NO_ID,
        attributes: Mapping[str, ArrayLike] | None = None,
    ) -> None:
        self.boxes: Array = np.asarray(boxes, dtype=np.float64).reshape(-1, 5)
        self.names = tuple(names)
        self.kind: Kind = kind
        self.classes = self._column(classes, np.int64)
        self.scores = self._column(scores, np.float64)
        self.difficult = self._column(difficult, np.bool_)
        self.crowd = self._column(crowd, np.bool_)
        self.outlines = self._column(outlines, np.object_)
        self.areas = self._column(areas, np.float64)
        self.ids = self._column(ids, np.int64)
        self.attributes = {
            name: self._column(values, np.object_) for name, values in (attributes or {}).items()
        }

    @property
    def classes(self) -> Array:
        column = vars(self)["classes"].view(ClassColumn)
        column.names = self.names
        return column

    @classes.setter
    def classes(self, values: Array) -> None:
        vars(self)["classes"] = np.asarray(values)

    def _column(self, values: Any, dtype: type) -> Array:
        column: Array = np.empty(len(self.boxes), dtype)
        column[:] = values
        return column

    @staticmethod
    def empty(names: Sequence[str], kind: Kind = "upright") -> "Objects":
        """Return a set with no objects."""
        return Objects(np.empty((0, 5)), 0, names, kind)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more sets of one kind. Classes are matched by name."""
        first = next(filter(len, parts), parts[0])
        if any(len(part) and part.kind != first.kind for part in parts):
            raise SettingsError("These objects are of different kinds. Make them one with as_kind() first.")
        names = parts[0].names
        if any(part.names != names for part in parts):
            names = tuple(dict.fromkeys(name for part in parts for name in part.names))
            parts = [part.with_names(names) for part in parts]
        columns = {key: np.concatenate([vars(part)[key] for part in parts]) for key in _COLUMNS}
        attributes = {
            name: np.concatenate([part.attributes.get(name, np.full(len(part), None)) for part in parts])
            for name in {name: None for part in parts for name in part.attributes}
        }
        return first._template(parts).replace(names=names, attributes=attributes, **columns)

    def _template(self, parts: Sequence[Self]) -> Self:
        """Return the object whose type and other attributes the concatenation of `parts` takes."""
        return self

    def __len__(self) -> int:
        return len(self.boxes)

    def __getitem__(self, rows: Any) -> Self:
        if isinstance(rows, int | np.integer):
            rows = [rows]
        attributes = {name: column[rows] for name, column in self.attributes.items()}
        return self.replace(attributes=attributes, **{key: vars(self)[key][rows] for key in _COLUMNS})

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} {self.kind} {self.counts()}>"

    def replace(self, **changes: Any) -> Self:
        """Return a shallow copy with some attributes changed."""
        other = object.__new__(type(self))  # `copy.copy` takes several times as long.
        vars(other).update(vars(self), **changes)
        return other

    @property
    def bounds(self) -> Array:
        """(N, 4) `xmin, ymin, xmax, ymax`, around the outline where an oriented label has one."""
        result = box_ops.bounds(self.boxes)
        if self.kind == "oriented" and (known := self.has_outline).any():
            result[known] = shapely.bounds(self.outlines[known])
        return result

    @property
    def has_outline(self) -> Array:
        """(N,) whether each object has its own polygon."""
        return shapely.is_geometry(self.outlines)

    @property
    def class_names(self) -> Array:
        """(N,) the name of each object's class."""
        return np.array(self.names, dtype=object)[self.classes]

    def counts(self) -> dict[str, int]:
        """Return the number of objects in each class, by name."""
        counts = np.bincount(self.classes, minlength=len(self.names))
        return dict(zip(self.names, counts.tolist(), strict=True))

    def shapes(self) -> Array:
        """Return (N,) shapely geometries: each object's point, its outline if it has one, or its box."""
        if self.kind == "points":
            return shapely.points(self.boxes[:, :2])
        result, bare = self.outlines.copy(), ~self.has_outline
        result[bare] = box_ops.polygons(self.boxes[bare])
        return result

    def with_names(self, names: Sequence[str]) -> Self:
        """Renumber the classes to follow `names`, and drop the objects of any other class."""
        index = {name: number for number, name in enumerate(names)}
        classes = np.array([index.get(name, -1) for name in self.names], dtype=np.int64)[self.classes]
        return self.replace(classes=classes, names=tuple(names))[classes >= 0]

    def as_kind(self, kind: Kind) -> Self:
        """Convert to points (the centres), upright boxes (the bounds) or oriented boxes.

        An oriented box is the smallest around the object's outline. An object with no outline keeps the box
        that it has, so an upright one stays at angle 0, and a point stays without a size.
        """
        if kind == self.kind:
            return self
        if kind == "points":
            boxes = box_ops.from_points(self.boxes[:, :2])
        elif kind == "upright":
            boxes = box_ops.from_bounds(self.bounds)
        else:
            boxes, known = self.boxes.copy(), self.has_outline
            boxes[known] = box_ops.from_outlines(self.outlines[known])
        return self.replace(boxes=boxes, kind=kind)

    def clipped(self, width: float, height: float) -> Self:
        """Return upright boxes: the objects' bounds, clipped to an image of this size."""
        bounds = np.clip(self.bounds, 0, [width, height, width, height])
        return self.replace(boxes=box_ops.from_bounds(bounds), kind="upright")

    def transformed(self, matrix: ArrayLike) -> Self:
        """Transform the objects by a 2×3 affine matrix.

        An upright box that is rotated is refitted around its outline, or else around its corners.
        """
        affine = np.asarray(matrix, dtype=np.float64).reshape(2, 3)
        outlines, known = self.outlines, self.has_outline
        if known.any():
            outlines = shapely.transform(outlines, lambda points: box_ops.apply_affine(affine, points))
        if self.kind == "oriented":
            boxes = box_ops.from_corners(box_ops.apply_affine(affine, box_ops.corners(self.boxes)))
        else:
            linear = np.abs(affine[:, :2])
            # Training gives each point a square, which must not grow as it rotates.
            if self.kind == "points":
                linear = np.diag(np.hypot(*linear.T))
            boxes = np.zeros_like(self.boxes)
            boxes[:, :2] = box_ops.apply_affine(affine, self.boxes[:, :2])
            boxes[:, 2:4] = self.boxes[:, 2:3] * linear[:, 0] + self.boxes[:, 3:4] * linear[:, 1]
            if self.kind == "upright" and known.any() and linear[0].min() > 1e-9:
                boxes[known] = box_ops.from_bounds(shapely.bounds(outlines[known]))
        growth = abs(affine[0, 0] * affine[1, 1] - affine[0, 1] * affine[1, 0])
        return self.replace(boxes=boxes, outlines=outlines, areas=self.areas * growth)

    def moved(self, dx: float = 0, dy: float = 0, scale: float | tuple[float, float] = 1) -> Self:
        """Scale the objects about the origin, by one factor or one for x and y, then shift them."""
        sx, sy = scale if isinstance(scale, tuple) else (scale, scale)
        return self.transformed([[sx, 0, dx], [0, sy, dy]])


def as_squares(points: Objects, side: float) -> Objects:
    """Give each point a square of this side, in pixels, so that points can overlap as boxes do."""
    boxes = points.boxes.copy()
    boxes[:, 2:4] = side
    return points.replace(boxes=boxes)


def class_key(name: str) -> str:
    """Normalise a class name for matching: ignore case, and treat spaces, hyphens and underscores alike."""
    return re.sub(r"[\s_-]+", " ", name.casefold()).strip()


def match_class_names(names: Iterable[str], known: Sequence[str]) -> list[str]:
    """Return each name as `known` spells it, or unchanged if it is not among them. An exact match wins."""
    spellings = {class_key(name): name for name in known}
    return [name if name in known else spellings.get(class_key(name), name) for name in names]
