"""Suggestions, review, training and export, through a studio's HTTP interface and its real worker."""

import io
import time
import zipfile
from collections import Counter

import numpy as np
import pyogrio
import pytest
from rasterio import Affine
from studios import adding, running, running_command, write_scenes
from synthetic import NAMES, draw_scene, write_geotiff

import skyspeck
from skyspeck.core.options import LabelOptions
from skyspeck.projects.edits import ClassEdit
from skyspeck.studio_app.learner import Learner
from skyspeck.studio_app.opening import open_project


def wait_for(client, is_ready=lambda state: not state["job"]):
    deadline = time.monotonic() + 240
    while not is_ready(state := client.get("/api/learning")):
        assert time.monotonic() < deadline and not state["error"], state
        time.sleep(0.05)
    assert not state["error"]
    return state


def shown(client, scene):
    """A scene's suggestions that reach their thresholds, as pairs of box and class."""
    thresholds = client.get("/api/learning")["model"]["thresholds"]
    found = client.objects(f"/api/scenes/{scene}/suggestions")
    rows = zip(found["boxes"].tolist(), found["class"], found["scores"], strict=True)
    return [(box, name) for box, name, score in rows if score >= np.float32(thresholds[name])]


def box_of(row):
    _, left, top, right, bottom = row.tolist()
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def share_found(rows, centres):
    gaps = np.abs(np.array([box_of(row)[:2] for row in rows])[:, None] - np.reshape(centres, (-1, 2)))
    return (gaps.max(axis=2) < 6).any(axis=1).mean()


def finish(client, to="gpkg"):
    client.post("/api/finish", format=to)
    return wait_for(client)["exported"]


@pytest.fixture
def suggesting(tmp_path, trained):
    """A studio that was given a model of its two scenes' shapes, and their true rows."""
    truth = write_scenes(tmp_path / "scenes")
    with running(tmp_path / "scenes", tmp_path / "project", model=trained) as client:
        wait_for(client)
        yield client, truth


def test_a_persons_decisions_replace_suggestions_on_the_map_and_in_the_export(suggesting, trained, tmp_path):
    client, truth = suggesting
    before = shown(client, 1)
    assert share_found(truth[0], [box[:2] for box, _ in before]) > 0.8
    assert client.get("/api/learning")["suggested"]["1"] == len(before)

    (accepted, name), (rejected, _), (redrawn, _) = before[:3]
    version = client.get("/api/learning")["suggestions_version"]
    ids = client.edit(
        adding(*accepted, name=name, status="accepted"),
        adding(*rejected, status="rejected"),
        adding(redrawn[0] + 2, *redrawn[1:], name=before[2][1]),
        {"op": "complete", "scene": 2, "after": True},
    )
    assert shown(client, 1) == before[3:] and shown(client, 2) == []
    assert client.get("/api/learning")["suggestions_version"] > version

    exported = finish(client)
    assert exported["by_status"] == {"drawn": 1, "accepted": 1, "imported": 0, "unreviewed": len(before) - 3}
    layer = pyogrio.read_dataframe(exported["path"], read_geometry=False)
    assert Counter(layer["status"]) == +Counter(exported["by_status"])
    assert layer["id"].is_unique
    assert layer.set_index("status").loc[["accepted", "drawn"], "id"].tolist() == [ids[0], ids[2]]
    assert len(skyspeck.load(trained).detect(tmp_path / "scenes/scene-1.tif")) == len(before)

    client.edit({"op": "label", "scene": 1, "id": ids[1], "before": client.labels(1)[ids[1]]})
    assert shown(client, 1) == [before[1], *before[3:]]
    assert finish(client, "shapefile")["objects"] == len(before)
    parts = zipfile.ZipFile(io.BytesIO(client.ok("GET", "/api/export").body)).namelist()
    assert {"objects.shp", "objects.dbf", "objects.prj"} <= set(parts)
    assert pyogrio.read_info(exported["path"])["features"] == len(before) - 1


def test_a_renamed_class_keeps_its_suggestions_and_they_outlast_the_studio(tmp_path, trained):
    write_scenes(tmp_path / "scenes")
    with running(tmp_path / "scenes", tmp_path / "project", model=trained) as client:
        wait_for(client)
        expected = [(box, name.replace("disc", "tank")) for box, name in shown(client, 1)]
        client.edit({"op": "class", "before": "disc", "after": "tank"})
    with running(None, tmp_path / "project") as client:
        assert client.get("/api/learning")["job"] is None
        assert shown(client, 1) == expected and "tank" in {name for _, name in expected}
        exported = finish(client)
    assert set(pyogrio.read_dataframe(exported["path"])["class"]) == {"tank", "block"}
    assert skyspeck.load(exported["model"]).card.classes == ("tank", "block")
    assert skyspeck.load(trained).card.classes == NAMES


def test_a_class_that_is_renamed_during_the_search_keeps_its_detections(tmp_path, trained):
    write_scenes(tmp_path / "scenes", count=1)
    expected = skyspeck.load(trained).detect(tmp_path / "scenes/scene-1.tif").counts()

    def rename(stage, _):
        if stage == "Detecting everywhere" and "disc" in project.classes:
            project.apply([ClassEdit(before="disc", after="tank")])

    with open_project(tmp_path / "project", [tmp_path / "scenes"], trained, None, LabelOptions()) as project:
        exported = Learner(project, rename, lambda: None).finish("gpkg")
    found = Counter(pyogrio.read_dataframe(exported["path"])["class"])
    assert found == {"tank": expected["disc"], "block": expected["block"]}


def test_a_decision_holds_on_an_overlapping_scene(tmp_path, trained):
    pixels, rows = draw_scene(384, 240, seed=1, share=1)
    (tmp_path / "scenes").mkdir()
    for name, left in (("a", 0), ("b", 144)):
        place = Affine(0.5, 0, 500_000 + left / 2, 0, -0.5, 5_000_000)
        write_geotiff(tmp_path / f"scenes/{name}.tif", pixels[:, left : left + 240], place)
    with running(tmp_path / "scenes", tmp_path / "project", model=trained) as client:
        wait_for(client)
        total, in_second = finish(client)["objects"], len(shown(client, 2))
        assert total == pytest.approx(len(rows), abs=3)
        (first, name), (second, _), *_ = (each for each in shown(client, 1) if each[0][0] > 144)
        client.edit(adding(*first, name=name, status="accepted"), adding(*second, status="rejected"))
        assert len(shown(client, 2)) == in_second - 2
        assert finish(client)["by_status"] == {
            "drawn": 0,
            "accepted": 1,
            "imported": 0,
            "unreviewed": total - 2,
        }


def test_review_offers_each_suggestion_once(suggesting):
    client, _ = suggesting
    offered = []
    whole = [
        (n, *box) for n in (1, 2) for box, _ in shown(client, n) if 30 < min(box[:2]) <= max(box[:2]) < 210
    ]
    while cards := client.get("/api/review?count=5")["cards"]:
        offered += [(card["scene"], *card["box"]) for card in cards]
        client.edit(*(adding(*c["box"], scene=c["scene"], name=c["class"], status="accepted") for c in cards))
    assert len(set(offered)) == len(offered) and set(whole) <= set(offered)
    assert {scene for scene, *_ in offered} == {1, 2}


def test_only_decisions_on_cards_move_the_thresholds(suggesting):
    client, _ = suggesting

    def thresholds():
        return np.array(list(client.get("/api/learning")["model"]["thresholds"].values()))

    before = thresholds()
    client.edit(*(adding(*box, name=name, status="rejected") for box, name in shown(client, 1)))
    assert (thresholds() == before).all()
    cards = client.get("/api/review?count=10")["cards"]
    client.edit(*(adding(*c["box"], scene=c["scene"], name=c["class"], status="rejected") for c in cards))
    assert (thresholds() > before).all()
    assert finish(client)["objects"] == len(shown(client, 1)) + len(shown(client, 2))


def test_a_model_that_cant_read_the_imagery_says_so_and_the_labels_are_still_exported(tmp_path):
    write_scenes(tmp_path / "scenes", count=1)
    with running(
        tmp_path / "scenes", tmp_path / "project", model="vehicles", gsd=10, allow_coarse=True
    ) as client:
        while (state := client.get("/api/learning"))["job"]:
            time.sleep(0.05)
        assert "far too coarse" in state["error"]
        client.edit(adding(20, 20, name=client.get("/api/project")["classes"][0]))
        exported = finish(client)
    assert exported["objects"] == 1 and "Only the labels" in exported["notes"][-1]


def test_ground_beyond_the_sample_is_searched_when_it_is_looked_at(suggesting, tmp_path):
    client, _ = suggesting
    expected = shown(client, 2)
    for file in (tmp_path / "project/.cache").glob("suggestions*"):
        file.write_bytes(file.read_bytes()[:4096] + b"damaged!" * 4096)
    assert client.get("/api/learning")["model"] is None
    client.post("/api/view", scene=2, bounds=[0, 0, 100, 100])
    state = wait_for(client, lambda state: state["suggested"])
    assert list(state["suggested"]) == ["2"] and shown(client, 2) == expected


def test_labels_are_exported_without_a_model_and_too_few_are_not_trained_on(client):
    client.edit(adding(20, 20), adding(60, 60, status="rejected"))
    assert "at least 3" in client.request("POST", "/api/train", {}).json()["error"]
    assert client.request("GET", "/api/export").status == 404
    assert "not a format" in client.request("POST", "/api/finish", {"format": "../x"}).json()["error"]
    assert finish(client, "csv")["model"] is None
    header, *rows = client.ok("GET", "/api/export").body.decode().splitlines()
    assert "status" in header and len(rows) == 1 and "drawn" in rows[0]


def test_a_few_labels_become_a_model_while_labelling_goes_on(tmp_path):
    truth = write_scenes(tmp_path / "scenes", count=4)
    with running_command(tmp_path / "scenes", "-o", tmp_path / "project", "--bands", "3,1,2") as (client, _):
        (tmp_path / "project/model").mkdir()
        (tmp_path / "project/model/notes.txt").write_text("mine")
        client.add_classes("shape")
        client.edit(*(adding(*box_of(row), name="shape") for row in truth[0]))
        client.post("/api/train")
        assert client.request("POST", "/api/train", {}).status == 409
        client.post("/api/cancel")
        assert wait_for(client)["rounds"] == []

        client.post("/api/train", minutes=0.15, view={"scene": 3, "bounds": [0, 0, 240, 240]})
        early = wait_for(client, lambda state: state["suggested"])
        assert "3" in early["suggested"] and early["job"]["kind"] == "train" and early["rounds"] == []
        (during,) = client.edit(adding(*box_of(truth[1][0]), scene=2, name="shape"))
        (first,) = wait_for(client)["rounds"]
        assert (first["labels"], first["changed"]) == (len(truth[0]), None)
        assert list(client.labels(2)) == [during]
        assert share_found(truth[3], [box[:2] for box, _ in shown(client, 4)]) > 0.6

        cards = client.get("/api/review?count=5")["cards"]
        for card in cards:
            is_right = share_found(truth[card["scene"] - 1], card["box"][:2]) > 0
            status = "accepted" if is_right else "rejected"
            client.edit(adding(*card["box"], scene=card["scene"], name="shape", status=status))
        client.post("/api/train", minutes=0.05)
        first, second = wait_for(client)["rounds"]
        assert first["spot_checks"][1] == 1 and second["labels"] + second["rejected"] == first["labels"] + 6
        assert second["changed"] < 0.5
        exported = finish(client)
    assert exported["by_status"]["drawn"] == len(truth[0]) + 1
    pixels, rows = draw_scene(240, 240, seed=99)
    assert share_found(rows, skyspeck.load(exported["model"]).detect(pixels).boxes[:, :2]) > 0.6
    assert skyspeck.load(exported["model"]).card.band_numbers == (3, 1, 2)
    assert (tmp_path / "project/model-2/model.onnx").is_file()
    assert (tmp_path / "project/model/notes.txt").read_text() == "mine"
