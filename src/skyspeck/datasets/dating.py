"""Keeping one day's labels off another day's images.

`rows` and `numbers` give pairs of a label and an image that it lies on.
"""

import re
from itertools import pairwise

import numpy as np

from skyspeck.core.errors import LabelError
from skyspeck.core.geometry import Array
from skyspeck.core.scene_info import SceneInfo
from skyspeck.formats.labels import Labels, encode

Scenes = dict[int, SceneInfo]

_DAY = re.compile(r"(\d{4})(?:[-/.:]?(\d\d)(?:[-/.:]?(\d\d))?)?(?:$|[T _Z+])")


def of_same_date(labels: Labels, scenes: Scenes, rows: Array, numbers: Array) -> tuple[Array, Array]:
    own, images = _days(labels, scenes, rows, numbers)
    same = np.char.startswith(own, images) | np.char.startswith(images, own)
    if len(rows) and not same.any() and len(np.unique(rows)) == len(labels) > 1:
        raise LabelError(
            f"{labels.source} dates its labels {labels.dates[rows[0]]}, and {scenes[numbers[0]].name} "
            f"is of {scenes[numbers[0]].date}. Give images of that date, or rename the date field."
        )
    return rows[same], numbers[same]


def check_dates(labels: Labels, scenes: Scenes, rows: Array, numbers: Array) -> None:
    """Refuse to put one day's objects on another day's image."""
    own, images = _days(labels, scenes, rows, numbers)
    order = np.lexsort([images, rows])
    first, second = order[:-1], order[1:]
    twice = rows[first] == rows[second]
    clash = twice & ~np.char.startswith(images[second], images[first])
    if clash.any():
        one, other = (scenes[numbers[pairs[clash.argmax()]]] for pairs in (first, second))
        raise LabelError(
            f"{labels.source} lies over images of several dates, such as {one.name} ({one.date}) and "
            f"{other.name} ({other.date}), and doesn't say which its labels were drawn on.\n"
            "Fill in a field 'image', or 'date' as 2024-05-17, or give one date's images with --images."
        )
    dated = (images == "") & (own != "")
    pairs = sorted(set(zip(numbers[dated].tolist(), own[dated].tolist(), strict=True)))
    for (number, day), (following, other_day) in pairwise(pairs):
        if number == following and not other_day.startswith(day):
            raise LabelError(
                f"{labels.source} has labels of several dates on {scenes[number].name}, which has none.\n"
                "Add a field 'image', put the date in the image's name, or rename the date field."
            )
    if (twice & (images[first] == "")).any():
        labels.remarks.append(
            f"Some labels in {labels.source.name} lie on several images of unknown date, and are put "
            "on each. If those were taken at different times, add a field 'image'."
        )


def _day(text: str | None) -> str:
    """A date as far as it is known, up to its day: '2024', '202405' or '20240517'. '' if it is not."""
    found = _DAY.match(text or "")
    return "".join(found.groups("")) if found else ""


def _days(labels: Labels, scenes: Scenes, rows: Array, numbers: Array) -> tuple[Array, Array]:
    """The day of the label, and that of the image, in each pair."""
    codes, texts = encode(labels.dates.tolist())
    images, image_of = np.unique(numbers, return_inverse=True)
    of_images = np.array([*(_day(scenes[number].date) for number in images.tolist()), ""])
    return np.array([*map(_day, texts), ""])[codes][rows], of_images[image_of]
