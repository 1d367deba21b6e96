import numpy as np
import pytest
import shapely

from skyspeck.core import box_ops
from skyspeck.core.objects import Objects
from skyspeck.detection.detector import Detector
from skyspeck.detection.voting import vote_boxes
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.scene import ArrayScene
from skyspeck.models.card import ModelCard


class FixedRuntime:
    streams = 1

    def __init__(self, boxes, scores, classes):
        self.outputs = {
            "boxes": np.array(boxes, float),
            "scores": np.array(scores),
            "classes": np.array(classes),
        }

    def run(self, tile, min_score):
        return {name: values[self.outputs["scores"] >= min_score] for name, values in self.outputs.items()}


def detect(runtime, min_score, **fields):
    scene = ArrayScene(np.zeros((128, 128, 3), np.uint8), SceneInfo("scene", 128, 128))
    return Detector(ModelCard(arch="speck", classes=("a", "b"), **fields), runtime).detect(scene, min_score)


def test_only_near_duplicates_of_the_same_class_and_a_like_score_vote():
    boxes = [
        [50, 50, 20, 20, 0],
        [51, 50, 22, 20, 0],
        [49, 49, 20, 20, 0],
        [50, 49, 20, 20, 0],
        [55, 50, 20, 20, 0],
    ]
    runtime = FixedRuntime(boxes, [0.8, 0.7, 0.5, 0.75, 0.75], [0, 0, 0, 1, 0])
    found = detect(runtime, 0.1, box_voting=True)
    assert found.scores == pytest.approx([0.8])
    assert found.boxes[0] == pytest.approx(np.average(boxes[:2], axis=0, weights=[0.8, 0.7]))
    assert detect(runtime, 0.1).boxes.tolist() == boxes[:1]


def test_a_box_does_not_move_with_the_threshold():
    rng = np.random.default_rng(0)
    centres = np.repeat(rng.uniform(20, 108, (12, 2)), 6, axis=0)
    boxes = np.column_stack([rng.normal(centres, 0.5), rng.normal(14, 0.5, (72, 2)), np.zeros(72)])
    scores = np.repeat(rng.uniform(0.3, 0.9, 12), 6) * rng.uniform(0.8, 1, 72)
    runtime = FixedRuntime(boxes, scores, np.zeros(72, int))
    everything = detect(runtime, 0.01, box_voting=True)
    for threshold in everything.scores - 1e-4:
        expected = everything[everything.scores >= threshold]
        assert detect(runtime, float(threshold), box_voting=True).boxes == pytest.approx(expected.boxes)


@pytest.mark.parametrize("degrees", [0, 30, 45, 90, 135])
def test_oriented_boxes_average_across_the_wrap_of_their_angle(degrees):
    boxes = box_ops.canonical([[50, 50, 30, 10, np.radians(degrees + turn)] for turn in (-3, 3)])
    (shape,) = vote_boxes(Objects(boxes, 0, ["a"], "oriented", scores=[0.8, 0.8]), np.array([0])).shapes()
    expected = shapely.affinity.rotate(shapely.box(35, 45, 65, 55), degrees)
    assert shape.symmetric_difference(expected).area < 1e-3


@pytest.mark.parametrize("degrees", [0, 20])
def test_every_box_that_overlaps_enough_votes(degrees):
    rng = np.random.default_rng(0)
    first = [50, 50, 30, 12, np.radians(degrees)]
    spread = [3, 1.2, 5, 2, np.radians(degrees) / 5]
    boxes = np.vstack([first, rng.normal(first, spread, (500, 5))])
    candidates = Objects(boxes, 0, ["a"], "oriented", scores=np.full(len(boxes), 0.8))
    shapes = candidates.shapes()
    iou = shapely.area(shapely.intersection(shapes, shapes[0])) / shapely.area(
        shapely.union(shapes, shapes[0])
    )
    assert vote_boxes(candidates, np.array([0])).boxes[0] == pytest.approx(boxes[iou > 0.7].mean(axis=0))
