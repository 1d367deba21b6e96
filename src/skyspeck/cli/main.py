"""The `skyspeck` command."""

import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

import skyspeck
from skyspeck.cli.commands import as_command

COMMANDS = ("train", "detect", "evaluate", "inspect", "info", "convert", "degrade", "enhance", "demo")


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    app = App(
        name="skyspeck",
        help=skyspeck.__doc__,
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
    )
    chosen = [name for name in COMMANDS if name in arguments[:1]]
    for order, name in enumerate(chosen or COMMANDS):
        if hasattr(skyspeck, name):
            app.command(as_command(getattr(skyspeck, name)), sort_key=order)
    try:
        app(arguments, exit_on_error=False, print_error=False)
    except CycloptsError as error:
        print(f"Error: {error}\nSee `{' '.join(['skyspeck', *chosen])} --help`.", file=sys.stderr)
        return 2
    except skyspeck.SkyspeckError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))


def _version() -> str:
    from importlib.metadata import version

    return version("skyspeck")
