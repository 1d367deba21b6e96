"""Figures as people read them, the same in the terminal and on pages."""


def percent(fraction: float | None, signed: bool = False) -> str:
    """A fraction as a percentage without its sign, such as '83.1'. None is a dash."""
    if fraction is None:
        return "–"
    return f"{100 * fraction:+.1f}" if signed else f"{100 * fraction:.1f}"
