"""Turning QGIS's layers into files that the command can read."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsCoordinateTransformContext,
    QgsFeature,
    QgsFields,
    QgsMapLayer,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingUtils,
    QgsProviderRegistry,
    QgsRasterLayer,
    QgsRectangle,
    QgsVectorFileWriter,
    QgsVectorLayer,
    QgsWkbTypes,
)

_URL_PREFIXES = {"/vsicurl/": "", "/vsis3/": "s3://", "/vsigs/": "gs://", "/vsiaz/": "az://"}


def image_location(layer: QgsRasterLayer) -> str:
    """Return a raster layer's file or URL. Refuse a layer whose objects would be drawn somewhere else."""
    source, path = layer.source(), file_of(layer)
    urls = [new + source.removeprefix(old) for old, new in _URL_PREFIXES.items() if source.startswith(old)]
    # With /vsizip/ and its like, the path is that of the archive.
    is_file = not source.startswith("/vsi") and os.path.isfile(path)  # noqa: PTH113 (Path's raises for a long URL)
    if layer.providerType() != "gdal" or not (urls or is_file):
        raise QgsProcessingException(
            f"{layer.name()} is not an image file, so skyspeck can't read it. "
            "Save the part that you need as a GeoTIFF, with Export > Save As."
        )
    own_crs = layer.dataProvider().crs()
    is_plain = layer.extent() == QgsRectangle(0, -layer.height(), layer.width(), 0)
    if not (own_crs.isValid() or is_plain) or _has_other_crs(layer):
        fault = "another CRS than the layer" if own_crs.isValid() else "no CRS"
        raise QgsProcessingException(
            f"The file of {layer.name()} has {fault}, so its objects would be misplaced. "
            "Correct it with Raster > Projections > Assign Projection."
        )
    return urls[0] if urls else str(Path(path).absolute())


def file_of(layer: QgsMapLayer) -> str:
    """Return the path in a layer's source, without the layer's name or filter. It is "" if there is none."""
    return QgsProviderRegistry.instance().decodeUri(layer.providerType(), layer.source()).get("path") or ""


def geopackage_layer(source: QgsProcessingFeatureSource, layer: QgsVectorLayer) -> tuple[str, str] | None:
    """Return a source's GeoPackage and layer name, if the file holds just what QGIS shows.

    Reading it in place keeps what a copy would lose, such as the list of scenes that were searched.
    """
    if layer.providerType() != "ogr" or layer.isModified() or layer.subsetString() or _has_other_crs(layer):
        return None
    provider = layer.dataProvider()
    is_whole = source.featureCount() == layer.featureCount() and layer.fields() == provider.fields()
    if not (is_whole and provider.storageType() == "GPKG" and Path(file_of(layer)).is_file()):
        return None
    registry, path = QgsProviderRegistry.instance(), str(Path(file_of(layer)).absolute())
    name = registry.decodeUri("ogr", layer.source()).get("layerName") or ""
    return (path, name) if name or len(registry.querySublayers(path)) == 1 else None


def write_copy(
    name: str,
    features: Iterable[QgsFeature],
    fields: QgsFields,
    geometry_type: QgsWkbTypes.Type,
    crs: QgsCoordinateReferenceSystem,
) -> str:
    """Write features to a GeoPackage in Processing's temporary folder, and return its path."""
    path = QgsProcessingUtils.generateTempFilename(f"{name}.gpkg")
    options = QgsVectorFileWriter.SaveVectorOptions()
    options.driverName = "GPKG"
    options.layerOptions = ["FID=skyspeck_fid"]  # A field named fid may hold repeats, as after a merge.
    writer = QgsVectorFileWriter.create(
        path, fields, geometry_type, crs, QgsCoordinateTransformContext(), options
    )
    if writer.hasError() != QgsVectorFileWriter.WriterError.NoError or not all(
        map(writer.addFeature, features)
    ):
        raise QgsProcessingException(f"{path} can't be written: {writer.errorMessage()}")
    del writer  # This closes the file.
    return path


def _has_other_crs(layer: QgsMapLayer) -> bool:
    """Return whether the user has overridden the CRS of the layer's file."""
    return layer.crs() != layer.dataProvider().crs()
