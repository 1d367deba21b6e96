"""What the algorithms share: their common parameters, and turning those into a command line."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from html import escape
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsCoordinateReferenceSystem,
    QgsFeature,
    QgsFeatureRequest,
    QgsFields,
    QgsProcessing,
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingParameterDefinition,
    QgsProcessingParameterExtent,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterFile,
    QgsProcessingParameterMultipleLayers,
    QgsProcessingParameterNumber,
    QgsProcessingParameterString,
    QgsRasterLayer,
    QgsRunProcess,
    QgsWkbTypes,
)
from qgis.PyQt.QtGui import QIcon

from .inputs import file_of, geopackage_layer, image_location, write_copy

_TYPES = QgsProcessing.SourceType


class Algorithm(QgsProcessingAlgorithm):
    """One of skyspeck's commands. A subclass's docstring is its help in the dialogue."""

    command: str
    title: str

    def name(self) -> str:
        return self.command

    def displayName(self) -> str:
        return self.title

    def icon(self) -> QIcon:
        return QIcon(str(Path(__file__).with_name("icon.svg")))

    def shortHelpString(self) -> str:
        paragraphs = (self.__doc__ or "").split("\n\n")
        return "\n".join(escape(" ".join(paragraph.split())) for paragraph in paragraphs)

    def createInstance(self) -> Algorithm:
        return type(self)()

    def processAlgorithm(
        self, parameters: dict[str, Any], context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        return self.run_with(Arguments(self, parameters, context), feedback)

    def run_with(self, given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        """Run the command, and return the algorithm's outputs."""
        raise NotImplementedError

    def add_images(self, optional: bool = False) -> None:
        self.addParameter(
            QgsProcessingParameterMultipleLayers("INPUT", "Imagery", _TYPES.TypeRaster, optional=optional)
        )

    def add_labels(self, description: str, optional: bool = False) -> None:
        types = [_TYPES.TypeVectorPolygon, _TYPES.TypeVectorPoint]
        self.addParameter(
            QgsProcessingParameterFeatureSource("LABELS", description, types, optional=optional)
        )

    def add_folder(
        self, name: str, description: str, default: str | None = None, optional: bool = False
    ) -> None:
        folder = QgsProcessingParameterFile.Behavior.Folder
        self.addParameter(
            QgsProcessingParameterFile(name, description, folder, defaultValue=default, optional=optional)
        )

    def add_area(self, description: str) -> None:
        polygons = [_TYPES.TypeVectorPolygon]
        self.addParameter(QgsProcessingParameterExtent("EXTENT", f"{description} an extent", optional=True))
        self.addParameter(
            QgsProcessingParameterFeatureSource("AREA", "Or within polygons", polygons, optional=True)
        )

    def add_number(self, name: str, description: str, maximum: float, advanced: bool = False) -> None:
        double = QgsProcessingParameterNumber.Type.Double
        number = QgsProcessingParameterNumber(
            name, description, double, optional=True, minValue=0, maxValue=maximum
        )
        self.addParameter(_advanced(number) if advanced else number)

    def add_advanced(self) -> None:
        self.add_number("GSD", "Metres per pixel, for imagery that doesn't state it", 100_000, advanced=True)
        description = "More options, such as --bands 4,1,2"
        self.addParameter(_advanced(QgsProcessingParameterString("EXTRA", description, optional=True)))


def _advanced(parameter: QgsProcessingParameterDefinition) -> QgsProcessingParameterDefinition:
    parameter.setFlags(parameter.flags() | QgsProcessingParameterDefinition.Flag.FlagAdvanced)
    return parameter


class Arguments:
    """Reads one run's parameters as pieces of a command line. One that is not set gives none.

    Read the imagery first, since it decides how areas and labels are written.
    """

    def __init__(
        self, algorithm: Algorithm, parameters: dict[str, Any], context: QgsProcessingContext
    ) -> None:
        self.context, self._algorithm, self._parameters = context, algorithm, parameters
        self._in_pixels = False

    def images(self) -> list[str]:
        return self._locations(self._read(self._algorithm.parameterAsLayerList, "INPUT"))

    def dates(self) -> list[str]:
        read = self._algorithm.parameterAsRasterLayer
        return self._locations([self._read(read, "BEFORE"), self._read(read, "AFTER")])

    def text(self, name: str) -> str:
        return self._read(self._algorithm.parameterAsString, name)

    def options(self, *names: str) -> list[str]:
        """Return `--min-score=0.5` for MIN_SCORE, and so on. With the `=`, no value is taken for a flag."""
        return [f"--{name.lower().replace('_', '-')}={text}" for name in names if (text := self.text(name))]

    def advanced(self) -> list[str]:
        return [*self.options("GSD"), *QgsRunProcess.splitCommand(self.text("EXTRA"))]

    def output(self) -> str:
        return self._read(self._algorithm.parameterAsOutputLayer, "OUTPUT")

    def require_unused(self, output: str) -> None:
        """Refuse a file that QGIS has open: Windows can't replace it, and elsewhere it would go stale."""
        project = self.context.project()
        area = self._read(self._algorithm.parameterAsVectorLayer, "AREA")
        for layer in [area, *(project.mapLayers().values() if project else [])]:
            with suppress(OSError, ValueError):  # One of the two is not a file.
                if layer is not None and Path(file_of(layer)).samefile(output):
                    raise QgsProcessingException(
                        f"{output} is in use as the layer {layer.name()}. "
                        "Choose another output, or remove that layer."
                    )

    def area(self) -> list[str]:
        has_extent = not self._read(self._algorithm.parameterAsExtent, "EXTENT").isNull()
        if polygons := self._vector_file("AREA"):
            if has_extent:
                raise QgsProcessingException("Both an extent and polygons are given. Clear one of them.")
            return [f"--aoi={':'.join(filter(None, polygons))}"]
        if not has_extent:
            return []
        feature = QgsFeature()
        feature.setGeometry(self._read(self._algorithm.parameterAsExtentGeometry, "EXTENT"))
        crs = self._crs(self._read(self._algorithm.parameterAsExtentCrs, "EXTENT"))
        return [f"--aoi={write_copy('extent', [feature], QgsFields(), QgsWkbTypes.Type.Polygon, crs)}"]

    def labels(self) -> list[str]:
        """Return the labels' file, followed by the options for reading it."""
        if not (labels := self._vector_file("LABELS")):
            return []
        path, layer = labels
        return [path, *([f"--layer={layer}"] if layer else []), *self.options("CLASS_FIELD")]

    def _read(self, reader: Any, name: str) -> Any:
        return reader(self._parameters, name, self.context)

    def _locations(self, layers: Sequence[QgsRasterLayer]) -> list[str]:
        self._in_pixels = bool(layers) and not any(layer.crs().isValid() for layer in layers)
        return [image_location(layer) for layer in layers]

    def _crs(self, crs: QgsCoordinateReferenceSystem) -> QgsCoordinateReferenceSystem:
        """What is drawn over a plain image is in its pixels, whatever CRS the canvas or the layer claims."""
        return QgsCoordinateReferenceSystem() if self._in_pixels else crs

    def _vector_file(self, name: str) -> tuple[str, str] | None:
        """Return a file and a layer's name or "", which hold the selection, filter and unsaved edits."""
        if (source := self._read(self._algorithm.parameterAsSource, name)) is None:
            return None
        layer, crs = self._read(self._algorithm.parameterAsVectorLayer, name), self._crs(source.sourceCrs())
        if layer is not None and layer.crs() == crs and (in_place := geopackage_layer(source, layer)):
            return in_place
        unchecked = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks  # skyspeck repairs them.
        features = source.getFeatures(QgsFeatureRequest(), unchecked)
        return write_copy(name.lower(), features, source.fields(), source.wkbType(), crs), ""
