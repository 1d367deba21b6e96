import json
import os
import re
import shutil
import subprocess
import sys
from functools import wraps

import numpy as np
import pytest
from synthetic import draw_scene, write_geotiff

import skyspeck
from skyspeck.cli.main import COMMANDS, run


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_geotiff(tmp_path / "scene.tif", draw_scene(400, 300, seed=5)[0])
    return tmp_path


def modules_after(arguments, **options):
    """The top-level modules that a command imports, in a process of its own."""
    program = (
        "import sys; from skyspeck.cli.main import run; assert run(sys.argv[1:]) == 0;"
        "print(*{name.split('.')[0] for name, module in sys.modules.items() if module})"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, *arguments], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_a_function(command, capsys):
    assert run([command, "--help"]) == 0
    assert "--json" in capsys.readouterr().out
    assert command in skyspeck.__all__


def test_help_imports_nothing_beyond_the_standard_library():
    program = """
import sys
before = set(sys.modules)
from skyspeck.cli.main import COMMANDS, run
assert not any(run([*command, "--help"]) for command in ([], *zip(COMMANDS)))
print(*{name.split(".")[0] for name, module in sys.modules.items() if module and name not in before})
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert set(done.stdout.splitlines()[-1].split()) - sys.stdlib_module_names == {"skyspeck"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_holds_all_of_the_docstring(command, capsys):
    run([command, "--help"])
    shown = "".join(capsys.readouterr().out.split())
    for line in getattr(skyspeck, command).__doc__.splitlines():
        assert "".join(re.sub(r"^ +\w+:|^Args:", "", line).split()) in shown


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("demo", {}),
        ("demo a.jpg --gsd=0.1 --overwrite", {"image": "a.jpg", "gsd": 0.1, "overwrite": True}),
        ("detect a -o x b --bands 4,1,2", {"images": ["a", "b"], "output": "x", "bands": [4, 1, 2]}),
        ("detect -o x -- -a.tif", {"images": ["-a.tif"], "output": "x"}),
        ("inspect --aoi -120.5,-3,-119,4 a", {"data": "a", "aoi": "-120.5,-3,-119,4"}),
        ("info m --set a=1,2 --set b=3 --classes 2", {"model": "m", "set": ["a=1,2", "b=3"], "classes": 2}),
        (
            "evaluate a --model m --model n --scales 1,2.5",
            {"data": "a", "model": [*"mn"], "scales": [1, 2.5]},
        ),
    ],
)
def test_a_command_line_becomes_the_functions_arguments(monkeypatch, arguments, expected):
    name, given = arguments.split()[0], []
    monkeypatch.setattr(skyspeck, name, wraps(getattr(skyspeck, name))(lambda **own: given.append(own)))
    assert run(arguments.split()) == 0
    assert given == [expected]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("detcet a", "nearest is detect"),
        ("detect a -o x --min-scor 0.5", "nearest is --min-score"),
        ("detect a -o x --model m --model n", "--model is given twice"),
        ("inspect a --merge-classes b c", "c is one argument too many"),
        ("convert a -o x --boxes round", "oriented"),
        ("convert a -o x --tile 1.5", "--tile"),
    ],
)
def test_a_command_line_that_makes_no_sense_is_explained(capsys, arguments, words):
    assert run(arguments.split()) == 2
    out, message = capsys.readouterr()
    complaint, remedy = message.splitlines()
    assert not out and words in complaint and "--help" in remedy


def test_detection_needs_no_torch_and_sends_no_telemetry(here):
    (here / "home").mkdir()
    environment = os.environ | {"HOME": str(here / "home")}
    loaded = modules_after(["detect", "scene.tif", "-o", "found.csv", "--device", "cpu"], env=environment)
    assert "openvino" in loaded
    assert not loaded & {"torch", "onnxruntime", "openvino_telemetry", "pandas"}
    assert not any((here / "home").iterdir())


def test_json_is_one_object_on_stdout(here, trained, capsys):
    assert run(["detect", "scene.tif", "--model", str(trained.folder), "-o", "found.csv", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    header, *rows = (here / "found.csv").read_text(encoding="utf-8-sig").splitlines()
    assert header.startswith("image,class,score,xmin,ymin,xmax,ymax,cx,cy,w,h,angle,lon,lat")
    assert (result["images"], result["objects"]) == (1, len(rows))
    assert rows


def test_one_run_writes_a_layer_a_page_and_counts(here, trained):
    area = "500000,4999850,500096,5000000"
    found = skyspeck.detect(
        "scene.tif", "a.geojson", model=trained, aoi=area, report="a.html", counts="a.csv"
    )
    rows = [line.split(",") for line in (here / "a.csv").read_text(encoding="utf-8-sig").splitlines()[1:]]
    assert found.objects == len(json.loads((here / "a.geojson").read_text())["features"]) > 0
    assert sum(int(row[5]) for row in rows) == found.objects
    assert float(rows[0][6]) == pytest.approx(0.096 * 0.150)
    assert (here / "a.html").stat().st_size


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("detect absent.tif -o out.gpkg", ["absent.tif", "not exist"]),
        ("detect short.tif -o out.gpkg", ["short.tif", "cut short"]),
        ("detect short.tif -o taken.csv --overwrite", ["short.tif", "cut short"]),
        ("detect scene.tif -o out.gpkg --model folder", ["folder", "not a model", "card.json"]),
        ("detect scene.tif -o out.gpkg --model broken", ["model.int8.onnx", "truncated"]),
        ("detect scene.tif -o taken.csv", ["taken.csv", "already exists", "--overwrite"]),
        ("detect scene.tif -o out.csv --report taken.csv", ["taken.csv", "already exists"]),
        ("detect scene.tif -o scene.tif --overwrite", ["scene.tif", "one of the images"]),
        ("detect scene.tif -o out.xyz", ["out.xyz", ".gpkg"]),
        ("detect scene.tif -o out.csv --min-score 50", ["--min-score", "0 to 1"]),
        ("detect scene.tif -o out.csv --bands red", ["commas"]),
        ("detect scene.tif", ["--output"]),
        ("info folder", ["folder", "not a model"]),
    ],
)
def test_a_mistake_is_a_line_or_two_and_nothing_changes(here, trained, capsys, arguments, words):
    (here / "short.tif").write_bytes((here / "scene.tif").read_bytes()[:100_000])
    (here / "taken.csv").write_text("mine")
    (here / "folder").mkdir()
    shutil.copytree(trained.folder, here / "broken")
    os.truncate(here / "broken" / "model.int8.onnx", 5000)
    before = {path: path.is_file() and path.read_bytes() for path in here.iterdir()}
    assert run(arguments.split()) != 0
    out, message = capsys.readouterr()
    assert not out
    assert len(message.splitlines()) <= 2
    assert all(word in message for word in words), message
    assert {path: path.is_file() and path.read_bytes() for path in here.iterdir()} == before


def test_the_demo_finds_the_vehicles_that_it_drew(here):
    result = skyspeck.demo()
    assert result.drawn == 246  # Ten more are drawn, with their centres beyond the scene's edge.
    assert result.objects == pytest.approx(result.drawn, rel=0.08)
    assert "synthetic" in str(result)
    assert [file.suffix for file in result.files if file.stat().st_size] == [".tif", ".gpkg", ".png", ".html"]


@pytest.mark.parametrize("gsd", [0.04, 0.12, 0.3])
def test_the_starter_finds_the_scale_of_a_plain_photograph(gsd):
    import cv2

    from skyspeck.evaluation.metrics import score
    from skyspeck.rendering.town import render_town

    pixels, vehicles = render_town(1000, 0.1, seed=3)
    photograph = cv2.resize(pixels, None, fx=0.1 / gsd, fy=0.1 / gsd, interpolation=cv2.INTER_AREA)
    found = skyspeck.load("vehicles").detect(photograph)
    assert score([vehicles.as_kind("upright").moved(scale=0.1 / gsd)], [found]).ap50 > 0.8


def test_found_objects_filter_plot_and_become_a_frame(here, trained):
    found = skyspeck.load(trained).detect("scene.tif")
    best = found[found.scores >= np.median(found.scores)]
    frame = best.to_geopandas()
    assert (len(frame), frame.crs.to_epsg()) == (len(best), 32631)
    assert 0 < len(best) < len(found)
    assert best.plot().shape == (300, 400, 3)
    assert best.plot()._repr_png_().startswith(b"\x89PNG")
    assert "<iframe" in best._repr_html_()
