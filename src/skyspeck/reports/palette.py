"""Colours that stand out on imagery, and on light and dark pages."""

import colorsys

_CHOSEN = (
    "#00b7f5",
    "#ff9f1c",
    "#f549a6",
    "#3ccf4e",
    "#a47dff",
    "#e8c900",
    "#ff5a4d",
    "#12c9b2",
    "#5b83ff",
    "#c48a52",
)
_GOLDEN_TURN = 0.381966


def colour(number: int) -> str:
    """The colour of a class or of a model, as `#rrggbb`."""
    if number < len(_CHOSEN):
        return _CHOSEN[number]
    channels = colorsys.hls_to_rgb(number * _GOLDEN_TURN % 1, 0.45 + 0.12 * (number % 3), 0.75)
    return "#" + bytes(round(255 * channel) for channel in channels).hex()


def rgb(number: int) -> tuple[int, ...]:
    return tuple(bytes.fromhex(colour(number)[1:]))
