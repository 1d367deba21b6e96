"""`speck-s`: the plain encoder, and its base model."""

import numpy as np
import pytest
import torch
from synthetic import draw_scene

import skyspeck
from skyspeck.core.errors import SettingsError
from skyspeck.models.card import ModelCard
from skyspeck.networks.architectures import make_recipe, task_type


def fresh_network(**changes):
    card = ModelCard(arch="speck-s", classes=("a",))
    task = task_type("speck-s")(card, make_recipe("speck-s", changes=changes))
    task.prepare(np.ones((1, 2)), fresh=True)
    return task.network.eval()


@pytest.mark.parametrize("refine", [True, False])
def test_the_base_model_finds_objects_before_any_training(refine):
    pixels, rows = draw_scene(240, 240, seed=0)
    with torch.no_grad():
        heatmap = fresh_network(refine=refine).maps(torch.tensor(pixels[None])).heatmap[0, 0].sigmoid()
    x, y = ((rows[:, 1:3] + rows[:, 3:]) // 8).T
    assert heatmap[y, x].median() > 20 * heatmap.median()


@pytest.mark.parametrize("changes", [{"weights": "imagenet"}, {"head": 64}])
def test_weights_that_do_not_exist_are_refused(changes):
    with pytest.raises(SettingsError, match="weights=none"):
        fresh_network(**changes)


def test_it_learns_offline_and_keeps_its_accuracy_in_int8(shapes, tmp_path, monkeypatch):
    monkeypatch.delattr("skyspeck.networks.encoders._fetch")
    options = {"steps": 200, "labelling": "complete", "device": "cpu", "set": ["crop=64", "batch=8"]}
    run = skyspeck.train(shapes[0], tmp_path / "run", val=shapes[1], arch="speck-s", **options)
    assert (run.folder / "model.int8.onnx").is_file()
    assert skyspeck.evaluate(shapes[1], model=run.folder).summary()["ap50"] > 0.9
    assert "base model" in run.card.credits[0]
