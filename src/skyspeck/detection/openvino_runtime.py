"""ONNX models on CPUs, with one inference stream for each core."""

import os
import queue
from contextlib import suppress
from pathlib import Path

import numpy as np
import openvino

from skyspeck.core.card import ONNX_KEY, ModelCard
from skyspeck.core.errors import ModelError
from skyspeck.core.geometry import Array
from skyspeck.core.machine import cores
from skyspeck.core.model_folder import check_card


class OpenVinoRuntime:
    """Runs one ONNX file.

    Args:
        cache: Keep the compiled model in the user's cache folder, which makes start-up quicker.
        integers: If false, an INT8 model is run in float arithmetic.
    """

    def __init__(self, path: Path, cache: bool = True, integers: bool = True) -> None:
        self.streams = cores()
        settings = {
            "NUM_STREAMS": self.streams,
            "INFERENCE_NUM_THREADS": self.streams,
            "ENABLE_CPU_PINNING": False,
            # OpenVINO would otherwise decode boxes in half precision where it can, which is pixels out.
            "INFERENCE_PRECISION_HINT": "f32",
            "SNIPPETS_MODE": "DISABLE",
            **(_cache_setting() if cache and integers else {}),
            **({} if integers else {"LP_TRANSFORMS_MODE": False}),
        }
        try:
            compiled = openvino.Core().compile_model(path, "CPU", settings)
        except RuntimeError as error:
            raise _unreadable(path) from error
        self._names = [output.any_name for output in compiled.outputs]
        self._idle: queue.SimpleQueue[openvino.InferRequest] = queue.SimpleQueue()
        for _ in range(self.streams):
            self._idle.put(compiled.create_infer_request())

    def run(self, tile: Array, min_score: float) -> dict[str, Array]:
        request = self._idle.get()
        try:
            inputs = {"pixels": tile[None], "min_score": np.array(min_score, dtype=np.float32)}
            outputs = request.infer(inputs, share_inputs=tile.flags.writeable)
            return dict(zip(self._names, outputs.to_tuple(), strict=True))
        finally:
            self._idle.put(request)


def read_onnx_card(path: Path) -> ModelCard:
    try:
        model = openvino.Core().read_model(path)
    except RuntimeError as error:
        raise _unreadable(path) from error
    if not model.has_rt_info(["framework", ONNX_KEY]):
        raise ModelError(f"{path} has no skyspeck card inside. Use a model written by `skyspeck train`.")
    return check_card(ModelCard.from_json(model.get_rt_info(["framework", ONNX_KEY]).astype(str), path), path)


def _unreadable(path: Path) -> ModelError:
    return ModelError(f"{path} is not a readable ONNX model. It may be truncated: copy it again.")


def _cache_setting() -> dict[str, str]:
    with suppress(OSError, RuntimeError):  # No home, or a read-only one, only costs time.
        caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = Path(os.environ.get("SKYSPECK_CACHE") or caches / "skyspeck")
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            return {"CACHE_DIR": str(folder)}
    return {}
