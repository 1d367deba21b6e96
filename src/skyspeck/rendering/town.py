"""A synthetic town with its vehicles: the demo's scene, and part of what the `vehicles` model learns from."""

import itertools
import math

import cv2
import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.rendering.painting import Canvas

_ROAD = 8.0
_VERGE = 2.5
_BAY = (2.6, 5.4)
_AISLE = 6.0
_SOIL_COLOURS = np.array([(88, 112, 66), (104, 118, 74), (150, 136, 108), (120, 116, 92)])


def render_town(size: int, gsd: float, seed: int) -> tuple[Array, Objects]:
    """Render a town as (size, size, 3) RGB pixels, and return them with the oriented box of each vehicle."""
    rng = np.random.default_rng(seed)
    canvas = Canvas(size, gsd, rng)
    reach = size * gsd * 0.72
    streets = [np.cumsum(rng.uniform(42, 68, int(reach / 21) + 3)) - reach - 68 for _ in "xy"]
    plots = [
        ((x0 + x1) / 2, (y0 + y1) / 2, x1 - x0 - _ROAD - 2 * _VERGE, y1 - y0 - _ROAD - 2 * _VERGE)
        for (x0, x1), (y0, y1) in itertools.product(*map(itertools.pairwise, streets))
        if math.hypot(x0 + x1, y0 + y1) / 2 < reach + 45
    ]
    uses = rng.choice(["parking", "houses", "shed", "park"], len(plots), p=[0.35, 0.3, 0.2, 0.15])

    asphalt = rng.uniform(65, 150) + rng.normal(0, 3, 3)
    canvas.pixels[:] = asphalt
    for (x, y, w, h), use in zip(plots, uses, strict=True):
        canvas.block(x, y, w + 2 * _VERGE, h + 2 * _VERGE, [rng.uniform(135, 175)] * 3)
        paved = use in ("parking", "shed")
        paving = (
            asphalt * rng.uniform(0.8, 1.3)
            if rng.random() < 0.6
            else _SOIL_COLOURS[2] * rng.uniform(0.7, 1.35)
        )
        canvas.block(x, y, w, h, paving if paved else rng.choice(_SOIL_COLOURS))
        for dx, dy in rng.uniform(-0.45, 0.45, (rng.integers(60) if paved else 0, 2)):
            canvas.stain(x + dx * w, y + dy * h, paving * rng.uniform(0.55, 1.15))
    bays = [
        bay for plot, use in zip(plots, uses, strict=True) if use == "parking" for bay in _bays(canvas, *plot)
    ]
    lanes = [place for x, y, w, h in plots for place in _street(canvas, x, y, w, h)]
    canvas.mottle(rng.uniform(0.03, 0.09))

    for x, y, angle in bays:
        canvas.vehicle(x + rng.normal(0, 0.08), y + rng.normal(0, 0.2), angle + rng.normal(0, 0.025), 6)
    for x, y, angle in lanes:
        canvas.vehicle(x, y, angle + rng.normal(0, 0.02), 11)
    for plot, use in zip(plots, uses, strict=True):
        if use != "parking":
            _build(canvas, str(use), *plot)
    canvas.mottle(0.018)

    vehicles = Objects(np.array(canvas.vehicles), 0, ["vehicle"], "oriented")
    in_view = ((vehicles.bounds[:, 2:] > 0) & (vehicles.bounds[:, :2] < size)).all(axis=1)
    return cv2.GaussianBlur(canvas.pixels, (0, 0), 0.6), vehicles[in_view]


def _bays(canvas: Canvas, x: float, y: float, w: float, h: float) -> list[tuple[float, float, float]]:
    """Mark out a car park, and return the place and heading of each bay that is taken."""
    rng, (across, along) = canvas.rng, _BAY
    full, line, taken = rng.uniform(0.25, 0.95), [rng.uniform(150, 230)] * 3, []
    for middle in np.arange(y - h / 2 + along + 1, y + h / 2 - along, 2 * along + _AISLE):
        for edge in np.arange(x - w / 2 + 2, x + w / 2 - 2 - across, across):
            canvas.block(edge, middle, 0.06, 2 * along - 0.6, line)
            rows = [middle + sign * (along / 2 + 0.2) for sign in (-1, 1) if rng.random() < full]
            taken += [(edge + across / 2, row, rng.choice([-1, 1]) * math.pi / 2) for row in rows]
    return taken


def _street(canvas: Canvas, x: float, y: float, w: float, h: float) -> list[tuple[float, float, float]]:
    """Mark the streets on two sides of a plot, and return the place and heading of their traffic."""
    rng, traffic = canvas.rng, []
    for angle, length, depth in ((0.0, w, h), (math.pi / 2, h, w)):
        along = np.array([math.cos(angle), math.sin(angle)])
        out = along[::-1]
        middle = np.array([x, y]) + out * (depth / 2 + _VERGE + _ROAD / 2)
        for dash in np.arange(-length / 2 + 4, length / 2, 7):
            cx, cy = middle + along * dash
            canvas.block(cx, cy, 3, 0.08, [210] * 3, angle)
        for stripe in np.arange(-3.2, 3.3, 1.05) if rng.random() < 0.5 else ():
            cx, cy = middle - along * length / 2 + out * stripe
            canvas.block(cx, cy, 3.2, 0.42, [205] * 3, angle)
        for place, lane in itertools.product(np.arange(-length / 2 + 7, length / 2 - 2, 12), (-1, 1)):
            if rng.random() < 0.3:
                traffic.append((*(middle + along * place + out * 2 * lane), angle + math.pi * (lane < 0)))
    return traffic


def _build(canvas: Canvas, use: str, x: float, y: float, w: float, h: float) -> None:
    """Paint a plot's shed, or its clutter, trees and houses."""
    rng = canvas.rng
    if use == "shed":
        canvas.building(x, y, w * rng.uniform(0.6, 0.85), h * rng.uniform(0.6, 0.85))
        return
    for dx, dy in rng.uniform(-0.42, 0.42, (rng.integers(3, 9), 2)):
        canvas.clutter(x + dx * w, y + dy * h, 4)
    for dx, dy in rng.uniform(-0.44, 0.44, (rng.integers(8, 16 if use == "houses" else 36), 2)):
        canvas.tree(x + dx * w, y + dy * h, rng.uniform(0.8, 3.6))
    if use == "houses":
        for dx, dy in itertools.product(np.arange(-w / 2 + 7, w / 2 - 5, 15), (8 - h / 2, h / 2 - 8)):
            canvas.building(x + dx, y + dy, *rng.uniform(7.5, 12, 2))
