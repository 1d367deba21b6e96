import csv

import numpy as np
import pytest
import shapely
from placed_scenes import EAST, NAMES, NORTH, UTM, placed, squares

from skyspeck.analysis.counts import CountsTable, valid_area
from skyspeck.detection.deduplication import deduplicate_across_scenes
from skyspeck.geo.areas import Areas
from skyspeck.geo.scene_info import SceneInfo, SceneObjects
from skyspeck.imagery.scene import ArrayScene

MAY, JUNE = "2024-05-01", "2024-06-01"


def strips(**spans):
    shapes = [shapely.box(EAST + west, NORTH - 100, EAST + east, NORTH) for west, east in spans.values()]
    return Areas("sites", tuple(spans), np.array(shapes), UTM)


@pytest.fixture
def table(tmp_path):
    def build(scenes, areas=None):
        """From scenes given as their info, their objects, and the columns that hold data."""
        infos = [info for info, *_ in scenes]
        counts = CountsTable(infos, NAMES, areas)

        def results():
            for info, objects, columns in scenes:
                valid = np.zeros((info.height, info.width), bool)
                valid[:, columns] = True
                counts.add_scene(ArrayScene(np.full((*valid.shape, 3), 90, np.uint8), info, valid))
                yield SceneObjects(info, objects)

        assert len(list(counts.count(deduplicate_across_scenes(results(), infos)))) == len(scenes)
        counts.write(tmp_path / "counts.csv")
        with (tmp_path / "counts.csv").open(encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return build


def cars(rows, *columns):
    return [tuple(row[column] for column in columns) for row in rows if row["class"] == "car"]


def test_images_have_a_row_for_every_class_and_their_valid_area(table):
    rows = table(
        [
            (placed("a.tif", gsd=2, date=MAY), squares([[9, 9], [30, 9]]), slice(0, 40)),
            (SceneInfo("b.png", 50, 20), squares([]), slice(None)),
            (placed("nodata.tif", 900), squares([]), slice(0)),
        ]
    )
    assert cars(rows, "image", "date", "count", "seen_km2", "seen_pixels") == [
        ("a.tif", MAY, "2", "0.016", "4000"),
        ("b.png", "", "0", "", "1000"),
        ("nodata.tif", "", "", "0", "0"),
    ]
    assert [row["count"] for row in rows if row["class"] == "bus"] == ["0", "0", ""]


def test_a_zero_differs_from_an_area_that_was_not_imaged(table):
    scenes = [
        (placed("may.tif", date=MAY), squares([[9, 9], [50, 50]]), slice(None)),
        (placed("june.tif", date=JUNE), squares([]), slice(0, 50)),
    ]
    rows = table(scenes, strips(west=(0, 50), east=(50, 150), far=(900, 950)))
    assert cars(rows, "area", "date", "count", "seen_km2") == [
        ("west", MAY, "1", "0.005"),
        ("west", JUNE, "0", "0.005"),
        ("east", MAY, "1", "0.005"),
        ("east", JUNE, "", "0"),
        ("far", MAY, "", "0"),
        ("far", JUNE, "", "0"),
    ]


OVERLAPPING = [
    (placed("w.tif", date=MAY), squares([[70, 50]], scores=0.5), slice(0, 80)),
    (
        placed("e.tif", 60, size=(200, 200), gsd=0.5, date=MAY),
        squares([[20, 100], [60, 60]], 12),
        slice(None),
    ),
]


def test_one_acquisition_counts_its_overlap_once(table):
    assert cars(table(OVERLAPPING, strips(site=(0, 500))), "images", "count", "seen_km2") == [
        ("2", "2", "0.016")
    ]


def test_an_overlap_and_its_objects_go_to_the_same_image(table):
    assert cars(table(OVERLAPPING), "count", "seen_km2") == [("1", "0.008"), ("1", "0.008")]


def test_undated_visits_keep_their_own_rows(table):
    scenes = [(placed(name), squares([[9, 9]]), slice(None)) for name in ("a.tif", "b.tif")]
    assert cars(table(scenes, strips(site=(0, 100))), "image", "count") == [("a.tif", "1"), ("b.tif", "1")]


def test_names_stay_text(table):
    rows = table([(placed("@a.tif"), squares([]), slice(None))], strips(**{'=1+1,"Süd"': (0, 50)}))
    assert cars(rows, "area", "image") == [('\'=1+1,"Süd"', "'@a.tif")]


@pytest.mark.parametrize("declared", [True, False])
def test_the_valid_area_of_a_large_scene_is_whole_across_the_pieces_that_are_read(declared):
    rows, columns = np.ogrid[:1500, :3001]
    valid = columns > 300 + rows
    pixels = np.where(valid, 90, 0).astype(np.uint8)
    area = valid_area(ArrayScene(pixels, valid=valid if declared else None), (100, 50, 3001, 1500))
    expected = shapely.Polygon([(350, 50), (3001, 50), (3001, 1500), (1800, 1500)])
    assert area.geom_type == "Polygon" and not area.interiors
    assert shapely.hausdorff_distance(area, expected) < 3
    assert area.area == pytest.approx(expected.area, rel=1e-3)
