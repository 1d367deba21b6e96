"""Keeping GDAL and PROJ to the data files that came with them."""

import os
from importlib.util import find_spec
from pathlib import Path

_VARIABLES = ("PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH")


def ignore_foreign_data() -> None:
    """QGIS, PostGIS and conda point these variables at files for their own versions, which ours can't read.

    rasterio consults them afresh at every use, so they have to go. A rasterio that was built against the
    system's libraries has no files of its own, and needs them.
    """
    named = [name for name in _VARIABLES if name in os.environ]
    spec = find_spec("rasterio") if named else None
    if spec and spec.origin and Path(spec.origin).with_name("proj_data").is_dir():
        for name in named:
            del os.environ[name]
