"""A project as the DATA of other commands, its GeoPackage, and importing into it."""

import csv
import shutil
import sqlite3
from contextlib import closing

import cv2
import numpy as np
import pyogrio
import pytest
import shapely
from raster_files import noise

import skyspeck
from skyspeck.core.options import LabelOptions
from skyspeck.datasets import load_dataset
from skyspeck.datasets.unlabelled import unlabelled_scenes
from skyspeck.imagery.find import find_images
from skyspeck.models.store import locate_model
from skyspeck.projects import Project, add_images
from skyspeck.projects.edits import AreaEdit, CompleteEdit, Label, LabelEdit
from skyspeck.projects.geopackage import GeoPackageCopy
from skyspeck.projects.importing import import_labels, undo_import

CAR, BUS = Label((20, 30, 10, 8, 0), "car"), Label((90, 30, 20, 8, 0), "bus", "accepted")
REJECTED = Label((40, 70, 10, 10, 0), "car", "rejected")
LEFT = ((0, 0), (60, 0), (60, 90), (0, 90))


@pytest.fixture
def labelled(project):
    """a.tif has three labels and a complete half, b.tif has one rejection, and c.tif is untouched."""
    edits = [LabelEdit(scene=1, after=label) for label in (CAR, BUS, REJECTED)]
    project.apply([*edits, AreaEdit(scene=1, after=LEFT), LabelEdit(scene=2, after=REJECTED)])
    return project


def write_copy(project):
    with closing(copy := GeoPackageCopy(project)):
        pass
    return copy.notice


def test_training_data_takes_nothing_unchecked_for_empty(labelled):
    dataset = load_dataset(labelled.folder)
    a, b = dataset.scenes
    assert (a.objects.counts(), len(a.rejected), a.complete_area.area) == ({"car": 1, "bus": 1}, 1, 60 * 90)
    assert (a.labelled_area, b.labelled_area.bounds) == (None, (33, 63, 47, 77))
    assert [each.info.name for each in unlabelled_scenes(dataset, None, labelled.folder, LabelOptions())] == [
        "c.tif"
    ]
    labelled.apply([CompleteEdit(scene=3, after=True)])
    assert [scene.labelled_area for scene in load_dataset(labelled.folder).scenes][2:] == [None]


def test_options_apply_to_a_project(labelled):
    options = LabelOptions(
        merge_classes=["vehicle"], boxes="points", bands=[2], aoi="500000,4999950,500025,5000000"
    )
    (scene,) = load_dataset(labelled.folder, options).scenes
    assert (scene.objects.counts(), scene.objects.boxes.tolist()) == ({"vehicle": 1}, [[20, 30, 0, 0, 0]])
    with scene.open() as opened:
        assert (opened.read().pixels == noise()[..., 1:2]).all()


def test_inspect_convert_and_evaluate_read_a_project(labelled, tmp_path):
    assert skyspeck.inspect(labelled.folder).summary()["objects"] == 2
    with skyspeck.Events() as events:
        skyspeck.convert(labelled.folder, tmp_path / "labels.csv")
    assert events.notes[-1].endswith("these read as empty: b.tif.")
    rows = csv.DictReader((tmp_path / "labels.csv").read_text("utf-8").splitlines())
    assert [row["class"] for row in rows] == ["car", "bus", "rejected", "rejected"]
    found = "image,label,score,xmin,ymin,xmax,ymax\na.tif,car,0.5,15,26,25,34\na.tif,car,0.9,95,66,105,74\n"
    (tmp_path / "found.csv").write_text(found)
    assert skyspeck.evaluate(labelled.folder, detections=tmp_path / "found.csv").ap50 == pytest.approx(1)


def test_a_projects_own_model_is_said_to_know_its_labels(labelled):
    model = shutil.copytree(locate_model("vehicles"), labelled.folder / "model")
    with skyspeck.Events() as events:
        skyspeck.evaluate(labelled.folder, model=model, merge_classes="vehicle", allow_coarse=True)
    assert any("learnt from the labels" in note for note in events.notes)
    with pytest.raises(skyspeck.SkyspeckError, match=r"but it holds one\. Give .*model"):
        skyspeck.load(labelled.folder)


def test_a_changed_image_is_left_out_by_name(labelled, tmp_path):
    shutil.copy(tmp_path / "work/scenes/c.tif", tmp_path / "work/scenes/a.tif")
    dataset = load_dataset(labelled.folder)
    assert [scene.info.name for scene in dataset.scenes] == ["b.tif"]
    assert "a.tif (changed)" in " ".join(dataset.report.lines())


def test_the_geopackage_holds_the_labels_on_the_map(labelled, tmp_path):
    write_copy(labelled)
    path = labelled.folder / "labels.gpkg"
    objects = pyogrio.read_dataframe(path, layer="objects")
    assert objects["status"].tolist() == ["drawn", "accepted", "rejected", "rejected"]
    assert objects.geometry[0].bounds == (500_007.5, 4_999_983, 500_012.5, 4_999_987)
    areas = pyogrio.read_dataframe(path, layer="complete_areas")
    assert areas.geometry[0].equals(shapely.box(500_000, 4_999_955, 500_030, 5_000_000))
    again = load_dataset(path, LabelOptions(images=tmp_path / "work/scenes"))
    assert (len(again.scenes), len(again.objects), again.rejected_count) == (2, 2, 2)


def test_each_photograph_has_a_layer(project, tmp_path):
    names = ["it's.png", 'a "b".png']
    for name in names:
        cv2.imwrite(str(tmp_path / name), noise())
    add_images(project, find_images([tmp_path / name for name in names]))
    edits = [LabelEdit(scene=scene, after=label) for scene, label in ((1, CAR), (4, CAR), (5, BUS))]
    project.apply([*edits, CompleteEdit(scene=5, after=True)])
    assert write_copy(project) is None
    path = project.folder / "labels.gpkg"
    for name, centre in zip(names, [(20, -30), (90, -30)], strict=True):
        (shape,) = pyogrio.read_dataframe(path, layer=f"image: {name}").geometry
        assert shape.centroid.coords[0] == centre
    assert pyogrio.read_dataframe(path, layer="complete_areas_in_pixels").geometry[0].bounds == (
        0,
        -90,
        120,
        0,
    )
    assert import_labels(project, path).duplicates == 3


def test_edits_made_in_a_gis_are_kept(labelled):
    write_copy(labelled)
    path = labelled.folder / "labels.gpkg"
    with closing(sqlite3.connect(path, isolation_level=None)) as gis:
        gis.executescript("PRAGMA journal_mode = WAL; DELETE FROM objects WHERE status = 'drawn'")
        labelled.apply([LabelEdit(scene=3, after=CAR)])
        assert "open for editing" in write_copy(labelled)
        gis.execute("DELETE FROM objects WHERE status = 'accepted'")
    notice = write_copy(labelled)
    (kept,) = labelled.folder.glob("labels-edited-*.gpkg")
    assert kept.name in notice
    assert [len(pyogrio.read_dataframe(file, layer="objects")) for file in (kept, path)] == [2, 5]
    labelled.apply([LabelEdit(scene=3, after=BUS)])
    assert write_copy(labelled) is None


@pytest.mark.parametrize("to", ["coco", "yolo", "voc", "dota", "csv", "geojson", "shapefile"])
def test_an_import_of_what_the_project_has_adds_nothing(labelled, tmp_path, to):
    output = tmp_path / {"csv": "l.csv", "geojson": "l.geojson", "shapefile": "l.shp"}.get(to, "out")
    skyspeck.convert(labelled.folder, output, to=to)
    with Project.create(tmp_path / "other") as other:
        add_images(other, find_images(tmp_path / "work/scenes"))
        assert import_labels(other, output).imported == 4
        assert other.dataset().objects.boxes == pytest.approx(np.array([CAR.box, BUS.box]), abs=0.1)
        assert other.dataset().rejected_count == 2
    result = import_labels(labelled, output)
    assert (result.imported, result.duplicates, result.revision) == (0, 4, None)


def test_a_second_import_keeps_a_persons_corrections(project, tmp_path):
    rows = ["a.tif,Car,15,26,25,34", "a.tif,van,50,50,60,60", "b.tif,van,1,1,9,9", "z.tif,van,1,1,9,9"]
    (path := tmp_path / "l.csv").write_text("\n".join(["image,label,xmin,ymin,xmax,ymax", *rows]))
    first = import_labels(project, path, complete=True)
    assert (first.imported, project.classes, project.is_complete(2)) == (3, ("car", "bus", "van"), True)
    assert "z.tif" in " ".join(first.lines())
    one, two = project.labels(1).ids.tolist()
    project.apply(
        [
            LabelEdit(scene=1, id=one, before=Label(CAR.box, "car", "imported"), after=BUS),
            LabelEdit(scene=1, id=two, before=Label((55, 55, 10, 10, 0), "van", "imported")),
        ]
    )
    assert import_labels(project, path, restore_deleted=False).imported == 0
    assert import_labels(project, path).imported == 1
    assert undo_import(project, first.revision) == 1
    assert ([len(project.labels(scene)) for scene in (1, 2)], project.is_complete(2)) == ([2, 0], False)


def test_the_first_labels_set_the_kind(project, tmp_path):
    (points := tmp_path / "p.csv").write_text("image,label,x,y\na.tif,car,5,6\n")
    (boxes := tmp_path / "b.csv").write_text("image,label,xmin,ymin,xmax,ymax\na.tif,car,10,10,20,30\n")
    revision = import_labels(project, boxes).revision
    with pytest.raises(skyspeck.SkyspeckError, match="holds points, and this project has boxes"):
        import_labels(project, points)
    undo_import(project, revision)
    import_labels(project, points), import_labels(project, boxes)
    assert (project.kind, project.labels(1).boxes.tolist()) == (
        "points",
        [[5, 6, 0, 0, 0], [15, 20, 0, 0, 0]],
    )


def test_a_project_among_a_datasets_files_is_no_part_of_it(labelled, tmp_path):
    write_copy(labelled)
    (tmp_path / "work/labels.csv").write_text("image,label,xmin,ymin,xmax,ymax\nc.tif,van,1,1,9,9\n")
    assert load_dataset(tmp_path / "work").objects.counts() == {"van": 1}
