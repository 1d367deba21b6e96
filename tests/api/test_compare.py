"""The outputs and the command line of `compare`."""

import csv
import json
from collections import Counter

import pyogrio
import pytest
import shapely
from browsing import NARROW, chromium, fits, visit
from spots import write_model, write_scene
from two_dates import GSD, NORTH, WEST, blue_model, ground, paint, places, totals, write

import skyspeck
from skyspeck.cli.main import run
from skyspeck.reports import changes

GROUND, PLACES, MODEL = ground(), places(), blue_model()
N = len(PLACES)
BEFORE, AFTER = paint(GROUND, PLACES[3:]), paint(GROUND, PLACES[:-5], seed=1)


@pytest.fixture
def dates(tmp_path):
    return write(tmp_path / "may.tif", BEFORE), write(tmp_path / "june.tif", AFTER, 6, 8)


def rows_of(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_areas(path, spans):
    """Write strips that run from north to south, each between two columns of the ground."""
    features = [
        {
            "type": "Feature",
            "properties": {"name": name},
            "geometry": shapely.geometry.mapping(
                shapely.box(WEST + left * GSD, NORTH - 400 * GSD, WEST + right * GSD, NORTH)
            ),
        }
        for name, (left, right) in spans.items()
    ]
    crs = {"type": "name", "properties": {"name": "EPSG:32631"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
    return path


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp", ".csv"])
def test_a_layer_holds_each_objects_status(dates, tmp_path, suffix):
    skyspeck.compare(*dates, path := tmp_path / f"changes{suffix}", model=MODEL)
    about, _, _, columns = pyogrio.raw.read(path)
    fields = dict(zip(about["fields"], columns, strict=True))
    assert Counter(fields["status"]) == {"appeared": 3, "vanished": 5, "stayed": N - 8}
    assert set(fields["image"][fields["status"] == "vanished"]) == {"may.tif"}
    scores = [column for name, column in fields.items() if name.startswith("score_")]
    assert [set(each[fields["status"] == "appeared"].astype(float)) for each in scores] == [{0}, {0.9}]


def test_a_folder_gets_three_files_and_keeps_them_without_overwrite(dates, tmp_path):
    skyspeck.compare(*dates, out := tmp_path / "out", model=MODEL)
    assert sorted(path.name for path in out.iterdir()) == ["changes.gpkg", "counts.csv", "report.html"]
    assert (
        out / "counts.csv"
    ).read_text() == f"area,class,appeared,vanished,stayed,unseen\n,car,3,5,{N - 8},0\n"
    with pytest.raises(skyspeck.SkyspeckError, match="already exists"):
        skyspeck.compare(*dates[::-1], out, model=MODEL)
    assert rows_of(out / "counts.csv")[0]["appeared"] == "3"
    skyspeck.compare(*dates[::-1], out, model=MODEL, overwrite=True)
    assert rows_of(out / "counts.csv")[0]["appeared"] == "5"


def test_outputs_that_cannot_be_right_are_refused(dates, tmp_path):
    areas = write_areas(tmp_path / "areas.geojson", {"all": (0, 400)})
    for output, message in (
        (tmp_path / "a.json", "can't hold the objects' status"),
        (areas, "is the area of interest"),
    ):
        with pytest.raises(skyspeck.SkyspeckError, match=message):
            skyspeck.compare(*dates, output, model=MODEL, aoi=areas, overwrite=True)
    with pytest.raises(skyspeck.SkyspeckError, match="no georeference"):
        skyspeck.compare(BEFORE, AFTER, tmp_path / "plain.geojson", model=MODEL)


def test_the_table_is_by_area_and_an_area_that_was_not_imaged_has_no_counts(dates, tmp_path):
    areas = write_areas(tmp_path / "areas.geojson", {"=west": (0, 68), "east": (318, 400), "far": (900, 999)})
    compared = skyspeck.compare(*dates, model=MODEL, aoi=areas, counts=tmp_path / "counts.csv")
    assert [list(row.values()) for row in rows_of(tmp_path / "counts.csv")] == [
        ["'=west", "car", "3", "0", "4", "0"],
        ["east", "car", "0", "5", "2", "0"],
        ["far", "car", "", "", "", "0"],
    ]
    assert totals(compared) == (3, 5, 6, 0)


def test_an_area_of_nodata_has_no_counts_and_one_of_empty_ground_has_zeros(tmp_path):
    holed = AFTER.copy()
    holed[:, :110] = 0
    dates = write(tmp_path / "may.tif", BEFORE), write(tmp_path / "june.tif", holed, nodata=0)
    areas = write_areas(tmp_path / "areas.geojson", {"bare": (0, 15), "west": (16, 68), "east": (385, 400)})
    for order in (dates, dates[::-1]):
        skyspeck.compare(*order, model=MODEL, aoi=areas, counts=tmp_path / "counts.csv", overwrite=True)
        assert [list(row.values()) for row in rows_of(tmp_path / "counts.csv")] == [
            ["bare", "car", "", "", "", "0"],
            ["west", "car", "", "", "", "4"],
            ["east", "car", "0", "0", "0", "0"],
        ]


def test_a_date_inside_the_others_folder_is_refused(tmp_path):
    write(tmp_path / "site/may.tif", BEFORE)
    june = write(tmp_path / "site/june/june.tif", AFTER)
    with pytest.raises(skyspeck.SkyspeckError, match="Both dates have june/june"):
        skyspeck.compare(tmp_path / "site", june.parent, model=MODEL)
    assert totals(skyspeck.compare(june, june, model=MODEL)) == (0, 0, N - 5, 0)


def test_dates_in_the_wrong_order_are_pointed_out(tmp_path, caplog):
    dates = write(tmp_path / "a_2024-05-01.tif", BEFORE), write(tmp_path / "a_2024-06-01.tif", AFTER)
    skyspeck.compare(*dates, model=MODEL)
    assert "swap the two" not in caplog.text
    assert skyspeck.compare(*dates[::-1], model=MODEL).appeared == 5
    assert "swap the two" in caplog.text


def test_an_object_that_the_shift_carries_out_of_the_area_has_not_vanished(dates, tmp_path):
    for edge in range(82, 104, 4):
        areas = write_areas(tmp_path / "areas.geojson", {"west": (0, edge)})
        assert skyspeck.compare(*dates, model=MODEL, aoi=areas).vanished == 0


def test_an_area_in_pixels_is_on_the_earlier_image():
    assert totals(skyspeck.compare(BEFORE, AFTER[:, 60:], model=MODEL, aoi=[315, 0, 400, 400])) == (
        0,
        5,
        2,
        0,
    )


def test_a_bad_image_is_skipped_and_its_ground_is_unseen(tmp_path):
    write(tmp_path / "a" / "all.tif", BEFORE)
    write(tmp_path / "b" / "west.tif", AFTER[:, :215])
    (tmp_path / "b" / "east.tif").write_bytes(b"not an image")
    compared = skyspeck.compare(tmp_path / "a", tmp_path / "b", model=MODEL)
    assert (totals(compared), list(compared.skipped), compared.exit_status) == (
        (3, 0, 25, 21),
        ["east.tif"],
        3,
    )


def test_the_result_can_be_saved_later(tmp_path):
    skyspeck.compare(BEFORE, AFTER, model=MODEL).save(tmp_path / "later.csv")
    assert sorted(int(row["id"]) for row in rows_of(tmp_path / "later.csv")) == list(range(1, N + 1))


def test_the_command_takes_two_dates_and_prints_the_totals(tmp_path, capsys):
    spots = write_scene(scene := tmp_path / "a.tif", 200)
    model = write_model(tmp_path / "model")
    arguments = ["compare", scene, "--model", model, scene, "-o", tmp_path / "changes.csv", "--json"]
    assert run([*map(str, arguments)]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert [printed[key] for key in ("appeared", "vanished", "stayed", "unseen")] == [0, 0, len(spots), 0]
    assert run(["compare", str(scene), "-o", "out"]) == 2
    assert "AFTER" in capsys.readouterr().err


def test_the_page_shows_both_dates_of_a_bounded_number_of_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(changes, "MAX_CHANGES", 4)
    name = "<img src=x onerror=alert(1)>"
    dates = write(tmp_path / "a&b'.tif", BEFORE), write(tmp_path / "june.tif", AFTER, 6, 8)
    skyspeck.compare(*dates, model=blue_model(classes=(name,)), report=tmp_path / "page.html")
    with chromium() as browser, visit(browser, tmp_path / "page.html", NARROW) as page:
        assert page.locator("#appeared figcaption b").all_inner_texts() == [name] * 3
        assert (
            page.locator("#vanished .panel-name").all_inner_texts() == ["Before: 0.90", "After: nothing"] * 4
        )
        assert "clearest 4 of 5" in page.inner_text("#vanished .lead")
        assert page.inner_text("h1") == "a&b'.tif → june.tif"
        assert fits(page)


@pytest.mark.parametrize("name", ["counts.gpkg", "counts.XLSX"])
def test_counts_are_not_written_under_the_name_of_another_format(tmp_path, dates, name):
    with pytest.raises(skyspeck.SkyspeckError, match=r"End its name in \.csv"):
        skyspeck.compare(*dates, model=MODEL, counts=tmp_path / name)
    with pytest.raises(skyspeck.SkyspeckError, match=r"End its name in \.csv"):
        skyspeck.detect(dates[0], model=MODEL, counts=tmp_path / name)
    assert not (tmp_path / name).exists()
