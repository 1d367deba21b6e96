import numpy as np
import pyogrio.raw
import pytest
import shapely
from blobs import blob_detector
from rasterio.transform import Affine
from synthetic import draw_scene, write_geotiff

from skyspeck.api.model import Model
from skyspeck.core.errors import SettingsError
from skyspeck.detection.jobs import SceneJob
from skyspeck.imagery.open import open_scene


def in_order(bounds):
    return np.array(sorted(np.round(bounds, 3).tolist())).reshape(-1, 4)


@pytest.mark.parametrize("tile", [96, 112, 160, 208, 1024])
def test_every_object_is_found_once_and_whole_wherever_the_seams_fall(tile):
    pixels, rows = draw_scene(610, 430, seed=tile, share=0.9)
    found = blob_detector(tile).detect(open_scene(pixels))
    assert in_order(found.bounds).tolist() == in_order(rows[:, 1:]).tolist()


def test_an_object_larger_than_the_card_expects_counts_once():
    for left in range(20, 140, 7):
        pixels = np.zeros((100, 300, 3), np.uint8)
        pixels[40:60, left : left + 60] = 255
        (box,) = blob_detector().detect(open_scene(pixels)).boxes
        assert box[2] >= 52


def test_a_threshold_keeps_what_filtering_a_written_file_would(tmp_path):
    pixels, _ = draw_scene(300, 200, seed=4, share=1)
    detector = blob_detector(1024)
    model = Model(detector.card, detector)
    model.detect(pixels, min_score=0.01).save(tmp_path / "all.csv")
    written = np.genfromtxt(tmp_path / "all.csv", delimiter=",", names=True)["score"]
    assert len(set(written)) > 5
    for score in set(written.tolist()):
        assert len(model.detect(pixels, min_score=score)) == (written >= score).sum()


def test_a_small_image_does_not_pay_for_a_full_tile():
    detector = blob_detector(1024)
    detector.detect(open_scene(np.zeros((20, 40, 3), np.uint8)))
    assert detector.runtime.shapes == [(32, 48, 3)]


def test_nodata_is_not_searched(tmp_path):
    pixels, rows = draw_scene(960, 96, seed=1, share=1)
    pixels[:, 192:] = 200
    detector = blob_detector()
    with open_scene(write_geotiff(tmp_path / "collar.tif", pixels, nodata=200)) as scene:
        found = detector.detect(scene)
    assert in_order(found.bounds).tolist() == in_order(rows[rows[:, 1] < 192, 1:]).tolist()
    assert len(detector.runtime.shapes) == 3


def test_an_area_is_all_that_is_read():
    pixels, rows = draw_scene(1920, 960, seed=2, share=1)
    detector = blob_detector()
    found = detector.detect(open_scene(pixels), area=shapely.box(480, 480, 576, 576))
    wanted = ((rows[:, 1:3] >= 480) & (rows[:, 3:] <= 576)).all(axis=1)
    assert in_order(found.bounds).tolist() == in_order(rows[wanted, 1:]).tolist()
    assert len(detector.runtime.shapes) <= 9


@pytest.mark.parametrize(("across", "down"), [(2, 2), (2, 1)])
def test_a_scene_is_brought_to_square_pixels_of_the_models_resolution(tmp_path, caplog, across, down):
    pixels, rows = draw_scene(300, 200, seed=3)
    finer = pixels.repeat(down, axis=0).repeat(across, axis=1)
    path = write_geotiff(tmp_path / "fine.tif", finer, Affine(0.5 / across, 0, 5e5, 0, -0.5 / down, 5e6))
    detector = blob_detector(1024, gsd=0.5)
    with open_scene(path) as scene:
        found = detector.detect(scene)
    assert detector.runtime.shapes == [(208, 304, 3)]
    assert in_order(found.bounds).tolist() == in_order(rows[:, 1:] * [across, down, across, down]).tolist()
    assert "resampling" in caplog.text


def test_an_absurd_resolution_is_refused():
    with pytest.raises(SettingsError, match="--gsd"):
        blob_detector(gsd=0.2).detect(open_scene(np.zeros((50, 50, 3), np.uint8), gsd=30))


def test_scenes_keep_their_order_and_their_own_objects():
    scenes = [draw_scene(48 * (1 + seed % 7), 96, seed) for seed in range(20)]
    jobs = [SceneJob(lambda pixels=pixels: open_scene(pixels)) for pixels, _ in scenes]
    assert [len(found) for _, found in blob_detector().detect_each(jobs)] == [len(rows) for _, rows in scenes]


@pytest.mark.parametrize("turn", [Affine.rotation(33) @ Affine.scale(0.5, -0.5), Affine.scale(0.5, 0.5)])
def test_the_map_layer_lies_on_the_objects_under_any_transform(tmp_path, turn):
    pixels, rows = draw_scene(300, 200, seed=4)
    transform = Affine.translation(5e5, 5e6) @ turn
    detector = blob_detector()
    found = Model(detector.card, detector).detect(write_geotiff(tmp_path / "scene.tif", pixels, transform))
    found.save(tmp_path / "found.gpkg")
    layer = shapely.from_wkb(pyogrio.raw.read(tmp_path / "found.gpkg")[2])
    assert len(layer) == len(rows)
    for _, x0, y0, x1, y1 in rows:
        truth = shapely.Polygon([transform @ corner for corner in [(x0, y0), (x1, y0), (x1, y1), (x0, y1)]])
        assert shapely.hausdorff_distance(layer, truth).min() < 1e-6
