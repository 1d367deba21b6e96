"""Rebuild the bundled `vehicles` model: python tools/train_vehicles.py FRAMES TILES

FRAMES is jekhor/aerial-cars-dataset in YOLO layout, and TILES urban-tree-detection-data's training tiles.
The frames' vehicles are outlined by a segmentation model. They are learnt where they stand, and are also
pasted, with drawn ones, into rendered scenes whose ground is the frames and the tiles with no vehicles.

Beside skyspeck[train] it needs `pip install transformers`, and it downloads SAM 2.1 once.
"""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
import vehicle_scenes
from bundling import add_run_arguments, as_scene, bundle, read_pixels
from numpy.random import Generator
from outlines import outline_boxes
from sprites import SPRITE_GSD, Library, cut_out
from vehicle_scenes import Ground

import skyspeck
from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.core.options import LabelOptions
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.load.loader import load_dataset
from skyspeck.datasets.save import save_dataset
from skyspeck.detection.openvino import OpenVinoRuntime
from skyspeck.imagery.band_statistics import Bands
from skyspeck.imagery.degrade.chain import degrade_pixels
from skyspeck.models import store
from skyspeck.rendering.town import render_town
from skyspeck.training.supervision.supervised import Assessment
from skyspeck.training.validation import validate

GSD, CAR_METRES = 0.2, 4.5
NAMES = ("vehicle",)
HELD_OUT = "MunichStreet02"
"""One of the five places, on which the threshold is fitted."""
JUNCTION = re.compile("DJI-00760|DJI_0005|DJI_0013")
"""The place that half of the frames show. Each of them gets fewer copies."""
TOWNS = 16
SETTINGS = ["zoom=0.3", "hue=0.04", "saturation=0.5", "exposure=0.3", "contrast=0.3", "tint=0.15"]
SETTINGS += ["object_share=0.5", "working_scale=1", "crop=128", "pyramid=false", "refine=false"]
ABOUT = {
    "gsd_range": (0.05, 0.5),
    "finds_scale": True,
    "elongation": 2.5,  # A car is about 4.5 by 1.8 m.
    "description": (
        "Finds cars, vans, buses and lorries, as one class with oriented boxes, in daylight RGB imagery seen "
        "from straight above. It learnt from four real streets and from rendered scenes. It is a place to "
        "start: train on your own labels with --init vehicles."
    ),
    "known_failures": (
        "It misses some vehicles under trees, dark ones in deep shadow, and those blurred by motion.",
        "It takes some roof fittings and boats for vehicles, and ships and tanks at an unstated resolution.",
        "It is untested on snow, at night and in oblique views, and is not meant to find motorcycles.",
    ),
    "credits": (
        "Trained on jekhor/aerial-cars-dataset, with model-labelled outlines from SAM 2.1 (Apache-2.0), and "
        "on rendered scenes.",
        "The MOS frames are from the KIT AIS data set, CC BY 3.0.",
        "The DJI frames are by Yauhen Kharuzhy and the Minsk OpenStreetMap community, CC BY-SA.",
        "The rendered scenes' ground is also NAIP imagery from Ventura et al. 2024, "
        "urban-tree-detection-data, CC BY 4.0.",
    ),
}


class Frame(NamedTuple):
    """A real frame at `SPRITE_GSD`. Vehicles whose outlines failed their checks are `difficult`."""

    name: str
    pixels: Array
    vehicles: Objects


def read_frames(folder: Path, cache: Path) -> list[Frame]:
    """Read the real frames and their outlines, which are made once and kept in `cache`."""
    scenes = load_dataset(folder, LabelOptions(merge_classes=list(NAMES))).scenes
    # The MOS sequences show the same parked cars in every frame, so a third of them is enough.
    scenes = [
        s for s in scenes if not (number := re.search(r"MOS(\d+)", s.info.name)) or int(number[1]) % 6 == 0
    ]
    images = list(map(read_pixels, scenes))
    if not cache.exists():
        outlines = outline_boxes(images, [scene.objects.bounds for scene in scenes])
        texts = {
            s.info.name: shapely.to_wkt(own, 2).tolist() for s, own in zip(scenes, outlines, strict=True)
        }
        cache.write_text(json.dumps(texts), encoding="utf-8")
    texts = json.loads(cache.read_text(encoding="utf-8"))
    frames = []
    for scene, pixels in zip(scenes, images, strict=True):
        vehicles, gsd = checked(scene.objects, shapely.from_wkt(texts[scene.info.name]))
        scale = gsd / SPRITE_GSD
        method = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=method)
        frames.append(Frame(Path(scene.info.name).stem, pixels, vehicles.moved(scale=scale)))
    return frames


def checked(upright: Objects, outlines: Array) -> tuple[Objects, float]:
    """Return the oriented vehicles of a frame, and its GSD as their lengths give it.

    An outline passes if it spans its box, is nearly a rectangle, and has a vehicle's width and shape.
    """
    outlines = np.where(shapely.is_empty(outlines), upright.shapes(), outlines)
    boxes = box_ops.from_outlines(outlines)
    widths, lengths = np.sort(boxes[:, 2:4], axis=1).T
    gsd = CAR_METRES / float(np.median(lengths))
    passed = box_ops.iou(box_ops.from_bounds(shapely.bounds(outlines)), upright.boxes) > 0.6
    passed &= shapely.area(outlines) > 0.75 * widths * lengths
    passed &= (widths * gsd > 1.3) & (widths * gsd < 3.6) & (lengths > 1.75 * widths)
    boxes, outlines = np.where(passed[:, None], boxes, upright.boxes), np.where(passed, outlines, None)
    return Objects(boxes, 0, NAMES, "oriented", difficult=~passed, outlines=outlines), gsd


def with_unlabelled(frame: Frame, finder: skyspeck.Model) -> Frame:
    """Add the vehicles that `finder` is sure of and the labels lack. They are `difficult`, so ignored."""
    found = finder.detect(frame.pixels, gsd=SPRITE_GSD, min_score=0.65)
    new = ~shapely.intersects_xy(shapely.union_all(frame.vehicles.shapes()), *found.boxes[:, :2].T)
    unlabelled = Objects(found.boxes[new], 0, NAMES, "oriented", difficult=np.ones(new.sum(), bool))
    return frame._replace(vehicles=Objects.concatenate([frame.vehicles, unlabelled]))


def painted_out(pixels: Array, vehicles: Objects, margin: float) -> Array:
    """Return (H, W, 3) pixels with the vehicles, and `margin` pixels around them, inpainted."""
    mask = np.zeros(pixels.shape[:2], np.uint8)
    for corners in box_ops.corners(vehicles.boxes + np.array([-0.5, -0.5, 2 * margin, 2 * margin, 0])):
        cv2.fillConvexPoly(mask, np.rint(corners).astype(np.int32), 1)
    return cv2.inpaint(pixels, mask, 1, cv2.INPAINT_NS)


def frame_ground(frame: Frame) -> Ground:
    """Return a frame as ground, without its border, where vehicles that are cut have no label."""
    pixels = cv2.resize(frame.pixels, None, fx=0.8, fy=0.8, interpolation=cv2.INTER_AREA)
    return Ground(painted_out(pixels, frame.vehicles.moved(scale=0.8), 3)[25:-25, 25:-25], (0.7, 1.6))


def tile_grounds(folder: Path, finder: skyspeck.Model) -> list[Ground]:
    """Return the tiles as ground. Their cars have no labels, so whatever `finder` suspects is painted out.

    They are shown at under half their true size, so a car that it missed is too small to count as one, and
    houses, pools and sheds are as large as vehicles.
    """
    scenes = load_dataset(folder, LabelOptions()).scenes
    tiles = [read_pixels(scene, 3) for scene in scenes]
    suspects = finder.detect(tiles, gsd=scenes[0].info.gsd, min_score=0.3)
    return [Ground(painted_out(*each, 0.5), (1.6, 2.9)) for each in zip(tiles, suspects, strict=True)]


def photographed(name: str, pixels: Array, vehicles: Objects, gsd: float, rng: Generator) -> LabelledScene:
    """Return sharp pixels of `gsd` as a random camera would see them, resampled to the model's GSD.

    A few are stretched, as a tilted camera or resizing to a square leaves them.
    """
    seen_at = rng.choice(
        [GSD * 0.7, GSD, rng.uniform(GSD, 0.35), rng.uniform(0.35, 0.55)], p=[0.3, 0.3, 0.27, 0.13]
    )
    sharp = np.array(pixels.shape[1::-1])
    stretch = np.exp(rng.uniform(-0.28, 0.28) * (rng.random() < 0.15) * np.array([1, -1]))
    seen, size = (
        tuple(np.rint(sharp * stretch * gsd / each).astype(int).tolist()) for each in (seen_at, GSD)
    )
    preset = "optical" if rng.random() < 0.6 else "clean"
    pixels = degrade_pixels(pixels, seen, seen_at / gsd, preset, rng, Bands())
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if seen_at < GSD else cv2.INTER_LINEAR)
    sharpening = rng.choice([0, rng.uniform(0, 1.2)])
    pixels = cv2.addWeighted(pixels, 1 + sharpening, cv2.GaussianBlur(pixels, (0, 0), 1), -sharpening, 0)
    vehicles = Objects(vehicles.boxes, 0, NAMES, "oriented", difficult=vehicles.difficult)
    vehicles = vehicles.moved(scale=tuple(size / sharp))
    visible = shapely.area(vehicles.shapes() & shapely.box(0, 0, *size)) / vehicles.boxes[:, 2:4].prod(axis=1)
    vehicles = vehicles.replace(difficult=vehicles.difficult | (visible < 0.55))[visible > 0.05]
    return as_scene(name, pixels, vehicles)


def copies(frames: list[Frame], rng: Generator) -> Iterator[LabelledScene]:
    """Yield each frame as several cameras would see it."""
    for name, pixels, vehicles in frames:
        count = 5 if JUNCTION.match(name) else 10
        yield from (photographed(f"{name}-{n}", pixels, vehicles, SPRITE_GSD, rng) for n in range(count))


def rendered(frames: list[Frame], tiles: list[Ground], count: int, rng: Generator) -> Iterator[LabelledScene]:
    """Yield rendered scenes, which take their real vehicles and some of their ground from `frames`."""
    real = [cut_out(f.pixels, shape) for f in frames for shape in f.vehicles.outlines[~f.vehicles.difficult]]
    library, streets = Library(real, 800, rng), list(map(frame_ground, frames[::3]))
    for number in range(count):
        grounds = tiles if rng.random() < 0.75 else streets
        pixels, vehicles = vehicle_scenes.render(rng, grounds[rng.integers(len(grounds))], library)
        yield photographed(f"scene{number}", pixels, vehicles, vehicle_scenes.GSD, rng)
    for number in range(TOWNS):  # The demo's town is not among them.
        yield photographed(f"town{number}", *render_town(1400, 0.1, 1000 + number), 0.1, rng)


def write_data(arguments: argparse.Namespace, folder: Path) -> None:
    """Write the training and validation scenes to `train` and `val` in a folder."""
    rng, frames = np.random.default_rng(0), read_frames(arguments.frames, folder.parent / "outlines.json")
    finder, held_out = skyspeck.load(arguments.finder), [f for f in frames if HELD_OUT in f.name]
    frames = [with_unlabelled(frame, finder) for frame in frames if HELD_OUT not in frame.name]
    tiles = tile_grounds(arguments.tiles, finder)
    train = (*copies(frames, rng), *rendered(frames, tiles, arguments.scenes, rng))
    for name, scenes in (("train", train), ("val", tuple(copies(held_out, rng)))):
        save_dataset(Dataset(scenes, NAMES, "oriented", name), folder / name, "dota")


def fitted_to_count(run: Path, val: Path) -> dict[str, Any]:
    """Return the card's `thresholds` and `scores` at which as many vehicles are found as `val` has.

    Training fits the threshold to F1, which is nearly flat there and counts too many.
    """
    card, dataset = store.read_card(run), load_dataset(val, LabelOptions(gsd=GSD))
    fitted = Assessment.of(validate(card, OpenVinoRuntime(store.onnx_file(run)), dataset, by_count=True))
    return {
        "thresholds": {name: round(value, 2) for name, value in fitted.thresholds.items()},
        "scores": {name: round(value, 5) for name, value in fitted.figures.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("--scenes", type=int, default=2000, help="how many to render")
    parser.add_argument(
        "--finder", default="vehicles", help="the model that finds the cars that have no label"
    )
    add_run_arguments(parser, "vehicles", steps=7000)
    arguments = parser.parse_args()
    data, run = arguments.work / "data", arguments.work / "run"
    if not (data / "val").exists():
        data.mkdir(parents=True, exist_ok=True)
        write_data(arguments, data)
    skyspeck.train(
        data / "train",
        run,
        val=data / "val",
        gsd=GSD,
        steps=arguments.steps,
        labelling="complete",
        set=SETTINGS,
    )
    bundle(run, "vehicles", **ABOUT, **fitted_to_count(run, data / "val"))


if __name__ == "__main__":
    main()
