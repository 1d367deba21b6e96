"""ONNX models on CPUs, with one inference stream for each core."""

import locale
import os
import queue
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache as once
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from skyspeck.core.card import ONNX_KEY, ModelCard
from skyspeck.core.errors import ModelError
from skyspeck.core.geometry import Array
from skyspeck.core.machine import cores
from skyspeck.core.model_folder import check_card

Requests = queue.SimpleQueue[openvino.InferRequest]
"""The idle streams of one compiled model."""


class OpenVinoRuntime:
    """Runs one ONNX file.

    Args:
        cache: Keep the compiled model in the user's cache folder, which makes start-up quicker.
        usual: Tiles of this shape get a model compiled for them alone, which is a fifth quicker or more.
            That is done on a spare core at once, or else for the first such tile.
    """

    def __init__(self, path: Path, cache: bool = True, usual: tuple[int, ...] | None = None) -> None:
        self.streams = cores()
        self._path, self._usual, self._lock = path, usual, threading.Lock()
        self._settings = {
            "NUM_STREAMS": self.streams,
            "INFERENCE_NUM_THREADS": self.streams,
            "ENABLE_CPU_PINNING": False,
            # OpenVINO would otherwise decode boxes in half precision where it can, which is pixels out.
            "INFERENCE_PRECISION_HINT": "f32",
            "SNIPPETS_MODE": "DISABLE",
        }
        self._core, self._cache = _core(), cache
        self._content = path.read_bytes()  # The file may be gone or replaced before the second compilation.
        self._usual_size: Requests | None = None
        # OpenVINO sets and restores the process's locale around its cache, which two threads can leave wrong.
        before = locale.setlocale(locale.LC_ALL)
        try:
            with ThreadPoolExecutor(1) as spare_core:
                if usual and self.streams > 1:
                    spare_core.submit(self.prepare)
                self._any_size = self._requests(None)
        finally:
            locale.setlocale(locale.LC_ALL, before)

    def _requests(self, shape: tuple[int, ...] | None) -> Requests:
        cache = _cache_setting() if self._cache else {}
        try:
            model: Any = self._path
            if shape:
                model = self._core.read_model(self._content)
                model.reshape({"pixels": [1, *shape]})
            compiled = self._core.compile_model(model, "CPU", self._settings | cache)
        except RuntimeError as error:
            raise _unreadable(self._path) from error
        self._names = [output.any_name for output in compiled.outputs]
        requests = Requests()
        for _ in range(self.streams):
            requests.put(compiled.create_infer_request())
        return requests

    def prepare(self) -> Requests:
        """The streams for tiles of the usual shape."""
        with self._lock:
            self._usual_size = self._usual_size or self._requests(self._usual)
            return self._usual_size

    def run(self, tile: Array, min_score: float) -> dict[str, Array]:
        idle = self.prepare() if tile.shape == self._usual else self._any_size
        request = idle.get()
        try:
            inputs = {"pixels": tile[None], "min_score": np.array(min_score, dtype=np.float32)}
            outputs = request.infer(inputs, share_inputs=tile.flags.writeable)
            return dict(zip(self._names, outputs.to_tuple(), strict=True))
        finally:
            idle.put(request)


def read_onnx_card(path: Path) -> ModelCard:
    try:
        model = _core().read_model(path)
    except RuntimeError as error:
        raise _unreadable(path) from error
    if not model.has_rt_info(["framework", ONNX_KEY]):
        raise ModelError(f"{path} has no skyspeck card inside. Use a model written by `skyspeck train`.")
    return check_card(ModelCard.from_json(model.get_rt_info(["framework", ONNX_KEY]).astype(str), path), path)


@once
def _core() -> openvino.Core:
    """One for the life of the process.

    Each gives its thread a stack for signal handlers, and puts back the previous one when it goes. Two that
    go out of order leave a freed stack in place, and the next Ctrl-C is a segmentation fault.
    """
    return openvino.Core()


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
