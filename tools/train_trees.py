"""Rebuild the bundled `trees` model: python tools/train_trees.py TRAIN VAL

TRAIN and VAL are the 2020 tiles of urban-tree-detection-data, in its own split: four bands at 0.6 m, with a
point on each tree. The threshold is fitted on VAL.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import shapely
from bundling import add_run_arguments, as_scene, bundle, read_pixels

import skyspeck
from skyspeck.core.options import LabelOptions
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.load.loader import load_dataset
from skyspeck.datasets.save import save_dataset
from skyspeck.geo.transforms import reproject

GSD, COARSEST = 0.6, 1.0
NAMES = ("tree",)
COPY_EVERY = 5
# Shadows fall northwards in north-up imagery of the United States. That is a clue, so crops keep it.
SETTINGS = ["flips=left-right", "rotation=15", "zoom=0.15", "tint=0.04", "drop_nir=0.3"]
SETTINGS += ["working_scale=2", "point_size=17", "refine=false"]
ABOUT = {
    "gsd_range": (0.3, COARSEST),
    "description": (
        "Marks each tree with a point, in leaf-on imagery seen from straight above: red, green, blue and "
        "near-infrared, as NAIP has them, or RGB alone. It learnt from five cities of southern California."
    ),
    "known_failures": (
        "It misses about half of the trees that stand within 4.5 m of another, as in a closed canopy.",
        "It misses more trees where shadows fall towards the bottom of the image, as south of the tropics.",
        "It is untested on forests, on bare winter trees and in other climates.",
    ),
    "credits": (
        "Trained on Ventura et al. 2024, urban-tree-detection-data, CC BY 4.0. The imagery is USDA's NAIP.",
    ),
}


def footprint(scene: LabelledScene) -> shapely.Polygon:
    """Return a tile's outline in degrees, less its outermost pixel."""
    info = scene.info
    assert info.georeference
    corners = shapely.get_coordinates(shapely.box(1, 1, info.width - 1, info.height - 1))
    return shapely.Polygon(reproject(info.georeference.to_map(corners), info.georeference.crs, "EPSG:4326"))


def with_copies(tiles: list[LabelledScene]) -> Iterator[LabelledScene]:
    """Yield each tile, and copies of some: as coarse as the model's limit, or turned away from north."""
    for number, tile in enumerate(tiles):
        name, pixels, trees = Path(tile.info.name).stem, read_pixels(tile), tile.objects
        side = len(pixels)
        yield as_scene(name, pixels, trees)
        if number % COPY_EVERY == 0:
            coarse = cv2.resize(
                pixels, None, fx=GSD / COARSEST, fy=GSD / COARSEST, interpolation=cv2.INTER_AREA
            )
            yield as_scene(
                f"{name}-coarse", cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC), trees
            )
        elif number % COPY_EVERY == 1:
            for _ in range(1 + number % 2):  # Flips from left to right supply the third quarter turn.
                pixels, trees = np.rot90(pixels), trees.transformed([[0, 1, 0], [-1, 0, side]])
            yield as_scene(f"{name}-turned", np.ascontiguousarray(pixels), trees)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("val", type=Path)
    add_run_arguments(parser, "trees", steps=9000)
    arguments = parser.parse_args()
    data, run = arguments.work / "data", arguments.work / "run"
    if not data.exists():
        options = LabelOptions(merge_classes=NAMES)
        train, val = (load_dataset(folder, options).scenes for folder in (arguments.train, arguments.val))
        held_out = shapely.union_all(list(map(footprint, val)))
        tiles = [tile for tile in train if not footprint(tile).intersects(held_out)]
        save_dataset(Dataset(tuple(with_copies(tiles)), NAMES, "points", "train"), data, "csv")
    skyspeck.train(
        data, run, val=arguments.val, gsd=GSD, merge_classes=NAMES, steps=arguments.steps,
        labelling="complete", set=SETTINGS,
    )  # fmt: skip
    bundle(run, "trees", **ABOUT)


if __name__ == "__main__":
    main()
