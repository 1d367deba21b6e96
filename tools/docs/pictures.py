"""Follow the tutorial in Chromium, and save the manual's pictures on the way.

    PYTHONPATH=tests python tools/docs/pictures.py

The scripted user draws and decides from the rendered town's true boxes. It takes about five minutes.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import cv2
import numpy as np
from browsing import WIDE, chromium, settle
from playwright.sync_api import Page, expect
from studio_pages import Tab, open_tab
from studios import running_command

import skyspeck
from skyspeck.api.demo import _GSD, _SEED, _SIZE
from skyspeck.core.box_ops import Array
from skyspeck.rendering import render_town

PICTURES = Path(__file__).parents[2] / "docs" / "pictures"
LABELS, DECISIONS, PLOTS = 10, 40, 30
ZOOM, REACH = 1.3, 230
"""The labels lie within `REACH` scene pixels of the middle of a view at this zoom."""
SAME = 10
"""A box is a vehicle's if their centres are within this many scene pixels."""
JOB_MS = 20 * 60_000

Locate = Callable[[float, float], tuple[float, float]]


def save(tab: Tab, name: str) -> None:
    """Save the page as a picture, once its imagery has loaded."""
    tab.page.mouse.move(0, 0)
    tab.page.wait_for_timeout(1500)
    settle(tab.page)
    pixels = cv2.imdecode(np.frombuffer(tab.page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
    cv2.imwrite(str(PICTURES / f"{name}.webp"), pixels, [cv2.IMWRITE_WEBP_QUALITY, 80])


def distances(boxes: Array, point: Array) -> Array:
    """Return how far the centres of (n, 5) boxes are from a point."""
    return np.hypot(*(boxes[:, :2] - point[:2]).T)


def axes(box: Array) -> tuple[Array, Array]:
    """Return the vectors from a box's centre to the middles of its end and of its side."""
    cos, sin = np.cos(box[4]), np.sin(box[4])
    along, across = box[2] / 2 * np.array([cos, sin]), box[3] / 2 * np.array([-sin, cos])
    return (along, across) if box[2] >= box[3] else (across, along)


def drag(page: Page, locate: Locate, start: Array, end: Array) -> None:
    page.mouse.move(*locate(*start))
    page.mouse.down()
    page.mouse.move(*locate(*end), steps=2)
    page.mouse.up()


def busiest_place(truth: Array) -> Array:
    """Return the centre of the vehicle that has most others in view, away from the scene's edge."""
    inner = truth[(np.abs(truth[:, :2] - truth[:, :2].mean(axis=0)) < 3 * REACH).all(axis=1)]
    return max(inner[:, :2], key=lambda centre: (distances(truth, centre) < 1.5 * REACH).sum())


def wait_for_job(tab: Tab) -> None:
    """Wait for a job that has just been asked for to start and end."""
    job = tab.page.locator(".top-bar .job")
    expect(job).to_be_visible()
    expect(job).to_be_hidden(timeout=JOB_MS)


def label(tab: Tab, truth: Array) -> None:
    """Name the class, and draw ten vehicles: from end to end, and then to their width."""
    tab.page.get_by_label("What are you looking for?").fill("vehicle")
    tab.page.get_by_label("Oriented boxes").check()
    tab.button("Start labelling").click()
    near = truth[distances(truth, busiest_place(truth)) < REACH]
    for box in np.random.default_rng(0).permutation(near)[:LABELS]:
        end, side = axes(box)
        tab.press("Escape", "b")
        drag(tab.page, tab.on_screen, box[:2] - end, box[:2] + end)
        guess = np.linalg.norm(axes(np.array(tab.saved()[-1]["box"]))[1]) / np.linalg.norm(side)
        for sign in (1, -1):
            drag(tab.page, tab.on_screen, box[:2] + sign * guess * side, box[:2] + sign * side)
    assert len(tab.saved()) == LABELS
    save(tab, "label")


def train(tab: Tab) -> None:
    tab.press("Escape", "t")
    wait_for_job(tab)


def review(tab: Tab, truth: Array) -> None:
    """Accept the cards that show a vehicle, and reject the others."""
    tab.press("g")
    crop = tab.page.locator(".card[aria-current=true] img[src]")
    for number in range(DECISIONS):
        if number == 7:
            save(tab, "review")
        address = crop.get_attribute("src")
        query = {key: values[0] for key, values in parse_qs(urlsplit(address).query).items()}
        centre = np.array([(float(query[f"{axis}min"]) + float(query[f"{axis}max"])) / 2 for axis in "xy"])
        tab.press("a" if distances(truth, centre).min() < SAME else "r")
        expect(tab.page.locator(f'.card[aria-current=true] img[src="{address}"]')).to_have_count(0)


def finish(tab: Tab) -> None:
    tab.press("f")
    tab.button("Detect everywhere and export").click()
    tab.page.get_by_role("link", name="Download").wait_for(timeout=JOB_MS)


def check_plot(tab: Tab, truth: Array, number: int, survey: dict) -> None:
    """Reject the open plot's false detections, and draw the vehicles that it lacks."""
    page, bounds = tab.page, np.array(survey["plots"][number - 1]["bounds"])
    expect(page.locator(".plots .scene-bar")).to_contain_text(f"Plot {number} of")
    expect(tab.button("Confirm the plot")).to_be_enabled()
    stage = page.locator(".plots .surface").bounding_box()
    middle = np.array([stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2])
    zoom = 0.82 * min(stage["width"], stage["height"]) / survey["size"]

    def locate(*point: float) -> tuple[float, float]:
        return tuple(middle + (point - (bounds[:2] + bounds[2:]) / 2) * zoom)

    def inside(boxes: Array) -> Array:
        return boxes[((boxes[:, :2] >= bounds[:2]) & (boxes[:, :2] < bounds[2:])).all(axis=1)]

    labels = tab.saved()
    decided = np.array([each["box"] for each in labels])
    found = [each["box"] for each in tab.client.get(f"/api/survey/plots/{number}")["detections"]]
    for box in inside(np.reshape(found, (-1, 5))):
        if distances(truth, box).min() >= SAME and distances(decided, box).min() >= SAME:
            page.mouse.click(*locate(*box[:2]))
            tab.press("r", "Escape")
    shown = np.array(found + [each["box"] for each in labels if each["status"] != "rejected"])
    for box in inside(truth):
        if distances(shown, box).min() >= SAME:
            tab.press("b")
            drag(page, locate, box[:2] - axes(box)[0], box[:2] + axes(box)[0])
            tab.press("Escape")


def count(tab: Tab, truth: Array) -> None:
    """Start a survey, and check its plots until there is an estimate."""
    tab.press("u")
    tab.button("Start the survey").click()
    tab.page.locator(".plots").wait_for(timeout=JOB_MS)
    survey = tab.client.get("/api/survey")["survey"]
    for number in range(1, PLOTS + 1):
        check_plot(tab, truth, number, survey)
        tab.press("d")
    expect(tab.page.locator(".total")).to_contain_text(re.compile(r"\d"))
    save(tab, "count")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--minutes", type=float, default=1, help="of each round, for a busy machine")
    minutes = parser.parse_args().minutes
    pixels, vehicles = render_town(_SIZE, _GSD, _SEED)
    truth = vehicles.boxes[((vehicles.boxes[:, :2] >= 0) & (vehicles.boxes[:, :2] < len(pixels))).all(axis=1)]
    x, y = busiest_place(truth)
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        town, project = skyspeck.demo(output=folder).files[0], Path(folder, "vehicles")
        with (
            running_command(town, "-o", project) as (client, _),
            open_tab(browser.new_context(viewport=WIDE), client, f"scene=1&at={x}_{y}_{ZOOM}") as tab,
        ):
            tab.page.route(
                "**/api/train",
                lambda route: route.continue_(post_data=route.request.post_data_json | {"minutes": minutes}),
            )
            label(tab, truth)
            train(tab)
            save(tab, "suggestions")
            review(tab, truth)
            train(tab)
            finish(tab)
            count(tab, truth)
        print(f"{skyspeck.count(project)}\nThe town has {len(truth)}.")


if __name__ == "__main__":
    main()
