"""Adding the algorithms to the Processing Toolbox, and the command's path to Processing's options."""

from pathlib import Path

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider
from qgis.PyQt.QtGui import QIcon

from .algorithms import Compare, Detect, OpenStudio, Train
from .command import COMMAND_SETTING


class Provider(QgsProcessingProvider):
    """The toolbox's skyspeck group."""

    def id(self) -> str:
        return "skyspeck"

    def name(self) -> str:
        return "skyspeck"

    def icon(self) -> QIcon:
        return QIcon(str(Path(__file__).with_name("icon.svg")))

    def load(self) -> bool:
        ProcessingConfig.setGroupIcon(self.name(), self.icon())
        setting = Setting(self.name(), COMMAND_SETTING, "Path of the command", "", valuetype=Setting.FILE)
        ProcessingConfig.addSetting(setting)
        setting.read()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        ProcessingConfig.removeSetting(COMMAND_SETTING)

    def loadAlgorithms(self) -> None:
        for algorithm in (Detect, Train, Compare, OpenStudio):
            self.addAlgorithm(algorithm())

    def supportedOutputVectorLayerExtensions(self) -> list[str]:
        return ["gpkg", "geojson", "shp", "fgb"]

    def supportsNonFileBasedOutput(self) -> bool:
        return False


class Plugin:
    """The desktop calls `initGui`, and `qgis_process` calls `initProcessing`."""

    def __init__(self) -> None:
        self._provider = Provider()

    def initProcessing(self) -> None:
        QgsApplication.processingRegistry().addProvider(self._provider)

    def initGui(self) -> None:
        self.initProcessing()

    def unload(self) -> None:
        QgsApplication.processingRegistry().removeProvider(self._provider)
