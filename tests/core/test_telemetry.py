import os
import shutil
import subprocess
import sys

import pytest
from label_files import geotiff


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_detection_connects_to_nothing_and_writes_only_its_cache(tmp_path):
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    watch = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,sendto,sendmsg,sendmmsg,execve",
        "-o",
        trace,
    ]
    detect = ["detect", geotiff(tmp_path / "a.tif"), "-o", tmp_path / "a.gpkg", "--device", "cpu"]
    # A bare environment, since some libraries keep quiet where they see the variables of a CI system.
    env = {"HOME": str(home), "PATH": os.environ["PATH"]}
    subprocess.run([*watch, sys.executable, "-m", "skyspeck", *detect], env=env, check=True)
    assert "execve" in trace.read_text()
    assert "AF_INET" not in trace.read_text()
    assert {path.parent for path in home.rglob("*") if path.is_file()} <= {home / ".cache" / "skyspeck"}
