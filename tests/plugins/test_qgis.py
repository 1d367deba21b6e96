"""The plug-in under real QGIS. Its model boxes white pixels, whose places on the map the tests know."""

import json
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import cv2
import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from pyproj import Transformer
from spots import wait_until, write_model, write_scene
from synthetic import draw_scene, write_geotiff

import skyspeck
from skyspeck.rendering.town import render_town

UTM, WEST, NORTH = "EPSG:32631", 300_000, 5_000_000


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")


def on_map(spots, west=WEST):
    return np.array([(west + x / 2, NORTH - y / 2) for _, x, y in spots])


def assert_same_places(found, expected):
    assert len(expected)
    assert sorted(np.round(found, 2).tolist()) == sorted(np.round(expected, 2).tolist())


def centres(path):
    return shapely.get_coordinates(geopandas.read_file(path).to_crs(UTM).centroid)


def files():
    return sorted(path.name for path in Path().iterdir())


@contextmanager
def running(process):
    """Cancel the algorithm at the end of the block, so that no failed test leaves one running."""
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        process.printed = "".join(process.communicate(timeout=120))


def finish(process, status=0):
    printed = "".join(process.communicate(timeout=600))
    assert (process.returncode, "Traceback" in printed) == (status, False), printed
    return printed


def test_raster_layers_in_and_a_layer_in_the_right_place_out(qgis):
    names = ["-港 $HOME & é.tif", "east.tif"]
    west, east = (write_scene(Path(name), 300, seed) for seed, name in enumerate(names))
    Path("found.geojson").write_text("an earlier result")
    printed = finish(qgis.algorithm("detect", INPUT=names, MODEL="model", OUTPUT="found.geojson"))
    assert_same_places(centres("found.geojson"), [*on_map(west), *on_map(east, WEST + 2000)])
    assert set(geopandas.read_file("found.geojson")["image"]) == set(names)
    assert f"OBJECTS:\t{len(west) + len(east)}\n" in printed
    assert re.search(r"(?s)Detecting.*100", printed)


def test_an_extent_in_another_crs_limits_the_search(qgis):
    spots = on_map(write_scene(Path("scene.tif"), 300))
    box = WEST + 15, NORTH - 95, WEST + 75, NORTH - 35
    west, south, east, north = Transformer.from_crs(UTM, 4326, always_xy=True).transform_bounds(*box)
    extent = f"{west},{east},{south},{north} [EPSG:4326]"
    finish(qgis.algorithm("detect", INPUT="scene.tif", MODEL="model", EXTENT=extent, OUTPUT="found.shp"))
    assert_same_places(centres("found.shp"), spots[shapely.contains_xy(shapely.box(*box), *spots.T)])


def test_the_manuals_example_finds_what_the_library_does(qgis):
    page = (Path(__file__).parents[2] / "docs/how-to/qgis.md").read_text(encoding="utf-8")
    write_geotiff("scene.tif", render_town(256, 0.2, 3)[0], rasterio.Affine(0.2, 0, WEST, 0, -0.2, NORTH))
    finish(qgis.start(*shlex.split(re.findall(r"(?m)^qgis_process (run .*)", page)[0])))
    skyspeck.detect("scene.tif", "direct.gpkg")
    assert_same_places(centres("found.gpkg"), centres("direct.gpkg"))


def test_the_commands_error_is_a_plain_message(qgis):
    write_scene(Path("scene.tif"), 100)
    printed = finish(qgis.algorithm("detect", INPUT="scene.tif", MODEL="无", OUTPUT="found.gpkg"), 1)
    assert re.search(r"(?m)^ERROR:\t无 is not a model: it does not exist\. Give a folder", printed)
    assert files() == ["model", "scene.tif"]


def test_without_the_command_it_says_how_to_install_it(qgis, tmp_path):
    write_scene(Path("scene.tif"), 100)
    process = qgis.algorithm("detect", {"HOME": str(tmp_path)}, INPUT="scene.tif", OUTPUT="found.gpkg")
    assert re.search("ERROR:\tThe skyspeck command was not found.*pipx install", finish(process, 1))


def test_cancelling_detection_leaves_nothing(qgis):
    write_geotiff("huge.tif", np.full((9000, 9000, 3), 80, np.uint8), tiled=True, compress="packbits")
    log = Path("found.gpkg.unfinished-wal")
    with running(qgis.algorithm("detect", INPUT="huge.tif", MODEL="model", OUTPUT="found.gpkg")) as process:
        wait_until(lambda: log.exists() and log.stat().st_size > 100_000, process)
    assert re.search("(?m)^ERROR:\tCancelled", process.printed)
    assert process.returncode == 1
    assert files() == ["huge.tif", "model"]


def write_labelled_scene():
    """Write a scene, and labels in another CRS whose class is in a field that no reader would guess."""
    pixels, rows = draw_scene(384, 384, seed=1)
    write_geotiff("scene.tif", pixels, rasterio.Affine(0.5, 0, WEST, 0, -0.5, NORTH))
    boxes = shapely.box(*(rows[:, 1:] * [0.5, -0.5, 0.5, -0.5] + [WEST, NORTH, WEST, NORTH]).T)
    labels = geopandas.GeoDataFrame(
        {"sorte": np.array(["disc", "block"])[rows[:, 0]]}, geometry=boxes, crs=UTM
    )
    labels.to_crs(3857).to_file("labels.geojson")
    return len(labels)


def train(qgis, steps):
    write_labelled_scene()
    extra = (
        f"--steps {steps} --labelling complete --device cpu --set weights=none --set crop=64 --set batch=2"
    )
    layers = {"INPUT": "scene.tif", "LABELS": "labels.geojson", "CLASS_FIELD": "sorte"}
    return qgis.algorithm("train", **layers, FOLDER="run", EXTRA=extra)


def test_training_writes_a_model_of_the_layers_classes(qgis):
    printed = finish(train(qgis, 1))
    assert sorted(skyspeck.load("run", device="cpu").card.classes) == ["block", "disc"]
    assert Path(re.search("REPORT:\t(.*)", printed)[1]).is_file()


def test_cancelling_training_leaves_nothing(qgis):
    with running(train(qgis, 100_000)) as process:
        next(line for line in process.stdout if line.strip() == "Training")
    assert "ERROR:\tCancelled." in process.printed
    assert files() == ["labels.geojson", "model", "scene.tif"]


def test_the_studio_serves_the_layers_until_it_is_cancelled(qgis):
    count, browser = write_labelled_scene(), build_opener(ProxyHandler({}))
    layers = {"INPUT": "scene.tif", "LABELS": "labels.geojson", "CLASS_FIELD": "sorte"}
    with running(qgis.algorithm("studio", **layers, FOLDER="project", EXTRA="--no-browser")) as process:
        url = next(line for line in process.stdout if "Its address is" in line).split()[-1]
        browser.open(url.replace("/?", "/api/project?")).close()
    assert process.returncode == 0
    with pytest.raises(OSError, match="refused"):
        browser.open(url)
    with closing(sqlite3.connect("project/labels.gpkg")) as labels:
        assert labels.execute("SELECT count(*), count(DISTINCT class) FROM objects").fetchone() == (count, 2)


@pytest.fixture(scope="module")
def desktop(qgis, tmp_path_factory):
    """What desktop.py saw, with the scene's spots and the folder."""
    folder = tmp_path_factory.mktemp("desktop")
    write_model(folder / "model")
    write_model(folder / "points", kind="points")
    spots = write_scene(folder / "scene.tif", 200)
    with rasterio.open(folder / "scene.tif") as scene:
        pixels, transform = scene.read().transpose(1, 2, 0).copy(), scene.transform
    cv2.imwrite(str(folder / "plain.png"), pixels)
    write_geotiff(folder / "no-crs.tif", pixels, transform, crs=None)
    write_geotiff(folder / "later.tif", pixels, transform)
    halves = [shapely.box(WEST + x, NORTH - 100, WEST + x + 55, NORTH) for x in (0, 55)]
    sites = geopandas.GeoDataFrame({"name": ["west", "east"]}, geometry=halves, crs=UTM)
    for name in ("site.gpkg", "other.gpkg"):
        sites.to_crs(4326).to_file(folder / name, layer="sites", VERSION="1.2")
    (folder / "echo-command").write_text(
        f"#!{sys.executable}\nimport json, os, sys\n"
        "sys.exit('Error: ' + json.dumps([sys.argv[1:], [*os.environ]]))"
    )
    (folder / "echo-command").chmod(0o755)

    command = [qgis.program.with_name("python3"), Path(__file__).with_name("desktop.py")]
    env = qgis.env | dict.fromkeys(("GDAL_DRIVER_PATH", "GDAL_HTTP_USERAGENT", "AWS_PROFILE"), "none")
    serve = [sys.executable, Path(__file__).parents[1] / "range_server.py", folder]
    with subprocess.Popen(serve, stdout=subprocess.PIPE) as server:
        try:
            command.append(f"http://127.0.0.1:{int(server.stdout.readline())}/sound-once/scene.tif")
            done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=600)
        finally:
            server.kill()
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]) | {"spots": spots, "folder": folder}


def test_only_the_selected_polygons_are_searched(desktop):
    spots = on_map(desktop["spots"])
    assert_same_places(desktop["selected"]["centres"], spots[spots[:, 0] < WEST + 55])


def test_results_are_added_as_outlines_by_class_or_status(desktop):
    styles = [
        [desktop[run][key] for key in ("field", "legend", "fill_opacity")] for run in ("plain", "compared")
    ]
    assert styles == [
        ["class", ["spot", "other"], 0],
        ["status", ["appeared", "vanished", "stayed", "unseen", "other"], 0],
    ]
    assert_same_places(desktop["compared"]["centres"], on_map(desktop["spots"]))


def test_a_layer_that_is_read_by_url_gives_a_model_of_points_its_markers(desktop):
    assert_same_places(desktop["points by URL"]["centres"], on_map(desktop["spots"]))
    assert set(desktop["points by URL"]["symbols"]) == {"QgsMarkerSymbol"}


def test_a_geopackage_keeps_its_layers_and_ours_is_the_one_added(desktop):
    assert_same_places(desktop["into a geopackage"]["centres"], on_map(desktop["spots"]))
    assert set(pyogrio.list_layers(desktop["folder"] / "other.gpkg")[:, 0]) == {"sites", "objects"}


def test_a_second_run_to_the_same_file_shows_the_new_objects(desktop):
    assert_same_places(desktop["again"]["centres"], desktop["selected"]["centres"])


def test_a_plain_image_is_searched_and_marked_where_qgis_draws_it(desktop):
    assert_same_places(
        desktop["plain"]["centres"], [(x, -y) for _, x, y in desktop["spots"] if max(x, y) < 60]
    )


def test_the_command_gets_its_arguments_as_typed_and_none_of_qgiss_variables(desktop):
    arguments, variables = json.loads(desktop["echo-command"])
    assert {"--min-score=0.25", "C:\\my $HOME;.html"} <= set(arguments)
    ours = {name for name in variables if name.startswith(("PYTHON", "GDAL", "PROJ", "AWS"))}
    assert ours == {"PYTHONIOENCODING", "GDAL_HTTP_USERAGENT", "AWS_PROFILE"}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("over the area", ".*site.gpkg is in use as the layer sites"),
        ("over a layer", ".*other.gpkg is in use"),
        ("both", "Both an extent and polygons"),
        ("no CRS", "The file of no-crs has no CRS.*Assign Projection"),
        ("another CRS", "The file of scene has another CRS.*Assign Projection"),
        ("tiles", "tiles is not an image file.*Save As"),
        ("model/card.json", ".*card.json can't be run.*Options"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(desktop, case, message):
    assert re.match(message, desktop[case])


def test_the_plug_in_unloads(desktop):
    assert desktop["unloaded"]
