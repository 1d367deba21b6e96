"""Training learns from all that it is given: every scene, every size of object, and the --init model."""

import csv
import json
import threading
import time
from collections import Counter
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

import skyspeck
from skyspeck.networks.speck.task import SpeckTask
from skyspeck.rendering.town import render_town
from skyspeck.training import loop

QUICK = ["weights=none", "crop=64", "export=none"]
PLAIN = ["hue=0", "saturation=0", "exposure=0", "contrast=0"]


def write_set(folder, name, scenes, names=("thing",)):
    """A COCO file for pairs of pixels and rows of `class, x, y, width, height`."""
    images, annotations = [], []
    for number, (pixels, rows) in enumerate(scenes):
        cv2.imwrite(str(folder / f"{name}-{number * 101}.png"), pixels[..., ::-1])
        images.append({"id": number, "file_name": f"{name}-{number * 101}.png"})
        annotations += [{"image_id": number, "category_id": int(k), "bbox": box} for k, *box in rows]
    categories = [{"id": number, "name": each} for number, each in enumerate(names)]
    annotations = [{"id": number, **each} for number, each in enumerate(annotations)]
    path = folder / f"{name}.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def numbered_scene(number):
    """Its red band is its number. Every fifth has no object."""
    pixels = np.full((256, 256, 3), (number, 40, 40), np.uint8)
    if number % 5 == 0:
        return pixels, []
    pixels[100:120, 100:120, 1] = 250
    return pixels, [(0, 100, 100, 20, 20)]


def test_every_scene_of_a_set_ten_times_the_cache_is_drawn_about_evenly(tmp_path, monkeypatch):
    data = write_set(tmp_path, "train", map(numbered_scene, range(110)))
    val = write_set(tmp_path, "val", [numbered_scene(201)])
    drawn, forward = Counter(), SpeckTask.forward

    def counting(self, batch, progress):
        drawn.update(batch.pixels[:, 32, 32, 0].tolist())
        return forward(self, batch, progress)

    monkeypatch.setattr(SpeckTask, "forward", counting)
    changes = [*QUICK, *PLAIN, "batch=8", "cache_mb=2"]
    skyspeck.train(data, tmp_path / "run", val=val, steps=70, device="cpu", set=changes)
    assert set(drawn) == set(range(110))
    assert max(drawn.values()) < 3.5 * drawn.total() / 110
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("skyspeck-cache")]


def two_sizes(seed, large):
    """Forty red squares of 12 px, and one blue one of `large` px."""
    rng = np.random.default_rng(seed)
    side = large + 160
    pixels = rng.integers(60, 100, (side, side, 3), dtype=np.uint8)
    x, y = rng.integers(60, 140, 2).tolist()
    pixels[y : y + large, x : x + large] = (60, 120, 240)
    rows = [(1, x, y, large, large)]
    for place in range(40):
        x, y = 4 + place // 2 * (side // 21), 4 + place % 2 * 24 + int(rng.integers(8))
        x, y = (x, y) if seed % 2 else (y, x)
        pixels[y : y + 12, x : x + 12] = (240, 90, 60)
        rows.append((0, x, y, 12, 12))
    return pixels, rows


def test_a_rare_class_of_large_objects_is_learnt_beside_small_ones(tmp_path):
    data, val = (
        write_set(tmp_path, name, [two_sizes(seed, 200) for seed in seeds], ("small", "large"))
        for name, seeds in (("train", range(8)), ("val", range(8, 12)))
    )
    changes = [*QUICK, "batch=12", "working_scale=2"]
    run = skyspeck.train(data, tmp_path / "run", val=val, steps=260, device="cpu", set=changes)
    classes = skyspeck.evaluate(val, model=run).summary()["classes"]
    assert classes["large"]["ap50"] > 0.9
    assert classes["small"]["ap50"] > 0.9


def town(side, gsd, seed):
    pixels, vehicles = render_town(side, gsd, seed)
    boxes = np.column_stack([vehicles.bounds[:, :2], vehicles.bounds[:, 2:] - vehicles.bounds[:, :2]])
    return pixels, [(0, *box) for box in boxes.tolist()]


def test_scores_during_training_are_of_a_sample_that_represents_the_set(tmp_path, monkeypatch):
    """Only every fourth scene shows its vehicles, so a fair sample scores about a quarter."""
    pixels, rows = town(1280, 0.2, 1)
    scenes = [(np.full_like(pixels, 128) if number % 4 else pixels, rows) for number in range(16)]
    data, val = (write_set(tmp_path, *each, ["vehicle"]) for each in (("a", scenes[:1]), ("b", scenes)))
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 100))
    changes = ["batch=2", "export=none", "lr=1e-9"]
    run = skyspeck.train(data, tmp_path / "run", val=val, init="vehicles", gsd=0.2, steps=2, set=changes)
    first, _ = csv.DictReader((run.folder / "log.csv").read_text().splitlines())
    assert run.card.scores["ap50"] > 0.15
    assert float(first["ap50"]) == pytest.approx(run.card.scores["ap50"], abs=0.1)
    assert "validation sample" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("name", ["vehicle", "car"])
def test_a_model_trained_on_from_photographs_keeps_its_knowledge_of_scale(tmp_path, name):
    data, val = (
        write_set(tmp_path, split, [town(1024, 0.08, seed)], [name]) for split, seed in (("a", 1), ("b", 2))
    )
    changes = ["batch=4", "export=none"]
    run = skyspeck.train(data, tmp_path / "run", val=val, init="vehicles", steps=2, device="cpu", set=changes)
    assert run.card.gsd == pytest.approx(0.08, rel=0.2)
    assert run.card.finds_scale
    assert run.card.gsd / run.card.working_scale == pytest.approx(0.2, rel=0.01)


def test_objects_that_the_init_model_does_not_know_imply_no_resolution(shapes, tmp_path, caplog):
    changes = ["batch=2", "export=none"]
    run = skyspeck.train(shapes[0], tmp_path / "run", val=shapes[1], init="vehicles", steps=1, set=changes)
    assert run.card.gsd is None
    assert "can't tell the resolution" in caplog.text
