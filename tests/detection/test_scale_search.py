"""Photographs of unknown resolution, searched by a stand-in network that knows squares of about 24 px."""

import csv
import json
from pathlib import Path

import cv2
import numpy as np
import pyogrio.raw
import pytest
from blobs import BlobRuntime

import skyspeck
from skyspeck.detection.detector import Detector
from skyspeck.imagery.find import find_images
from skyspeck.models.card import ModelCard, Sizes
from skyspeck.projects.images import add_images
from skyspeck.projects.learning.rounds import ProjectModel
from skyspeck.projects.learning.search import Suggester
from skyspeck.projects.learning.suggestions import Suggestions
from skyspeck.projects.project import Project

CARD = ModelCard(arch="speck", classes=("square",), gsd=0.2, finds_scale=True, sizes=Sizes(12, 24, 48))
SIZE, SQUARES = 400, 4


class SquareRuntime(BlobRuntime):
    """Its scores fall with the distance from 24 px, and it misses what is 2.5 times off."""

    def run(self, tile, min_score):
        found = super().run(tile, min_score)
        found["scores"] = 0.9 - 0.7 * np.log(found["boxes"][:, 2:4].max(axis=1) / 24) ** 2
        return {key: column[found["scores"] >= min_score] for key, column in found.items()}


def model(streams=2):
    (runtime := SquareRuntime()).streams = streams
    return skyspeck.Model(CARD, Detector(CARD, runtime), Path("model"))


def photograph(gsd, seed=0, size=SIZE):
    """Squares of 4.8 m, or none if `gsd` is None."""
    pixels = np.full((size, size, 3), 60, np.uint8)
    if gsd:
        side, rng = round(4.8 / gsd), np.random.default_rng(seed)
        for x, y in np.array([[0, 0], [1, 0], [0, 1], [1, 1]]) * 130 + 80 + rng.integers(0, 10, (SQUARES, 2)):
            pixels[y : y + side, x : x + side] = 255
    return pixels


def test_long_objects_are_sized_by_their_width():
    class AnyLength(BlobRuntime):
        def run(self, tile, min_score):
            found = super().run(tile, min_score)
            found["scores"] = 0.9 - 0.7 * np.log(found["boxes"][:, 2:4].min(axis=1) / 12) ** 2
            return {key: column[found["scores"] >= min_score] for key, column in found.items()}

    pixels, card = np.full((SIZE, SIZE, 3), 60, np.uint8), CARD.replace(elongation=2.0)
    for y in range(100, 300, 50):
        pixels[y : y + 24, 150:250] = 255  # 2.4 by 10 m, at 0.1 m
    found = skyspeck.Model(card, Detector(card, AnyLength()), Path("model")).detect(pixels)
    assert found.scene.found_gsd == pytest.approx(0.1, rel=0.1)


def write_folder(gsds, folder="photos", size=SIZE):
    Path(folder).mkdir(exist_ok=True, parents=True)
    for number, gsd in enumerate(gsds):
        cv2.imwrite(f"{folder}/{size}-{number:03d}.png", photograph(gsd, number, size))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_shares_one_search_which_also_serves_its_empty_images(caplog):
    write_folder([0.1, 0.1, None] * 20)
    stated, unstated = model(), model()
    truth = skyspeck.detect("photos", model=stated, gsd=0.1)
    detected = skyspeck.detect("photos", model=unstated)
    assert set(detected.found_gsd.values()) == {found.scene.found_gsd for found in detected} == {0.1}
    assert [found.boxes.tolist() for found in detected] == [found.boxes.tolist() for found in truth]
    assert detected.objects == 40 * SQUARES and truth.found_gsd == {}
    assert len(unstated.detector.runtime.shapes) < 2 * len(stated.detector.runtime.shapes)
    assert "(and 59 other images) states no resolution. The objects' sizes put it at 0.1 m" in caplog.text


@pytest.mark.parametrize(
    "gsds",
    [
        [0.05] * 10 + [0.2] * 10,
        [0.4, 0.05, 0.05, 0.15, 0.4, 0.15] * 3,
        [0.2] * 12 + [0.1] + [0.2] * 7,
        [0.05] * 19 + [0.4],
    ],
)
def test_images_from_other_heights_get_their_own_scale(gsds):
    write_folder(gsds)
    detected = skyspeck.detect("photos", model=model())
    assert list(detected.found_gsd.values()) == pytest.approx(gsds, rel=0.1)
    assert [len(found) for found in detected] == [SQUARES] * len(gsds)


def test_an_empty_image_takes_the_scale_of_its_own_camera_and_folder():
    write_folder([0.1, None], "photos/low")
    write_folder([0.4, None], "photos/high")
    write_folder([0.2, None], "photos/high", size=360)
    found_gsd = skyspeck.detect("photos", model=model()).found_gsd
    empty = {name: gsd for name, gsd in found_gsd.items() if "001" in name}
    assert empty == {"low/400-001.png": 0.1, "high/400-001.png": 0.4, "high/360-001.png": 0.2}


@pytest.mark.parametrize("count", [1, 5])
def test_no_scale_is_taken_from_weak_evidence(caplog, count):
    class Unsure(SquareRuntime):
        def run(self, tile, min_score):
            return (found := super().run(tile, min_score)) | {"scores": np.minimum(found["scores"], 0.5)}

    write_folder([0.1] * count)
    detected = skyspeck.detect(
        "photos", "found.csv", model=skyspeck.Model(CARD, Detector(CARD, Unsure()), Path())
    )
    assert list(detected.summary()["found_gsd"].values()) == [None] * count
    assert "too few objects" in caplog.text and "found_gsd" not in Path("found.csv").read_text()


def test_objects_far_from_the_centre_of_one_image_give_its_scale(caplog):
    pixels = np.full((1600, 1600, 3), 60, np.uint8)
    pixels[300:700, 200:600] = photograph(0.2)
    found = model().detect(pixels)
    assert (found.scene.found_gsd, found.scene.gsd, len(found)) == (0.2, None, SQUARES)
    assert "0.2 m" in caplog.text


def test_outputs_give_the_scale_but_no_lengths_from_it():
    write_folder([0.1] * 2)
    detected = skyspeck.detect("photos", model=model())
    for name in ("found.csv", "found.json", "found.shp"):
        detected.save(name)
    with Path("found.csv").open() as file:
        assert {float(row["found_gsd"]) for row in csv.DictReader(file)} == {0.1}
    assert [image["found_gsd"] for image in json.loads(Path("found.json").read_text())["images"]] == [0.1] * 2
    header, _, _, columns = pyogrio.raw.read("found.shp")
    fields = dict(zip(header["fields"], columns, strict=True))
    assert set(fields["found_gsd"]) == {0.1} and np.isnan(fields["length_m"]).all()


def test_a_high_min_score_does_not_change_the_scale():
    write_folder([0.05] * 4 + [0.2] * 4)
    detected = skyspeck.detect("photos", model=model(), min_score=0.95)
    assert (detected.objects, list(detected.found_gsd.values())) == (0, [0.05] * 4 + [0.2] * 4)


def test_a_bad_image_is_skipped_and_the_rest_share_a_scale():
    write_folder([0.1] * 3)
    (bad := Path("photos/400-001.png")).write_bytes(bad.read_bytes()[:200])
    detected = skyspeck.detect("photos", model=model())
    assert (list(detected.skipped), list(detected.found_gsd.values())) == ([bad.name], [0.1] * 2)


def test_neither_resuming_nor_the_number_of_threads_changes_the_result():
    write_folder([0.1] * 6 + [None] * 3 + [0.4, None] * 5)
    whole = skyspeck.detect("photos", "whole.csv", model=model(streams=1))
    events = skyspeck.Events(
        on_progress=lambda stage, done: stage == "Detecting" and done > 0.4 and events.cancel()
    )
    with events, pytest.raises(skyspeck.CancelledError):
        skyspeck.detect("photos", "resumed.csv", model=model())
    resumed = skyspeck.detect("photos", "resumed.csv", model=model(streams=3), resume=True)
    assert resumed.found_gsd == whole.found_gsd and set(whole.found_gsd.values()) == {0.1, 0.4}
    assert Path("resumed.csv").read_bytes() == Path("whole.csv").read_bytes()


def test_evaluate_scores_what_detect_finds(caplog):
    write_folder([0.05, 0.05, 0.2])
    write_folder([0.1], size=360)
    skyspeck.detect("photos", "found.json", model=model())
    caplog.clear()
    assert skyspeck.evaluate("found.json", images="photos", model=model()).ap == 1
    assert "0.05 m for 2" in caplog.text


@pytest.mark.parametrize("count", [1, 2])
def test_an_image_too_small_to_probe_has_no_scale(count):
    write_folder([None] * count, size=9)
    assert list(skyspeck.detect("photos", model=model()).found_gsd.values()) == [None] * count


def test_a_studio_suggests_at_the_shared_scale_unless_an_image_shows_another():
    write_folder([0.05] * 4 + [0.2])
    lookalike = photograph(None)
    lookalike[200:224, 200:224] = 255  # Alone, it would be taken for a square at 0.2 m.
    cv2.imwrite("photos/400-005.png", lookalike)
    with Project.create(Path("project")) as project:
        add_images(project, find_images(["photos"]))
        project.add_classes(CARD.classes)
        given = ProjectModel(Path("model"), "model", 0, tuple(project.class_ids().values()))
        Suggester(project, given, model().detector).search_sample(lambda _: None)
        (suggestions := Suggestions(project)).refresh()
        assert [len(suggestions.detections(scene.id)) for scene in project.scenes] == [SQUARES] * 5 + [0]
