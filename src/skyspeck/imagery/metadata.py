"""When an image was taken, from where, and which way up."""

import re
from collections.abc import Mapping
from datetime import datetime
from pathlib import PurePosixPath
from typing import Any

from skyspeck.core.scene_info import SceneInfo

_ACQUISITION_TAGS = (
    "ACQUISITIONDATETIME",
    "ACQUISITION_DATETIME",
    "ACQUISITION_DATE",
    "ACQUISITIONDATE",
    "DATE_ACQUIRED",
    "ACQUIRED",
    "SENSING_TIME",
    "DATETIME",
    "DATE",
    "EXIF_DATETIMEORIGINAL",
    "EXIF_DATETIMEDIGITIZED",
)
_DAY = r"((?:19[3-9]|20[0-9])\d)([-:_/]?)(\d\d)\2(\d\d)"
_MOMENT = re.compile(rf"\s*{_DAY}(?:[T ]?(\d\d):?(\d\d):?(\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d)?)?")
_DAY_IN_NAME = re.compile(rf"(?<![0-9]){_DAY}(?=\D|$|\d{{6}}(?:\D|$))")


def read_tags(dataset: Any) -> dict[str, str]:
    """A rasterio dataset's tags, with upper-case keys."""
    domains = (None, "EXIF", "IMAGERY") if dataset.driver == "GTiff" else (None,)
    return {key.upper(): value for domain in domains for key, value in dataset.tags(ns=domain).items()}


def tags_for(info: SceneInfo) -> dict[str, str]:
    """The tags from which a scene's date and camera position are read back."""
    tags = {"ACQUISITION_DATE": info.date} if info.date else {}
    for axis, signs, degrees in zip(("Longitude", "Latitude"), ("EW", "NS"), info.camera or (), strict=False):
        minutes, seconds = divmod(abs(degrees) * 3600, 60)
        tags[f"EXIF_GPS{axis}"] = f"({minutes // 60:.0f}) ({minutes % 60:.0f}) ({seconds:.5f})"
        tags[f"EXIF_GPS{axis}Ref"] = signs[bool(degrees < 0)]
    return tags


def acquisition_date(tags: Mapping[str, str], file_name: str) -> str | None:
    """ISO 8601 from a tag of acquisition, else the day in the file's name, else the day it was made."""
    for key in _ACQUISITION_TAGS:
        if moment := _iso(_MOMENT.match(tags.get(key, ""))):
            return moment
    for match in _DAY_IN_NAME.finditer(PurePosixPath(file_name).stem):
        if day := _iso(match):
            return day
    # The tiles of one acquisition are written moments apart, so only the day can be trusted.
    made = _iso(_MOMENT.match(tags.get("TIFFTAG_DATETIME") or tags.get("EXIF_DATETIME", "")))
    return made and made[:10]


def _iso(match: re.Match[str] | None) -> str | None:
    if match is None:
        return None
    year, _, month, day, *time = match.groups()
    text = f"{year}-{month}-{day}"
    if time and time[0]:
        text += f"T{time[0]}:{time[1]}:{time[2]}{time[3] or ''}"
    try:
        datetime.fromisoformat(text)
    except ValueError:
        return None
    return text


def camera_position(tags: Mapping[str, str]) -> tuple[float, float] | None:
    """Longitude and latitude from EXIF. Cameras with no fix write zeros."""
    lon, lat = _degrees(tags, "EXIF_GPSLONGITUDE"), _degrees(tags, "EXIF_GPSLATITUDE")
    if lon is None or lat is None or abs(lon) > 180 or abs(lat) > 90 or lon == lat == 0:
        return None
    return lon, lat


def _degrees(tags: Mapping[str, str], key: str) -> float | None:
    """GDAL gives degrees, minutes and seconds as `(51) (30) (2.5)`."""
    parts = re.findall(r"\((\d+(?:\.\d*)?(?:e-?\d+)?)\)", tags.get(key, ""))
    if not parts:
        return None
    sign = -1 if tags.get(f"{key}REF", "").strip().upper() in ("S", "W") else 1
    return sign * sum(float(part) / 60**place for place, part in enumerate(parts[:3]))


def exif_orientation(tags: Mapping[str, str]) -> int:
    """From 1, as stored, to 8."""
    text = tags.get("EXIF_ORIENTATION", "").strip()
    return int(text) if text in tuple("12345678") else 1
