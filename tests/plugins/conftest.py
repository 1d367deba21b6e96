"""A headless QGIS with a profile of its own, into which the zip that `make qgis` builds is unpacked."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@dataclass
class Qgis:
    program: Path
    env: dict

    def start(self, *arguments, env=None):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
        command = ["stdbuf", "-oL", self.program, *arguments]  # Its log then arrives as in a terminal.
        return subprocess.Popen(command, env=self.env | (env or {}), **pipes)

    def algorithm(self, name, env=None, **parameters):
        pairs = [
            f"{key}={each}"
            for key, value in parameters.items()
            for each in (value if isinstance(value, list) else [value])
        ]
        return self.start("run", f"skyspeck:{name}", "--", *pairs, env=env)


@pytest.fixture(scope="session")
def qgis(tmp_path_factory):
    """The first QGIS on PATH. Debian 12's launcher adds an option that `qgis_process.bin` doesn't know."""
    if not (launcher := shutil.which("qgis_process")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("qgis_process is not on PATH")
    program, home = Path(shutil.which(f"{launcher}.bin") or launcher), tmp_path_factory.mktemp("qgis")
    subprocess.run(["make", "-s", "qgis", f"DIST={home}", f"PYTHON={sys.executable}"], cwd=ROOT, check=True)
    plugins = home / "profiles/default/python/plugins"
    shutil.unpack_archive(home / "skyspeck_qgis.zip", plugins)
    (home / ".local/bin").mkdir(parents=True)
    (home / ".local/bin/skyspeck").symlink_to(Path(sys.executable).with_name("skyspeck"))

    # As on Windows and macOS, QGIS's variables would break another Python.
    prefix = program.resolve().parents[1]
    (home / "skyspeck.py").write_text("raise SystemExit('imported from the PYTHONPATH of QGIS')")
    paths = [home, plugins, prefix / "share/qgis/python", prefix / "share/qgis/python/plugins"]
    env = {
        "PATH": f"{program.parent}:{os.defpath}",
        "PYTHONHOME": str(prefix),
        "PYTHONPATH": os.pathsep.join(map(str, paths)),
        "PROJ_DATA": str(prefix / "share/proj"),
        "QGIS_PREFIX_PATH": str(prefix),
        "QT_QPA_PLATFORM": "offscreen",
        "GDAL_PAM_ENABLED": "NO",  # QGIS would save statistics beside each raster that it opens.
        "LANG": "C.UTF-8",
        "OMP_NUM_THREADS": "1",
        **dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR", "QGIS_CUSTOM_CONFIG_PATH"), str(home)),
    }
    result = Qgis(program, env)
    with result.start("plugins", "enable", "skyspeck_qgis") as process:
        printed = process.communicate(timeout=300)
    assert process.returncode == 0, printed
    return result
