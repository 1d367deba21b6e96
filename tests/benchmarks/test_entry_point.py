import contextlib
import runpy
from pathlib import Path

import pytest
from processes import run_python
from released.interface import STORED

from benchmarks import ROOT, commands, write_results
from benchmarks.__main__ import NAMES, main, summary
from skyspeck.models import bundled_models


def test_the_help_lists_every_benchmark():
    listed = run_python("-m", "benchmarks", "--help", cwd=ROOT).stdout.split()
    files = (ROOT / "benchmarks").glob("*.py")
    runnable = {path.stem for path in files if "\ndef run(options" in path.read_text(encoding="utf-8")}
    assert runnable == set(NAMES) <= set(listed)


@pytest.mark.parametrize("name", NAMES)
def test_a_benchmark_imports_and_prints_its_help(name, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([name, "--help"])
    assert summary(name) in capsys.readouterr().out


@pytest.mark.parametrize("name", [*bundled_models(), "base"])
def test_the_script_that_rebuilds_a_model_imports(name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    assert "main" in runpy.run_path(str(ROOT / f"tools/train_{name}.py"))


@pytest.mark.parametrize(
    ("arguments", "last_row"),
    [
        (["formats", "csv", "gpkg", "--objects=20", "--scenes=2"], "gpkg"),
        (["scoring", "--scenes=2", "--detections=100"], "skyspeck"),
        (["errors", STORED / "val.csv", "--images", STORED / "towns", "--model", STORED / "model"], "Larger"),
        (
            [
                "surveys",
                STORED / "val.csv",
                "--images",
                STORED / "towns",
                "--model",
                STORED / "model",
                "--draws=3",
            ],
            "All",
        ),
        (["commands", ".csv", "--images=1", "--objects=4"], "`detect`'s .csv"),
    ],
)
def test_a_quick_benchmark_prints_its_table(arguments, last_row, capsys):
    assert main([*map(str, arguments)]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith(f"| {last_row} | ")


@pytest.mark.parametrize("output", write_results.OUTPUTS)
def test_stored_results_are_written(output, tmp_path):
    with contextlib.chdir(commands.make_data(tmp_path, images=1, objects=4)):
        write_results.write(output)
        assert any(Path("out").iterdir())
