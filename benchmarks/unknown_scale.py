"""Compare `detect` on folders of photographs with no resolution against the same run with `--gsd`.

    python -m benchmarks unknown_scale 'frames/DJI_0005*.jpg=0.06' 'tiles/*.jpg=0.15' [--frames 30 400]

Each source is a pattern of images and their true resolution in metres. Frames are cut from them at random.
With several sources, a last folder mixes them, first in runs and then shuffled, and is compared with the
total of each source's frames at their own `--gsd`. Times are the CPU's, for the whole command.
"""

import argparse
import glob
import shutil
import statistics
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import timing


def write_frames(pattern: str, folder: Path, count: int, size: int) -> None:
    """Write `count` JPEGs of `size` pixels a side, or less if an image is smaller."""
    if not (paths := sorted(glob.glob(pattern))):  # noqa: PTH207
        raise SystemExit(f"{pattern} matches no image.")
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for path, numbers in zip(paths, np.array_split(rng.permutation(count), len(paths)), strict=True):
        with Image.open(path) as image:
            side = min(size, *image.size)
            for number in numbers:
                x, y = rng.integers(np.array(image.size) - side + 1).tolist()
                frame = image.crop((x, y, x + side, y + side)).convert("RGB")
                frame.save(folder / f"{number:05d}.jpg", quality=92)


def detect(folder: Path, model: str, gsd: str | None = None) -> timing.Timing:
    options = ["--model", model, "--device", "cpu", "--overwrite", "--json", *(["--gsd", gsd] if gsd else [])]
    return timing.time_command(
        [*timing.SKYSPECK, "detect", folder, "-o", "found.csv", *options], folder.parent
    )


def print_result(name: str, frames: int, found: timing.Timing, stated_count: int, ratio: float | str) -> None:
    taken = Counter(found.result["found_gsd"].values()).most_common()
    gsds = ", ".join(f"{gsd or 'none'} ({count})" for gsd, count in taken)
    timing.print_row(name, gsds, frames, stated_count, found.result["objects"], ratio)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sources", nargs="+", metavar="PATTERN=GSD")
    parser.add_argument("--frames", type=int, nargs="+", default=[30, 400], help="in each folder")
    parser.add_argument("--size", type=int, default=640, help="of a frame, in pixels")
    parser.add_argument("--model", default="vehicles")
    parser.add_argument("--repeats", type=int, default=3)


def run(options: argparse.Namespace) -> None:
    model = str(Path(options.model).absolute()) if Path(options.model).exists() else options.model
    titles = "Source", "GSD found (frames)", "Frames", "Count with --gsd", "Count without", "CPU time ratio"
    timing.print_header(*titles, text_columns=2)
    for frames in options.frames:
        with tempfile.TemporaryDirectory() as scratch:
            total = 0
            for number, source in enumerate(options.sources):
                pattern, _, gsd = source.rpartition("=")
                write_frames(pattern, folder := Path(scratch, f"source{number}"), frames, options.size)
                if not number and frames == options.frames[0]:
                    detect(folder, model, gsd)  # This fills the cache of compiled models.
                pairs = [(detect(folder, model, gsd), detect(folder, model)) for _ in range(options.repeats)]
                ratio = statistics.median(found.cpu_seconds / stated.cpu_seconds for stated, found in pairs)
                stated, found = pairs[0]
                total += stated.result["objects"]
                print_result(
                    f"{Path(pattern).name} at {gsd} m", frames, found, stated.result["objects"], ratio
                )
            files = sorted(Path(scratch).glob("source*/*.jpg"))
            orders = {
                "in runs": range(len(files)),
                "shuffled": np.random.default_rng(0).permutation(len(files)),
            }
            for name, order in orders.items() if len(options.sources) > 1 else ():
                (folder := Path(scratch, name)).mkdir()
                for file, number in zip(files, order, strict=True):
                    shutil.copy(file, folder / f"{number:05d}.jpg")
                print_result(f"All, {name}", len(files), detect(folder, model), total, "")
