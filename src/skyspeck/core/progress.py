"""Progress on stderr: a bar in a terminal, and a line now and then elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any

from skyspeck.core.notes import note

_QUIET_SECONDS = 1.0
_SECONDS_A_LINE = 30.0


@contextmanager
def progress_bar(label: str, done: float = 0.0) -> Iterator[Callable[[float, str], None]]:
    """Yield `show(share, detail)`. Work that ends within a second shows nothing."""
    start = time.monotonic()
    terminal = sys.stderr is not None and sys.stderr.isatty()
    due = start + (_QUIET_SECONDS if terminal else _SECONDS_A_LINE)
    bar: Any = None

    def show(share: float, detail: str) -> None:
        nonlocal due, bar
        now = time.monotonic()
        if now < due or share <= done:
            return
        due = now + (0.2 if terminal else _SECONDS_A_LINE)
        left = timedelta(seconds=round((now - start) * max(0.0, 1 - share) / (share - done)))
        text = f"{min(share, 1):4.0%}  {left} left  {detail}"
        if not terminal:
            note(f"{label} {text}")
            return
        bar = bar or stack.enter_context(_bar(label))
        bar.update(bar.task_ids[0], completed=share, description=text, refresh=True)

    with ExitStack() as stack:
        yield show


def _bar(label: str) -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn(label), BarColumn(24), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=Console(stderr=True), auto_refresh=False, transient=True)
    bar.add_task("", total=1)
    return bar
