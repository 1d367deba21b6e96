"""A large test scene, pieced together from smaller ones."""

import itertools
from pathlib import Path

import rasterio
from rasterio.transform import from_origin
from rasterio.windows import Window

from skyspeck.imagery.finding import find_images
from skyspeck.imagery.opening import open_scene


def write_mosaic(images: Path, side: int, path: Path, compress: str = "deflate") -> None:
    """A tiled GeoTIFF of `side` pixels a side. The images, all of one size, are repeated as needed."""
    files = itertools.cycle(find_images([images]))
    profile = {
        "driver": "GTiff",
        "width": side,
        "height": side,
        "count": 3,
        "dtype": "uint8",
        "bigtiff": "yes",
    }
    place = {"crs": "EPSG:32631", "transform": from_origin(500_000, 5_000_000, 1.2, 1.2)}
    with rasterio.open(path, "w", tiled=True, compress=compress, **profile, **place) as mosaic:
        y = 0
        while y < side:
            x = 0
            while x < side:
                with open_scene(next(files).location) as scene:
                    pixels = scene.read().pixels[: side - y, : side - x]
                height, width = pixels.shape[:2]
                mosaic.write(pixels.transpose(2, 0, 1), window=Window(x, y, width, height))
                x += width
            y += height
