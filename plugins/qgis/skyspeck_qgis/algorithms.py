"""The four algorithms."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from qgis.core import (
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputFolder,
    QgsProcessingOutputHtml,
    QgsProcessingOutputNumber,
    QgsProcessingParameterField,
    QgsProcessingParameterRasterLayer,
    QgsProcessingParameterVectorDestination,
)

from .base import Algorithm, Arguments
from .command import run_command
from .results import defer_loading, load_styled, remove_run, remove_unfinished, result_sources

_MODEL = "Model's folder, or a bundled model's name"


class _Search(Algorithm):
    """A command that runs a model over imagery, and writes a layer."""

    totals: tuple[str, ...]
    """The keys of the command's result that become outputs."""

    def add_search(self, result: str) -> None:
        self.add_folder("MODEL", _MODEL, default="vehicles", optional=True)
        self.add_area("Only within")
        self.add_number("MIN_SCORE", "Lowest score, in place of the model's threshold", 1)
        self.add_advanced()
        self.addParameter(QgsProcessingParameterVectorDestination("OUTPUT", result))
        for key in self.totals:
            self.addOutput(QgsProcessingOutputNumber(key.upper(), key.capitalize()))

    def search(self, images: list[str], given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        output = given.output()
        details = defer_loading(output, given.context)
        given.require_unused(output)
        options = [*given.options("MODEL", "MIN_SCORE"), *given.area(), *given.advanced()]
        try:
            # Processing's file dialogue has asked before replacing a file.
            result = run_command(
                [self.command, *images, f"--output={output}", "--overwrite", *options], feedback
            )
        except QgsProcessingException:
            if feedback.isCanceled():
                remove_unfinished(Path(output))
            raise
        sources = result_sources(output)
        for source in sources if details else []:
            load_styled(source, details, given.context)
        return {"OUTPUT": sources[0], **{key.upper(): result[key] for key in self.totals}}


class Detect(_Search):
    """Finds objects in imagery of any size. An object where two scenes overlap is listed once.

    The model is a bundled one, such as vehicles, or a folder that Train or the studio wrote.

    To try a model on what you see, choose Use Map Canvas Extent from the button beside the extent.
    """

    command, title, totals = "detect", "Detect", ("objects",)

    def initAlgorithm(self, config: Any = None) -> None:
        self.add_images()
        self.add_search("Objects")

    def run_with(self, given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        return self.search(given.images(), given, feedback)


class Compare(_Search):
    """Finds the objects that appeared or vanished between two dates. The images are aligned first.

    Each object gets a status: appeared, vanished, stayed, or unseen where one date lacks its ground.

    The model is a bundled one, such as vehicles, or a folder that Train or the studio wrote.
    """

    command, title, totals = "compare", "Compare", ("appeared", "vanished", "stayed", "unseen")

    def initAlgorithm(self, config: Any = None) -> None:
        self.addParameter(QgsProcessingParameterRasterLayer("BEFORE", "Earlier imagery"))
        self.addParameter(QgsProcessingParameterRasterLayer("AFTER", "Later imagery"))
        self.add_search("Changes")

    def run_with(self, given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        return self.search(given.dates(), given, feedback)


def _class_field() -> QgsProcessingParameterField:
    return QgsProcessingParameterField("CLASS_FIELD", "Class field", None, "LABELS", optional=True)


class Train(Algorithm):
    """Trains a model on your labels, which are polygons or points drawn over the imagery.

    If you have labelled every object in only a part of the imagery, give that part. The rest is not used.

    Give the model's folder to Detect or Compare. Its report shows how well the model does. Cancelling
    discards the run.
    """

    command, title = "train", "Train"

    def initAlgorithm(self, config: Any = None) -> None:
        self.add_images()
        self.add_labels("Labels")
        self.addParameter(_class_field())
        self.add_area("Labels are complete within")
        self.add_number("MINUTES", "Minutes to train for", 100_000)
        self.add_folder("INIT", "Model to start from", optional=True)
        # Not a destination, whose default is a temporary folder that QGIS deletes when it closes.
        self.add_folder("FOLDER", "New or empty folder for the model")
        self.add_advanced()
        self.addOutput(QgsProcessingOutputFolder("MODEL", "Model"))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Training report"))

    def run_with(self, given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        images, folder = [f"--images={image}" for image in given.images()], Path(given.text("FOLDER"))
        options = [*images, *given.area(), *given.options("MINUTES", "INIT"), *given.advanced()]
        existed, had_files = folder.exists(), any(not path.name.startswith(".") for path in folder.glob("*"))
        try:
            result = run_command([self.command, *given.labels(), f"--output={folder}", *options], feedback)
        except QgsProcessingException:
            if feedback.isCanceled() and not had_files:  # A run that was being resumed is kept.
                remove_run(folder)
            if not existed:
                with suppress(OSError):
                    folder.rmdir()
            raise
        feedback.pushInfo(f"Next: {result['advice']}")
        return {"MODEL": str(folder.absolute()), "REPORT": str(folder.absolute() / "report.html")}


class OpenStudio(Algorithm):
    """Opens the studio in your browser, where you label imagery with a model that learns as you go.

    The studio runs until you press Cancel. Every edit is saved at once. If you close this dialogue, it
    goes on as a task in the status bar.

    To reopen a project, give only its folder. Its labels.gpkg opens in QGIS, and its model folder is for
    Detect.
    """

    command, title = "studio", "Open studio"

    def initAlgorithm(self, config: Any = None) -> None:
        self.add_folder("FOLDER", "Studio project: a new or empty folder, or one to reopen")
        self.add_images(optional=True)
        self.add_folder("MODEL", "Model to start from", optional=True)
        self.add_labels("Labels to import", optional=True)
        self.addParameter(_class_field())
        self.add_advanced()
        self.addOutput(QgsProcessingOutputFolder("PROJECT", "Studio project"))

    def run_with(self, given: Arguments, feedback: QgsProcessingFeedback) -> dict[str, Any]:
        images, labels, folder = given.images(), given.labels(), given.text("FOLDER")
        options = [*(["--labels", *labels] if labels else []), *given.options("MODEL"), *given.advanced()]
        started: dict[str, Any] = {}

        def announce(result: dict[str, Any]) -> None:
            started.update(result)
            feedback.setProgressText("The studio is running. Cancel stops it.")
            feedback.pushInfo(f"Its address is {result['url']}")

        try:
            run_command([self.command, *images, f"--output={folder}", *options], feedback, announce)
        except QgsProcessingException:
            if not (started and feedback.isCanceled()):
                raise
        feedback.pushInfo(f"The studio has stopped, and every edit is saved in {folder}.")
        feedback.pushInfo("QGIS reports any cancelled run as failed. Nothing went wrong.")
        return {"PROJECT": str(Path(folder).absolute())}
