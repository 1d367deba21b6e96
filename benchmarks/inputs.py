"""Make the benchmarks' imagery from a folder of 8-bit RGB scenes of one size."""

import argparse
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

import skyspeck

SMALL_SIZE = 512
_CROWDED_SCENES = 16
_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff")


def add_mosaic_arguments(parser: argparse.ArgumentParser, size: int) -> None:
    """Add IMAGES and `--size`, whose default is `size`."""
    parser.add_argument("images", type=Path, help="a folder of 8-bit RGB scenes of one size")
    parser.add_argument("--size", type=int, default=size, help="the mosaic's width and height in pixels")


def write_mosaic(images: Path, size: int, path: Path, compress: str = "none") -> None:
    """Write a tiled GeoTIFF of `size` × `size` pixels, repeating the images as needed."""
    _write_patches(_scenes(images), size, path, compress)


def write_crowded(images: Path, model: Path, size: int, path: Path) -> None:
    """Write a mosaic of the four patches in which the model finds most, among the first few scenes."""
    detector, patches = skyspeck.load(model, "cpu"), []
    for pixels in itertools.islice(_scenes(images), _CROWDED_SCENES):
        centres = detector.detect(pixels).boxes[:, :2]
        corners = np.clip(centres - SMALL_SIZE / 2, 0, np.array(pixels.shape[1::-1]) - SMALL_SIZE)
        counts = (abs(centres - corners[:, None] - SMALL_SIZE / 2) < SMALL_SIZE / 2).all(axis=2).sum(1)
        if len(counts):
            x, y = corners[counts.argmax()].astype(int)
            patches.append((counts.max(), pixels[y : y + SMALL_SIZE, x : x + SMALL_SIZE]))
    fullest = sorted(patches, key=lambda patch: -patch[0])[:4]
    _write_patches(itertools.cycle(pixels for _, pixels in fullest), size, path, "none")


def write_small_jpegs(images: Path, count: int, folder: Path) -> None:
    """Cut the scenes into `count` square JPEGs."""
    patches = (
        pixels[y : y + SMALL_SIZE, x : x + SMALL_SIZE]
        for pixels in _scenes(images)
        for y in range(0, pixels.shape[0] - SMALL_SIZE + 1, SMALL_SIZE)
        for x in range(0, pixels.shape[1] - SMALL_SIZE + 1, SMALL_SIZE)
    )
    folder.mkdir()
    for number, patch in enumerate(itertools.islice(patches, count)):
        cv2.imwrite(str(folder / f"{number}.jpg"), cv2.cvtColor(patch, cv2.COLOR_RGB2BGR))


def _scenes(images: Path) -> Iterator[np.ndarray]:
    """Yield each scene's (height, width, 3) pixels, over and over."""
    paths = sorted(path for path in images.rglob("*") if path.suffix.lower() in _SUFFIXES)
    if not paths:
        sys.exit(f"{images} holds no JPEG, PNG or TIFF images.")
    for path in itertools.cycle(paths):
        yield cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def _write_patches(patches: Iterator[np.ndarray], size: int, path: Path, compress: str) -> None:
    profile = {"driver": "GTiff", "width": size, "height": size, "count": 3, "dtype": "uint8"}
    profile |= {"crs": "EPSG:32631", "transform": from_origin(500_000, 5_000_000, 1.2, 1.2)}
    profile |= {"photometric": "ycbcr"} if compress == "JPEG" else {}  # As orthophotos are delivered.
    with rasterio.open(path, "w", tiled=True, bigtiff="yes", compress=compress, **profile) as mosaic:
        y = 0
        while y < size:
            x = 0
            while x < size:
                pixels = next(patches)[: size - y, : size - x]
                height, width = pixels.shape[:2]
                mosaic.write(pixels.transpose(2, 0, 1), window=Window(x, y, width, height))
                x += width
            y += height
