"""Train a bundled base model: python tools/train_base.py plain|mobilenet FRAMES TILES

The plain encoder learns from the MobileNet base too, so train that one first.
FRAMES is jekhor/aerial-cars-dataset in YOLO layout, and TILES urban-tree-detection-data's training tiles.
Both serve as ground, on which objects of forty families are rendered. The real vehicles are one more class.
"""

import argparse
import math
import tempfile
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import shapely
from distillation import DISTILLED, register
from numpy.random import Generator
from safetensors.numpy import load_file, save
from shapes import INVENTED, NAMED, Part, ellipse, paint

import skyspeck
from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.core.options import LabelOptions
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.load.loader import load_dataset
from skyspeck.datasets.save import save_dataset
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.scene import ArrayScene
from skyspeck.models import store
from skyspeck.networks.speck.base import BASE_FILES
from skyspeck.networks.speck.network import MOBILENET, PLAIN, Speck
from skyspeck.rendering.painting import Canvas, rectangle

SIDE, OVERSAMPLING = 320, 2
CANVAS = SIDE * OVERSAMPLING
FAMILIES = NAMED | INVENTED
NAMES = ("vehicle", *FAMILIES)
SETTINGS = ["zoom=0.25", "hue=0.05", "saturation=0.5", "exposure=0.3", "contrast=0.35", "tint=0.15"]
SETTINGS += ["working_scale=1", "crop=128", "object_share=0.6", "export=none"]
BASES = {
    "mobilenet": (MOBILENET, "speck", 20_000, ["weights=imagenet", "lr=0.0015", "refine=false"]),
    "plain": (PLAIN, DISTILLED, 16_000, ["weights=none", "lr=0.004", "decay=0.1"]),
}
"""Each base model's encoder, architecture, steps and settings."""

Ground = tuple[Array, Objects, float]
"""Real pixels, their vehicles, and the enlargement at which to use them, give or take a half."""


def read_ground(folder: Path, vehicles: bool) -> list[Ground]:
    """Read real imagery. Frames are brought to where a vehicle is 20 px long, and tiles enlarged a little."""
    grounds = []
    for scene in load_dataset(folder, LabelOptions(merge_classes=["vehicle"])).scenes:
        with scene.open() as opened:
            pixels = np.ascontiguousarray(opened.read().pixels[..., :3])
        objects = scene.objects.with_names(NAMES) if vehicles else Objects.empty(NAMES)
        scale = 20 / np.median(objects.boxes[:, 2:4].max(axis=1)) if len(objects) else 1.0
        grounds.append((pixels, objects, scale * OVERSAMPLING))
    return grounds


def lay_real_ground(canvas: Canvas, ground: Ground) -> Objects:
    """Fill the canvas from real imagery, and return the vehicles on it. Tiles repeat by reflection."""
    pixels, vehicles, scale = ground
    size = np.array(pixels.shape[1::-1])
    scale = max(scale * canvas.rng.uniform(0.55, 1.6), CANVAS / size.min() if len(vehicles) else 0)
    shift = canvas.rng.random(2) * (CANVAS - size * scale)
    matrix = np.column_stack([scale * np.eye(2), shift + (scale - 1) / 2])
    canvas.pixels[:] = cv2.warpAffine(pixels, matrix, (CANVAS, CANVAS), borderMode=cv2.BORDER_REFLECT)
    vehicles = vehicles.moved(*shift, scale)
    return vehicles[((vehicles.bounds[:, 2:] > 0) & (vehicles.bounds[:, :2] < CANVAS)).all(axis=1)]


def lay_clutter(canvas: Canvas, cleared: shapely.Geometry) -> None:
    """Paint paving, water, roads, lines and stains, so that being rendered does not give an object away."""
    rng = canvas.rng
    for _ in range(rng.integers(4, 40)):
        (x, y), angle = rng.uniform(-SIDE / 2, SIDE / 2, 2), rng.choice([0, math.pi / 2, rng.uniform(0, 3)])
        kind = rng.choice(["area", "line", "stain"], p=[0.08, 0.37, 0.55])
        if kind == "area":
            outline = rectangle(x, y, *rng.uniform(70, 260, 2), angle)
        elif kind == "line":
            outline = rectangle(x, y, rng.uniform(40, 400), math.exp(rng.uniform(-0.7, 2.2)), angle)
        else:
            outline = ellipse(0, 0, *rng.uniform(2, 22, 2), 11) * rng.uniform(0.2, 1, (11, 1)) + [x, y]
        if not shapely.box(*pixel_bounds(canvas, outline)).intersects(cleared):
            canvas.fill(outline, paint(rng, 30, 210))
    canvas.mottle(rng.uniform(0.01, 0.06))


def pixel_bounds(canvas: Canvas, outline: Array) -> Array:
    """Return the `xmin, ymin, xmax, ymax` of an (N, 2) outline, in the canvas's pixels."""
    points = box_ops.apply_affine(canvas.to_pixels, outline)
    return np.concatenate([points.min(axis=0), points.max(axis=0)])


def lay_group(canvas: Canvas, name: str, taken: list[shapely.Geometry]) -> list[tuple[list[Part], Array]]:
    """Place a few members of a family, alone or in rows, clear of `taken`. Return their parts and paints."""
    rng, members = canvas.rng, []
    length, colour = math.exp(rng.uniform(math.log(8), math.log(72))), paint(rng)
    origin, heading = rng.uniform(-SIDE / 2, SIDE / 2, 2) @ [1, 1j], np.exp(1j * rng.uniform(0, math.tau))
    orderly, alike = rng.random(2) < 0.6
    pitch = np.ptp(np.vstack([part.outline for part in FAMILIES[name](rng)]), axis=0) * rng.uniform(1.05, 1.8)
    for row, column in np.ndindex(*rng.integers(1, [3, 5] if length < 40 else [2, 3])):
        place = origin + heading * length * (row * pitch[0] + 1j * column * pitch[1])
        turn = heading * length * rng.uniform(0.85, 1.1)
        if not orderly:
            place += length * rng.normal(0, 1, 2) @ [1, 1j]
            turn *= np.exp(rng.normal(0, 0.2) + 1j * rng.uniform(0, math.tau))
        parts = FAMILIES[name](rng)
        placed = [place + turn * (part.outline @ [1, 1j]) for part in parts]
        outlines = [np.stack([z.real, z.imag], axis=1) for z in placed]
        shape = shapely.MultiPoint(box_ops.apply_affine(canvas.to_pixels, np.vstack(outlines))).convex_hull
        if shape.intersects(shapely.box(0, 0, CANVAS, CANVAS)) and not shapely.intersects(shape, taken).any():
            taken.append(shape)
            parts = [
                part._replace(outline=o, height=part.height * length)
                for part, o in zip(parts, outlines, strict=True)
            ]
            members.append((parts, colour * rng.uniform(0.85, 1.15) if alike else paint(rng)))
    return members


def photograph(rng: Generator, pixels: Array) -> Array:
    """Shrink the canvas to a scene, with some blur, noise and haze."""
    blurred = cv2.GaussianBlur(pixels, (0, 0), OVERSAMPLING * rng.choice([0.25, rng.uniform(0.3, 1.1)]))
    small = cv2.resize(blurred, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    small += rng.uniform(0, 5) * rng.standard_normal((SIDE, SIDE, 1), np.float32)
    clear = rng.choice([1, rng.uniform(0.55, 1)])
    return np.clip(small * clear + rng.uniform(120, 220) * (1 - clear), 0, 255).astype(np.uint8)


def render(seed: int, frames: list[Ground], tiles: list[Ground]) -> LabelledScene:
    """Render one scene: real or plain ground, clutter, and groups of objects."""
    rng = np.random.default_rng(seed)
    canvas, vehicles = Canvas(CANVAS, 1 / OVERSAMPLING, rng), Objects.empty(NAMES)
    canvas.pixels[:] = np.clip(paint(rng, 25, 200), 0, 255)
    if grounds := (frames, tiles, [])[rng.choice(3, p=[0.25, 0.6, 0.15])]:
        vehicles = lay_real_ground(canvas, grounds[rng.integers(len(grounds))])
    taken = list(vehicles.shapes())
    lay_clutter(canvas, shapely.union_all(taken))
    members, classes = [], []
    for _ in range(rng.integers(5, 18)):
        name = str(rng.choice(list(NAMED if rng.random() < 0.45 else INVENTED)))
        members += (group := lay_group(canvas, name, taken))
        classes += [NAMES.index(name)] * len(group)
    for part in (part for parts, _ in members for part in parts if part.height):
        canvas.shadow(part.outline, part.height)
    for parts, colour in members:
        for part in parts:
            canvas.fill(part.outline, colour * part.tone)
    canvas.mottle(rng.uniform(0.01, 0.07))
    boxes = box_ops.from_bounds(shapely.bounds(taken[len(vehicles) :]))
    objects = Objects.concatenate([vehicles, Objects(boxes, classes, NAMES)]).moved(scale=1 / OVERSAMPLING)
    info = SceneInfo(f"scene{seed}.jpg", SIDE, SIDE)
    return LabelledScene(info, objects, partial(ArrayScene, photograph(rng, canvas.pixels), info))


def bundle(run: Path, path: Path) -> None:
    """Write a run's weights to `path` in half precision, without the layers that know its classes."""
    stored = load_file(run / store.WEIGHTS)
    weights = {key: v for key, v in stored.items() if key.rpartition(".")[0] not in Speck.class_layers}
    path.write_bytes(save({key: v.astype(np.float16) if v.ndim > 1 else v for key, v in weights.items()}))


def train(base: str, data: Path, val: Path, run: Path) -> None:
    """Train one of `BASES` on rendered scenes, and bundle it."""
    register()
    encoder, arch, steps, settings = BASES[base]
    settings = [*SETTINGS, *settings, f"encoder={encoder}"]
    skyspeck.train(data, run, val=val, arch=arch, steps=steps, labelling="complete", set=settings)
    bundle(run, BASE_FILES[encoder])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base", choices=BASES)
    parser.add_argument("frames", type=Path)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("--scenes", type=int, default=3000)
    parser.add_argument("--run", type=Path, default=Path("runs/base"), help="where to keep the whole run")
    arguments = parser.parse_args()
    frames, tiles = read_ground(arguments.frames, True), read_ground(arguments.tiles, False)
    with tempfile.TemporaryDirectory() as scratch:
        data, val = (Path(scratch) / split for split in ("train", "val"))
        for folder, seeds in ((val, range(40)), (data, range(40, 40 + arguments.scenes))):
            scenes = tuple(render(seed, frames, tiles) for seed in seeds)
            save_dataset(Dataset(scenes, NAMES, "upright", folder.name), folder, "coco")
        train(arguments.base, data, val, arguments.run)


if __name__ == "__main__":
    main()
