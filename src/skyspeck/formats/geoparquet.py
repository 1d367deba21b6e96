"""GeoParquet 1.1 with WKB geometries, through Arrow: the GDAL in pyogrio's wheel has no Parquet driver."""

import json
from pathlib import Path

import numpy as np
import shapely

from skyspeck.core.errors import LabelError
from skyspeck.formats import features
from skyspeck.formats.layers import Layer
from skyspeck.formats.results import Results
from skyspeck.formats.text import MALFORMED, MAX_BYTES, cause, check_size


def read(path: Path) -> Layer:
    import pyarrow as pa
    import pyarrow.parquet as pq

    check_size(path)
    try:
        with pq.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_BYTES:
                raise LabelError(
                    f"{path} unpacks to more than {MAX_BYTES // 2**20:,} MB, the limit. Split it."
                )
            table = file.read()
        geo = json.loads((table.schema.metadata or {})[b"geo"])
        primary = geo["primary_column"]
        described = geo["columns"][primary]
        if described["encoding"] != "WKB":
            raise LabelError(f"{path} encodes its shapes as GeoArrow. Save it with WKB, the default.")
        shapes = shapely.from_wkb(table[primary].to_numpy(), on_invalid="fix")
        plain = [
            f.name for f in table.schema if f.name not in geo["columns"] and not pa.types.is_nested(f.type)
        ]
        columns = {name: table[name].to_pylist() for name in plain}
    except KeyError as error:
        raise LabelError(
            f"{path} is Parquet without GeoParquet's 'geo' metadata. Export it from a GIS."
        ) from error
    except (pa.ArrowException, OSError, *MALFORMED) as error:
        raise LabelError(f"{path} can't be read as GeoParquet: {cause(error)}. Export it again.") from error
    # The standard takes a missing CRS for longitude and latitude, and a null one for unknown.
    crs = described.get("crs", features.LONLAT)
    return Layer(shapes, columns, crs if isinstance(crs, str | None) else json.dumps(crs))


def write(path: Path, results: Results) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq
    from pyproj import CRS

    crs, fields = features.shared_crs(results.scenes), features.fields(results)
    shape = features.geometry_type(results)
    described = {
        "encoding": "WKB",
        "geometry_types": [] if shape == "Unknown" else [shape],
        "crs": crs and CRS(crs).to_json_dict(),
    }
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": described}}
    types = {str: pa.string(), float: pa.float64(), int: pa.int32()}
    columns = [*((name, types[kind]) for name, kind in fields.items()), ("geometry", pa.binary())]
    blobs, values = features.whole_layer(results, crs)
    arrays = [
        pa.array(column, kind, mask=np.isnan(column) if column.dtype == float else None)
        for column, (_, kind) in zip([*values.values(), blobs], columns, strict=True)
    ]
    pq.write_table(pa.table(arrays, schema=pa.schema(columns, {"geo": json.dumps(geo)})), path)
