"""The manual's commands and Python, on small scenes under the names that it uses.

The README, the tutorial and the how-to pages are run from top to bottom, each in a folder of its own. The
commands of all pages are parsed, which is the only check of those that need real data or other machines.
"""

import re
import shutil
import time
import tomllib
from functools import wraps
from itertools import pairwise
from pathlib import Path

import cv2
import geopandas
import pytest
import shapely
from manual import DOCS, PAGES, ROOT, examples, name_of
from studios import Client, write_scenes
from synthetic import NAMES, draw_scene, write_coco, write_geotiff

import skyspeck
from benchmarks.__main__ import parse as parse_benchmark
from skyspeck import networks
from skyspeck.cli.commands import run_command
from skyspeck.cli.main import COMMANDS, run
from skyspeck.studio_app import Studio

EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["optional-dependencies"]
TARGETS = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"))
SIDE, CRS = 240, "EPSG:32631"


def runnable(page):
    blocks = [each for each in examples(page) if each.runs]
    return [each for each in blocks if each.language == "python" or skyspeck_commands(each)]


def skyspeck_commands(example):
    return [words[1:] for words in example.commands() if words[0] == "skyspeck"]


RUN = [page for page in (PAGES[0], DOCS / "tutorial.md", *sorted(DOCS.glob("how-to/*.md"))) if runnable(page)]


@pytest.fixture(scope="module")
def files(trained, tmp_path_factory):
    """A folder with all that the pages take for granted."""
    folder = tmp_path_factory.mktemp("manual")
    names, boxes = [], []
    for number, rows in enumerate(write_scenes(folder / "scenes", 3, SIDE), 1):
        names += [NAMES[kind] for kind in rows[:, 0]]
        boxes += list(
            shapely.box(*(rows[:, 1:] * ([0.5, -0.5] * 2) + [500_000 + number * SIDE, 5_000_000] * 2).T)
        )
    geopandas.GeoDataFrame({"class": names}, geometry=boxes, crs=CRS).to_file(folder / "labels.gpkg")
    ground = geopandas.GeoSeries([shapely.box(500_000, 4_999_900, 501_000, 5_000_000)], crs=CRS)
    for name in ("ports.gpkg", "labelled.gpkg"):
        ground.to_file(folder / name)
    for name in ("may", "june"):
        shutil.copytree(folder / "scenes", folder / name)
    write_geotiff(folder / "port.tif", draw_scene(400, 300, seed=5)[0])
    cv2.imwrite(str(folder / "photo.jpg"), draw_scene(400, 300, seed=6)[0][..., ::-1])
    write_coco(folder, "train", range(3))
    labels = write_coco(folder / "val", "val", range(6, 8)).read_text()
    (folder / "val" / "val.json").unlink()
    (folder / "val.json").write_text(labels.replace('"images/', '"val/images/'))
    for name in ("tanks", "old"):
        shutil.copytree(trained, folder / "runs" / name)
    return folder


def shortened(words, model):
    """A command that ends soon: training takes two steps, and a new studio has a model without a round."""
    if words[0] == "train":
        budgets = [place for place, word in enumerate(words) if word in ("--minutes", "--steps", "--epochs")]
        kept = [word for place, word in enumerate(words) if place not in budgets and place - 1 not in budgets]
        return [*kept, "--steps", "2", "--set", "export=none", "--device", "cpu"]
    if words[0] == "studio":
        is_new = words[1] != "-o" and "--labels" not in words
        return [*words, "--no-browser", *["--model", str(model)] * is_new]
    return words


def use_studio(studio):
    """Stand in for the user: mark all ground as checked, start a survey if there is a model, and stop."""
    with studio:
        client = Client(studio.url)
        for scene in client.get("/api/project")["scenes"]:
            if not scene["complete"]:
                client.edit({"op": "complete", "scene": scene["id"], "before": False, "after": True})
        if client.get("/api/learning")["can_detect"] and not client.get("/api/survey")["survey"]:
            client.post("/api/survey")
            deadline = time.monotonic() + 120
            while (state := client.get("/api/learning"))["job"]:
                assert time.monotonic() < deadline
                time.sleep(0.2)
            assert not state["error"]
            # A round would leave its model here. tests/studio_app runs rounds, which take too long for this.
            shutil.copytree("runs/old", studio.folder / "model")


def outputs(words):
    return [Path(value) for key, value in pairwise(words) if key in ("-o", "--report", "--counts")]


@pytest.mark.parametrize("page", RUN, ids=name_of)
def test_a_page_can_be_followed(page, files, trained, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "work"))
    monkeypatch.setattr(Studio, "wait", use_studio)
    variables = {}
    for example in runnable(page):
        if example.language == "python":
            exec(compile(example.text, name_of(page), "exec"), variables)
        for words in skyspeck_commands(example):
            if words[0] == "train" and Path("runs/tanks") in outputs(words):
                shutil.rmtree("runs/tanks")
            assert run(shortened(words, trained.folder)) == 0, words
            assert all(path.exists() for path in outputs(words)), words


def check_skyspeck(words):
    """Parse a command as `skyspeck` does, and validate its settings."""
    if words[0] not in COMMANDS:
        assert run(words) == 0
        return

    @wraps(getattr(skyspeck, words[0]))
    def command(**options):
        if words[0] == "train" and "init" not in options:
            networks.make_recipe(options.get("arch", "speck"), options.get("recipe"), options.get("set"))

    run_command(command, [word for word in words[1:] if word != "--json"])


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(each.commands() for each in examples(page))], ids=name_of
)
def test_every_command_parses(page):
    for words in (words for example in examples(page) for words in example.commands()):
        if words[0] == "skyspeck" or ("-m", "skyspeck") in pairwise(words):
            check_skyspeck(words[words.index("skyspeck") + 1 :])
        elif words[:3] == ["python", "-m", "benchmarks"]:
            parse_benchmark(words[3:])
        elif words[0] == "make":
            assert words[1] in TARGETS
        elif words[:2] == ["pip", "install"]:
            assert set(re.findall(r"[\[,](\w+)", words[-1])) <= set(EXTRAS)
