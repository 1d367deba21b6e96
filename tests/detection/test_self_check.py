import shutil

import numpy as np
import pytest
from synthetic import draw_scene

import skyspeck
from skyspeck.core.errors import ModelError
from skyspeck.detection import openvino_runtime

FAULTS = {
    "silence": lambda found: {key: value[:0] for key, value in found.items()},
    "misplaced": lambda found: found | {"boxes": found["boxes"] + [20, 0, 0, 0, 0]},
    "not a number": lambda found: found | {"scores": found["scores"] * np.nan},
}


def break_runtimes(monkeypatch, fault, broken):
    class Faulty(openvino_runtime.OpenVinoRuntime):
        def __init__(self, path, integers, **options):
            super().__init__(path, integers=integers, **options)
            self.spoil = FAULTS[fault] if broken(integers and "int8" in path.name) else dict

        def run(self, tile, min_score):
            return self.spoil(super().run(tile, min_score))

    monkeypatch.setattr(openvino_runtime, "OpenVinoRuntime", Faulty)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("alone", [False, True])
def test_nonsense_from_int8_falls_back_to_float(trained, monkeypatch, caplog, tmp_path, fault, alone):
    model = shutil.copy(trained.folder / "model.int8.onnx", tmp_path) if alone else trained.folder
    break_runtimes(monkeypatch, fault, lambda int8: int8)
    pixels, rows = draw_scene(240, 240, seed=50)
    assert len(skyspeck.load(model, "cpu").detect(pixels)) == pytest.approx(len(rows), abs=1)
    assert "run in float on the CPU" in caplog.text


def test_a_model_that_is_wrong_everywhere_is_refused(trained, monkeypatch):
    break_runtimes(monkeypatch, "misplaced", lambda int8: True)
    with pytest.raises(ModelError, match="answer stored in its card"):
        skyspeck.load(trained.folder, "cpu")


def test_a_sound_model_passes_in_silence(trained, caplog):
    assert skyspeck.load(trained.folder, "cpu").card.check.best
    assert not caplog.text
