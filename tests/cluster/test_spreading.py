import ipaddress
import json
import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from processes import run_python
from raster_files import write_raster
from ray_nodes import busy_workers, head_and_two_workers, kill_while_busy
from spots import spoil_the_end, spots_in, start, wait_until, write_model, write_scene

import skyspeck
from skyspeck.core.errors import SettingsError
from skyspeck.imagery.open import open_scene

ON_A_CLUSTER = """
import os, subprocess, sys
from ray_nodes import _ENVIRONMENT, head_and_two_workers

with head_and_two_workers() as cluster:
    # The command gets the token alone, as a user's would.
    env = {name: value for name, value in os.environ.items() if name not in _ENVIRONMENT}
    done = subprocess.run([sys.executable, "-m", "skyspeck", *sys.argv[1:], cluster.address], env=env)
sys.exit(done.returncode)
"""
WITHOUT_RAY = """
import sys
sys.modules["ray"] = None
from skyspeck.cli.main import main
main()
"""


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_head_and_two_workers_give_the_same_file_though_one_is_killed(tmp_path):
    write_model(tmp_path / "model")
    truth = write_scene(tmp_path / "scenes/huge.tif", 2400)
    for seed in range(1, 12):
        truth += write_scene(tmp_path / f"scenes/small-{seed}.tif", 200, seed)
    write_scene(tmp_path / "scenes/bad.tif", 900, 20)
    spoil_the_end(tmp_path / "scenes/bad.tif")
    skyspeck.detect("scenes", "alone.csv", model="model")

    with head_and_two_workers() as cluster:
        doomed, spared = cluster.worker_nodes
        options = ["--model", "model", "--cluster", cluster.address, "--json"]
        with start("detect", "scenes", "-o", "spread.csv", *options) as process:
            wait_until(lambda: busy_workers(spared), process)
            shutil.rmtree("model")  # Workers that start from now on can have it only from Ray.
            wait_until(lambda: kill_while_busy(doomed, whole_node=True), process)
            out, err = process.communicate(timeout=300)

    assert process.returncode == 3, err
    assert [bad["image"] for bad in json.loads(out)["skipped"]] == ["bad.tif"]
    assert Path("spread.csv").read_bytes() == Path("alone.csv").read_bytes()
    assert spots_in("spread.csv") == sorted(truth)
    assert "Traceback" not in err
    assert len(err.splitlines()) < 15


def test_a_cluster_finds_scales_gives_notes_once_and_stays_on_loopback(tmp_path):
    write_model(tmp_path / "model", finds_scale=True)
    for seed in range(3):
        write_scene(tmp_path / f"scenes/{seed}.tif", 100 if seed else 120, seed)  # Two share a search.
        with open_scene(f"scenes/{seed}.tif") as scene:
            write_raster(tmp_path / f"scenes/{seed}.png", scene.read().pixels[..., :1], driver="PNG")
    assert skyspeck.detect("scenes", "alone.csv", model="model").objects

    calls = "trace=bind,connect,sendto,sendmmsg"
    tracing = ["strace", "-f", "--seccomp-bpf", "-e", calls, "-o", "trace"] if shutil.which("strace") else []
    command = ["-c", ON_A_CLUSTER, "detect", "scenes", "-o", "spread.csv", "--model=model", "--cluster"]
    folders = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parents[1])]))
    options = {"env": os.environ | {"PYTHONPATH": folders}, "capture_output": True, "text": True}
    done = subprocess.run([*tracing, sys.executable, *command], timeout=300, **options)
    assert done.returncode == 0, done.stderr
    assert Path("spread.csv").read_bytes() == Path("alone.csv").read_bytes()
    assert done.stderr.count("has one band") == done.stderr.count("states no resolution") == 1
    if not tracing:
        pytest.skip("without strace, the addresses can't be checked")
    trace = Path("trace").read_text()
    hosts = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace)
    assert hosts
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts), set(hosts)
    assert "htons(53)" not in trace


def test_a_local_cluster_is_this_process_and_needs_no_ray(tmp_path):
    write_model(tmp_path / "model")
    truth = write_scene(tmp_path / "scene.tif", 300)
    done = run_python(
        "-c", WITHOUT_RAY, "detect", "scene.tif", "-o", "a.csv", "--model=model", "--cluster=local"
    )
    assert done.returncode == 0, done.stderr
    assert spots_in("a.csv") == sorted(truth)


def test_no_variable_makes_ray_start_a_head(tmp_path, monkeypatch):
    write_model(tmp_path / "model")
    write_scene(tmp_path / "scene.tif", 100)
    monkeypatch.setitem(sys.modules, "ray", ray := Mock(__spec__=Mock(), is_initialized=lambda: False))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    with pytest.raises(SettingsError, match="no address"):
        skyspeck.detect("scene.tif", "found.csv", model="model", cluster="auto")
    ray.init.assert_not_called()


def test_a_wrong_address_is_refused_at_once(tmp_path):
    write_model(tmp_path / "model")
    write_scene(tmp_path / "scene.tif", 100)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        for address, words in [
            ("lokal", "no address"),
            (f"127.0.0.1:{deaf.getsockname()[1]}", "No Ray head"),
        ]:
            with pytest.raises(SettingsError, match=words):
                skyspeck.detect("scene.tif", "found.csv", model="model", cluster=address)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "scene.tif"]
