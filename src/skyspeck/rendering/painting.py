"""Painting vehicles, buildings and trees, as seen from above, on a canvas measured in metres."""

import math

import cv2
import numpy as np
from numpy.typing import ArrayLike

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array

_SUBPIXEL_BITS = 4
PAINTS = np.array(
    [
        *[(235, 235, 232)] * 4,
        *[(170, 175, 180)] * 3,
        *[(95, 100, 108)] * 3,
        *[(32, 34, 40)] * 4,
        (165, 35, 40), (105, 30, 38), (35, 55, 115),
        (85, 125, 175), (40, 85, 65), (205, 185, 140), (225, 185, 40),
    ]
)  # fmt: skip


class Canvas:
    """A square RGB image to paint on. Positions are metres from its centre, on randomly rotated axes.

    Attributes:
        vehicles: The box of each vehicle painted, in pixels.
        to_pixels: The 2×3 matrix from metres to pixels.
        sun: (2,) where the shadow of something 1 m high falls, relative to it.
    """

    def __init__(self, size: int, gsd: float, rng: np.random.Generator) -> None:
        self.rng, self.gsd = rng, gsd
        self.pixels = np.zeros((size, size, 3), np.uint8)
        self.vehicles: list[Array] = []
        turn, sun = rng.uniform(0, math.tau, 2)
        cos, sin = math.cos(turn) / gsd, math.sin(turn) / gsd
        self.to_pixels = np.array([[cos, -sin, size / 2], [sin, cos, size / 2]])
        self.sun = rng.uniform(0.15, 1.0) * np.array([math.cos(sun), math.sin(sun)])
        self._shade = rng.uniform(0.35, 0.85)

    def fill(self, outline: Array, colour: ArrayLike) -> None:
        """Paint an (N, 2) polygon, with antialiasing."""
        clipped = np.clip(colour, 0, 255).tolist()
        cv2.fillPoly(self.pixels, [self._fixed(outline)], clipped, cv2.LINE_AA, _SUBPIXEL_BITS)

    def block(self, x: float, y: float, w: float, h: float, colour: ArrayLike, angle: float = 0) -> None:
        """Paint a rectangle around its centre."""
        self.fill(rectangle(x, y, w, h, angle), colour)

    def shadow(self, outline: Array, height: float) -> None:
        """Darken the shadow of something with this (N, 2) outline and height."""
        hull = cv2.convexHull(self._fixed(np.vstack([outline, outline + height * self.sun])))[:, 0]
        low = np.maximum(hull.min(axis=0) >> _SUBPIXEL_BITS, 0)
        high = np.maximum((hull.max(axis=0) >> _SUBPIXEL_BITS) + 2, 0)
        shaded = self.pixels[low[1] : high[1], low[0] : high[0]]
        if shaded.size:
            cover = np.zeros(shaded.shape[:2], np.uint8)
            cv2.fillPoly(cover, [hull - (low << _SUBPIXEL_BITS)], 255, cv2.LINE_AA, _SUBPIXEL_BITS)
            shaded[:] = shaded * (1 - cover[..., None] / 255 * (1 - self._shade * np.array([0.95, 1, 1.1])))

    def mottle(self, strength: float) -> None:
        """Vary the brightness of all that is painted so far, at every scale."""
        size = len(self.pixels)
        light = np.ones((size, size), np.float32)
        for cells in (6, 24, 96, size // 3):
            sigma = strength * self.rng.uniform(0.4, 1.2)
            noise = self.rng.normal(0, sigma, (cells, cells)).astype(np.float32)
            light += cv2.resize(noise, (size, size), interpolation=cv2.INTER_CUBIC)
        self.pixels[:] = np.clip(self.pixels * light[..., None], 0, 255)

    def vehicle(self, x: float, y: float, angle: float, longest: float = 12) -> None:
        """Paint a car, a van or, where there is room, a lorry, facing along `angle`."""
        rng = self.rng
        kind = rng.choice(["car", "van", "lorry"], p=[0.8, 0.13, 0.07] if longest > 8 else [0.88, 0.12, 0])
        low, high, width = {"car": (3.8, 5.0, 1.85), "van": (4.9, 5.7, 2.0), "lorry": (7, longest, 2.5)}[kind]
        length, width = rng.uniform(low, high), width * rng.uniform(0.94, 1.08)
        paint = PAINTS[rng.integers(len(PAINTS) if kind == "car" else 9)]
        paint = paint * rng.uniform(0.85, 1.1) + rng.normal(0, 4, 3)
        glass = np.array([32, 40, 50]) * rng.uniform(0.6, 1.9)
        frame = np.array([[math.cos(angle), -math.sin(angle), x], [math.sin(angle), math.cos(angle), y]])

        def part(*profile: tuple[float, float]) -> Array:
            """Return a symmetrical outline from (position, half-width) pairs, as shares of the vehicle."""
            half = np.array(profile) * [length, width / 2]
            return box_ops.apply_affine(frame, np.vstack([half, half[::-1] * [1, -1]]))

        body = part((-0.5, 0.62), (-0.46, 0.92), (-0.3, 1), (0.3, 1), (0.45, 0.88), (0.5, 0.5))
        self.shadow(body, 1.2 if kind == "car" else 2.2)
        self.fill(body, paint * 0.9)
        cabins = {"car": (0.25, rng.uniform(-0.46, -0.3)), "van": (0.35, -0.48), "lorry": (0.47, 0.3)}
        front, back = cabins[kind]
        screen = rng.uniform(0.6, 0.9) / length * (0.5 if kind == "lorry" else 1)
        self.fill(part((back, 0.6), (back + 0.04, 0.84), (front - 0.04, 0.86), (front, 0.5)), glass)
        rear = back + (rng.uniform(0.3, 0.65) / length if kind == "car" else 0)
        roof = 0.7 if kind == "car" else 0.88
        self.fill(part((rear, roof), (front - screen, roof)), paint * rng.uniform(0.95, 1.15) + 6)
        if kind == "car" and rng.random() < 0.15:
            self.fill(part((-0.06, 0.45), (0.03, 0.45)), glass)
        if kind == "lorry":
            self.fill(part((-0.5, 1), (0.27, 1)), rng.uniform(130, 240) + rng.normal(0, 8, 3))
        corners = box_ops.apply_affine(self.to_pixels, rectangle(x, y, length, width, angle))
        self.vehicles.append(box_ops.from_corners(corners[None])[0])

    def building(self, x: float, y: float, w: float, h: float) -> None:
        """Paint a pitched roof, or a flat one with vents and skylights as hard negatives."""
        rng = self.rng
        self.shadow(rectangle(x, y, w, h), rng.uniform(3, 7))
        pitched = min(w, h) < 14
        tint = np.array([1.25, 0.8, 0.66]) if pitched and rng.random() < 0.5 else rng.normal(1, 0.03, 3)
        roof = tint * rng.uniform(70, 150 if pitched else 220)
        self.block(x, y, w, h, roof * 0.8)
        if pitched:
            self.block(*((x, y - h / 4, w, h / 2) if w > h else (x - w / 4, y, w / 2, h)), roof * 1.1)
        else:
            self.block(x, y, w - 0.9, h - 0.9, roof)
        for dx, dy in rng.uniform(-0.38, 0.38, (rng.integers(1, 2 + int(w * h / 45)), 2)):
            self.clutter(x + dx * w, y + dy * h, 1.8 if pitched else 4.5)

    def clutter(self, x: float, y: float, largest: float) -> None:
        """Paint a crate, a shed or a vent."""
        rng = self.rng
        w, h = rng.uniform(0.6, [largest, min(largest, 2.8)])[rng.permutation(2)]
        colour = rng.uniform(35, 240)
        self.shadow(rectangle(x, y, w, h), rng.uniform(0.2, 1.5))
        self.block(x, y, w, h, colour + rng.normal(0, 9, 3))
        if rng.random() < 0.4:
            self.fill(disc(x, y, 0.3 * min(w, h)), [colour * 0.5] * 3)

    def stain(self, x: float, y: float, colour: Array) -> None:
        """Paint an irregular patch on the pavement."""
        ragged = _CIRCLE * self.rng.uniform(0.3, 1, (len(_CIRCLE), 1)) * self.rng.uniform(0.3, 2.2, 2)
        self.fill(ragged + np.array([x, y]), colour)

    def tree(self, x: float, y: float, radius: float) -> None:
        """Paint a tree's crown and its shadow."""
        rng = self.rng
        leaves = np.array([52, 80, 42]) * rng.uniform(0.7, 1.3) + rng.normal(0, 6, 3)
        self.shadow(disc(x, y, radius), 1.2 * radius)
        self.fill(disc(x, y, 0.9 * radius), leaves * 0.7)
        for dx, dy in np.clip(rng.normal(0, 0.42, (int(14 * radius), 2)), -0.75, 0.75):
            lit = 1 - 0.45 * (self.sun @ [dx, dy]) + rng.normal(0, 0.13)
            self.fill(
                disc(x + dx * radius, y + dy * radius, rng.uniform(0.25, 0.4 + radius / 7)), leaves * lit
            )

    def _fixed(self, outline: Array) -> Array:
        """Convert metres to OpenCV's fixed-point pixels, which count from the centre of the first pixel."""
        points = box_ops.apply_affine(self.to_pixels, outline) - 0.5
        return np.rint(points * 2**_SUBPIXEL_BITS).astype(np.int32)


def rectangle(x: float, y: float, w: float, h: float, angle: float = 0) -> Array:
    """Return the (4, 2) corners of a rectangle around its centre."""
    return box_ops.corners(np.array([[x, y, w, h, angle]]))[0]


def disc(x: float, y: float, radius: float) -> Array:
    """Return the (N, 2) outline of a circle."""
    return _CIRCLE * radius + [x, y]


_CIRCLE = np.array([(math.cos(turn), math.sin(turn)) for turn in np.arange(14) * math.tau / 14])
