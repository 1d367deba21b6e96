"""Training on few and partial labels, through `skyspeck.train`."""

import json
import shutil

import cv2
import numpy as np
import pytest
from rasterio.transform import Affine, from_origin
from synthetic import UTM, draw_scene, write_coco, write_geotiff
from victims import interrupt_at_step, skip_slow_steps

import skyspeck
from skyspeck.core.errors import TrainingError
from skyspeck.datasets.load.loader import load_dataset
from skyspeck.networks import encoders
from skyspeck.training.supervision.held_out import is_held_out, mark_held_out
from skyspeck.training.trainer import Trainer

SMALL = ["crop=64", "batch=8", "export=none"]


def train(data, folder, *changes, **options):
    return skyspeck.train(data, folder, device="cpu", set=[*SMALL, *changes], **options)


def thinned(path, every, images=None):
    """Keep one label in `every`, and list only the first few images."""
    data = json.loads(path.read_text())
    data["images"] = data["images"][:images]
    ids = {image["id"] for image in data["images"]}
    data["annotations"] = [label for label in data["annotations"] if label["image_id"] in ids][::every]
    (thin := path.with_name(f"some-{path.name}")).write_text(json.dumps(data))
    return thin


def weights(run):
    return (run.folder / "weights.safetensors").read_bytes()


@pytest.fixture(scope="module")
def partial(tmp_path_factory):
    """A fifth of the labels of five images, and three more images in the same folder."""
    return thinned(write_coco(tmp_path_factory.mktemp("partial"), "town", range(8)), 5, images=5)


@pytest.fixture(scope="module")
def self_trained(partial, tmp_path_factory):
    with skyspeck.Events() as events:
        folder = tmp_path_factory.mktemp("runs") / "partial"
        run = train(partial, folder, "export=int8", images=partial.parent / "images", steps=200)
    return run, " ".join(events.notes)


def test_partial_labels_are_noticed_and_the_unlabelled_images_are_used(self_trained):
    run, notes = self_trained
    assert (run.summary()["labelling"], run.summary()["scenes"]) == ("partial", 8)
    assert 0.1 < run.summary()["labelled_share"] < 0.4
    assert "look partial" in notes
    assert "3 images with no labels" in notes


def test_a_model_of_partial_labels_finds_and_counts_the_objects_of_new_scenes(self_trained, shapes):
    run, _ = self_trained
    truth, model = json.loads(shapes[1].read_text()), skyspeck.load(run, device="cpu")
    assert skyspeck.evaluate(shapes[1], model=model).summary()["ap50"] > 0.9
    count = sum(len(model.detect(shapes[1].parent / image["file_name"])) for image in truth["images"])
    assert count == pytest.approx(len(truth["annotations"]), rel=0.2)


def test_partial_labels_give_a_recall_with_its_range_and_no_other_figure(self_trained):
    run, _ = self_trained
    summary, page = run.summary(), (run.folder / "report.html").read_text()
    assert summary["recall_low"] < summary["recall"] <= summary["recall_high"]
    assert [summary[key] for key in ("ap50", "ap", "precision", "f1")] == [None] * 4
    assert set(run.card.scores) == {"recall", "recall_low", "recall_high"}
    for text in (str(run), page):
        assert "95% range" in text
        assert "Label more of" in text
        assert "Validation figures" not in text


def test_validation_labels_give_ap_only_if_they_are_complete(self_trained, partial, shapes, tmp_path):
    options = {"init": self_trained[0], "labelling": "partial", "steps": 12}
    whole = train(partial, tmp_path / "whole", val=shapes[1], **options)
    assert min(whole.card.scores["ap50"], whole.card.scores["init_ap50"]) > 0.9
    assert "that it began from has AP50" in str(whole)
    some = train(
        partial, tmp_path / "some", val=thinned(write_coco(tmp_path, "val", range(9, 15)), 4), **options
    )
    assert "ap50" not in some.card.scores
    assert min(some.card.scores["recall"], some.card.scores["init_recall"]) > 0.8


def test_other_images_are_learnt_from_only_if_named_and_never_those_of_validation(
    partial, tmp_path, monkeypatch
):
    skip_slow_steps(monkeypatch.setattr)
    shutil.copytree(partial.parent, tmp_path, dirs_exist_ok=True)
    labels, val = tmp_path / partial.name, write_coco(tmp_path, "check", range(20, 22))
    options = {"val": val, "labelling": "partial", "steps": 3}
    assert train(labels, tmp_path / "a", **options).summary()["scenes"] == 5
    assert train(labels, tmp_path / "b", images=tmp_path / "images", **options).summary()["scenes"] == 8


def test_complete_labels_are_judged_complete_and_the_check_changes_nothing(shapes, tmp_path):
    checked, stated = (
        train(shapes[0], tmp_path / labelling, "batch=2", val=shapes[1], labelling=labelling, steps=140)
        for labelling in ("auto", "complete")
    )
    assert (checked.summary()["labelling"], checked.summary()["method"]) == ("complete", "supervised")
    assert checked.summary()["labelled_share"] > 0.8
    assert weights(checked) == weights(stated)


@pytest.mark.parametrize("labelling", ["partial", "complete"])
def test_a_run_that_is_stopped_in_its_last_stage_resumes_to_the_same_model(
    partial, tmp_path, monkeypatch, labelling
):
    skip_slow_steps(monkeypatch.setattr)
    options = {"labelling": labelling, "steps": 20}
    whole = train(partial, tmp_path / "whole", **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_at_step(patch.setattr, 17)
        train(partial, tmp_path / "broken", **options)
    with pytest.raises(TrainingError, match="other labelling"):
        train(partial, tmp_path / "broken", steps=20, resume=True)
    resumed = train(partial, tmp_path / "broken", resume=True, **options)
    assert weights(resumed) == weights(whole)
    assert (resumed.card.scores, resumed.card.thresholds) == (whole.card.scores, whole.card.thresholds)


def test_few_complete_labels_are_validated_on_and_then_all_trained_on(tmp_path, monkeypatch):
    data, seen, step = write_coco(tmp_path, "town", range(5)), [], Trainer.step
    shades = range(30, 180, 30)
    for path, shade in zip(sorted((tmp_path / "images").iterdir()), shades, strict=True):
        pixels = cv2.imread(str(path))
        cv2.imwrite(str(path), np.where(pixels.max(axis=2, keepdims=True) < 100, shade + pixels % 3, pixels))

    def watched(self, batch, progress):
        seen.append(
            {shade for shade in shades for crop in batch.pixels if (crop == shade + 1).all(-1).sum() > 30}
        )
        return step(self, batch, progress)

    monkeypatch.setattr(Trainer, "step", watched)
    plain = [f"{key}=0" for key in ("hue", "saturation", "exposure", "contrast", "zoom")]
    run = train(data, tmp_path / "run", *plain, labelling="complete", steps=30)
    assert len(set().union(*seen[:21])) == 4
    assert len(set().union(*seen[21:])) == 5
    assert run.summary()["ap50"] is not None
    assert "from before it also trained on those scenes" in str(run)


def test_rejected_detections_keep_a_lookalike_from_being_learnt(tmp_path):
    """Discs are labelled here and there, and some discs with a hole are rejected."""
    rows, truth = ["image,class,xmin,ymin,xmax,ymax,rejected"], []
    for seed in range(4):
        pixels = np.random.default_rng(seed).integers(60, 100, (240, 240, 3), dtype=np.uint8)
        for number, (x, y) in enumerate(np.mgrid[24:240:48, 24:240:48].reshape(2, -1).T.tolist()):
            cv2.circle(pixels, (x, y), 12, (240, 90, 60), -1)
            if is_ring := number % 2:
                cv2.circle(pixels, (x, y), 3, (200, 200, 200), -1)
            truth.append((x, y, is_ring))
            if number % 7 == 0 and seed < 3:
                rows.append(f"{seed}.png,disc,{x - 12},{y - 12},{x + 13},{y + 13},{is_ring}")
        cv2.imwrite(str(tmp_path / f"{seed}.png"), pixels[..., ::-1])
    (tmp_path / "labels.csv").write_text("\n".join(rows))
    run = train(tmp_path / "labels.csv", tmp_path / "run", labelling="partial", steps=160)
    found, truth = skyspeck.load(run, device="cpu").detect(pixels), np.array(truth[-25:])
    is_found = (np.abs(found.boxes[:, None, :2] - truth[:, :2]).max(axis=2) < 5).any(axis=0)
    assert is_found[truth[:, 2] == 0].mean() > 0.8
    assert is_found[truth[:, 2] == 1].mean() < 0.2


def test_one_point_on_four_bands_is_enough_to_start_with_no_network(tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "_fetch", lambda *_: pytest.fail("weights were fetched"))
    pixels, rows = draw_scene(240, 240, 0)
    write_geotiff(tmp_path / "a.tif", np.dstack([pixels, pixels[..., :1]]).astype(np.uint16) * 9)
    x, y = (rows[0, 1:3] + rows[0, 3:]) / 2
    (tmp_path / "labels.csv").write_text(f"image,x,y\na.tif,{x},{y}\n")
    run = train(tmp_path / "labels.csv", tmp_path / "run", labelling="partial", steps=6)
    assert (run.card.kind, run.card.bands.count, run.card.scores) == ("points", 4, {})
    assert "too few labels to hold any out" in str(run)
    assert "CC BY" in run.card.credits[0]


@pytest.mark.parametrize(("images", "changes", "said"), [(1, [], 2), (24, [], 6), (1, ["minutes=7"], 7)])
def test_the_default_budget_follows_the_number_of_labels(tmp_path, images, changes, said):
    events = skyspeck.Events(on_progress=lambda *_: events.cancel())
    with events, pytest.raises(skyspeck.CancelledError):
        train(write_coco(tmp_path, "town", range(images)), tmp_path / "run", *changes)
    assert f"Training for {said} minutes" in " ".join(events.notes)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_damaged_or_far_coarser_unlabelled_image_does_not_stop_training(tmp_path, monkeypatch, dtype):
    skip_slow_steps(monkeypatch.setattr)
    pixels, rows = draw_scene(240, 240, 0)
    for number, (name, gsd) in enumerate([("a", 0.5), ("cut", 0.5), ("overview", 30)]):
        transform = from_origin(500_000 + 20_000 * number, 5_000_000, gsd, gsd)
        write_geotiff(tmp_path / f"{name}.tif", pixels.astype(dtype), transform)
    (tmp_path / "cut.tif").write_bytes((tmp_path / "cut.tif").read_bytes()[:60_000])
    lines = ["image,xmin,ymin,xmax,ymax", *("a.tif,{},{},{},{}".format(*row[1:]) for row in rows[:5])]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    run = train(tmp_path / "labels.csv", tmp_path / "run", images=tmp_path, labelling="partial", steps=4)
    assert run.summary()["scenes"] <= 2


def test_an_object_on_two_overlapping_scenes_is_held_out_on_both_or_neither(tmp_path):
    pixels, rows = draw_scene(480, 480, 0)
    lines = ["image,xmin,ymin,xmax,ymax"]
    for name, left in (("a_2024-05-01", 0), ("b_2024-05-01", 96)):
        write_geotiff(
            tmp_path / f"{name}.tif", pixels[:, left : left + 384], UTM * Affine.translation(left, 0)
        )
        inside = rows[(rows[:, 1] >= left) & (rows[:, 3] <= left + 384), 1:] - [left, 0, left, 0]
        lines += [",".join([f"{name}.tif", *map(str, box)]) for box in inside]
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    first, second = (
        {
            (x + left, y): held
            for (x, y), held in zip(s.objects.boxes[:, :2].tolist(), is_held_out(s.objects), strict=True)
        }
        for s, left in zip(
            mark_held_out(load_dataset(tmp_path / "labels.csv"), 0).scenes, (0, 96), strict=True
        )
    )
    shared = first.keys() & second.keys()
    assert any(first[place] for place in shared)
    assert all(first[place] == second[place] for place in shared)


def test_a_network_that_cannot_take_the_probes_weights_learns_from_its_labels(partial, shapes, tmp_path):
    run = train(partial, tmp_path / "run", arch="speck-s", labelling="partial", steps=200)
    assert skyspeck.evaluate(shapes[1], model=run.folder).summary()["ap50"] > 0.8
