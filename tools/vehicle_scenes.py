"""Render scenes for the `vehicles` model: vehicles with exact boxes, among the things mistaken for them.

A scene is real ground, cut into plots. Each plot has a use, such as a road, a bus depot or a marina.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from shapes import INVENTED, NAMED, ellipse, paint
from sprites import Library, Sprite, footprint, paste

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.rendering.painting import Canvas, rectangle

SIDE, GSD = 640, 0.1
_REACH = SIDE * GSD * 0.71
_OTHER_SHAPES = [NAMED[name] for name in ("cylinder", "cylinder", "cylinder", "winged", "roof", "marked3x4")]


class Ground(NamedTuple):
    """(H, W, 3) real pixels with no vehicles, and the least and most that they are enlarged."""

    pixels: Array
    enlargement: tuple[float, float]


class Plot(NamedTuple):
    """A rectangle around its centre, in metres."""

    x: float
    y: float
    w: float
    h: float

    def along(self, pitch: float) -> Array:
        """Return the centres, in x, of as many cells of this size as fit."""
        return self.x + pitch * (np.arange(count := int(self.w / pitch)) - (count - 1) / 2)

    def across(self, pitch: float) -> Array:
        """Return the same in y."""
        return Plot(self.y, self.x, self.h, self.w).along(pitch)

    def scattered(self, rng: Generator, count: int) -> Array:
        """Return (count, 2) random points within it."""
        return rng.uniform(-0.45, 0.45, (count, 2)) * self[2:] + self[:2]


class Scenery(Canvas):
    """A canvas that puts off its sprites until the ground, and all of their shadows, are painted."""

    def __init__(self, rng: Generator, library: Library) -> None:
        super().__init__(SIDE, GSD, rng)
        self.library, self.sun = library, self.sun * rng.choice([0.3, 1, 1.5, 2.4])
        self.sprites: list[tuple[Sprite, float, float, float]] = []

    def shows(self, x: float, y: float, margin: float = 6) -> bool:
        """Return whether a point is within `margin` metres of the picture."""
        return bool(np.abs(self.to_pixels[:, :2] @ [x, y]).max() < SIDE / 2 + margin / GSD)

    def park(self, sprite: Sprite, x: float, y: float, angle: float, is_vehicle: bool = True) -> None:
        """Add a sprite, facing either way along `angle` and a little askew."""
        if self.shows(x, y, sprite.length / 2):
            angle += self.rng.normal(0, 0.025) + math.pi * self.rng.integers(2)
            self.sprites.append((sprite, x, y, angle))
            if is_vehicle:
                corners = box_ops.apply_affine(self.to_pixels, footprint(sprite, x, y, angle))
                self.vehicles.append(box_ops.from_corners(corners[None])[0])

    def mark(self, x: float, y: float, w: float, h: float, colour: Array, angle: float = 0) -> None:
        """Paint a rectangle of any thinness, which `block` would widen by a pixel."""
        if self.shows(x, y, max(w, h)):
            self.block(x, y, max(w - GSD, 0.01), max(h - GSD, 0.01), colour, angle)

    def pave(self, plot: Plot) -> Array:
        """Cover a plot with stained asphalt, concrete or gravel, and return its colour."""
        rng, under = self.rng, self.pixels.copy()
        colour = rng.uniform(50, 195) * (1 + rng.choice([0, 0, 0.08]) * np.array([1, 0, -1.6]))
        colour += rng.normal(0, 3, 3)
        self.block(*plot, colour)
        for x, y in plot.scattered(rng, rng.integers(25)):
            self.stain(x, y, colour * rng.uniform(0.6, 1.15))
        for x, y in plot.scattered(rng, rng.integers(4)):  # Repairs, and the dry patches that cars leave.
            self.mark(x, y, *rng.uniform(1, 7, 2), colour * rng.uniform(0.75, 1.2))
        through = rng.uniform(0, 0.25)
        cv2.addWeighted(self.pixels, 1 - through, under, through, 0, self.pixels)
        return colour

    def road_paint(self) -> Array:
        """Return white or yellow, fresh or worn."""
        return self.rng.uniform(175, 255) * (
            np.array([1, 0.85, 0.35]) if self.rng.random() < 0.15 else np.ones(3)
        )


def road(scene: Scenery, plot: Plot) -> None:
    """Lanes with dashes, traffic and paint, between kerbs."""
    rng, lane = scene.rng, scene.rng.uniform(3, 3.9)
    scene.pave(plot)
    white, line, dash, busy = (
        scene.road_paint(),
        rng.uniform(0.1, 0.3),
        rng.uniform(1, 4),
        rng.uniform(0, 0.6),
    )
    for y in (plot.y - plot.h / 2, plot.y + plot.h / 2):
        scene.mark(plot.x, y, plot.w, rng.uniform(0.2, 2.5), paint(rng, 110, 210))
    crossings = plot.scattered(rng, rng.integers(3))[:, 0]
    for x in crossings:
        crossing(scene, Plot(x, plot.y, rng.uniform(2, 6), plot.h))
    for y in plot.across(lane):
        for x in plot.along(2.5 * dash):
            scene.mark(x, y + lane / 2, dash, line, white)
        x = plot.x - plot.w / 2
        while x < plot.x + plot.w / 2 - 12:
            sprite = scene.library.pick(rng, "large" if rng.random() < 0.12 else "small")
            if rng.random() < busy:
                scene.park(sprite, x + sprite.length / 2, y + rng.normal(0, 0.15), 0)
            elif rng.random() < 0.2 and not (abs(crossings - x) < 6).any():
                symbol(scene, x + 2, y, white)
            x += sprite.length + rng.uniform(0.4, 3)


def crossing(scene: Scenery, plot: Plot) -> None:
    """A zebra crossing, a chequered one, hatching, or a runway's bars."""
    rng, white = scene.rng, scene.road_paint()
    if rng.random() < 0.2:
        scene.mark(*plot, rng.choice([(165, 75, 65), (70, 110, 170), (80, 140, 100), (45, 45, 48)]))
    stripe = rng.choice([rng.uniform(0.3, 0.65), rng.uniform(0.6, 1.8)], p=[0.8, 0.2])
    slant = rng.choice([0, rng.uniform(-0.8, 0.8)], p=[0.7, 0.3])
    ys = plot.across(stripe * rng.uniform(1.7, 2.6))
    first = rng.integers(len(ys) + 1) if rng.random() < 0.4 else 0
    for y in ys[first : first + rng.integers(3, 10) if first else None]:
        scene.mark(plot.x, y, plot.w, stripe, white * rng.uniform(0.85, 1), slant)
    if rng.random() < 0.5:
        scene.mark(plot.x + plot.w / 2 + rng.uniform(0.3, 2), plot.y, 0.45, plot.h, white)


def symbol(scene: Scenery, x: float, y: float, colour: Array) -> None:
    """An arrow, a word, a painted box or a manhole, in a lane or a bay."""
    rng, length = scene.rng, scene.rng.uniform(2, 5)
    kind = rng.choice(["arrow", "word", "box", "manhole"], p=[0.35, 0.3, 0.2, 0.15])
    if kind == "arrow":
        scene.mark(x, y, length, 0.25, colour)
        scene.fill(np.array([(0, -0.45), (1.6, 0), (0, 0.45)]) + np.array([x + length / 2, y]), colour)
    elif kind == "word":
        for dy in np.linspace(-0.9, 0.9, rng.integers(3, 8)):
            scene.mark(x, y + dy, length * rng.uniform(0.5, 0.9), 0.15, colour, rng.normal(0, 0.08))
            scene.mark(x + length * rng.uniform(-0.35, 0.35), y + dy, 0.4, 0.4, colour)
    elif kind == "box":
        scene.mark(x, y, length, 2.2, colour)
        scene.mark(x, y, length - 0.4, 1.8, paint(rng, 60, 160))
    else:
        scene.fill(ellipse(x, y, 0.9, 0.9, 10), paint(rng, 30, 110))


def parked_rows(scene: Scenery, plot: Plot, kind: str) -> None:
    """Rows of cars in bays, or of buses and lorries side by side, square or slanted."""
    rng, large = scene.rng, kind == "large"
    scene.pave(plot)
    slant = rng.choice([0, rng.uniform(-0.8, 0.8)], p=[0.65, 0.35])
    gap = rng.uniform(2.75, 4.2) if large else rng.uniform(2.2, 2.9)
    fleet = [scene.library.pick(rng, kind) for _ in range(rng.choice([1, 3, 12]) if large else 30)]
    fleet = [sprite for sprite in fleet if sprite.length < plot.h] or fleet[:0]
    depth = max((sprite.length for sprite in fleet), default=plot.h) * math.cos(slant) + 2 * abs(
        math.sin(slant)
    )
    full, white, has_lines = rng.uniform(0.25, 1.1), scene.road_paint(), rng.random() < 0.7
    for number, y in enumerate(plot.across(depth + rng.uniform(0, 1)) if fleet else ()):
        if number % 3 == 2 and not large:
            continue
        for x in plot.along(pitch := gap / math.cos(slant)):
            if has_lines:
                scene.mark(x + pitch / 2, y, depth, 0.12, white, math.pi / 2 + slant)
            if rng.random() < full:
                sprite = fleet[rng.integers(len(fleet))].recoloured(np.full(3, rng.uniform(0.92, 1.06)))
                scene.park(sprite, x + rng.normal(0, 0.06), y + rng.normal(0, 0.2), math.pi / 2 + slant)


def water(scene: Scenery, plot: Plot) -> None:
    """Water with waves and sun glints, and on it moored or lone boats."""
    rng, under = scene.rng, scene.pixels.copy()
    colour = np.array(rng.choice([(30, 50, 65), (50, 75, 70), (90, 90, 70), (25, 30, 35), (60, 110, 130)]))
    scene.block(*plot, colour * rng.uniform(0.6, 1.5))
    wet = (scene.pixels != under).any(axis=2).astype(np.float32)

    def ripples(low: int, high: int) -> Array:
        noise = rng.standard_normal(rng.integers(low, high, 2), np.float32)
        return cv2.resize(noise, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)

    waves = ripples(25, 130) * 0.7 + ripples(100, 320) * 0.6
    glints = np.maximum(waves + rng.uniform(0.3, 0.9) * ripples(4, 40) - rng.uniform(1.2, 3.5), 0)
    light = wet * (rng.uniform(0, 10) * waves + rng.uniform(60, 400) * glints)
    scene.pixels[:] = np.clip(scene.pixels + light[..., None], 0, 255)
    (marina if rng.random() < 0.45 else lone_boats)(scene, plot)


def marina(scene: Scenery, plot: Plot) -> None:
    """Boats side by side along pontoons."""
    rng = scene.rng
    length, full, deck = rng.uniform(4.5, 13), rng.uniform(0.4, 1), paint(rng, 110, 220)
    for y in plot.across(2 * length + rng.uniform(2, 8)):
        scene.mark(plot.x, y, plot.w, rng.uniform(0.8, 2), deck)
        for x in plot.along(length * rng.uniform(0.42, 0.6)):
            for side in (side for side in (-1, 1) if rng.random() < full):
                sprite, size = scene.library.pick(rng, "boat"), length * rng.uniform(0.75, 1)
                sprite = sprite._replace(length=size, width=sprite.width * size / sprite.length)
                scene.park(sprite, x, y + side * (size / 2 + 1), math.pi / 2, is_vehicle=False)


def lone_boats(scene: Scenery, plot: Plot) -> None:
    """Boats under way or at anchor, and some along the bank."""
    rng = scene.rng
    for x, y in plot.scattered(rng, rng.integers(12)):
        sprite, angle = scene.library.pick(rng, "boat"), rng.uniform(0, math.pi)
        if rng.random() < 0.35:
            y, angle = plot.y + rng.choice([-1, 1]) * (plot.h - sprite.width - 0.5) / 2, 0
        if abs(y - plot.y) + math.sin(angle) * sprite.length / 2 < plot.h / 2:
            scene.park(sprite, x, y, angle, is_vehicle=False)


def roofs(scene: Scenery, plot: Plot) -> None:
    """Houses or a shed, with rows of skylights, solar panels or air conditioners."""
    rng = scene.rng
    for x in plot.along(w := rng.choice([plot.w, rng.uniform(8, 18)]) * 0.99):
        roof = Plot(x, plot.y, w * rng.uniform(0.75, 1), plot.h * rng.uniform(0.6, 0.9))
        if not scene.shows(x, plot.y, w):
            continue
        scene.building(*roof)
        size, colour = rng.uniform(0.8, [5, 2.6])[rng.permutation(2)], paint(rng)
        height, has_fans = rng.choice([0, 1]), rng.random() < 0.4
        for y in roof.across(size[1] * rng.uniform(1.1, 4))[: rng.integers(4)]:
            for left in roof.along(size[0] * rng.uniform(1.1, 3))[: rng.integers(2, 14)]:
                scene.shadow(rectangle(left, y, *size), height)
                scene.mark(left, y, *size, colour)
                for shift in (-0.25, 0.25) if has_fans else ():
                    fan = np.array([left, y]) + shift * size * (size == size.max())
                    scene.fill(ellipse(*fan, 0.6 * size.min(), 0.6 * size.min(), 10), colour * 0.4)


def yard(scene: Scenery, plot: Plot) -> None:
    """Rows of tanks, aircraft, sheds or invented shapes, or an apron with paint."""
    rng = scene.rng
    if rng.random() < 0.5:
        scene.pave(plot)
    if rng.random() < 0.25:
        for x in plot.along(length := rng.uniform(4, 14))[::2]:
            crossing(scene, Plot(x, plot.y, length, plot.h))
        return
    family = rng.choice(_OTHER_SHAPES if rng.random() < 0.75 else list(INVENTED.values()))
    size, turn = math.exp(rng.uniform(math.log(2), math.log(12))), np.exp(1j * rng.uniform(0, math.tau))
    colour, pitch = paint(rng, 110, 255), size * rng.uniform(1.1, 2)
    for x, y in ((x, y) for x in plot.along(pitch)[:10] for y in plot.across(pitch)[:4]):
        for part in family(rng) if scene.shows(x, y) and rng.random() < 0.8 else ():
            points = complex(x, y) + size * turn * (part.outline @ [1, 1j])
            outline = np.stack([points.real, points.imag], axis=1)
            scene.shadow(outline, part.height * size)
            scene.fill(outline, colour * part.tone)


def field(scene: Scenery, plot: Plot) -> None:
    """Furrows, with bales, bushes or trees."""
    rng = scene.rng
    colour = np.array(rng.choice([(85, 110, 60), (150, 130, 95), (110, 90, 70), (185, 170, 125)]))
    scene.block(*plot, colour := colour * rng.uniform(0.7, 1.25))
    for y in plot.across(pitch := rng.uniform(0.7, 4)):
        scene.mark(plot.x, y, plot.w, pitch * 0.4, colour * rng.uniform(0.7, 0.95))
    for x, y in plot.scattered(rng, rng.integers(14)):
        if rng.random() < 0.6:
            scene.tree(x, y, rng.uniform(0.6, 2.5))
        else:
            scene.clutter(x, y, 3)


def open_ground(scene: Scenery, plot: Plot) -> None:
    """The real ground as it is, with a few vehicles, and ground of their shape so that pasting is no clue."""
    rng, busy = scene.rng, scene.rng.choice([0, 0.12, 0.3])
    for x, y in ((x, y) for x in plot.along(8) for y in plot.across(8)):
        sprite = scene.library.pick(rng, "small")
        x, y, angle = x + rng.uniform(-1, 1), y + rng.uniform(-1, 1), rng.uniform(0, math.pi)
        if rng.random() < busy:
            scene.park(sprite, x, y, angle)
        elif rng.random() < 0.04:
            (h, w), (top, left) = sprite.pixels.shape[:2], rng.integers(SIDE - 100, size=2)
            patch = np.dstack([scene.pixels[top : top + h, left : left + w], sprite.pixels[..., 3]])
            paste(scene, sprite._replace(pixels=patch), x, y, angle)


USES: dict[Callable[[Scenery, Plot], None], float] = {
    open_ground: 0.3,
    road: 0.2,
    lambda scene, plot: parked_rows(scene, plot, "small"): 0.1,
    lambda scene, plot: parked_rows(scene, plot, "large"): 0.13,
    water: 0.09,
    roofs: 0.08,
    yard: 0.07,
    field: 0.03,
}


def _plots(rng: Generator) -> Iterator[Plot]:
    """Cut the canvas into strips, and some of those in two."""
    top = -_REACH - rng.uniform(0, 10)
    while top < _REACH:
        depth, cut = rng.uniform(9, 30), rng.uniform(-20, 20)
        for left, right in (
            [(-_REACH, _REACH)] if rng.random() < 0.6 else [(-_REACH, cut - 2), (cut + 2, _REACH)]
        ):
            yield Plot((left + right) / 2, top + depth / 2, right - left, depth)
        top += depth + rng.uniform(1, 6)


def _lay_ground(scene: Scenery, ground: Ground) -> None:
    """Fill the canvas with real ground, turned at random, which repeats by reflection."""
    rng, size = scene.rng, np.array(ground.pixels.shape[1::-1])
    scale = math.exp(rng.uniform(*np.log(ground.enlargement)))
    centre = size / 2 + rng.uniform(-0.5, 0.5, 2) * np.maximum(size - SIDE / scale, 0)
    matrix = cv2.getRotationMatrix2D(centre, rng.uniform(0, 360), scale)
    matrix[:, 2] += SIDE / 2 - centre
    cv2.warpAffine(ground.pixels, matrix, (SIDE, SIDE), scene.pixels, cv2.INTER_CUBIC, cv2.BORDER_REFLECT)


def _overhang(scene: Scenery) -> None:
    """Paint what falls across vehicles: trees, lamp posts, and the shadows of those and of buildings."""
    rng, leafy = scene.rng, scene.rng.choice([0, 0.08])
    for _, x, y, _ in (placed for placed in scene.sprites if rng.random() < leafy):
        radius, turn = rng.uniform(1.2, 3), rng.uniform(0, math.tau)
        reach = radius + rng.uniform(0.4, 1.5)
        if all(math.hypot(x + reach * math.cos(turn) - u, y + reach * math.sin(turn) - v) > radius
               for _, u, v, _ in scene.sprites):  # fmt: skip
            scene.tree(x + reach * math.cos(turn), y + reach * math.sin(turn), radius)
    for x, y in rng.uniform(-30, 30, (rng.integers(12), 2)):
        scene.mark(x, y, rng.uniform(3, 12), rng.uniform(0.1, 0.3), paint(rng), rng.uniform(0, math.pi))
    for x, y in rng.uniform(-30, 30, (rng.integers(4), 2)):
        ragged = ellipse(0, 0, *rng.uniform(2, 9, 2), 9) * rng.uniform(0.4, 1, (9, 1)) + np.array([x, y])
        straight = rectangle(x, y, rng.uniform(4, 25), math.exp(rng.uniform(-1.5, 3)), rng.uniform(0, 3))
        scene.shadow(ragged if rng.random() < 0.4 else straight, 0)
    if rng.random() < 0.25:
        scene.shadow(rectangle(*rng.uniform(-25, 25, 2), *rng.uniform(20, 60, 2), rng.uniform(0, 3)), 0)


def render(rng: Generator, ground: Ground, library: Library) -> tuple[Array, Objects]:
    """Return a scene's (SIDE, SIDE, 3) pixels, at `GSD`, and the oriented boxes of its vehicles."""
    scene = Scenery(rng, library)
    _lay_ground(scene, ground)
    if whole := rng.choice([None, open_ground, water], p=[0.76, 0.18, 0.06]):
        whole(scene, Plot(0, 0, 2 * _REACH, rng.uniform(0.9, 2) * _REACH))
    else:
        for plot in _plots(rng):
            rng.choice(list(USES), p=list(USES.values()))(scene, plot)
        scene.mottle(rng.uniform(0.01, 0.05))
    for sprite, *place in scene.sprites:
        scene.shadow(footprint(sprite, *place, 0.94), 1.1 if sprite.width < 2.2 else 2.8)
    for sprite, *place in scene.sprites:
        paste(scene, sprite, *place)
    _overhang(scene)
    return scene.pixels, Objects(np.array(scene.vehicles), 0, ["vehicle"], "oriented")
