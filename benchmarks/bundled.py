"""Score the bundled models on real imagery that they never trained on.

python -m benchmarks bundled DATA
python -m benchmarks bundled DATA --vehicles OLD --only vehicles

DATA holds dota, cowc, nwpu, geotiffs/car_park.tif, trees-2020/val and trees-2016. Every figure is at the
model's own threshold. DOTA's P0706 is left out, since its cars have no labels.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import shapely

import skyspeck
from benchmarks import timing

Row = tuple[str, str]

COWC_GSD, COWC_RADIUS = 0.15, 10
TREE_RADIUS = 10
"""6 m, in pixels of 0.6 m."""
RIVER = shapely.from_wkt(
    "MULTIPOLYGON (((60 880, 400 670, 950 370, 1180 570, 1560 1170, 960 1580, 840 1540, 770 1400, 560 1240,"
    "450 1110, 240 1040, 170 910, 60 880)),"
    "((1040 1850, 1720 1380, 2048 1790, 2048 2048, 1200 2048, 1060 1940, 1040 1850)))"
)
"""The water on both sides of the bridge in car_park.tif, in its pixels."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("--vehicles", default="vehicles", help="a model to score in its place")
    parser.add_argument("--trees", default="trees", help="likewise")
    parser.add_argument("--only", choices=["vehicles", "trees"])


def run(options: argparse.Namespace) -> None:
    timing.print_header("Data", "Figures", text_columns=2)
    groups = {"vehicles": (on_vehicles, on_ships), "trees": (on_trees,)}
    with skyspeck.Events(on_note=lambda _: None, on_progress=lambda *_: None):
        for name in [options.only] if options.only else groups:
            model = skyspeck.load(getattr(options, name))
            for measure in groups[name]:
                for row in measure(options.data, model):
                    timing.print_row(*row)


def described(summary: dict) -> str:
    """Return an evaluation's main figures as text."""
    f1, precision, recall = (summary[key] for key in ("f1", "precision", "recall"))
    return f"{100 * summary['ap50']:.1f} AP50, F1 {f1:.3f}, precision {precision:.3f}, recall {recall:.3f}"


def score_dota(data: Path, model: skyspeck.Model, boxes: str) -> dict:
    """Score DOTA's small and large vehicles as one class, with its labels as that kind of box."""
    with tempfile.TemporaryDirectory() as scratch:
        for file in (data / "dota").glob("*/*"):
            if file.stem != "P0706":
                (folder := Path(scratch, file.parent.name)).mkdir(exist_ok=True)
                shutil.copy(file, folder)
        return skyspeck.evaluate(scratch, model=model, merge_classes="vehicle", boxes=boxes).summary()


def score_cowc(data: Path, model: skyspeck.Model, gsd: float | None) -> dict:
    """Score COWC's cars as points."""
    options = {"merge_classes": "vehicle", "gsd": gsd, "radius": COWC_RADIUS}
    return skyspeck.evaluate(data / "cowc", model=model, **options).summary()


def measure_car_park(data: Path, model: skyspeck.Model) -> tuple[int, int, float, float]:
    """Return the number of boxes, how many touch the river, and their median length and width in metres."""
    found = model.detect(data / "geotiffs" / "car_park.tif")
    width, length = np.median(np.sort(found.boxes[:, 2:4], axis=1), axis=0) * found.scene.gsd
    return len(found), shapely.intersects(RIVER, found.shapes()).sum(), length, width


def on_vehicles(data: Path, model: skyspeck.Model) -> Iterator[Row]:
    """Score the imagery that has vehicles in it."""
    for boxes in ("oriented", "upright"):
        yield f"DOTA, {boxes}", described(score_dota(data, model, boxes))
    for title, gsd in ((f"{COWC_GSD} m", COWC_GSD), ("resolution unstated", None)):
        yield f"COWC within {COWC_RADIUS} px, {title}", described(score_cowc(data, model, gsd))
    figures = measure_car_park(data, model)
    yield "car_park.tif", "{} found, {} on the river, median {:.2f} × {:.2f} m".format(*figures)


def on_ships(data: Path, model: skyspeck.Model) -> Iterator[Row]:
    """Count the detections on NWPU's validation images that hold a ship. Few of them show a vehicle."""
    coco = json.loads((data / "nwpu" / "val.json").read_text(encoding="utf-8"))
    (ship,) = (category["id"] for category in coco["categories"] if category["name"] == "ship")
    ids = {label["image_id"] for label in coco["annotations"] if label["category_id"] == ship}
    files = [data / "nwpu" / "images" / Path(i["file_name"]).name for i in coco["images"] if i["id"] in ids]
    together, alone = (
        sum(map(len, skyspeck.detect(files, model=model))),
        sum(len(model.detect(f)) for f in files),
    )
    yield f"NWPU, {len(files)} images with ships", f"{together} found in one run, {alone} one at a time"


def on_trees(data: Path, model: skyspeck.Model) -> Iterator[Row]:
    """Score trees as points, from four bands and from RGB, in two years and at a coarser resolution."""
    for folder in ("trees-2020/val", "trees-2016"):
        for title, bands in (("four bands", None), ("RGB", [1, 2, 3])):
            result = skyspeck.evaluate(
                data / folder, model=model, bands=bands, merge_classes="tree", radius=TREE_RADIUS,
                scales=[1 / 0.6], preset="clean",
            ).summary()  # fmt: skip
            yield (
                f"{folder} within 6 m, {title}",
                f"{described(result)}; F1 {result['scales'][-1]['f1']:.3f} at 1 m",
            )
