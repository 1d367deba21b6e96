"""Time `skyspeck detect` beside Ultralytics with SAHI, with peak memory.

    python -m benchmarks whole_scene IMAGES --model runs/tanks --peer-weights yolo26n.pt

Our time is the whole command, and ratios are to the first model's that writes a CSV. The peer's leaves out
its start-up, but for the one small image. Run it on an idle machine.
"""

import argparse
import compileall
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import skyspeck
from benchmarks import inputs, timing
from benchmarks.inputs import SMALL_SIZE
from skyspeck.core.atomic import atomic
from skyspeck.core.threads import cores

OUTPUTS = {"found.csv": "to a CSV", "found.gpkg": "to a GeoPackage"}
SETUPS = {
    "sahi": "Peer: SAHI as installed",
    "sahi-int8": "Peer: SAHI with OpenVINO INT8",
    "loop-int8": "Peer: plain tile loop, OpenVINO INT8",
    "command": "Peer: its own command, with start-up",
}


class Case(NamedTuple):
    """One input. `write` makes it under `name`. The peer runs in each of `setups`, on `tile` px tiles."""

    title: str
    name: str
    write: Callable[[Path], None]
    setups: tuple[str, ...] = ("loop-int8",)
    tile: int = 640


def cases(images: Path, model: Path, size: int, files: int) -> dict[str, Case]:
    """Return the inputs by the names that `--cases` takes."""
    mosaic, crowded = partial(inputs.write_mosaic, images), partial(inputs.write_crowded, images, model)
    jpegs, tenth = partial(inputs.write_small_jpegs, images), round(size / 10**0.5)

    def scene(side: int, compress: str, setups: tuple[str, ...] = ("loop-int8",)) -> Case:
        title = f"{side:,} px, {'uncompressed' if compress == 'none' else compress}"
        return Case(title, f"{side}-{compress}.tif", partial(mosaic, side, compress=compress), setups)

    def full(side: int, setups: tuple[str, ...] = ()) -> Case:
        return Case(f"{side:,} px, full of objects", f"{side}-crowded.tif", partial(crowded, side), setups)

    return {
        "uncompressed": scene(size, "none", (*SETUPS,)[:3]),
        "deflate": scene(size, "deflate"),
        "jpeg": scene(size, "JPEG"),
        "crowded": full(size // 2, ("loop-int8",)),
        "folder": Case(
            f"{files:,} JPEGs of {SMALL_SIZE} px", f"{files}-small", partial(jpegs, files), tile=SMALL_SIZE
        ),
        "one": Case(f"One JPEG of {SMALL_SIZE} px", "1-small", partial(jpegs, 1), ("command",)),
        "tenth": scene(tenth, "none", ()),
        "crowded-tenth": full(tenth),
        "crowded-whole": full(size),
    }


def peer_command(
    options: argparse.Namespace, setup: str, images: Path, tile: int, folder: Path
) -> timing.Command:
    """Return the peer's command for one setup, after exporting its model into `folder` if that needs it."""
    python = timing.peer_python(options.peer_venv)
    name = f"peer-{zlib.crc32(options.peer_weights.read_bytes()):08x}.pt"
    weights = shutil.copyfile(options.peer_weights, folder / name)
    if setup == "command":
        return [python.with_name("yolo"), "predict", f"model={weights}", f"source={images}", "device=cpu"]
    script = [python, Path(__file__).with_name("peer.py"), weights, images, "--tile", tile, "--setup"]
    if setup != "sahi" and not any(folder.glob(f"{weights.stem}_{tile}_*")):
        timing.time_command([*script, "export"], folder)  # Exporting takes memory that detection does not.
    return [*script, setup]


def commands_for(case: Case, options: argparse.Namespace, folder: Path) -> dict[str, timing.Command]:
    """Return the commands to time on one input, ours first. Write the input unless `folder` has it."""
    if not (images := folder / case.name).exists():
        with atomic(images) as draft:
            case.write(draft)
        os.sync()
    commands: dict[str, timing.Command] = {
        f"skyspeck with {model}, {title}": timing.detect_command(images, model, output)
        for model in options.model
        for output, title in OUTPUTS.items()
    }
    for setup in case.setups:
        if options.peer_weights and setup in options.setups:
            commands[SETUPS[setup]] = peer_command(options, setup, images, case.tile, folder)
    return commands


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inputs.add_mosaic_arguments(parser, 15_360)
    parser.add_argument("--model", type=Path, nargs="+", required=True)
    parser.add_argument("--peer-weights", type=Path, help="without them, only skyspeck is timed")
    parser.add_argument("--peer-venv", type=Path, default=timing.PEER_VENV)
    parser.add_argument("--setups", nargs="+", choices=SETUPS, default=list(SETUPS))
    parser.add_argument("--cases", nargs="+", choices=cases(Path(), Path(), 0, 0))
    parser.add_argument("--files", type=int, default=2000)
    parser.add_argument("--repeats", type=int, default=3, help="0 only fills the folder of --keep")
    parser.add_argument("--avx2", action="store_true", help="hold both networks to AVX2, without VNNI")
    parser.add_argument(
        "--keep", type=Path, help="a folder for the inputs and the peer's exports, to use again with IMAGES"
    )


def run(options: argparse.Namespace) -> None:
    known = cases(options.images, options.model[0], options.size, options.files)
    # pip does this on installing. A checkout under PYTHONDONTWRITEBYTECODE would be compiled at every start.
    compileall.compile_dir(Path(skyspeck.__file__).parent, quiet=1)
    variables = {"ONEDNN_MAX_CPU_ISA": "AVX2"} if options.avx2 else {}
    print(f"On {cores()} cores{', held to AVX2' * options.avx2}.\n")
    titles = "Input", "Set-up", "Seconds", "Times ours", "Peak MB", "Objects"
    timing.print_header(*titles, text_columns=2)
    for case in (known[name] for name in options.cases or known):
        with tempfile.TemporaryDirectory() as scratch:
            commands = commands_for(case, options, (options.keep or Path(scratch)).absolute())
            if not options.repeats:
                continue
            ours = next(iter(commands))
            # This fills the cache of compiled models, and shows any note, such as of a fall-back to float.
            for command in list(commands.values())[: len(options.model) * len(OUTPUTS) : len(OUTPUTS)]:
                sys.stderr.write(timing.time_command(command, Path(scratch), 0, **variables).stderr)
            rows = timing.time_interleaved(commands, Path(scratch), options.repeats, **variables)
            for name, row in rows.items():
                ratio, objects = f"{row.seconds / rows[ours].seconds:.1f}×", row.result.get("objects", "")
                timing.print_row(case.title, name, row.seconds, ratio, round(row.peak_mb), objects)
