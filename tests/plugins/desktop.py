"""Run by QGIS's own Python: the algorithms on a project's layers, as their dialogues run them.

It takes the test's folder as its working one and the scene's URL as its argument.
It prints what it saw as JSON.
"""

import json
import os
import sys
from pathlib import Path

from qgis import core
from qgis.PyQt.QtCore import QEventLoop

application = core.QgsApplication([], True)
application.initQgis()

import skyspeck_qgis  # noqa: E402
from processing.core.ProcessingConfig import ProcessingConfig  # noqa: E402
from processing.gui.Postprocessing import handleAlgorithmResults  # noqa: E402

plugin, project = skyspeck_qgis.classFactory(None), core.QgsProject.instance()
plugin.initGui()


class Feedback(core.QgsProcessingFeedback):
    def __init__(self):
        super().__init__()
        self.errors = []

    def reportError(self, error, fatalError=False):
        self.errors.append(error)


def run(name, output="TEMPORARY_OUTPUT", **parameters):
    """Run an algorithm as a background task. Return its errors, or the layer that it added."""
    algorithm = application.processingRegistry().createAlgorithmById(f"skyspeck:{name}")
    context, feedback, before = core.QgsProcessingContext(), Feedback(), set(project.mapLayers())
    context.setProject(project)
    output = output if output == "TEMPORARY_OUTPUT" else str(Path(output).absolute())
    parameters.setdefault("MODEL", "model")
    parameters |= {"OUTPUT": core.QgsProcessingOutputLayerDefinition(output, project)}
    task, loop = core.QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback), QEventLoop()
    task.executed.connect(loop.quit)
    application.taskManager().addTask(task)
    loop.exec()
    if feedback.errors:
        assert not context.layersToLoadOnCompletion()
        return feedback.errors[0]
    handleAlgorithmResults(algorithm, context, feedback)
    (layer,) = (project.mapLayer(each) for each in set(project.mapLayers()) - before)
    categories = layer.renderer().categories()
    return {
        "id": layer.id(),
        "centres": [[*f.geometry().centroid().asPoint()] for f in layer.getFeatures()],
        "symbols": [type(each.symbol()).__name__ for each in categories],
        "field": layer.renderer().classAttribute(),
        "legend": [each.label() for each in categories],
        "fill_opacity": max(each.symbol().color().alpha() for each in categories),
    }


def raster(path):
    return project.addMapLayer(core.QgsRasterLayer(str(Path(path).absolute()), Path(path).stem))


seen, scene = {}, raster("scene.tif")

sites = project.addMapLayer(core.QgsVectorLayer(f"{Path('site.gpkg').absolute()}|layername=sites", "sites"))
sites.selectByExpression("name = 'west'")
selected = core.QgsProcessingFeatureSourceDefinition(sites.id(), True)
seen["selected"] = run("detect", INPUT=[scene.id()], AREA=selected)
seen["over the area"] = run("detect", "site.gpkg", INPUT=[scene.id()], AREA=selected)
seen["into a geopackage"] = run("detect", "other.gpkg", INPUT=[scene.id()], AREA=sites.id())
seen["over a layer"] = run("detect", "other.gpkg", INPUT=[scene.id()])
project.removeMapLayer(seen["into a geopackage"]["id"])
seen["again"] = run("detect", "other.gpkg", INPUT=[scene.id()], AREA=selected)
seen["plain"] = run("detect", INPUT=[raster("plain.png").id()], EXTENT="0,60,-60,0 [EPSG:4326]")
seen["compared"] = run("compare", BEFORE=scene.id(), AFTER=raster("later.tif").id(), EXTRA="--aligned")
remote = project.addMapLayer(core.QgsRasterLayer(f"/vsicurl/{sys.argv[1]}", "remote"))
seen["points by URL"] = run("detect", INPUT=[remote.id()], MODEL="points")

seen["both"] = run("detect", INPUT=[scene.id()], AREA=sites.id(), EXTENT=scene.id())
seen["no CRS"] = run("detect", INPUT=[raster("no-crs.tif").id()])
tiles = core.QgsRasterLayer(f"type=xyz&url={Path.cwd().as_uri()}/{{z}}/{{x}}/{{y}}.png", "tiles", "wms")
seen["tiles"] = run("detect", INPUT=[project.addMapLayer(tiles).id()])
for command in ("echo-command", "model/card.json"):
    ProcessingConfig.settings["SKYSPECK_COMMAND"].setValue(str(Path(command).absolute()))
    seen[command] = run("detect", INPUT=[scene.id()], MIN_SCORE=0.25, EXTRA='--report "C:\\my $HOME;.html"')
scene.setCrs(core.QgsCoordinateReferenceSystem("EPSG:32632"))
seen["another CRS"] = run("detect", INPUT=[scene.id()])

plugin.unload()
seen["unloaded"] = application.processingRegistry().algorithmById("skyspeck:detect") is None
print(json.dumps(seen), flush=True)
os._exit(0)  # Python would free QGIS's objects in an order that crashes.
