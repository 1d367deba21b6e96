"""Kill, resume and spread `skyspeck detect`, and check that its output stays the same, byte for byte.

    python benchmarks/batches.py IMAGES --model runs/tanks

IMAGES is a folder of scenes of one size, from which a mosaic and a folder of small scenes are made.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import rasterio
from mosaic import write_mosaic
from rasterio.transform import from_origin
from rasterio.windows import Window

sys.path.append(str(Path(__file__).parents[1] / "tests"))

SKYSPECK = Path(sys.executable).with_name("skyspeck")
# A child inherits the peak memory of its parent, so a small go-between starts it.
METER = (
    "import resource, subprocess, sys; status = subprocess.run(sys.argv[1:]).returncode;"
    "use = resource.getrusage(resource.RUSAGE_CHILDREN); print(status, use[0] + use[1], use.ru_maxrss)"
)


class Run(NamedTuple):
    result: dict
    stderr: str
    status: int
    seconds: float
    cpu_seconds: float
    megabytes: float


def measured(command: list[str]) -> Run:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", METER, *command, "--json"], capture_output=True, text=True)
    if len(lines := done.stdout.splitlines()) < 2:
        sys.exit(done.stderr)
    status, cpu, peak = map(float, lines[1].split())
    megabytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    return Run(json.loads(lines[0]), done.stderr, int(status), time.perf_counter() - start, cpu, megabytes)


def write_folder(mosaic: Path, folder: Path, count: int, side: int = 512) -> None:
    """Small scenes, each on ground of its own. Three are corrupt: empty, not an image, and cut short."""
    folder.mkdir()
    with rasterio.open(mosaic) as source:
        across = source.width // side
        for number in range(count):
            row, column = divmod(number % across**2, across)
            place = from_origin(300_000 + 1000 * (number % 100), 5_000_000 + 1000 * (number // 100), 1.2, 1.2)
            profile = source.profile | {"width": side, "height": side, "transform": place, "compress": None}
            with rasterio.open(folder / f"{number:05}.tif", "w", **profile) as scene:
                scene.write(source.read(window=Window(column * side, row * side, side, side)))
    files = sorted(folder.iterdir())
    files[7].write_bytes(b"")
    files[count // 2].write_text("<html>403 Forbidden</html>")
    os.truncate(files[-1], files[-1].stat().st_size // 2)


def killed_until_done(command: list[str], output: Path, longest: float, seed: int) -> int:
    """Resume after each kill -9, at a moment from start-up to `longest`. Returns the number of kills."""
    moments, kills = random.Random(seed), 0
    while not output.exists() or Path(f"{output}.unfinished").exists():
        with subprocess.Popen(
            [*command, "--resume"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            try:
                _, errors = run.communicate(timeout=moments.uniform(0, longest))
            except subprocess.TimeoutExpired:
                run.kill()
                kills += 1
            else:
                if run.returncode not in (0, 3):
                    sys.exit(errors.decode())
    return kills


def on_two_workers(command: list[str], victim: str | None) -> None:
    from ray_nodes import head_and_two_workers, kill_while_busy

    with head_and_two_workers() as cluster:
        node = next(iter(cluster.worker_nodes))
        log = Path(f"{command[command.index('-o') + 1]}.unfinished-wal")
        with subprocess.Popen([*command, "--cluster", cluster.address], stdout=subprocess.DEVNULL) as run:
            while victim:
                if run.poll() is not None:
                    sys.exit("The run ended before a worker could be killed. Use a larger --side.")
                midway = log.exists() and log.stat().st_size > 300_000
                if midway and kill_while_busy(node, whole_node=victim == "node"):
                    break
                time.sleep(0.1)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("images", type=Path)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--side", type=int, default=16_000)
    parser.add_argument("--scenes", type=int, nargs="+", default=[100, 1000])
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def detect(images: Path, output: str) -> list[str]:
            options = ["-o", folder / output, "--model", arguments.model, "--device", "cpu", "--overwrite"]
            return list(map(str, [SKYSPECK, "detect", images, *options]))

        def compare(output: str, unbroken: str, how: str) -> None:
            same = (folder / output).read_bytes() == (folder / unbroken).read_bytes()
            print(f"  {how}: {'the same file' if same else 'A DIFFERENT FILE'}", flush=True)

        def kill_and_compare(images: Path, unbroken: str, seconds: float) -> None:
            output = f"killed-{unbroken}"
            kills = killed_until_done(detect(images, output), folder / output, 1 + seconds / 3, seed=0)
            compare(output, unbroken, f"killed {kills} times and resumed")

        huge = folder / "huge.tif"
        write_mosaic(arguments.images, arguments.side, huge)
        run = measured(detect(huge, "huge.csv"))
        print(
            f"One scene of {arguments.side:,} px: {run.result['objects']:,} objects, {run.megabytes:.0f} MB, "
            f"{arguments.side**2 / 1e6 / run.cpu_seconds:.0f} megapixels a core-second, "
            f"{huge.stat().st_size / arguments.side**2:.2f} bytes a pixel",
            flush=True,
        )
        kill_and_compare(huge, "huge.csv", run.seconds)
        for victim in (None, "process", "node"):
            on_two_workers(detect(huge, f"{victim}.csv"), victim)
            compare(f"{victim}.csv", "huge.csv", f"a head and two workers, {victim or 'nothing'} killed")

        for count in arguments.scenes:
            write_folder(huge, folder / str(count), count)
            run = measured(detect(folder / str(count), f"{count}.csv"))
            named = [bad["image"] for bad in run.result["skipped"] if bad["image"] in run.stderr]
            print(
                f"{count:,} scenes: {run.result['images']:,} results, {run.result['objects']:,} objects, "
                f"named {named}, exit status {run.status}, {run.megabytes:.0f} MB, "
                f"{run.cpu_seconds:.1f} core-seconds",
                flush=True,
            )
        kill_and_compare(folder / str(count), f"{count}.csv", run.seconds)


if __name__ == "__main__":
    main()
