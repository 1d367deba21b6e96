"""Adding a result to the project as a styled layer, and removing what a stopped run wrote."""

from __future__ import annotations

import glob
import shutil
import time
from collections.abc import Iterable
from itertools import cycle
from pathlib import Path

from qgis.core import (
    QgsCategorizedSymbolRenderer,
    QgsFillSymbol,
    QgsMarkerSymbol,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProcessingLayerPostProcessorInterface,
    QgsProviderRegistry,
    QgsRendererCategory,
    QgsSymbol,
    QgsVectorLayer,
    QgsWkbTypes,
)

_CLASS_COLOURS = ("#00b7f5", "#ff9f1c", "#f549a6", "#3ccf4e", "#a47dff", "#e8c900", "#ff5a4d", "#12c9b2")
_STATUS_COLOURS = {"appeared": "#3ccf4e", "vanished": "#f549a6", "stayed": "#00b7f5", "unseen": "#b0b0b0"}
_LAYERS = ("objects", "objects_in_pixels")
_RUN_FILES = ("*.safetensors", "model*.onnx", "card.json", "log.csv", "report.html", "best", ".lock")
_DRAFTS = ".skyspeck-*"
_RELEASE_SECONDS = 10


class _Styler(QgsProcessingLayerPostProcessorInterface):
    """Outlines each object in the colour of its status or class, so that the imagery shows through."""

    def postProcessLayer(
        self, layer: QgsVectorLayer, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> None:
        field, colours = "status", _STATUS_COLOURS
        if field not in layer.fields().names():
            names = sorted(layer.uniqueValues(layer.fields().indexOf("class")))
            field, colours = "class", dict(zip(names, cycle(_CLASS_COLOURS)))
        categories = [QgsRendererCategory(name, _outline(layer, c), name) for name, c in colours.items()]
        # Otherwise an object that the user adds or renames would not be drawn.
        categories.append(QgsRendererCategory(None, _outline(layer, "#ffffff"), "other"))
        layer.setRenderer(QgsCategorizedSymbolRenderer(field, categories))
        layer.triggerRepaint()


def _outline(layer: QgsVectorLayer, colour: str) -> QgsSymbol:
    style = {"color": "0,0,0,0", "outline_color": colour, "outline_width": "0.5", "size": "3"}
    is_points = layer.geometryType() == QgsWkbTypes.GeometryType.PointGeometry
    return (QgsMarkerSymbol if is_points else QgsFillSymbol).createSimple(style)


_stylers: list[_Styler] = []
"""QGIS takes no reference to a post-processor's Python object, which must outlive the algorithm."""


def defer_loading(output: str, context: QgsProcessingContext) -> QgsProcessingContext.LayerDetails | None:
    """Take the output off the list of layers to load, and return its entry, if it has one.

    QGIS works through that list after a failure too, and would show an earlier run's file as the result.
    """
    to_load = context.layersToLoadOnCompletion()
    details = to_load.pop(output, None)
    context.setLayersToLoadOnCompletion(to_load)
    return details


def result_sources(output: str) -> list[str]:
    """Return the source of each layer that was written. A GeoPackage may hold the user's layers too."""
    if output.lower().endswith(".gpkg"):
        names = {layer.name() for layer in QgsProviderRegistry.instance().querySublayers(output)}
        if names != {_LAYERS[0]}:
            return [f"{output}|layername={name}" for name in _LAYERS if name in names]
    return [output]


def load_styled(
    source: str, details: QgsProcessingContext.LayerDetails, context: QgsProcessingContext
) -> None:
    """Have QGIS add a layer to the project and style it, once the algorithm has ended."""
    _stylers.append(_Styler())
    context.addLayerToLoadOnCompletion(source, details)
    context.layerToLoadOnCompletionDetails(source).setPostProcessor(_stylers[-1])


def remove_unfinished(output: Path) -> None:
    """Remove the journal from which `detect` would resume, and the draft that a killed command leaves."""
    drafts = [folder for folder in output.parent.glob(_DRAFTS) if (folder / output.name).exists()]
    _remove([*output.parent.glob(f"{glob.escape(output.name)}.unfinished*"), *drafts])


def remove_run(folder: Path) -> None:
    """Remove the files of a training run, and no others."""
    _remove(path for pattern in (*_RUN_FILES, _DRAFTS) for path in [*folder.glob(pattern)])


def _remove(paths: Iterable[Path]) -> None:
    """On Windows the command is a launcher, whose Python holds its files for a moment after it is killed."""
    deadline = time.monotonic() + _RELEASE_SECONDS
    for path in paths:
        while path.exists() and time.monotonic() < deadline:
            try:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            except OSError:
                time.sleep(0.1)
