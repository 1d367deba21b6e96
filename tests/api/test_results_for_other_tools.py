"""Results that pycocotools and DOTA's server score as they should."""

import json
import zipfile
from pathlib import Path

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from spots import write_model, write_scene

import skyspeck
from skyspeck import SkyspeckError


@pytest.fixture(autouse=True)
def spots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    return [spot for n in (1, 2, 3) for spot in write_scene(tmp_path / f"scenes/{n}.tif", 88 + 40 * n, n)]


def write_labels(spots, ids, name="Spot", side=None):
    """A user's COCO file, in which class id 1 is another class."""
    images = [
        {"id": key, "file_name": f"scenes/{file}", "width": side or 88 + 40 * int(file[0])}
        | {"height": side or 88 + 40 * int(file[0])}
        for file, key in ids.items()
    ]
    annotations = [
        {
            "id": n,
            "image_id": ids[file],
            "category_id": 7,
            "bbox": [x - 3, y - 3, 6, 6],
            "area": 36,
            "iscrowd": 0,
        }
        for n, (file, x, y) in enumerate(spots, 1)
        if file in ids
    ]
    categories = [{"id": 1, "name": "other"}, {"id": 7, "name": name}]
    content = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    Path("labels.json").write_text(json.dumps(content))


def average_precision(labels):
    truth = COCO(labels)
    scoring = COCOeval(truth, truth.loadRes("results.json"), "bbox")
    scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    return round(scoring.stats[0], 6)


def detect(images="scenes", **options):
    return skyspeck.detect(images, "results.json", model="model", to="coco-results", **options)


@pytest.mark.parametrize("ids", [(3, 1, 2), (0, 900, 17), ("1", "b%", "c"), (5, 4)])
@pytest.mark.parametrize("command", ["detect", "convert detections", "convert labels"])
def test_results_have_the_ids_of_the_labels(spots, ids, command):
    write_labels(spots, dict(zip(("1.tif", "2.tif", "3.tif"), ids, strict=False)))
    if command == "detect":
        assert detect(labels="labels.json").images == len(ids)
    elif command == "convert detections":
        skyspeck.detect("scenes", "found.csv", model="model")
        skyspeck.convert("found.csv", "results.json", to="coco-results", labels="labels.json")
    else:
        skyspeck.convert("labels.json", "results.json", to="coco-results")
        skyspeck.convert("labels.json", "copy.json")
        assert average_precision("copy.json") == 1
    assert average_precision("labels.json") == 1


def test_results_match_our_own_coco_files_without_being_given_them():
    Path("scenes/1.tif").rename("scenes/port.tif")
    skyspeck.detect("scenes", "found.csv", model="model")
    skyspeck.convert("found.csv", "own.json")
    skyspeck.convert("found.csv", "results.json", to="coco-results")
    assert average_precision("own.json") == 1
    detect(["scenes/port.tif", "scenes/3.tif", "scenes/2.tif"], overwrite=True)
    assert average_precision("own.json") == 1


def test_results_without_labels_cannot_be_scored_under_the_wrong_ids(spots):
    write_labels(spots, {"1.tif": 3, "2.tif": 1, "3.tif": 2})
    detect()
    with pytest.raises(AssertionError, match="do not correspond"):
        average_precision("labels.json")


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        ({"9.tif": 1}, {}, r"lists scenes/9\.tif"),
        ({"1.tif": 1}, {"name": "ship"}, "has the classes other, ship"),
        ({"1.tif": 1}, {"side": 512}, "is 512 × 512 pixels"),
    ],
)
def test_labels_of_something_else_are_refused(spots, ids, options, cause):
    write_labels(spots, ids, **options)
    with pytest.raises(SkyspeckError, match=cause):
        detect(labels="labels.json")


@pytest.mark.parametrize(
    ("name", "official", "count"),
    [
        ("storage_tank", "storage-tank", 15),
        ("Storage Tanks", "storage-tank", 15),
        ("groundtrackfield", "ground-track-field", 15),
        ("SHIP", "ship", 15),
        ("harbour", "harbor", 15),
        ("container_crane", "container-crane", 16),
        ("Helipad", "helipad", 18),
        ("oil_tank", "oil_tank", 1),
    ],
)
def test_dota_results_use_the_official_class_names(name, official, count):
    Path("found.csv").write_text(f"image,class,score,xmin,ymin,xmax,ymax\n1.tif,{name},0.9,1,1,9,9\n")
    skyspeck.convert("found.csv", "out.zip", to="dota-task1")
    with zipfile.ZipFile("out.zip") as archive:
        assert len(archive.namelist()) == count
        assert len(archive.read(f"Task1_{official}.txt").splitlines()) == 1
    assert skyspeck.evaluate("found.csv", detections="out.zip").summary()["ap50"] == pytest.approx(1)


def test_a_scene_outside_the_area_of_interest_is_not_written_as_empty():
    skyspeck.detect("scenes", "found.json", model="model", aoi="302000,4999900,302100,5000000")
    assert [image["file_name"] for image in COCO("found.json").dataset["images"]] == ["1.tif"]


def test_an_oriented_detection_is_scored_within_the_image_as_pycocotools_scores_it():
    write_labels([("1.tif", 3, 50)], {"1.tif": 1})
    Path("found.csv").write_text("image,class,score,cx,cy,w,h,angle_deg\n1.tif,Spot,0.9,0.5,50,11,6,0.5")
    skyspeck.convert("found.csv", "results.json", to="coco-results", labels="labels.json")
    assert skyspeck.evaluate("labels.json", detections="found.csv").summary()["ap"] == 1
    assert average_precision("labels.json") == 1
