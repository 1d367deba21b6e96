import json
import os
import random
import resource
import signal
from pathlib import Path

import pytest
from spots import spots_in, start, wait_until, write_model, write_scene

import skyspeck

DETECT = ["detect", "huge.tif", "-o", "found.csv", "--model", "model"]


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """The spots of one scene of 441 tiles."""
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "model")
    return sorted(write_scene(tmp_path / "huge.tif", 2300))


def logged():
    """The size of the journal's log, which grows by about 2 kB for a tile."""
    log = Path("found.csv.unfinished-wal")
    return log.stat().st_size if log.exists() else 0


def finish(truth):
    assert not Path("found.csv").exists()
    skyspeck.detect("huge.tif", "found.csv", model="model", resume=True)
    assert spots_in("found.csv") == truth
    assert sorted(path.name for path in Path().iterdir()) == ["found.csv", "huge.tif", "model"]


def test_killed_at_random_moments_and_resumed_gives_the_same_objects(truth, caplog):
    moments = random.Random(1)
    for _ in range(3):
        target = logged() + moments.randrange(60_000, 160_000)
        with start(*DETECT, "--resume") as process:
            wait_until(lambda target=target: logged() > target, process)
            process.kill()
    finish(truth)
    assert "Resuming" in caplog.text


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_cleanly(truth, number, status):
    with start(*DETECT, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
        wait_until(lambda: logged() > 200_000, process)
        process.send_signal(number)
        out, err = process.communicate()
    assert (process.returncode, out) == (status, "")
    assert "--resume" in err
    assert len(err.splitlines()) == 2
    finish(truth)


def test_progress_is_json_lines_on_stderr_with_no_repeats(truth):
    with start(*DETECT, "--progress", "--json") as process:
        out, err = process.communicate()
    lines = [json.loads(line) for line in err.splitlines()]
    assert [line["percent"] for line in lines if line["stage"] == "Detecting"] == [*range(101)]
    assert json.loads(out)["objects"] == len(truth)


def test_a_disk_with_no_room_is_a_plain_error(truth):
    with start(
        *DETECT, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300_000,) * 2)
    ) as process:
        _, err = process.communicate()
    assert process.returncode == 1
    assert "found.csv can't be written" in err
    assert len(err.splitlines()) == 2
    finish(truth)


@pytest.mark.parametrize("arguments", [["info", "model"], ["detect", "--help"]])
def test_a_closed_pipe_is_silent(truth, arguments):
    reader, writer = os.pipe()
    os.close(reader)
    with start(*arguments, stdout=writer) as process:
        os.close(writer)
        assert process.communicate()[1] == ""


def test_a_path_that_the_terminal_cannot_show_is_still_printed(truth):
    write_scene(Path("港.tif").absolute(), 100)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with start("detect", "港.tif", "-o", "港.gpkg", "--model", "model", env=environment) as process:
        out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    assert "Wrote" in out
