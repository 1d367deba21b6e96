"""Small pictures of vehicles and boats to paste into scenes: cut from real frames, or drawn."""

import math
from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from numpy.random import Generator
from numpy.typing import ArrayLike
from shapes import mirrored, paint

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.rendering.painting import PAINTS, Canvas, rectangle

SPRITE_GSD = 0.08
_MARGIN = 2
_YELLOW = np.array([235, 175, 45])


class Sprite(NamedTuple):
    """(H, W, 4) float RGB and opacity of something that lies along x, and its length and width in metres.

    It fills the picture, but for a margin of `_MARGIN` pixels.
    """

    pixels: Array
    length: float
    width: float

    def recoloured(self, gains: ArrayLike) -> "Sprite":
        """Return a copy whose red, green and blue are multiplied by `gains`."""
        return self._replace(pixels=self.pixels * np.append(gains, 1).astype(np.float32))


def paste(canvas: Canvas, sprite: Sprite, x: float, y: float, angle: float) -> None:
    """Paint a sprite around a point of the canvas, in metres."""
    size = np.array(sprite.pixels.shape[1::-1])
    cos, sin = math.cos(angle), math.sin(angle)
    linear = np.array([[cos, -sin], [sin, cos]]) * [sprite.length, sprite.width] / (size - 2 * _MARGIN)
    linear = canvas.to_pixels[:, :2] @ linear
    centre, reach = canvas.to_pixels @ [x, y, 1], np.abs(linear) @ size / 2
    low, high = (np.clip(centre + sign * reach, 0, len(canvas.pixels)).astype(int) for sign in (-1, 1))
    under = canvas.pixels[low[1] : high[1], low[0] : high[0]]
    if under.size:
        matrix = np.column_stack([linear, centre - low - 0.5 - linear @ (size - 1) / 2])
        over = cv2.warpAffine(sprite.pixels, matrix, under.shape[1::-1], borderMode=cv2.BORDER_REPLICATE)
        under[:] = np.clip(under + over[..., 3:] * (over[..., :3] - under), 0, 255)


def cut_out(pixels: Array, outline: shapely.Polygon) -> Sprite:
    """Cut an outlined object from (H, W, 3) pixels of `SPRITE_GSD`."""
    x, y, length, width, angle = box_ops.from_outlines(np.array([outline]))[0]
    if width > length:
        length, width, angle = width, length, angle + math.pi / 2
    size = np.array([round(length), round(width)]) + 2 * _MARGIN
    turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    matrix = np.column_stack([turn, (size - 1) / 2 - turn @ [x - 0.5, y - 0.5]])
    colours = cv2.warpAffine(pixels, matrix, size, flags=cv2.INTER_CUBIC)
    opacity = _mask(size, box_ops.apply_affine(matrix, shapely.get_coordinates(outline) - 0.5))
    return Sprite(np.dstack([colours, opacity]), length * SPRITE_GSD, width * SPRITE_GSD)


def _mask(size: Array, points: Array) -> Array:
    """Return the (H, W) share of each pixel that lies in an (N, 2) polygon, counting from pixel centres."""
    fine = np.zeros(3 * size[::-1], np.uint8)
    cv2.fillPoly(fine, [np.rint(3 * points + 1).astype(np.int32)], 255)
    return cv2.resize(fine, size, interpolation=cv2.INTER_AREA).astype(np.float32) / 255


class Drawing:
    """A sprite being drawn. x runs from −0.5 at its back to 0.5 at its front, and y from −1 to 1 across."""

    def __init__(self, rng: Generator, length: float, width: float) -> None:
        self.rng, self.length, self.width = rng, length, width
        self._inner = np.rint(np.array([length, width]) / SPRITE_GSD).astype(int)
        self._size = self._inner + 2 * _MARGIN
        self._pixels = np.zeros((*self._size[::-1], 4), np.float32)
        self.glass = np.array([30, 38, 46]) * rng.choice([rng.uniform(0.4, 1.8), rng.uniform(0.8, 3.2)])

    def part(self, colour: ArrayLike, *profile: tuple[float, float], shift: float = 0) -> None:
        """Paint a symmetrical shape from (x, half-width) pairs, moved across by `shift`."""
        points = (mirrored(*profile) + np.array([0, shift])) * self._inner * [1, 0.5] + (self._size - 1) / 2
        cover = _mask(self._size, points)[..., None]
        if not self._pixels.any():
            self._pixels[..., :3] = colour
        self._pixels += cover * (np.append(colour, 1) - self._pixels)

    def panel(self, colour: ArrayLike, back: float, front: float, half: float, shift: float = 0) -> None:
        """Paint a rectangle."""
        self.part(colour, (back, half), (front, half), shift=shift)

    def finished(self) -> Sprite:
        """Return the sprite, shaded as a rounded and uneven surface."""
        rng, across = self.rng, np.linspace(-1, 1, self._size[1])[:, None]
        light = 1.04 - rng.uniform(0, 0.4) * across**4 + rng.normal(0, 0.1) * across
        for cells in ((2, 4), (5, 2 + int(2.5 * self.length))):
            patches = rng.normal(0, rng.uniform(0.01, 0.07), cells)
            light = light + cv2.resize(patches, self._size, interpolation=cv2.INTER_CUBIC)
        self._pixels[..., :3] *= light[..., None]
        return Sprite(self._pixels, self.length, self.width)


def _car_paint(rng: Generator) -> Array:
    return rng.choice(PAINTS) * rng.uniform(0.75, 1.15) + rng.normal(0, 5, 3)


def _white(rng: Generator) -> Array:
    return rng.uniform(185, 255) + rng.normal(0, 5, 3)


def car(rng: Generator) -> Sprite:
    """A saloon, a hatchback, a pickup or a van."""
    kind = rng.choice(["saloon", "hatchback", "pickup", "van"], p=[0.35, 0.38, 0.12, 0.15])
    length = rng.uniform(*{"saloon": (4.2, 5.1), "hatchback": (3.5, 4.9)}.get(kind, (4.6, 6.2)))
    drawing = Drawing(rng, length, (1.35 + 0.11 * length) * rng.uniform(0.95, 1.07))
    colour = _white(rng) if kind == "van" and rng.random() < 0.6 else _car_paint(rng)
    nose, tail = rng.uniform(0.4, 0.75), rng.uniform(0.55, 0.85)
    drawing.part(colour, (-0.5, tail), (-0.45, 0.93), (-0.3, 1), (0.3, 1), (0.44, 0.9), (0.5, nose))
    cabins = {"saloon": (-0.36, 0.25), "hatchback": (-0.46, 0.27), "pickup": (-0.12, 0.26)}
    back, front = np.array(cabins.get(kind, (-0.48, 0.35))) + rng.normal(0, 0.015, 2)
    lean, sides = rng.normal(0, 0.08), rng.uniform(0.72, 0.9)
    drawing.part(drawing.glass, (back, 0.55), (back + 0.04, sides), (front - 0.05, sides), (front, 0.45))
    rear = back + {"saloon": 0.14, "hatchback": 0.08, "pickup": 0.02, "van": 0}[kind] * rng.uniform(0.7, 1.3)
    top, half = front - rng.uniform(0.55, 0.95) / length, 0.86 if kind == "van" else rng.uniform(0.6, 0.75)
    roof = drawing.glass if rng.random() < 0.06 else colour * rng.uniform(0.95, 1.15) + rng.uniform(0, 20)
    drawing.part(roof, (rear, half - 0.05), (top - 0.02, half), (top, 0.3), shift=lean)
    if kind == "pickup":
        drawing.panel(rng.choice([colour * 0.6, paint(rng, 25, 110)]), -0.47, back - 0.02, 0.78)
    elif rng.random() < 0.22:
        drawing.panel(drawing.glass, top - rng.uniform(0.1, 0.18), top - 0.04, 0.42, lean)
    if rng.random() < 0.15:  # The sun's reflection.
        drawing.panel([255] * 3, x := rng.uniform(-0.4, 0.35), x + 0.05, 0.2, rng.uniform(-0.6, 0.6))
    return drawing.finished()


def bus(rng: Generator) -> Sprite:
    """A coach, a city bus or a school bus, with hatches and fittings on its roof."""
    length = rng.choice([rng.uniform(6.2, 9), rng.uniform(9, 13.5), rng.uniform(14, 18)], p=[0.25, 0.7, 0.05])
    drawing = Drawing(rng, length, rng.uniform(2.3, 2.7))
    yellow = (
        _YELLOW * rng.uniform(0.75, 1.1) + rng.normal(0, 10, 3) + rng.uniform(0, 60) * np.array([0, 0.5, 1])
    )
    colour = rng.choice([_white(rng), yellow, _car_paint(rng), paint(rng)], p=[0.35, 0.35, 0.2, 0.1])
    front = 0.5 - rng.choice([0.1, rng.uniform(0.9, 1.5)]) / length
    drawing.part(colour * rng.uniform(0.4, 1), (front - 0.02, 0.9), (0.49, 0.75), (0.5, 0.55))
    drawing.part(colour, (-0.5, 0.85), (-0.485, 1), (front - 0.015, 1), (front, 0.85))
    drawing.panel(drawing.glass, front - rng.uniform(0.1, 0.5) / length, front, 0.8)
    lean = rng.choice([0, rng.uniform(0.08, 0.25)])
    if lean:  # Seen a little from the side, where its windows are.
        drawing.panel(drawing.glass * 1.3, -0.47, front - 0.04, lean / 2, lean - 1)
    roof = _white(rng) if rng.random() < 0.55 else colour * rng.uniform(0.95, 1.1)
    ends = rng.uniform(0.01, 0.07)
    drawing.panel(roof, ends - 0.5, front - 0.03 - ends, rng.uniform(0.7, 0.97) - lean, lean)
    for x in np.arange(-0.42, front - 0.1, rng.uniform(0.7, 1.5) / length) if rng.random() < 0.3 else ():
        drawing.panel(roof * 0.88, x, x + 0.08 / length, 0.7, lean)
    for x in np.linspace(-0.32, front - 0.25, rng.integers(5)) + rng.normal(0, 0.03):
        long, half = (rng.uniform(1.5, 3), 0.65) if rng.random() < 0.2 else (rng.uniform(0.5, 0.9), 0.28)
        drawing.panel(roof * rng.uniform(0.45, 1.15), x, x + long / length, half, lean)
    return drawing.finished()


def lorry(rng: Generator) -> Sprite:
    """A cab, with a box, an open body, a loaded flatbed or a tank behind it."""
    length = rng.choice([rng.uniform(5.8, 10.5), rng.uniform(12, 19)], p=[0.6, 0.4])
    drawing = Drawing(rng, length, rng.uniform(2.25, 2.75))
    colour = _white(rng) if rng.random() < 0.45 else _car_paint(rng)
    bonnet = rng.choice([0.1, rng.uniform(0.6, 1.4)]) / length
    cab = 0.5 - bonnet - rng.uniform(1.4, 2.3) / length
    body = cab - rng.uniform(0.1, 0.3 + length / 18) / length
    drawing.panel(paint(rng, 20, 70), -0.49, 0.4, 0.75)
    drawing.part(colour, (cab, 0.9), (0.5 - bonnet, 0.9), (0.5, 0.7))
    drawing.panel(drawing.glass, 0.5 - bonnet - rng.uniform(0.2, 0.6) / length, 0.5 - bonnet, 0.78)
    load = rng.choice([_white(rng), paint(rng), _car_paint(rng)], p=[0.5, 0.25, 0.25])
    kind = rng.choice(["box", "open", "flatbed", "tank"], p=[0.55, 0.22, 0.15, 0.08])
    drawing.panel(load * rng.uniform(0.7, 1), -0.5, body, 1)
    inside = paint(rng, 30, 170) if kind in ("open", "flatbed") else load
    drawing.panel(inside, -0.485, body - 0.015, 0.4 if kind == "tank" else 0.85)
    for x in rng.uniform(-0.47, body - 0.15, rng.integers(1, 5) if kind != "box" else 0):
        half = rng.uniform(0.15, 0.8)
        drawing.panel(inside * rng.uniform(0.5, 1.6), x, x + rng.uniform(0.03, 0.14), half)
    return drawing.finished()


def boat(rng: Generator) -> Sprite:
    """A dinghy, a motor boat, a yacht, a barge or a ship."""
    length, is_ship = math.exp(rng.uniform(math.log(3.5), math.log(22))), rng.random() < 0.35
    drawing = Drawing(rng, length, length * (rng.uniform(0.13, 0.25) if is_ship else rng.uniform(0.26, 0.4)))
    colour = _white(rng) if rng.random() < (0.2 if is_ship else 0.8) else paint(rng, 50, 200)
    shoulder, stern = rng.uniform(0.2, 0.4) if is_ship else rng.uniform(-0.1, 0.2), rng.uniform(0.6, 0.95)
    hull = [(-0.5, stern), (-0.3, 1), (shoulder, 1), (0.3 + 0.4 * shoulder, 0.62), (0.5, 0.05)]
    drawing.part(colour, *hull)
    deck = rng.choice([colour * 0.85, paint(rng, 50, 200), rng.choice([(40, 70, 140), (150, 85, 65)])])
    drawing.part(deck if rng.random() < 0.6 else colour, *[(0.93 * x, 0.78 * half) for x, half in hull])
    for x in rng.uniform(-0.44, 0.2, rng.integers(1, 7 if is_ship else 4)):
        top = rng.choice([drawing.glass, _white(rng), deck * rng.uniform(0.5, 1.3)])
        drawing.panel(top, x, x + rng.uniform(0.04, 0.2), rng.uniform(0.3, 0.75))
    return drawing.finished()


DRAWN: dict[str, tuple[Callable[[Generator], Sprite], ...]] = {
    "small": (car,),
    "large": (bus, bus, lorry),
    "boat": (boat,),
}


class Library:
    """The sprites that scenes draw from: `count` drawn ones of each kind, and the real vehicles."""

    def __init__(self, real: list[Sprite], count: int, rng: Generator) -> None:
        self._drawn = {
            kind: [makers[number % len(makers)](rng) for number in range(count)]
            for kind, makers in DRAWN.items()
        }
        self._real = {
            "small": [sprite for sprite in real if sprite.length < 6],
            "large": [sprite for sprite in real if sprite.length >= 6],
        }

    def pick(self, rng: Generator, kind: str) -> Sprite:
        """Return a `small` vehicle, a `large` one or a `boat`. A real one gets another size and colour."""
        real = self._real.get(kind) if rng.random() < (0.55 if kind == "small" else 0.25) else None
        pool = real or self._drawn[kind]
        sprite = pool[rng.integers(len(pool))]
        if rng.random() < 0.5:
            sprite = sprite._replace(pixels=sprite.pixels[::-1])
        if not real:
            return sprite
        stretch = rng.uniform(0.9, 1.12) if kind == "small" else rng.uniform(7, 13.5) / sprite.length
        width = rng.uniform(1.72, 2.05) if kind == "small" else rng.uniform(2.3, 2.7)
        gains = rng.uniform(0.75, 1.25) * np.exp(rng.normal(0, 0.04, 3))
        if rng.random() < 0.2 and np.median(sprite.pixels[..., :3]) > 140:
            gains = np.clip((_car_paint(rng) if kind == "small" else _YELLOW) / 220, 0.3, None)
        return sprite._replace(length=sprite.length * stretch, width=width).recoloured(gains)


def footprint(sprite: Sprite, x: float, y: float, angle: float, share: float = 1) -> Array:
    """Return the (4, 2) corners, in metres, of a sprite that is pasted there, shrunk to `share`."""
    return rectangle(x, y, share * sprite.length, share * sprite.width, angle)
