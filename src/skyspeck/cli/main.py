"""The `skyspeck` command."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

import skyspeck
from skyspeck.cli.stopping import until_stopped

COMMANDS = ("train", "detect", "evaluate", "inspect", "info", "convert", "degrade", "enhance", "demo")


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    # These take long enough for a Ctrl-C to land in, so they wait until `main` is ready for one.
    from cyclopts import App, CycloptsError, Parameter

    from skyspeck.cli.commands import as_command

    app = App(
        name="skyspeck",
        help=skyspeck.__doc__,
        version=_version,
        default_parameter=Parameter(negative=()),
        result_action="return_value",
        suppress_keyboard_interrupt=False,
    )
    chosen = [name for name in COMMANDS if name in arguments[:1]]
    for order, name in enumerate(chosen or COMMANDS):
        app.command(as_command(getattr(skyspeck, name)), sort_key=order)
    try:
        return app(arguments, exit_on_error=False, print_error=False) or 0
    except CycloptsError as error:
        print(f"Error: {error}\nSee `{' '.join(['skyspeck', *chosen])} --help`.", file=sys.stderr)
        return 2
    except skyspeck.SkyspeckError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1


def main() -> None:
    """The process is ours alone, so it skips what costs a short command a large share of its time."""
    gc.set_threshold(200_000, 20, 100)  # Imports make many objects, and little garbage.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # Its idle threads spin, and our own fill the cores.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # A converter that we never call.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A path may not fit the terminal's encoding.
    status = until_stopped(lambda: run(sys.argv[1:]))
    # Every file is closed by now. Unloading the libraries one by one would only take time.
    atexit._run_exitfuncs()
    os._exit(status)


def _version() -> str:
    from importlib.metadata import version

    return version("skyspeck")
