"""Run one benchmark, from the repository's root. `python -m benchmarks NAME --help` describes it."""

import argparse
import ast
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

import skyspeck

NAMES = (
    *("whole_scene", "floor", "eager", "reading", "batches", "commands", "formats", "scoring", "viewer"),
    *("training_step", "time_to_accuracy", "errors", "ablation", "efsod_controls", "enhancement"),
    *("yolov5_scores", "rehearsal", "small_files", "surveys", "few_labels", "changes"),
    *("studio_start", "studio_review", "studio_viewing", "bundled", "unknown_scale"),
)
"""Each is a module here with `add_arguments(parser)` and `run(options)`, which may return an exit status."""


def summary(name: str) -> str:
    """Return the first line of a benchmark's docstring, without importing its libraries."""
    source = Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    return (ast.get_docstring(ast.parse(source)) or "").partition("\n")[0]


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Return the options of the benchmark that `arguments` name, with its `run` function."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    benchmarks = parser.add_subparsers(metavar="NAME", required=True)
    for name in NAMES:
        own = benchmarks.add_parser(
            name, help=summary(name), formatter_class=argparse.RawDescriptionHelpFormatter
        )
        if name in arguments[:1]:
            module = importlib.import_module(f"benchmarks.{name}")
            own.description = module.__doc__
            own.set_defaults(run=module.run)
            module.add_arguments(own)
    return parser.parse_args(arguments)


def main(arguments: Sequence[str]) -> int:
    """Run the benchmark that `arguments` name, and return its exit status."""
    options = parse(arguments)
    return options.run(options) or 0


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except skyspeck.SkyspeckError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped.")
