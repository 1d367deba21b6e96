"""Putting off Ctrl-C and its kin until a step has ended and been saved."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
_ECHO_SECONDS = 1.0
"""A launcher may pass on a Ctrl-C that the terminal has already sent, so a repeat this soon is the same."""


@contextmanager
def deferred_signals() -> Iterator[Callable[[], int]]:
    """Yield a function that gives the signal received, or 0. A second Ctrl-C interrupts at once."""
    received: list[tuple[int, float]] = []

    def remember(number: int, _: Any) -> None:
        if received and number == signal.SIGINT and time.monotonic() - received[0][1] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        received.append((number, time.monotonic()))

    in_main = threading.current_thread() is threading.main_thread()
    numbers = [getattr(signal, name) for name in _NAMES if in_main and hasattr(signal, name)]
    # A signal that is ignored, as under nohup, stays so. None is a handler that Python could not put back.
    heeded = [number for number in numbers if signal.getsignal(number) not in (signal.SIG_IGN, None)]
    handlers = {number: signal.signal(number, remember) for number in heeded}
    try:
        yield lambda: received[0][0] if received else 0
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
