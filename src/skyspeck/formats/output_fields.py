"""The fields that CSV files and GIS layers have in common: date, camera, flags, attributes and id."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.formats.labels import as_text
from skyspeck.formats.results import Results
from skyspeck.geo.placement import is_placed
from skyspeck.geo.scene_info import SceneInfo

_NO_CAMERA = (None, None)


class OutputField(NamedTuple):
    """One column of an output. `get` returns an (N,) array, or one value for all of a scene's objects.

    Text has the dtype object, and flags int32.
    """

    name: str
    dtype: DTypeLike
    get: Callable[[SceneInfo, Objects], Any]

    def column(self, scene: SceneInfo, objects: Objects) -> Array:
        """Return the (N,) values. A missing number is NaN, and a missing text None."""
        return np.full(len(objects), np.asarray(self.get(scene, objects), self.dtype))


def common_fields(results: Results, taken: Iterable[str], max_name_bytes: int = 255) -> list[OutputField]:
    """Return the fields that follow a format's own, with `id` last. Those that no object needs are left out.

    An attribute is renamed if its name is among `taken` or the other fields, too long, or unprintable.
    """
    fields = []
    if any(scene.date for scene in results.scenes):
        fields.append(OutputField("date", object, lambda scene, _: scene.date))
    if any(scene.camera for scene in results.scenes):
        fields.append(OutputField("camera_lon", float, lambda scene, _: (scene.camera or _NO_CAMERA)[0]))
        fields.append(OutputField("camera_lat", float, lambda scene, _: (scene.camera or _NO_CAMERA)[1]))
    if any(map(is_placed, results.scenes)):
        fields.append(OutputField("placement", object, lambda s, _: "approximate" if is_placed(s) else None))
    if any(scene.found_gsd for scene in results.scenes):
        fields.append(OutputField("found_gsd", float, lambda scene, _: scene.found_gsd))
    if results.has_difficult:
        fields.append(OutputField("difficult", np.int32, lambda _, objects: objects.difficult))
    if results.has_crowd:
        fields.append(OutputField("iscrowd", np.int32, lambda _, objects: objects.crowd))
    used, written = {"id", *taken, *(field.name for field in fields)}, []
    for name, dtype in results.attribute_dtypes.items():
        written.append(_unused_name(re.sub(r"[\0-\x1f]", "_", as_text(name)), used, max_name_bytes))
        used.add(written[-1].casefold())
        fields.append(OutputField(written[-1], dtype, partial(_attribute, name, dtype)))
    results.report_renamed(results.attribute_dtypes, written)
    return [*fields, OutputField("id", np.int64, lambda _, objects: objects.ids)]


def _unused_name(name: str, used: set[str], max_bytes: int) -> str:
    """Return `name`, cut to `max_bytes`, with _1, _2, ... after it if `used` has it in lower case."""
    suffixes = ("", *(f"_{number}" for number in range(1, len(used) + 1)))
    names = (name.encode()[: max_bytes - len(end)].decode(errors="ignore").rstrip() + end for end in suffixes)
    return next(each for each in names if each and each.casefold() not in used)


def _attribute(name: str, dtype: DTypeLike, _: SceneInfo, objects: Objects) -> Array:
    values = objects.attributes.get(name, np.full(len(objects), None))
    if dtype != np.object_:
        return values.astype(dtype)
    return np.array([as_text(value) or None for value in values.tolist()], object)
