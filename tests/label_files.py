"""Small images and label files, for tests of reading and writing labels."""

import json

import numpy as np
import rasterio
from raster_files import noise, write_raster

EAST, NORTH = 500_000, 5_000_000
UTM = "EPSG:32631"


def picture(path, width=200, height=100):
    """A plain image."""
    path.parent.mkdir(parents=True, exist_ok=True)
    driver = {".png": "PNG", ".jpg": "JPEG", ".tif": "GTiff"}[path.suffix.lower()]
    return write_raster(path, noise(height, width), driver)


def geotiff(path, east=0, crs=UTM, transform=None, width=200, height=100):
    """By default north-up with pixels of 0.5 m, its corner `east` metres from EAST, NORTH."""
    path.parent.mkdir(parents=True, exist_ok=True)
    transform = transform or rasterio.Affine(0.5, 0, EAST + east, 0, -0.5, NORTH)
    return write_raster(path, noise(height, width), crs=crs, transform=transform)


def put(path, content):
    """Text as it is, or anything else as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def ring(xmin, ymin, xmax, ymax):
    return [[xmin, ymin], [xmax, ymin], [xmax, ymax], [xmin, ymax], [xmin, ymin]]


def on_map(points):
    """Pixels of the default GeoTIFF in its CRS."""
    return (np.array(points) * [0.5, -0.5] + [EAST, NORTH]).tolist()


def feature(coordinates, **properties):
    """A point, a ring, or no shape at all."""
    if coordinates is None:
        shape = None
    elif np.ndim(coordinates) == 1:
        shape = {"type": "Point", "coordinates": coordinates}
    else:
        shape = {"type": "Polygon", "coordinates": [coordinates]}
    return {"type": "Feature", "properties": properties, "geometry": shape}


def geojson(path, features, crs=UTM):
    stated = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return put(path, {"type": "FeatureCollection", **stated, "features": features})


def coco(images, annotations, categories):
    """From file names, `(image id, category id, bbox, other keys)`, and names by id."""
    return {
        "images": [
            {"id": number, "file_name": name, "width": 200, "height": 100}
            for number, name in enumerate(images)
        ],
        "annotations": [
            {"image_id": image, "category_id": category, "bbox": box, **dict(*more)}
            for image, category, box, *more in annotations
        ],
        "categories": [{"id": number, "name": name} for number, name in categories.items()],
    }


def voc(*objects, size=(200, 100)):
    """From `(name, element, values by tag)`."""
    parts = []
    for name, element, values in objects:
        inside = "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())
        parts.append(f"<object><{element}>{inside}</{element}><name>{name}</name></object>")
    sides = f"<size><height>{size[1]}</height><width>{size[0]}</width></size>"
    return f"<annotation>{''.join(parts)}{sides}<filename>stale.jpg</filename></annotation>"


def voc_box(name, *bounds):
    return name, "bndbox", dict(zip(("xmin", "ymin", "xmax", "ymax"), bounds, strict=True))


def rows(dataset):
    """`(image, class, xmin, ymin, xmax, ymax)` for each object, to a hundredth of a pixel."""
    return [
        (scene.info.name, name, *bounds)
        for scene in dataset.scenes
        for name, bounds in zip(
            scene.objects.class_names, scene.objects.bounds.round(2).tolist(), strict=True
        )
    ]


def names(dataset):
    return [scene.info.name for scene in dataset.scenes]
