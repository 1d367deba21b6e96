"""Writing GeoPackage 1.2 (OGC 12-128r15). `ogr` reads it.

A GeoPackage is a SQLite file with three tables of contents. Writing those here spares `detect` the
loading of a second GDAL, and of pandas wherever that is installed.
"""

import re
import sqlite3
import struct
from contextlib import closing
from pathlib import Path

import numpy as np
import shapely

from skyspeck.core.errors import OutputError
from skyspeck.formats import features
from skyspeck.formats.results import Results

LAYER, PIXEL_LAYER = "objects", "objects_in_pixels"

_NO_CRS, _CUSTOM_CRS = -1, 100_000
_SQL_TYPES = {str: "TEXT", float: "REAL", int: "BOOLEAN"}
_WGS84 = (
    'GEOGCS["WGS 84",DATUM["WGS_1984",SPHEROID["WGS 84",6378137,298.257223563]],PRIMEM["Greenwich",0],'
    'UNIT["degree",0.0174532925199433],AXIS["Latitude",NORTH],AXIS["Longitude",EAST],AUTHORITY["EPSG","4326"]]'
)
# The file is a draft until it is whole, so it needs no journal.
_SCHEMA = f"""
PRAGMA application_id = 0x47504B47;
PRAGMA user_version = 10200;
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE gpkg_spatial_ref_sys (
    srs_name TEXT NOT NULL, srs_id INTEGER NOT NULL PRIMARY KEY, organization TEXT NOT NULL,
    organization_coordsys_id INTEGER NOT NULL, definition TEXT NOT NULL, description TEXT);
INSERT INTO gpkg_spatial_ref_sys VALUES
    ('Undefined Cartesian SRS', -1, 'NONE', -1, 'undefined', NULL),
    ('Undefined geographic SRS', 0, 'NONE', 0, 'undefined', NULL),
    ('WGS 84', 4326, 'EPSG', 4326, '{_WGS84}', NULL);
CREATE TABLE gpkg_contents (
    table_name TEXT NOT NULL PRIMARY KEY, data_type TEXT NOT NULL, identifier TEXT UNIQUE,
    description TEXT DEFAULT '',
    last_change DATETIME NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%fZ','now')),
    min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE,
    srs_id INTEGER REFERENCES gpkg_spatial_ref_sys(srs_id));
CREATE TABLE gpkg_geometry_columns (
    table_name TEXT NOT NULL UNIQUE REFERENCES gpkg_contents(table_name), column_name TEXT NOT NULL,
    geometry_type_name TEXT NOT NULL, srs_id INTEGER NOT NULL REFERENCES gpkg_spatial_ref_sys(srs_id),
    z TINYINT NOT NULL, m TINYINT NOT NULL, PRIMARY KEY (table_name, column_name));
"""


def write(path: Path, results: Results) -> None:
    """One layer; or, if only some scenes are georeferenced, a second without a CRS for the others."""
    crs = features.shared_crs(results.scenes)
    try:
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript(_SCHEMA)
            _write_layer(database, LAYER, results, crs)
            if crs and not all(scene.georeference for scene in results.scenes):
                _write_layer(database, PIXEL_LAYER, results, None)
    except sqlite3.OperationalError as error:
        raise OutputError(f"{path.name} can't be written: {error}.") from error


def _write_layer(database: sqlite3.Connection, layer: str, results: Results, crs: str | None) -> None:
    srs = _register(database, crs)
    fields = features.fields(results)
    shape = features.geometry_type(results).upper().replace("UNKNOWN", "GEOMETRY")
    columns = ", ".join(f'"{name}" {_SQL_TYPES[kind]}' for name, kind in fields.items())
    database.execute(
        f"CREATE TABLE {layer} (fid INTEGER PRIMARY KEY AUTOINCREMENT NOT NULL, geom {shape}, {columns})"
    )
    header = b"GP\x00\x01" + struct.pack("<i", srs)  # version 1, little-endian, no envelope
    insert = f"INSERT INTO {layer} VALUES (NULL, ?{', ?' * len(fields)})"
    low, high = np.full(2, np.nan), np.full(2, np.nan)
    for scene, objects in results.batches():
        if (scene.georeference is None) != (crs is None):
            continue
        batch = features.features(scene, objects, crs, fields)
        values = [column.tolist() for column in batch.columns.values()]
        database.executemany(insert, zip([header + blob for blob in batch.wkb()], *values, strict=True))
        points = np.vstack([batch.rings.reshape(-1, 2), shapely.get_coordinates(batch.outlines)])
        low, high = np.fmin(low, points.min(axis=0)), np.fmax(high, points.max(axis=0))
    database.execute(
        "INSERT INTO gpkg_contents (table_name, data_type, identifier, min_x, min_y, max_x, max_y, srs_id) "
        "VALUES (?, 'features', ?, ?, ?, ?, ?, ?)",
        (layer, layer, *low.tolist(), *high.tolist(), srs),
    )
    database.execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, ?, 0, 0)", (layer, shape, srs))


def _register(database: sqlite3.Connection, crs: str | None) -> int:
    """Add a CRS to the file's own list, and give its number there."""
    if crs is None:
        return _NO_CRS
    from rasterio.crs import CRS

    wkt = CRS.from_user_input(crs).to_wkt()
    # Only the code that closes the text is the whole system's. Searching EPSG for a match is slow.
    code = re.search(r'(?:AUTHORITY|ID)\["EPSG","?(\d+)"?\]\]$', wkt)
    number = int(code[1]) if code else _CUSTOM_CRS
    database.execute(
        "INSERT OR IGNORE INTO gpkg_spatial_ref_sys VALUES (?, ?, ?, ?, ?, NULL)",
        (wkt.split('"')[1], number, "EPSG" if code else "NONE", number, wkt),
    )
    return number
