"""ONNX models on CPUs, with one inference stream for each core."""

import locale
import os
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache as once
from pathlib import Path

import numpy as np
import openvino

from skyspeck.core.card import ONNX_KEY, ModelCard
from skyspeck.core.errors import ModelError
from skyspeck.core.geometry import Array
from skyspeck.core.machine import cores
from skyspeck.core.model_folder import check_card

Shape = tuple[int, ...]
Requests = queue.SimpleQueue[openvino.InferRequest]
"""The idle streams of one compiled model."""

_SECONDS_TO_EARN = 1.0
"""Once tiles of one shape have taken this long, compiling for them would have paid."""
_MOST_SHAPES = 4


class OpenVinoRuntime:
    """Runs one ONNX file.

    A model compiled for one shape of tile gives the same answers 1.4 to 2.4 times as fast as one that takes
    any. The `usual` shape has its own from the start, and others get one if they keep coming.

    Args:
        cache: Keep the compiled model in the user's cache folder, which makes start-up quicker.
    """

    def __init__(self, path: Path, cache: bool = True, usual: Shape | None = None) -> None:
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
        self._core, self._cache = _core(), _cache_setting() if cache else {}
        self._content = path.read_bytes()  # The file may be gone or replaced before a later compilation.
        self._only: list[str] | None = None
        self._shaped: dict[Shape, Requests] = {}
        self._spent: dict[Shape, float] = {}
        # OpenVINO sets and restores the process's locale around its cache, which two threads can leave wrong.
        before = locale.setlocale(locale.LC_ALL)
        try:
            with ThreadPoolExecutor(1) as spare_core:
                if self.streams > 1:
                    spare_core.submit(self.prepare)
                self._any_size = self._requests(path, self._cache)
        finally:
            locale.setlocale(locale.LC_ALL, before)

    def prepare(self) -> None:
        """Compile for the usual shape, if that is still to do."""
        with self._lock:
            if self._usual and self._usual not in self._shaped:
                self._shaped[self._usual] = self._requests(self._model(self._usual), self._cache)

    def only(self, *outputs: str) -> None:
        """From now on, leave out whatever these outputs don't need."""
        self._only, self._usual, self._shaped = [*outputs], None, {}
        self._any_size = self._requests(self._model(None), self._cache)

    def run(self, tile: Array, min_score: float) -> dict[str, Array]:
        if tile.shape == self._usual and tile.shape not in self._shaped:
            self.prepare()
        idle = self._shaped.get(tile.shape, self._any_size)
        request, started = idle.get(), time.perf_counter()
        try:
            inputs = {"pixels": tile[None], "min_score": np.array(min_score, dtype=np.float32)}
            outputs = request.infer(inputs, share_inputs=tile.flags.writeable)
        finally:
            idle.put(request)
        if idle is self._any_size:
            self._charge(tile.shape, time.perf_counter() - started)
        return dict(zip(self._names, outputs.to_tuple(), strict=True))

    def _charge(self, shape: Shape, seconds: float) -> None:
        """One thread compiles while the others go on. These models stay out of the cache, to bound it."""
        self._spent[shape] = self._spent.get(shape, 0) + seconds
        if self._spent[shape] < _SECONDS_TO_EARN or not self._lock.acquire(blocking=False):
            return
        try:
            if shape not in self._shaped:
                for oldest in [each for each in self._shaped if each != self._usual][: 1 - _MOST_SHAPES]:
                    del self._shaped[oldest]
                self._shaped[shape] = self._requests(self._model(shape), {})
            self._spent[shape] = 0
        finally:
            self._lock.release()

    def _model(self, shape: Shape | None) -> openvino.Model:
        model = self._core.read_model(self._content)
        if self._only:
            model = openvino.Model([model.output(name) for name in self._only], model.get_parameters())
        if shape:
            model.reshape({"pixels": [1, *shape]})
        return model

    def _requests(self, model: openvino.Model | Path, cache: dict[str, str]) -> Requests:
        try:
            compiled = self._core.compile_model(model, "CPU", self._settings | cache)
        except RuntimeError as error:
            raise _unreadable(self._path) from error
        self._names = self._only or [output.any_name for output in compiled.outputs]
        requests = Requests()
        for _ in range(self.streams):
            requests.put(compiled.create_infer_request())
        return requests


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
