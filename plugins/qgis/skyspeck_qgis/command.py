"""Finding and running the `skyspeck` command."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import QgsProcessingException, QgsProcessingFeedback
from qgis.PyQt.QtCore import QCoreApplication, QProcess, QProcessEnvironment, QStandardPaths

COMMAND_SETTING = "SKYSPECK_COMMAND"

_PROGRAM = "skyspeck.exe" if sys.platform == "win32" else "skyspeck"
_WHERE_TO_SET = "Settings > Options > Processing > Providers > skyspeck"
_SUCCESS = (0, 3)  # With 3, some images were skipped, and the rest were written.
_INTERRUPTED = 130  # In a terminal, Ctrl-C reaches the command as well as `qgis_process`.
_POLL_MS = 100
_GRACE_MS = 15_000


def find_command() -> str:
    """Return the path that is set, or else search PATH and the folder into which pipx and uv install."""
    if chosen := ProcessingConfig.getSetting(COMMAND_SETTING):
        return str(chosen)
    # On Windows and macOS, QGIS doesn't have the PATH of the user's shell.
    for folders in ([], [str(Path.home() / ".local" / "bin")]):
        if found := QStandardPaths.findExecutable(_PROGRAM, folders):
            return found
    raise QgsProcessingException(
        "The skyspeck command was not found. Install it outside QGIS: in a copy of skyspeck's repository, "
        f'run pipx install ".[studio,train]". If you have it already, give its path in {_WHERE_TO_SET}.'
    )


def run_command(
    arguments: Sequence[str],
    feedback: QgsProcessingFeedback,
    on_result: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Run a command with no shell, pass on its notes and progress, and return its `--json` result.

    Args:
        on_result: Takes the result as soon as it is printed, which a server does long before it ends.

    Raises:
        QgsProcessingException: With the command's own message if it failed, and also if `feedback` was
            cancelled. QGIS would print a traceback for any other type, even a subclass.
    """
    process, program = QProcess(), find_command()
    process.setProcessEnvironment(_environment())
    process.setStandardInputFile(QProcess.nullDevice())
    process.start(program, [*arguments, "--json", "--progress"])
    if not process.waitForStarted():
        raise QgsProcessingException(
            f"{program} can't be run: {process.errorString()}. "
            f"Give the path of the file {_PROGRAM} in {_WHERE_TO_SET}."
        )
    log, result, ended = _Log(feedback), None, False
    try:
        while not (ended or feedback.isCanceled()):
            process.waitForFinished(_POLL_MS)
            QCoreApplication.processEvents()  # On the main thread, a cancellation arrives as an event.
            ended = process.state() == QProcess.ProcessState.NotRunning
            for line in _lines(process, QProcess.ProcessChannel.StandardError):
                log.add(line)
            for line in _lines(process, QProcess.ProcessChannel.StandardOutput):
                if line.startswith('{"'):  # A browser that the studio opens may print here too.
                    result = json.loads(line)
                    if on_result:
                        on_result(result)
    finally:
        _stop(process)

    crashed, status = process.exitStatus() == QProcess.ExitStatus.CrashExit, process.exitCode()
    if ended and not crashed and status in _SUCCESS and result is not None:
        return result
    if feedback.isCanceled() or status == _INTERRUPTED:
        feedback.cancel()
        raise QgsProcessingException("Cancelled.")
    ending = "was killed, as when memory runs out" if crashed else f"gave no result (exit status {status})"
    raise QgsProcessingException("\n".join(log.error) or f"{program} {ending}. The log has what it printed.")


def _environment() -> QProcessEnvironment:
    """Return the environment without QGIS's Python, GDAL and PROJ. Proxies and cloud credentials stay."""
    environment = QProcessEnvironment.systemEnvironment()
    for name in environment.keys():  # noqa: SIM118 (it is not a dict)
        if name.upper().startswith(("PYTHON", "GDAL_", "PROJ_")) and not name.startswith("GDAL_HTTP"):
            environment.remove(name)
    environment.insert("PYTHONIOENCODING", "utf-8")
    return environment


def _lines(process: QProcess, channel: QProcess.ProcessChannel) -> Iterator[str]:
    """Yield the whole lines that have arrived on a channel."""
    process.setReadChannel(channel)
    while process.canReadLine():
        yield bytes(process.readLine()).decode("utf-8", "replace").rstrip()


def _stop(process: QProcess) -> None:
    """End the process if it is running. Windows has no signal by which to ask a windowless one first."""
    if sys.platform != "win32":
        process.terminate()
        process.waitForFinished(_GRACE_MS)
    process.kill()
    process.waitForFinished()


class _Log:
    """Sorts the lines of stderr into progress, notes, and the error that ends a failed run."""

    def __init__(self, feedback: QgsProcessingFeedback) -> None:
        self._feedback, self._stage = feedback, ""
        self.error: list[str] = []

    def add(self, line: str) -> None:
        if line.startswith('{"stage":'):
            progress = json.loads(line)
            if progress["stage"] != self._stage:
                self._stage = progress["stage"]
                self._feedback.setProgressText(self._stage)
            if self._stage != "Opening":  # It is brief, and the bar of `qgis_process` fills only once.
                self._feedback.setProgress(progress["percent"])
        elif self.error or line.startswith("Error: "):
            self.error.append(line.removeprefix("Error: "))
        elif line:
            self._feedback.pushWarning(line)
