import json
import os
import subprocess
import sys
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from spots import spoil_the_end, spots_in, write_model, write_scene

import skyspeck
from skyspeck.cli.main import run
from skyspeck.core.errors import ImageError, OutputError, SettingsError
from skyspeck.detection.batch.fingerprints import image_fingerprint
from skyspeck.detection.batch.journal import Journal
from skyspeck.detection.openvino import OpenVinoRuntime
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.source import ImageSource


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    return tmp_path


@pytest.fixture
def truth(here):
    """The spots of three scenes of 9 tiles each."""
    return sorted(spot for seed in range(3) for spot in write_scene(here / f"scenes/{seed}.tif", 300, seed))


def detect(images="scenes", output="found.csv", **options):
    return skyspeck.detect(images, output, **{"model": "model", **options})


def stop_after(tiles, **options):
    """Run until so many tiles are recorded."""
    add, left = Journal.add, iter(range(tiles - 1))

    def add_then_stop(*arguments):
        add(*arguments)
        if next(left, None) is None:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Journal, "add", add_then_stop)
        detect(**options)


def listing():
    return sorted(path.name for path in Path().iterdir())


@pytest.mark.parametrize("done", [1, 9, 13, 27])
def test_resuming_runs_only_the_rest(truth, monkeypatch, done):
    stop_after(done)
    assert listing() == ["found.csv.unfinished", "model", "scenes"]
    ran, real = [], OpenVinoRuntime.run
    monkeypatch.setattr(OpenVinoRuntime, "run", lambda *arguments: ran.append(1) or real(*arguments))
    detect(resume=True)
    assert len(ran) == 27 - done
    assert spots_in("found.csv") == truth
    assert listing() == ["found.csv", "model", "scenes"]


def test_a_resumed_run_writes_the_same_counts_within_an_area(truth):
    area = "300020,4999880,302100,4999990"
    whole = detect(output="whole.csv", aoi=area, counts="whole-counts.csv")
    assert str(whole).endswith("Wrote whole.csv, whole-counts.csv.")
    stop_after(11, aoi=area)
    detect(resume=True, aoi=area, counts="counts.csv")
    assert 0 < len(spots_in("found.csv")) < len(truth)
    assert Path("found.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert Path("counts.csv").read_bytes() == Path("whole-counts.csv").read_bytes()


def other_weights():
    path = Path("model/model.onnx")
    path.write_bytes(path.read_bytes().replace(b"spots", b"stops"))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"min_score": 0.9}, "min_score= was not given and is 0.9"),
        ({"bands": [3, 2, 1]}, "bands="),
        ({"gsd": 0.45}, "gsd="),
        ({"aoi": "300020,4999880,302100,4999990"}, "area of interest"),
        (other_weights, "the model differs"),
        (lambda: write_scene(Path("scenes/2.tif"), 300, 2), "2.tif has changed"),
        (lambda: write_scene(Path("scenes/3.tif"), 300, 3), "3.tif was not among"),
        (lambda: Path("scenes/0.tif").unlink(), "0.tif is no longer among"),
        (lambda: Path("scenes/0.tif").write_text("gone"), "0.tif can no longer be read"),
    ],
)
def test_resuming_is_refused_after_a_change(truth, change, words):
    stop_after(12)
    if callable(change):
        change()
    options = {} if callable(change) else change
    with pytest.raises(SettingsError, match=words):
        detect(resume=True, **options)
    assert listing() == ["found.csv.unfinished", "model", "scenes"]
    assert detect(overwrite=True, **options).objects
    assert listing() == ["found.csv", "model", "scenes"]


def test_the_files_behind_a_vrt_count_as_its_own(here):
    import rasterio.shutil

    write_scene(here / "part.tif", 300)
    rasterio.shutil.copy("part.tif", "mosaic.vrt", driver="VRT")
    stop_after(3, images="mosaic.vrt")
    write_scene(here / "part.tif", 300)
    with pytest.raises(SettingsError, match=r"mosaic\.vrt has changed"):
        detect("mosaic.vrt", resume=True)


def test_a_url_is_known_by_what_its_server_says_and_not_by_its_signature(monkeypatch):
    tags = iter("aab")

    class Tagged(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(206)
            self.send_header("ETag", next(tags))
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Tagged) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, info = f"http://127.0.0.1:{server.server_port}/a.tif", SceneInfo("a.tif", 9, 9)
        sources = [ImageSource("a.tif", f"{url}?signature={n}") for n in range(3)]
        first, signed_again, replaced = (image_fingerprint(source, info) for source in sources)
        server.shutdown()
    assert first == signed_again != replaced


def test_bad_scenes_may_be_repaired_before_resuming(truth, here):
    spoil_the_end(here / "scenes/0.tif")
    Path("scenes/1.tif").write_text("not yet downloaded")
    stop_after(12)
    for seed in range(2):
        write_scene(here / f"scenes/{seed}.tif", 300, seed)
    assert not detect(resume=True).skipped
    assert spots_in("found.csv") == truth


def test_unfinished_work_is_not_lost_by_mistake(truth):
    stop_after(5)
    with pytest.raises(OutputError, match=r"resume=True.*overwrite=True"):
        detect()
    with pytest.raises(skyspeck.SkyspeckError, match="not a model"):
        detect(model="absent", overwrite=True)
    assert listing() == ["found.csv.unfinished", "model", "scenes"]


def test_resume_starts_a_run_that_never_began_and_keeps_one_that_ended(truth):
    detect(resume=True)
    with pytest.raises(OutputError, match="no run of it is unfinished"):
        detect(resume=True)
    assert spots_in("found.csv") == truth
    assert listing() == ["found.csv", "model", "scenes"]


def test_an_old_output_stays_until_the_resumed_run_replaces_it(truth):
    Path("found.csv").write_text("old")
    stop_after(5, overwrite=True)
    assert Path("found.csv").read_text() == "old"
    Path(".skyspeck-killed").mkdir()
    Path(".skyspeck-killed/found.csv").write_text("image,cl")
    detect(resume=True)
    assert spots_in("found.csv") == truth
    assert listing() == ["found.csv", "model", "scenes"]


def test_an_output_that_cannot_be_replaced_costs_no_work(truth, monkeypatch):
    """As when a spreadsheet has it open on Windows."""

    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    Path("found.csv").write_text("old")
    with monkeypatch.context() as patch, pytest.raises(OutputError, match=r"found\.csv.*Permission denied"):
        patch.setattr(os, "replace", refuse)
        detect(overwrite=True)
    assert Path("found.csv").read_text() == "old"
    monkeypatch.setattr(OpenVinoRuntime, "run", None)
    detect(resume=True)
    assert spots_in("found.csv") == truth


@pytest.mark.parametrize("output", ["model/card.json/found.csv", "x" * 300 + ".csv"])
def test_an_output_that_cannot_be_made_is_refused_before_any_work(truth, monkeypatch, output):
    monkeypatch.setattr(OpenVinoRuntime, "run", None)
    with pytest.raises(OutputError, match="can't be written"):
        detect(output=output)


def test_two_runs_cannot_share_an_output(truth):
    other = Journal(Path("found.csv"))
    with pytest.raises(OutputError, match="another run"):
        detect(overwrite=True)
    assert other.path.exists()
    other.close(keep=False)


def test_a_strange_file_in_the_journals_place_is_left_alone(truth):
    Path("found.csv.unfinished").write_text("my notes " * 100)
    with pytest.raises(OutputError, match="not the record of a run"):
        detect(resume=True)
    assert Path("found.csv.unfinished").read_text() == "my notes " * 100


def test_a_thousand_scenes_with_three_bad_give_997_results(here, capsys, caplog):
    truth = {seed: write_scene(here / f"scenes/{seed:04}.tif", 70, seed) for seed in range(1000)}
    Path("scenes/0007.tif").write_bytes(b"")
    Path("scenes/0500.tif").write_text("<html>403 Forbidden</html>")
    spoil_the_end(here / "scenes/0999.tif")
    assert run(["detect", "scenes", "-o", "found.csv", "--model", "model", "--json"]) == 3
    result, bad = json.loads(capsys.readouterr().out), ["0007.tif", "0500.tif", "0999.tif"]
    assert (result["images"], [each["image"] for each in result["skipped"]]) == (997, bad)
    assert all(name in caplog.text for name in bad)
    assert spots_in("found.csv") == sorted(s for spots in truth.values() for s in spots if s[0] not in bad)
    assert listing() == ["found.csv", "model", "scenes"]


def test_memory_does_not_grow_with_the_objects(here):
    """There are enough objects to dwarf what is bounded: the writer's buffer and the tiles under way."""
    spots = [len(write_scene(here / f"scenes/{seed:02}.tif", 600, seed, spacing=4)) for seed in range(12)]
    files, peaks = sorted(Path("scenes").iterdir()), []
    detect(files[:1], "found.gpkg")  # This pays for imports.
    for count in (2, 12):
        tracemalloc.start()
        assert detect(files[:count], "found.gpkg", overwrite=True).objects == sum(spots[:count])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < sum(spots[2:]) * 64


def test_bad_images_alone_are_an_error_and_leave_nothing(truth, here):
    for path in Path("scenes").iterdir():
        spoil_the_end(path)
    with pytest.raises(ImageError, match=r"0\.tif can't be read"):
        detect("scenes/0.tif")
    assert listing() == ["model", "scenes"]
    with pytest.raises(ImageError, match="None of the 3 images"):
        detect()
    assert listing() == ["model", "scenes"]


def test_wildcards_and_non_ascii_paths(here):
    truth = [spot for n in range(2) for spot in write_scene(here / f"Zürich 港/лето-{n}.tif", 300, n)]
    write_scene(here / "Zürich 港/зима.tif", 300, 5)
    options = {"images": "Zürich 港/лето-*.tif", "output": "结果 #1?/çıktı 100%.csv"}
    stop_after(10, **options)
    detect(resume=True, **options)
    assert spots_in(options["output"]) == sorted(truth)
    with pytest.raises(ImageError, match="no images"):
        detect("Zürich 港/весна-*.tif")


def test_mixed_resolutions_make_two_notes_in_each_call(here, caplog):
    write_model(here / "fixed", gsd=0.5)
    for seed, gsd in enumerate([0.1, 0.2, 0.3, 0.7, 1, 1.5]):
        write_scene(here / f"scenes/{seed}.tif", 64, seed, gsd)
    for _ in range(2):
        caplog.clear()
        detect(model="fixed", overwrite=True)
        assert caplog.text.count("resampling") == 2


def test_one_scene_imports_nothing_that_only_options_need(truth):
    program = (
        "import sys, skyspeck; skyspeck.detect('scenes/0.tif', 'a.csv', model='model'); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    unwanted = (
        "ray",
        "urllib.request",
        "skyspeck.cluster.session",
        "skyspeck.datasets.dataset",
        "scipy",
        "pyogrio",
    )
    assert not set(loaded.stdout.split()) & set(unwanted)
