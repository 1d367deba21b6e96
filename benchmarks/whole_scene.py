"""Time `skyspeck detect` beside Ultralytics with SAHI on one large scene, with peak memory.

    python benchmarks/whole_scene.py IMAGES --model runs/tanks --peer-weights yolo26n.pt

Our time is the whole command. The peer's leaves out its start-up. Run it on an idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path
from typing import NamedTuple

from mosaic import write_mosaic

from skyspeck.core.machine import cores

HERE = Path(__file__).parent
PEER_PACKAGES = ["ultralytics", "sahi", "openvino", "nncf", "onnx"]
SETUPS = {
    "sahi": "Peer: SAHI as installed",
    "sahi-int8": "Peer: SAHI with OpenVINO INT8",
    "loop-int8": "Peer: plain tile loop, OpenVINO INT8",
}


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    objects: int


def timed(command: list[object], folder: Path) -> Timing:
    """Run a command whose last line of output is JSON. The `seconds` in that, if any, replace the clock's."""
    # A child inherits the peak memory of its parent, so a small go-between starts it.
    wrapper = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    environment = os.environ | {"YOLO_CONFIG_DIR": str(folder)}
    arguments = [sys.executable, "-c", wrapper, *map(str, command)]
    run = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True)
    if run.returncode:
        sys.exit(run.stderr)
    *_, report, usage = run.stdout.splitlines()
    result, (seconds, peak) = json.loads(report), map(float, usage.split())
    return Timing(
        result.get("seconds", seconds),
        peak / (2**20 if sys.platform == "darwin" else 2**10),
        result["objects"],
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


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path, help="a folder of scenes of one size, to make the mosaic from")
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--peer-weights", type=Path, help="without them, only skyspeck is timed")
    parser.add_argument("--peer-venv", type=Path, default=HERE / ".peer")
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--side", type=int, default=7680)
    parser.add_argument("--compress", nargs="+", default=["none", "deflate"])
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()

    print(f"A tiled GeoTIFF of {arguments.side:,} px a side, on {cores()} cores.\n")
    print("| Compression | Set-up | Seconds | Times ours | Peak MB | Objects |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        scene, weights = folder / "scene.tif", folder / "peer.pt"
        for compress in arguments.compress:
            write_mosaic(arguments.images, arguments.side, scene, compress)
            os.sync()
            command = [
                Path(sys.executable).with_name("skyspeck"),
                "detect",
                scene,
                "-o",
                "found.gpkg",
                "--json",
            ]
            command += ["--model", arguments.model.absolute(), "--device", "cpu", "--overwrite"]
            commands = {"skyspeck, the whole command": command}
            for setup in arguments.setups if arguments.peer_weights else []:
                shutil.copyfile(arguments.peer_weights, weights)
                command = [
                    peer_python(arguments.peer_venv),
                    HERE.absolute() / "peer.py",
                    setup,
                    weights,
                    scene,
                ]
                if setup != "sahi":  # Exporting takes memory that detection does not.
                    timed([*command[:2], "export", *command[3:]], folder)
                commands[SETUPS[setup]] = command
            rows = in_turns(commands, folder, arguments.repeats)
            ours = next(iter(rows.values())).seconds
            for name, (seconds, megabytes, objects) in rows.items():
                figures = f"{seconds:.2f} | {seconds / ours:.1f}× | {megabytes:,.0f} | {objects:,}"
                print(f"| {compress} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
