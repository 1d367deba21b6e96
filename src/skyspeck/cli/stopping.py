"""Ending a command cleanly on Ctrl-C, SIGTERM, a closed pipe or a full disk."""

import _thread
import errno
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
_CLOSED_PIPE = 141
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def until_stopped(command: Callable[[], int]) -> int:
    """The command's exit status, or the shell's usual one for whatever stopped it: 128 + the signal.

    Each signal is raised as KeyboardInterrupt, so that drafts are removed and work is saved on the way out.
    """
    received: list[signal.Signals] = []
    over = False

    def stop(number: int, _: object) -> None:
        if not over:
            received.append(signal.Signals(number))
            raise KeyboardInterrupt

    def raise_again(lost: Any) -> None:
        """Python can only print an exception that lands in a finaliser, and would carry on."""
        if received and issubclass(lost.exc_type, KeyboardInterrupt):
            threading.Timer(0.05, _thread.interrupt_main, [received[0]]).start()
        elif not received:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = raise_again
    try:
        try:
            for number in _SIGNALS:
                if signal.getsignal(number) is not signal.SIG_IGN:  # As nohup leaves SIGHUP.
                    signal.signal(number, stop)
            status = command()
            if sys.stdout is not None:
                sys.stdout.flush()
            return status
        finally:
            over = True
    except BaseException as error:
        # A library may turn the interruption into an error of its own, as a half-done import does.
        if received or isinstance(error, KeyboardInterrupt):
            return _ended("Stopped.", 128 + (received[0] if received else signal.SIGINT))
        if isinstance(error, BrokenPipeError):
            return _CLOSED_PIPE
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            target = error.filename or "The output"
            return _ended(f"Error: {target} can't be written: {error.strerror}. Free some room.", 1)
        raise


def _ended(message: str, status: int) -> int:
    for stream, text in ((sys.stdout, ""), (sys.stderr, f"{message}\n")):
        with suppress(OSError):
            print(text, end="", file=stream, flush=True)
    return status
