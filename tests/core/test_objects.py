import numpy as np
import pytest
import shapely

from skyspeck.core.objects import Objects

DIAMOND = shapely.Polygon([(0, 10), (10, 0), (20, 10), (10, 20)])
EIGHTH_TURN = np.array([[1, -1, 0], [1, 1, 0]]) / np.sqrt(2)


def test_a_mask_filters_every_column():
    found = Objects([[1, 1, 2, 2, 0], [5, 5, 2, 2, 0]], [0, 1], ["car", "bus"], scores=[0.2, 0.9])
    kept = found[found.scores > 0.5]
    assert kept.boxes.tolist() == [[5, 5, 2, 2, 0]]
    assert kept.counts() == {"car": 0, "bus": 1}


def test_classes_map_by_name():
    found = Objects(np.ones((3, 5)), [0, 1, 2], ["car", "bus", "ship"]).with_names(["ship", "tank", "car"])
    assert found.classes.tolist() == [2, 0]


def test_an_outline_gives_an_oriented_box():
    label = Objects([[10, 10, 20, 20, 0]], 0, ["a"], outlines=[DIAMOND])
    assert label.as_kind("oriented").boxes[0, 2:4] == pytest.approx([200**0.5] * 2)
    assert label.as_kind("oriented").as_kind("upright").boxes == pytest.approx(label.boxes)


def test_turning_inflates_an_upright_box_only_without_its_outline():
    labels = Objects([[10, 10, 20, 20, 0]] * 2, 0, ["a"], outlines=[DIAMOND, None])
    assert labels.transformed(EIGHTH_TURN).boxes[:, 2] == pytest.approx([200**0.5, 800**0.5])


def test_a_mirror_reverses_the_angle():
    label = Objects([[10, 5, 8, 2, 0.3]], 0, ["a"], "oriented")
    assert label.transformed([[-1, 0, 30], [0, 1, 0]]).boxes[0] == pytest.approx([20, 5, 8, 2, -0.3])
