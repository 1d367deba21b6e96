"""A GIS layer as it is read, whatever its format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from skyspeck.core.errors import LabelError
from skyspeck.core.geometry import Array
from skyspeck.formats import fields
from skyspeck.formats.labels import Labels, from_shapes


@dataclass(frozen=True)
class Layer:
    """A shapely geometry or None for each feature, its fields, and the CRS that the file states, if any."""

    shapes: Array
    columns: fields.Columns
    crs: str | None

    def labels(self, path: Path, class_field: str | None) -> Labels:
        shapes, columns = self.shapes, self.columns
        dimensions = shapely.get_dimensions(shapes)
        if (dimensions == 1).any() and not np.isin(dimensions, (0, 2)).any():
            raise LabelError(f"{path} holds lines, and labels are polygons or points. Draw them as those.")
        clusters = shapely.get_type_id(shapes) == shapely.GeometryType.MULTIPOINT
        if clusters.any():
            points, owners = shapely.get_parts(shapes[clusters], return_index=True)
            rows = np.concatenate([np.flatnonzero(~clusters), np.flatnonzero(clusters)[owners]]).tolist()
            shapes = np.concatenate([shapes[~clusters], points])
            columns = {name: [column[row] for row in rows] for name, column in columns.items()}
        corners, outlines = from_shapes(shapely.force_2d(shapes) if shapely.has_z(shapes).any() else shapes)
        bare = Labels(path, corners, 0, [], [], -1, None, "map", self.crs, outlines=outlines)
        return fields.described(bare, columns, class_field)
