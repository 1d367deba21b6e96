"""Timing whole commands, ours and the peer's."""

import json
import os
import statistics
import subprocess
import sys
import venv
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent.absolute()
SKYSPECK = Path(sys.executable).with_name("skyspeck")
PEER_PACKAGES = ["ultralytics", "sahi", "openvino", "nncf", "onnx"]
_NO_TELEMETRY = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "NNCF_CI": "1"}


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    objects: int


def timed(command: list[object], folder: Path) -> Timing:
    """Run a command. If its last line of output is JSON, the `seconds` in that replace the clock's."""
    # A child inherits the peak memory of its parent, so a small go-between starts it.
    wrapper = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    environment = os.environ | _NO_TELEMETRY | {"YOLO_CONFIG_DIR": str(folder)}
    arguments = [sys.executable, "-c", wrapper, *map(str, command)]
    run = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    *_, report, usage = "", *run.stdout.splitlines()
    result, (seconds, peak) = json.loads(report) if report[:1] == "{" else {}, map(float, usage.split())
    return Timing(
        result.get("seconds", seconds),
        peak / (2**20 if sys.platform == "darwin" else 2**10),
        result.get("objects", 0),
    )


def in_turns(commands: dict[str, list[object]], folder: Path, repeats: int) -> dict[str, Timing]:
    """Median times. Taking turns spreads the machine's moods evenly. SAHI is slow, and runs once."""
    runs: dict[str, list[Timing]] = {name: [] for name in commands}
    for turn in range(repeats):
        for name, command in commands.items():
            if not turn or "SAHI" not in name:
                runs[name].append(timed(command, folder))
    return {
        name: Timing(statistics.median(r.seconds for r in own), max(r.megabytes for r in own), own[0].objects)
        for name, own in runs.items()
    }


def peer_python(folder: Path) -> Path:
    """The peer is AGPL and brings its own libraries, so it lives in an environment of its own."""
    python = folder.absolute() / "bin" / "python"
    if not (python.parent / "sahi").exists():
        venv.create(folder, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    return python
