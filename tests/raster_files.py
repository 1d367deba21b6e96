"""Pixels, and raster files that hold them, made for tests."""

import warnings

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

UTM = {"crs": "EPSG:32631", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 5_000_000)}


def noise(height=90, width=120, bands=3, dtype="uint8", top=250, seed=0):
    """Pixels from 1 to `top`, so that none is a usual nodata value."""
    return np.random.default_rng(seed).uniform(1, top, (height, width, bands)).astype(dtype)


def write_raster(path, pixels, driver="GTiff", prepare=None, **profile):
    """Write (height, width, bands) pixels. `prepare` is given the dataset before it closes."""
    height, width, count = pixels.shape
    shape = {"width": width, "height": height, "count": count, "dtype": pixels.dtype}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path, "w", driver=driver, **shape, **profile) as dataset:
            dataset.write(pixels.transpose(2, 0, 1))
            if prepare:
                prepare(dataset)
    return path
