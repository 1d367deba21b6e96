"""Notes for the user. They reach stderr unless the program configures the `skyspeck` logger."""

import logging

_log = logging.getLogger("skyspeck")


def note(message: str) -> None:
    """Tell the user of a choice made, or a thing mended, on their behalf."""
    # WARNING is the lowest level that Python prints when logging is left unconfigured.
    _log.warning(message)


def counted(number: int, noun: str) -> str:
    """Such as '1 image' and '1,200 boxes'."""
    ending = "" if number == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{number:,} {noun}{ending}"
