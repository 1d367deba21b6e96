"""Families of rendered objects, from which the base model learns to find, outline and tell apart shapes.

A family is a function that draws one member: a list of parts, about 1 long, facing along x.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from skyspeck.core.box_ops import Array
from skyspeck.rendering.painting import rectangle


class Part(NamedTuple):
    """An (N, 2) outline, with its brightness relative to the object's paint, and the height of its shadow."""

    outline: Array
    tone: float = 1.0
    height: float = 0.0


Family = Callable[[Generator], list[Part]]


def paint(rng: Generator, low: float = 25, high: float = 245) -> Array:
    """Return a random colour: most often a grey."""
    return rng.uniform(low, high) * np.exp(rng.normal(0, rng.choice([0.02, 0.05, 0.25]), 3))


def ellipse(x: float, y: float, w: float, h: float, corners: int = 28, span: float = math.tau) -> Array:
    """Return points on an ellipse, or on an arc of it. A few corners make a regular polygon."""
    turns = (np.arange(corners) + 0.5) * span / corners - span / 2
    return np.stack([x + w / 2 * np.cos(turns), y + h / 2 * np.sin(turns)], axis=1)


def mirrored(*half: tuple[float, float]) -> Array:
    """Return an outline that is symmetrical about the x axis, given one side of it."""
    return np.vstack([half, np.array(half)[::-1] * [1, -1]])


def cylinder(rng: Generator) -> list[Part]:
    """A silo, a basin or a tank: closed, or with its top sunk below the rim."""
    parts = [Part(ellipse(0, 0, 1, 1), rng.uniform(0.75, 1.1), rng.uniform(0.05, 0.5))]
    if rng.random() < 0.45:
        shift = rng.uniform(0, 0.1)
        parts += [Part(ellipse(0, 0, 0.92, 0.92), rng.uniform(0.15, 0.5))]
        return [*parts, Part(ellipse(shift, 0, 0.92 - 1.6 * shift, 0.92 - shift), rng.uniform(0.5, 1.1))]
    return [*parts, Part(ellipse(0, 0, 0.9, 0.9)), Part(ellipse(0, 0, 0.1, 0.1), rng.uniform(0.7, 1.1))]


def hull(rng: Generator) -> list[Part]:
    """A boat or a ship."""
    beam, bow = rng.uniform(0.06, 0.19), rng.uniform(0.05, 0.38)
    parts = [Part(mirrored((-0.5, 0.7 * beam), (-0.4, beam), (bow, beam), (0.5, 0)), 1, 0.04)]
    for x in rng.uniform(-0.4, 0.25, rng.integers(1, 6)):
        deck = rectangle(x, 0, rng.uniform(0.05, 0.2), beam * rng.uniform(0.8, 1.7))
        parts.append(Part(deck, rng.uniform(0.4, 1.5), 0.03))
    return parts


def winged(rng: Generator) -> list[Part]:
    """A body with a pair of wings and a tail."""
    body, sweep, height = rng.uniform(0.04, 0.07), rng.uniform(0, 0.6), rng.uniform(0.03, 0.12)
    parts = []
    for x, span, chord in ((rng.uniform(0.1, 0.25), rng.uniform(0.36, 0.58), 0.2), (-0.36, 0.18, 0.11)):
        tip, chord = x - sweep * span, chord * rng.uniform(0.75, 1.3)
        wing = np.array([(x, 0), (tip, span), (tip - 0.35 * chord, span), (x - chord, 0)])
        tone = rng.uniform(0.7, 1)
        parts += [Part(wing, tone, height), Part(wing * [1, -1], tone, height)]
    return [*parts, Part(mirrored((-0.5, 0.01), (-0.3, body), (0.38, body), (0.5, 0.01)), 1, height)]


def marked_rectangle(rng: Generator, rows: int, columns: int) -> list[Part]:
    """A court, a panel or a pen: a rectangle divided by lines."""
    width, line, tone = rng.uniform(0.4, 0.65), rng.uniform(0.012, 0.03), rng.uniform(1.3, 2.2)
    parts = [Part(rectangle(0, 0, 1, width), 1)]
    parts += [Part(rectangle(x, 0, line, width), tone) for x in np.linspace(-0.49, 0.49, columns + 1)]
    return parts + [Part(rectangle(0, y * width, 1, line), tone) for y in np.linspace(-0.48, 0.48, rows + 1)]


def roof(rng: Generator) -> list[Part]:
    """A house, a shed or a tent."""
    width = rng.uniform(0.4, 0.95)
    lit = Part(rectangle(0, width / 4, 1, width / 2), rng.uniform(1, 1.3))
    return [Part(rectangle(0, 0, 1, width), 0.8, rng.uniform(0.1, 0.4)), lit]


def animal(rng: Generator) -> list[Part]:
    """An animal: a body and a head."""
    body, head = (
        ellipse(-0.1, 0, 0.8, rng.uniform(0.28, 0.45)),
        ellipse(0.36, rng.normal(0, 0.05), 0.28, 0.17),
    )
    return [Part(body, 1, 0.25), Part(head, rng.uniform(0.5, 1.1), 0.2)]


def crown(rng: Generator) -> list[Part]:
    """A tree, a bush or a heap."""
    lobes = np.clip(rng.normal(0, 0.2, (22, 2)), -0.33, 0.33)
    tufts = [Part(ellipse(x, y, 0.26, 0.26, 8), rng.uniform(0.55, 1.2)) for x, y in lobes]
    return [Part(ellipse(0, 0, 0.9, 0.9), 0.55, rng.uniform(0.2, 0.6)), *tufts]


def invented(rng: Generator, seed: int) -> list[Part]:
    """A member of a family that `seed` invents: a few simple parts, repeated by a mirror or by turns."""
    plan, parts = np.random.default_rng(seed), []
    height, turns = plan.choice([0, plan.uniform(0.03, 0.3)]), plan.choice([1, 1, 1, 2, 2, 3, 4, 6])
    for number in range(plan.integers(2, 6)):
        largest = 0.65**number
        (x, y), (w, h) = plan.uniform(-0.3, 0.3, 2) * (number > 0), largest * plan.uniform([0.6, 0.15], 1)
        corners, span = plan.choice([3, 4, 4, 4, 6, 24, 24]), plan.choice([math.tau] * 4 + [math.pi])
        x, y, w, h = np.array([x, y, w, h]) * rng.uniform(0.88, 1.12, 4)
        outline = ellipse(x, y, w, h, corners, span) @ [1, 1j]
        tone = (np.exp(plan.normal(0, 0.5)) if number else 1) * rng.uniform(0.85, 1.15)
        copies = [outline * np.exp(1j * math.tau * turn / turns) for turn in range(turns)]
        copies += [outline.conj()] * int(turns == 1)
        parts += [Part(np.stack([z.real, z.imag], axis=1), tone, height / (1 + number)) for z in copies]
    extent = np.ptp(np.vstack([part.outline for part in parts]), axis=0).max()
    return [part._replace(outline=part.outline / extent) for part in parts]


NAMED: dict[str, Family] = {
    **{family.__name__: family for family in (cylinder, hull, winged, roof, animal, crown)},
    **{f"marked{r}x{c}": partial(marked_rectangle, rows=r, columns=c) for r, c in ((1, 2), (3, 4))},
}
INVENTED: dict[str, Family] = {f"invented{seed}": partial(invented, seed=seed) for seed in range(32)}
