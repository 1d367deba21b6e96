"""Small labelled scenes, drawn by code: bright shapes on noisy ground."""

import json

import cv2
import numpy as np
import rasterio
from rasterio.transform import from_origin

NAMES = ("disc", "block")
UTM = from_origin(500_000, 5_000_000, 0.5, 0.5)


def draw_scene(width, height, seed, spacing=48, share=0.5):
    """Pixels, and rows of `class, xmin, ymin, xmax, ymax`. Discs are red and blocks are blue."""
    rng = np.random.default_rng(seed)
    pixels = rng.integers(60, 100, (height, width, 3), dtype=np.uint8)
    rows = []
    for top in range(0, height - spacing + 1, spacing):
        for left in range(0, width - spacing + 1, spacing):
            if rng.random() >= share:
                continue
            kind, radius = rng.integers(2), int(rng.integers(12, 18))
            x, y = (np.array([left, top]) + rng.integers(radius + 1, spacing - radius - 1, 2)).tolist()
            if kind:
                pixels[y - radius : y + radius + 1, x - radius : x + radius + 1] = (60, 120, 240)
            else:
                cv2.circle(pixels, (x, y), radius, (240, 90, 60), -1)
            rows.append((kind, x - radius, y - radius, x + radius + 1, y + radius + 1))
    return pixels, np.array(rows).reshape(-1, 5)


def write_geotiff(path, pixels, transform=UTM, crs="EPSG:32631", **options):
    height, width, bands = pixels.shape
    profile = {"width": width, "height": height, "count": bands, "dtype": pixels.dtype, **options}
    with rasterio.open(path, "w", driver="GTiff", transform=transform, crs=crs, **profile) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def write_coco(folder, name, seeds, side=240, names=NAMES):
    """One PNG for each seed, and `name`.json that labels them."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations = [], []
    for seed in seeds:
        pixels, rows = draw_scene(side, side, seed)
        file_name = f"images/{name}-{seed * 1009}.png"
        cv2.imwrite(str(folder / file_name), pixels[..., ::-1])
        images.append({"id": seed + 1, "file_name": file_name, "width": side, "height": side})
        for kind, x0, y0, x1, y1 in rows.tolist():
            shape = {"bbox": [x0, y0, x1 - x0, y1 - y0], "area": (x1 - x0) * (y1 - y0), "iscrowd": 0}
            annotations.append(
                {"id": len(annotations) + 1, "image_id": seed + 1, "category_id": kind + 1, **shape}
            )
    categories = [{"id": number + 1, "name": each} for number, each in enumerate(names)]
    path = folder / f"{name}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path
