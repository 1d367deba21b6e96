"""GeoJSON: written as RFC 7946 has it, and read also with the older `crs` member or none that fits."""

import json
from pathlib import Path

import numpy as np
import shapely

from skyspeck.core.geometry import Array
from skyspeck.formats import features
from skyspeck.formats.results import Results, fill

# Nine decimals of a degree are a tenth of a millimetre.
_POSITION = "[%.9f,%.9f]"


def write(path: Path, results: Results) -> None:
    fields = features.fields(results)
    properties = ",".join(f'"{name}":%s' for name in fields)
    template = ',\n{"type":"Feature","properties":{' + properties + '},"geometry":%s}'
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, (scene, objects) in enumerate(results.batches()):
            batch = features.features(scene, objects, features.LONLAT, fields)
            text = fill(template, *map(_as_json, batch.columns.values()), _geometries(batch))
            file.write(text if number else text[1:])
        file.write("\n]}\n")


def _as_json(column: Array) -> Array:
    if column.dtype != object:
        return np.where(np.isnan(column), "null", column.astype(object))
    texts = {value: json.dumps(value, ensure_ascii=False) for value in set(column.tolist())}
    return np.array([texts[value] for value in column.tolist()], dtype=object)


def _geometries(batch: features.Features) -> Array:
    if batch.rings.shape[1] == 1:
        template = '{"type":"Point","coordinates":' + _POSITION + "}\n"
    else:
        template = '{"type":"Polygon","coordinates":[[' + ",".join([_POSITION] * 5) + "]]}\n"
    texts = np.array(fill(template, batch.rings.reshape(len(batch.rings), -1)).splitlines(), dtype=object)
    known = shapely.is_geometry(batch.outlines)
    texts[known] = shapely.to_geojson(batch.outlines[known])
    return texts
