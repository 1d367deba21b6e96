"""Georeferenced pictures of the demo's town, for tests of dates, areas and the antimeridian."""

import csv
import json
import tempfile
from functools import cache
from pathlib import Path

import cv2
import rasterio
import shapely
from raster_files import write_raster

import skyspeck

GSD, SIDE = 0.2, 320
model = cache(skyspeck.load)


@cache
def _town():
    with tempfile.TemporaryDirectory() as folder:
        image = skyspeck.demo(output=folder).files[0]
        with rasterio.open(image) as dataset:
            pixels, scale = dataset.read().transpose(1, 2, 0), dataset.res[0] / GSD
    pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    centres = model().detect(pixels, gsd=GSD).boxes[:, :2]

    def vehicles(corner):
        return ((centres > corner) & (centres < [corner[0] + SIDE, corner[1] + SIDE])).all(axis=1).sum()

    height, width = pixels.shape[:2]
    corners = [(x, y) for x in range(0, width - 2 * SIDE, 64) for y in range(0, height - SIDE, 64)]
    x, y = max(corners, key=vehicles)
    return pixels[y : y + SIDE, x : x + 2 * SIDE]


def view(x=0, width=SIDE):
    """Pixels of a strip of the town that is 2 × SIDE wide, and begins at its busiest square."""
    return _town()[:, x : x + width].copy()


def scene(path, x=0, width=SIDE, pixels=None, tags=None, **profile):
    """Write a view of the town where it belongs, unless `profile` says otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(GSD, 0, 5e5 + x * GSD, 0, -GSD, 5e6)}
    pixels = view(x, width) if pixels is None else pixels
    return write_raster(path, pixels, prepare=lambda file: file.update_tags(**tags or {}), **place | profile)


def rows(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def detected(images, **options):
    """The rows of `detect`'s CSV."""
    with tempfile.TemporaryDirectory() as folder:
        return rows(skyspeck.detect(images, Path(folder) / "found.csv", **options).output)


def alone(*images):
    """The sum of what each image holds when searched by itself."""
    counts = [len(model().detect(image)) for image in images]
    assert min(counts) > 5
    return sum(counts)


def layer(path, *features):
    """Write pairs of a shape and its fields as GeoJSON that states no CRS."""
    items = [
        {"type": "Feature", "properties": fields, "geometry": json.loads(shapely.to_geojson(shape))}
        for shape, fields in features
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": items}))
    return path
