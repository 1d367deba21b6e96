"""CSV: one object to a row."""

import re
from pathlib import Path

import numpy as np

from skyspeck.core.objects import Objects
from skyspeck.core.scene_info import SceneInfo
from skyspeck.formats.results import Results, fill, literal, per_object

_COLUMNS = ["image", "class", "score", "xmin", "ymin", "xmax", "ymax", "cx", "cy", "w", "h", "angle"]
# A spreadsheet runs a cell that starts so. An apostrophe before it keeps it text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def write(path: Path, results: Results) -> None:
    """Among labels, a row that holds only an image's name declares that image empty."""
    optional = {
        "lon,lat": any(scene.georeference for scene in results.scenes),
        "date": any(scene.date for scene in results.scenes),
        "camera_lon,camera_lat": any(scene.camera for scene in results.scenes),
        "difficult": results.has_difficult,
        "iscrowd": results.has_crowd,
    }
    extras = [name for name, known in optional.items() if known]
    header = ",".join(_COLUMNS + extras)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(header + "\n")
        for scene, objects in results.batches():
            file.write(_rows(scene, objects, extras))
        for scene, count in zip(results.scenes, results.counts, strict=True):
            if not count and not results.scored:
                file.write(cell(scene.name) + "," * header.count(",") + "\n")


def cell(text: str) -> str:
    """Text as a CSV cell that no spreadsheet takes for a formula."""
    if _FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",;\t\r\n]', text) else text


def _rows(scene: SceneInfo, objects: Objects, extras: list[str]) -> str:
    template = literal(cell(scene.name)) + ",%s,%.6f" + ",%.3f" * 8 + ",%.6f"
    columns = [per_object(map(cell, objects.names), objects), objects.scores, objects.bounds, objects.boxes]
    if "lon,lat" in extras:
        template += ",%.8f,%.8f" if scene.georeference else ",,"
        if scene.georeference:
            columns.append(scene.georeference.to_lonlat(objects.boxes[:, :2]))
    if "date" in extras:
        template += "," + literal(cell(scene.date or ""))
    if "camera_lon,camera_lat" in extras:
        template += ",{:.8f},{:.8f}".format(*scene.camera) if scene.camera else ",,"
    for name, flags in (("difficult", objects.difficult), ("iscrowd", objects.crowd)):
        if name in extras:
            template += ",%d"
            columns.append(flags.astype(np.int8))
    return fill(template + "\n", *columns)
