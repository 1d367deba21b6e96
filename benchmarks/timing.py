"""Time commands and function calls, and print Markdown tables of the results."""

import json
import os
import statistics
import subprocess
import sys
import time
import venv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import ROOT

SKYSPECK = [sys.executable, "-m", "skyspeck"]
PEER_VENV = ROOT / "benchmarks" / ".peer"
_PEER_PACKAGES = ["ultralytics", "sahi", "openvino", "nncf", "onnx"]
_NO_TELEMETRY = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "NNCF_CI": "1"}
# A child inherits its parent's peak memory, so a small process in between starts and measures the command.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.run(sys.argv[1:]).returncode
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss)
sys.exit(status)
"""

Command = Sequence[object]


class Timing(NamedTuple):
    """One measurement. `result` is what a function returned, or the JSON object that a command printed."""

    seconds: float
    cpu_seconds: float
    result: Any
    peak_mb: float = 0.0
    stderr: str = ""


def child_environment(**variables: str) -> dict[str, str]:
    """Return the environment with `variables` set, for a process that may import this package."""
    paths = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    return os.environ | variables | {"PYTHONPATH": os.pathsep.join(paths)}


def time_call(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Timing:
    """Time a call in this process."""
    start, cpu_start = time.perf_counter(), time.process_time()
    result = function(*arguments, **keywords)
    return Timing(time.perf_counter() - start, time.process_time() - cpu_start, result)


def time_command(command: Command, folder: Path, status: int = 0, **variables: str) -> Timing:
    """Time a command in `folder` with these environment variables, and exit unless it ends with `status`.

    A command can leave out its start-up by printing a JSON object with its own `seconds`, as the peer does.
    """
    environment = child_environment(YOLO_CONFIG_DIR=str(folder), **_NO_TELEMETRY, **variables)
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    run = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode != status:
        sys.exit(f"{' '.join(arguments[3:])} ended with status {run.returncode}:\n{run.stderr}")
    *_, last_line, usage = "", *run.stdout.splitlines()
    result = json.loads(last_line) if last_line.startswith("{") else {}
    seconds, cpu_seconds, peak = map(float, usage.split())
    peak_mb = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Timing(result.get("seconds", seconds), cpu_seconds, result, peak_mb, run.stderr)


def time_interleaved(
    commands: Mapping[str, Command], folder: Path, repeats: int, **variables: str
) -> dict[str, Timing]:
    """Return each command's median time and highest peak memory.

    The runs are interleaved, so that drift in the machine's speed affects all alike. SAHI, which is slow,
    runs once.
    """
    runs: dict[str, list[Timing]] = {name: [] for name in commands}
    for repeat in range(repeats):
        for name, command in commands.items():
            if not repeat or "SAHI" not in name:
                runs[name].append(time_command(command, folder, 0, **variables))
    return {
        name: own[0]._replace(
            seconds=statistics.median(run.seconds for run in own), peak_mb=max(run.peak_mb for run in own)
        )
        for name, own in runs.items()
    }


def detect_command(images: Path, model: Path, output: str = "found.gpkg") -> list[object]:
    """Return the `skyspeck detect` command that the benchmarks time."""
    options = ["--model", model.absolute(), "--device", "cpu", "--overwrite", "--json"]
    return [*SKYSPECK, "detect", images, "-o", output, *options]


def peer_python(folder: Path) -> Path:
    """Return the Python of the peer's virtual environment, installing it first if need be.

    The peer is AGPL and brings its own libraries, so it is kept out of ours.
    """
    python = folder.absolute() / "bin" / "python"
    if not (python.parent / "sahi").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *_PEER_PACKAGES], check=True)
    return python


def print_header(*titles: str, text_columns: int = 1) -> None:
    """Print a table's header. The columns after the first `text_columns` are aligned right."""
    print_row(*titles)
    print("|" + "---|" * text_columns + "--:|" * (len(titles) - text_columns))


def print_row(*cells: str | int | float) -> None:
    """Print a table's row, with floats to two decimals."""
    formats = {float: ".2f", int: ","}
    print(f"| {' | '.join(format(cell, formats.get(type(cell), '')) for cell in cells)} |", flush=True)
