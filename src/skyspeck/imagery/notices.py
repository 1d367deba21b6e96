"""Notes that would otherwise be repeated for every image of a folder."""

from skyspeck.core.notes import note

_given: set[str] = set()


def note_once(name: str, message: str) -> None:
    """Say `message` of the first image that it applies to, and of no other."""
    if message not in _given:
        _given.add(message)
        note(f"{name} (and any image like it) {message}")


def forget_notes() -> None:
    """Let each note be given again."""
    _given.clear()
