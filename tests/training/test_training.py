import csv
import json
import logging
import math

import cv2
import geopandas
import numpy as np
import onnx
import pytest
import shapely
import torch
from filelock import FileLock
from processes import run_python
from safetensors.torch import load_file
from synthetic import NAMES, UTM, draw_scene, write_coco, write_geotiff
from victims import interrupt_at_step, skip_slow_steps

import skyspeck
from skyspeck.core.errors import OutputError, SettingsError, TrainingError
from skyspeck.networks.architectures import ARCHITECTURES
from skyspeck.networks.speck.task import SpeckTask
from skyspeck.training import loop
from skyspeck.training.budget import Budget
from skyspeck.training.export import int8

QUICK = ["weights=none", "crop=64", "batch=4", "export=none"]


def quick(shapes, folder, *changes, **options):
    return skyspeck.train(shapes[0], folder, val=shapes[1], device="cpu", set=[*QUICK, *changes], **options)


def test_a_run_learns_and_leaves_a_whole_model(trained):
    names = {"card.json", "weights.safetensors", "model.onnx", "model.int8.onnx", "log.csv", "report.html"}
    assert {path.name for path in trained.folder.iterdir()} == names
    assert trained.card.scores["ap50"] > 0.9
    log = list(csv.DictReader((trained.folder / "log.csv").read_text().splitlines()))
    assert int(log[-1]["step"]) == 260
    assert float(log[-1]["rate"]) < 0.02


def test_the_int8_model_has_int8_kernels_and_is_as_accurate_on_new_scenes(trained, tmp_path):
    unseen, paths = write_coco(tmp_path, "new", range(20, 26)), sorted(trained.folder.glob("*.onnx"))
    kernels = [{t.data_type for t in onnx.load(path).graph.initializer if len(t.dims) == 4} for path in paths]
    assert [onnx.TensorProto.INT8 in types for types in kernels] == [True, False]
    in_int8, in_float = (skyspeck.evaluate(unseen, model=path, device="cpu").summary() for path in paths)
    assert in_int8["ap50"] > max(0.9, in_float["ap50"] - 0.02)
    assert in_int8["ap"] > in_float["ap"] - 0.03


def test_an_int8_model_that_loses_accuracy_is_rejected(trained, shapes, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(int8, "round_kernel", lambda steps, *_: torch.zeros_like(steps))
    loggers = logging.getLogger(), logging.getLogger("torch.onnx")
    before = [(logger.level, list(logger.handlers)) for logger in loggers]
    run = quick(shapes, tmp_path, "export=int8", "lr=1e-9", steps=1, init=trained)
    assert [path.name for path in tmp_path.glob("*.onnx")] == ["model.onnx"]
    assert run.card.scores["int8_ap50"] < 0.5 < run.card.scores["float_ap50"] == run.card.scores["ap50"]
    assert "Keeping the float model" in caplog.text
    assert skyspeck.evaluate(shapes[1], model=run, device="cpu").summary()["ap50"] > 0.9
    assert [(logger.level, logger.handlers) for logger in loggers] == before


def test_training_leaves_the_hosts_random_state_alone(shapes, tmp_path, monkeypatch):
    skip_slow_steps(monkeypatch.setattr)
    before = torch.get_rng_state()
    quick(shapes, tmp_path, steps=1)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("file", ["", "model.onnx", "model.int8.onnx"])
def test_a_folder_or_one_onnx_file_finds_the_objects(trained, file):
    pixels, rows = draw_scene(500, 333, seed=99)
    model = skyspeck.load(trained.folder / file, device="cpu")
    found = model.detect(pixels)
    assert model.card == trained.card
    assert len(found) == pytest.approx(len(rows), abs=2)
    nearest = np.abs(found.bounds[:, None] - rows[:, 1:]).max(axis=2).argmin(axis=1)
    assert np.median(np.abs(found.bounds - rows[nearest, 1:])) < 2
    assert (found.classes == rows[nearest, 0]).mean() > 0.9


def test_evaluate_agrees_with_validation_and_with_saved_detections(trained, shapes, tmp_path):
    skyspeck.detect(
        shapes[1].parent / "images", tmp_path / "found.csv", model=trained, min_score=0.01, device="cpu"
    )
    for source in ({"model": trained.folder, "device": "cpu"}, {"detections": tmp_path / "found.csv"}):
        assert skyspeck.evaluate(shapes[1], **source).summary()["ap"] == pytest.approx(
            trained.card.scores["ap"], abs=2e-3
        )


def test_an_interrupted_run_resumes_to_the_same_weights(shapes, tmp_path, monkeypatch):
    quick(shapes, tmp_path / "whole", steps=8)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch.setattr, 5)
        patch.setattr(loop, "_CHECKPOINT_SECONDS", 0)
        quick(shapes, tmp_path / "broken", steps=8)
    with pytest.raises(OutputError, match="resume=True"):
        quick(shapes, tmp_path / "broken", steps=8)
    with pytest.raises(TrainingError, match="other seed"):
        quick(shapes, tmp_path / "broken", steps=8, seed=1, resume=True)
    quick(shapes, tmp_path / "broken", steps=8, resume=True)
    whole, broken = (load_file(tmp_path / name / "weights.safetensors") for name in ("whole", "broken"))
    assert all(torch.equal(whole[key], broken[key]) for key in whole)


def test_a_diverging_loss_stops_with_the_last_good_weights(shapes, tmp_path, monkeypatch):
    forward = SpeckTask.forward

    def diverging(self, batch, progress):
        return {
            key: loss * (math.nan if progress.step >= 2 else 1)
            for key, loss in forward(self, batch, progress).items()
        }

    monkeypatch.setattr(SpeckTask, "forward", diverging)
    with pytest.raises(TrainingError, match="diverged by step 22"):
        quick(shapes, tmp_path / "run", steps=100)
    assert all(
        value.isfinite().all() for value in load_file(tmp_path / "run" / "weights.safetensors").values()
    )


def test_init_carries_classes_over_by_name_and_adds_new_ones(trained, tmp_path):
    data = [
        write_coco(tmp_path, name, seeds, names=("new", "disc")) for name, seeds in (("a", [0]), ("b", [1]))
    ]
    card = quick(data, tmp_path / "run", "lr=1e-9", steps=1, init=trained.folder).card
    old, new = (load_file(folder / "weights.safetensors") for folder in (trained.folder, tmp_path / "run"))
    assert set(card.classes) == {"new", "disc"}
    assert torch.allclose(new["classify.weight"][card.classes.index("disc")], old["classify.weight"][0])
    assert torch.allclose(new["read.weight"], old["read.weight"])


def test_points_get_squares_of_the_size_that_is_set(shapes, tmp_path):
    changes = ["point_size=11", "working_scale=2", "export=none"]
    run = skyspeck.train(
        shapes[0], tmp_path, val=shapes[1], boxes="points", steps=1, device="cpu", set=changes
    )
    assert run.card.sizes.median == pytest.approx(22)


def test_four_deep_bands_and_points_train_and_detect(tmp_path):
    features = []
    for seed in range(4):
        pixels, rows = draw_scene(192, 192, seed)
        deep = np.dstack([pixels, pixels[..., 0]]).astype(np.uint16) * 40
        place = UTM @ UTM.translation(5000 * seed, 0)
        write_geotiff(tmp_path / f"scene{seed}.tif", deep, place)
        for centre in (rows[:, 1:3] + rows[:, 3:]) / 2:
            features.append({"type": "Feature", "geometry": shapely.Point(place @ centre).__geo_interface__})
    crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
    (tmp_path / "points.geojson").write_text(
        json.dumps({"type": "FeatureCollection", "crs": crs, "features": features})
    )
    run = skyspeck.train(tmp_path / "points.geojson", tmp_path / "run", steps=150, device="cpu", set=QUICK)
    assert (run.card.kind, run.card.bands.count, run.card.gsd) == ("points", 4, pytest.approx(0.5, rel=1e-3))
    assert run.card.scores["f1"] > 0.8
    assert not skyspeck.load(run).detect(tmp_path / "scene0.tif").boxes[:, 2:].any()


def test_a_geopackage_trains_a_model_that_finds_its_objects(trained, tmp_path):
    shapes, names = [], []
    for seed in range(5):
        pixels, rows = draw_scene(192, 192, seed)
        place = UTM @ UTM.translation(5000 * seed, 0)
        write_geotiff(tmp_path / f"scene{seed * 1009}.tif", pixels, place)
        shapes += [shapely.box(*place @ row[1:3], *place @ row[3:]) for row in rows]
        names += [NAMES[row[0]] for row in rows]
    labels = geopandas.GeoDataFrame({"type": names}, geometry=shapes, crs="EPSG:32631")
    labels.to_file(tmp_path / "labels.gpkg")
    options = {"class_field": "type", "init": trained, "steps": 10, "set": [*QUICK, "lr=1e-4"]}
    card = skyspeck.train(tmp_path / "labels.gpkg", tmp_path / "run", device="cpu", **options).card
    assert (set(card.classes), card.kind, card.gsd) == (set(NAMES), "upright", pytest.approx(0.5, rel=1e-3))
    assert card.training["objects"] + card.training["val_objects"] == len(labels)
    assert card.scores["ap50"] > 0.9


def write_dota(folder, seeds):
    """Write scenes of long bars at any angle, and return the last one's pixels and its bars' corners."""
    for name in ("images", "labelTxt"):
        (folder / name).mkdir(parents=True)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        pixels = rng.integers(60, 100, (192, 192, 3), dtype=np.uint8)
        centres = np.mgrid[24:192:48, 24:192:48].reshape(2, -1).T + rng.uniform(-4, 4, (16, 2))
        bars = np.array([cv2.boxPoints((tuple(at), (32, 12), rng.uniform(0, 180))) for at in centres])
        cv2.fillPoly(pixels, np.rint(16 * (bars - 0.5)).astype(np.int32), (240, 240, 240), shift=4)
        cv2.imwrite(str(folder / "images" / f"P{seed * 1009}.png"), pixels[..., ::-1])
        lines = [" ".join(f"{value:.1f}" for value in bar.flat) + " ship 0\n" for bar in bars]
        (folder / "labelTxt" / f"P{seed * 1009}.txt").write_text("".join(lines))
    return pixels, bars


def test_oriented_labels_train_a_model_that_finds_their_angles(tmp_path, monkeypatch):
    skip_slow_steps(monkeypatch.setattr)
    data = tmp_path / "train", tmp_path / "val"
    write_dota(data[0], range(4))
    pixels, bars = write_dota(data[1], [9])
    run = quick(data, tmp_path / "run", "batch=8", steps=200)
    found, truth = skyspeck.load(run, device="cpu").detect(pixels).shapes(), shapely.polygons(bars)[:, None]
    iou = shapely.area(shapely.intersection(truth, found)) / shapely.area(shapely.union(truth, found))
    assert run.card.kind == "oriented"
    assert np.median(iou.max(axis=1)) > 0.65  # The upright box around such a bar has about 0.45.


def test_areas_with_an_image_field_limit_training_on_their_own_images(tmp_path, monkeypatch):
    """The half of each scene that its polygon covers is bright, and the rest is dark."""
    lines, areas = ["image,class,xmin,ymin,xmax,ymax"], []
    for name, left in (("west.png", 0), ("east.png", 96), ("unlisted.png", None), ("val.png", 0)):
        pixels = np.full((96, 192, 3), 100, np.uint8)
        if left is not None:
            pixels[:, left : left + 96] = 200
            areas.append({"image": name, "geometry": shapely.box(left, 0, left + 96, 96)})
        cv2.imwrite(str(tmp_path / name), pixels)
        lines += [f"{name},car,{x},40,{x + 20},60" for x in (10, 50, 150)]
    (tmp_path / "train.csv").write_text("\n".join(lines[:-3]))
    (tmp_path / "val.csv").write_text("\n".join([lines[0], *lines[-3:]]))
    (tmp_path / "areas.geojson").write_text(geopandas.GeoDataFrame(areas).to_json())
    values, forward = {True: [], False: []}, SpeckTask.forward

    def recording(self, batch, progress):
        for labelled, seen in values.items():
            seen += batch.pixels[batch.labelled == labelled][:, 0].tolist()
        return forward(self, batch, progress)

    skip_slow_steps(monkeypatch.setattr)
    monkeypatch.setattr(SpeckTask, "forward", recording)
    data, plain = (tmp_path / "train.csv", tmp_path / "val.csv"), ["exposure=0", "contrast=0"]
    run = quick(data, tmp_path / "run", *plain, steps=5, aoi=tmp_path / "areas.geojson")
    assert [run.card.training[key] for key in ("scenes", "objects", "val_objects")] == [2, 3, 2]
    assert np.mean(np.equal(values[True], 200)) > 0.97
    assert np.mean(np.equal(values[False], 200)) < 0.03


def test_the_help_names_every_architecture():
    assert all(
        name in function.__doc__ for name in ARCHITECTURES for function in (skyspeck.train, skyspeck.info)
    )


def test_describing_a_model_imports_no_torch():
    code = "import sys, skyspeck; skyspeck.info('vehicles'); print({'torch', 'pydantic'} & set(sys.modules))"
    assert run_python("-c", code).stdout.strip() == "set()"


def test_a_target_resolution_is_recorded(shapes, tmp_path):
    assert quick(shapes, tmp_path / "run", steps=1, gsd=0.5, target_gsd=1.0).card.gsd == 1.0


def test_real_pairs_set_how_much_coarser_the_model_is(shapes, tmp_path):
    (tmp_path / "coarse").mkdir()
    for path in (shapes[0].parent / "images").iterdir():
        cv2.imwrite(
            str(tmp_path / "coarse" / f"{path.stem}.jpg"), cv2.resize(cv2.imread(str(path)), (80, 80))
        )
    assert quick(shapes, tmp_path / "run", steps=1, pairs=tmp_path / "coarse").card.recipe["coarsen"] == 3


def test_a_model_is_never_overwritten_and_a_folder_has_one_writer(trained, shapes, tmp_path):
    with pytest.raises(OutputError, match="finished model"):
        quick(shapes, trained.folder, steps=1, resume=True)
    with FileLock(tmp_path / ".lock"), pytest.raises(TrainingError, match="Another run"):
        quick(shapes, tmp_path, steps=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 5, "minutes": 1}, "only one of"),
        ({"minutes": 0}, "above zero"),
        ({"arch": "spek"}, "Choose from speck"),
        ({"set": ["bach=3"]}, "Did you mean batch"),
        ({"set": ["batch=many"]}, "batch"),
        ({"set": ["weights=none", "crop=100"], "steps": 1}, "multiple of 16"),
        ({"recipe": "nonesuch"}, "neither a TOML file"),
        ({"target_gsd": 2.0}, "with gsd="),
    ],
)
def test_a_wrong_setting_is_named_and_leaves_nothing_behind(shapes, tmp_path, options, message):
    with pytest.raises(SettingsError, match=message):
        skyspeck.train(shapes[0], tmp_path / "run", val=shapes[1], **options)
    assert not any(tmp_path.iterdir())


def test_each_budget_ends_its_schedule():
    assert Budget(minutes=2).share(step=9, epoch=1, seconds=70, set_up=20) == 0.5
    assert Budget(minutes=2).share(step=9, epoch=1, seconds=120, set_up=20) == 1
    assert Budget(minutes=2).share(step=9, epoch=1, seconds=170, set_up=150) == 0.5
    assert Budget(epochs=4).share(step=9, epoch=1, seconds=0, set_up=0) == 0.25
    assert Budget(steps=18).share(step=9, epoch=1, seconds=0, set_up=0) == 0.5
