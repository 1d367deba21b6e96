"""Bundled models: their list, and their range of resolutions."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from spots import write_model, write_scene

import skyspeck
from skyspeck.cli.main import run
from skyspeck.core.errors import ImageError, SettingsError
from skyspeck.models import store
from skyspeck.projects.project import Project
from skyspeck.studio_app.learner import Learner

FACTS = {"known_failures": ("It takes glints for spots.",), "credits": ("Drawn by a script.",)}


@pytest.fixture
def spots(tmp_path, monkeypatch):
    """A bundled model `spots` for 0.1 to 0.5 m, and two scenes at 1 m."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "_BUNDLED", tmp_path / "bundled")
    store._BUNDLED.mkdir()
    # With no `gsd` of its own, it resamples nothing, and so finds the same spots at any resolution.
    write_model(store._BUNDLED / "spots", gsd_range=(0.1, 0.5), **FACTS)
    return [spot for seed in range(2) for spot in write_scene(Path(f"coarse/{seed}.tif"), 100, seed, gsd=1)]


def test_the_command_refuses_coarse_imagery_and_names_the_way_to_insist(spots, capsys):
    command = ["detect", "coarse", "-o", "found.csv", "--model", "spots", "--json"]
    assert run(command) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in ("0.tif", "1 m", "0.5 m", "--allow-coarse"))
    assert not list(Path().glob("found*"))
    assert run([*command, "--allow-coarse"]) == 0
    assert json.loads(capsys.readouterr().out)["objects"] == len(spots)


def test_only_the_coarse_images_of_a_folder_are_skipped(spots, caplog):
    for seed, gsd in ((2, 0.01), (3, 0.9)):
        write_scene(Path(f"coarse/{seed}.tif"), 100, seed, gsd=gsd)
    detected = skyspeck.detect("coarse", model="spots")
    assert (list(detected.skipped), detected.images) == (["0.tif", "1.tif"], 2)
    assert "3.tif at 0.9 m (and any image like it) is beyond the model's limit" in caplog.text


@pytest.mark.parametrize(
    "call",
    [
        lambda **options: skyspeck.load("spots").detect("coarse/0.tif", **options),
        lambda **options: skyspeck.load("spots", **options).detect(np.zeros((9, 9, 3), "uint8"), gsd=2),
        lambda **options: skyspeck.sample("coarse", "survey", model="spots", size=32, plots=4, **options),
        lambda **options: skyspeck.compare(
            "coarse/0.tif", "later.tif", model="spots", aligned=True, **options
        ),
    ],
)
def test_python_refuses_too(spots, call):
    shutil.copy("coarse/0.tif", "later.tif")
    with pytest.raises((SettingsError, ImageError), match="allow_coarse=True"):
        call()
    call(allow_coarse=True)


def test_evaluate_refuses_except_with_scales(spots):
    skyspeck.detect("coarse", "labels.json", model="spots", allow_coarse=True)
    with pytest.raises(SettingsError, match="too coarse"):
        skyspeck.evaluate("labels.json", images="coarse", model="spots")
    assert skyspeck.evaluate("labels.json", images="coarse", model="spots", scales=[1, 4]).ap50 == 1


def test_a_studio_refuses_until_its_user_has_insisted(spots):
    with pytest.raises(SettingsError, match="too coarse"):
        skyspeck.studio("coarse", "project", model="spots", no_browser=True)
    assert not Path("project").exists()
    for options in ({"allow_coarse": True}, {}):
        skyspeck.studio("coarse", "project", model="spots", no_browser=True, **options).close()
    with Project.open(Path("project")) as project:
        assert Learner(project, lambda *_: None, lambda: None).finish("csv")["objects"] == len(spots)


def test_info_lists_the_models_and_gives_the_limits_of_each(spots, capsys):
    write_model(store._BUNDLED / "dots", kind="points")
    assert run(["info"]) == run(["info", "--json"]) == 0
    dots, listed, *_, summary = capsys.readouterr().out.splitlines()
    assert "points" in dots and listed.startswith("spots") and "0.1 to 0.5 m" in listed
    assert json.loads(summary)["models"]["spots"]["gsd_range"] == [0.1, 0.5]
    described = str(skyspeck.info("spots"))
    assert all(fact in described for fact in ("0.1 to 0.5 m", *FACTS["known_failures"], *FACTS["credits"]))
    with pytest.raises(SettingsError, match="Name one"):
        skyspeck.info(classes=3)
