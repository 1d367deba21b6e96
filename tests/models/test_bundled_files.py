"""The models that come with the package: their files, their cards and their accuracy."""

import numpy as np
import pytest
from towns import town

import skyspeck
from benchmarks import bundled
from skyspeck.detection import openvino
from skyspeck.evaluation.metrics import score
from skyspeck.models import bundled_models
from skyspeck.rendering.town import render_town

CREDITS = {"trees": ("Ventura", "KIT AIS"), "vehicles": ("KIT AIS", "Yauhen Kharuzhy", "model-labelled")}


def test_they_are_small():
    assert set(bundled_models()) == set(CREDITS)
    sizes = [{f.name: f.stat().st_size for f in folder.iterdir()} for folder in bundled_models().values()]
    assert all(sum(own.values()) - own["model.onnx"] < 3e6 for own in sizes)
    assert sum(sum(own.values()) for own in sizes) < 20e6


@pytest.mark.parametrize("name", CREDITS)
def test_a_card_gives_credit_range_and_known_failures(name):
    card, text = skyspeck.load(name, "cpu").card, " ".join(str(skyspeck.info(name)).split())
    assert card.gsd_range[0] < card.gsd < card.gsd_range[1]
    assert card.known_failures
    assert all(words in text for words in (*CREDITS[name], *card.known_failures))


@pytest.mark.parametrize("name", CREDITS)
def test_broken_int8_falls_back_to_float(name, monkeypatch, caplog):
    class Silent(openvino.OpenVinoRuntime):
        def __init__(self, path, **options):
            super().__init__(path, **options)
            self.kept = 0 if "int8" in path.name else None

        def run(self, tile, min_score):
            return {key: value[: self.kept] for key, value in super().run(tile, min_score).items()}

    monkeypatch.setattr(openvino, "OpenVinoRuntime", Silent)
    assert len(skyspeck.load(name, "cpu").detect(town(), gsd=0.3, min_score=0.05))
    assert "run in float on the CPU" in caplog.text


def test_vehicles_have_tight_oriented_boxes():
    pixels, drawn = render_town(1400, 0.1, seed=3)
    found = skyspeck.load("vehicles", "cpu").detect(pixels, gsd=0.1)
    assert score([drawn], [found]).ap50 > 0.8
    sides = [np.median(np.sort(each.boxes[:, 2:4], axis=1), axis=0) for each in (found, drawn)]
    assert sides[0] == pytest.approx(sides[1], rel=0.1)


def test_vehicles_on_real_imagery(real_data):
    dota = bundled.score_dota(real_data, model := skyspeck.load("vehicles", "cpu"), "oriented")
    assert dota["ap50"] >= 0.75
    assert bundled.score_cowc(real_data, model, bundled.COWC_GSD)["f1"] >= 0.9
    _, on_river, _, width = bundled.measure_car_park(real_data, model)
    assert on_river == 0 and 1.6 < width < 2.2


@pytest.mark.parametrize(("bands", "f1"), [(None, 0.77), ([1, 2, 3], 0.73)])
def test_trees_on_real_imagery(real_data, bands, f1):
    result = skyspeck.evaluate(
        real_data / "trees-2020/val", model="trees", bands=bands, merge_classes="tree", radius=10
    )
    assert result.summary()["f1"] >= f1
