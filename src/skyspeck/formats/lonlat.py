"""Longitude and latitude for a small result, where importing pyproj would take longer than all the writing.

GDAL is loaded already, and has a PROJ of its own. It is slower for each call and each point.
"""

import re

import numpy as np

from skyspeck.core.geometry import Array
from skyspeck.core.georeference import reproject, reproject_by_gdal
from skyspeck.formats.features import LONLAT
from skyspeck.formats.results import Results

_FEW_SCENES, _FEW_OBJECTS = 50, 5000
# With no shift of datum to choose, both libraries give one answer. With these axes, no ring is mirrored.
_PLAIN = re.compile(
    r'DATUM\["WGS_1984".*'
    r'(AXIS\["Easting",EAST\],AXIS\["Northing",NORTH\]|AXIS\["Latitude",NORTH\],AXIS\["Longitude",EAST\])'
    r'(,EXTENSION\[[^\]]*\])?,AUTHORITY\["EPSG","\d+"\]\]$'
)


def suits_gdal(results: Results) -> bool:
    if len(results.scenes) > _FEW_SCENES or sum(results.counts) > _FEW_OBJECTS or results.has_outlines:
        return False
    return all(_PLAIN.search(scene.georeference.crs) for scene in results.scenes if scene.georeference)


def through_gdal(points: Array, crs: str) -> Array:
    """Map coordinates of shape (..., 2) as longitude and latitude."""
    if np.isfinite(degrees := reproject_by_gdal(points.reshape(-1, 2), crs, LONLAT)).all():
        return degrees.reshape(points.shape)
    return reproject(points, crs, LONLAT)
