"""Running ONNX models on CPUs with OpenVINO, with one inference stream for each core."""

import ctypes
import hashlib
import os
import queue
import re
import threading
import time
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import openvino

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import ModelError
from skyspeck.core.threads import cores
from skyspeck.detection.openvino_cache import read_cached, write_cached
from skyspeck.models.card import ONNX_KEY, ModelCard
from skyspeck.models.store import INT8_ONNX, check_card

Shape = tuple[int, ...]

_COMPILE_AFTER_SECONDS = 0.5
"""Once tiles of one shape have taken this long, compiling for them would have paid."""
_MAX_SHAPES = 4
_SETTINGS = {
    "ENABLE_CPU_PINNING": False,
    # OpenVINO would otherwise decode boxes in half precision where it can, which is pixels out.
    "INFERENCE_PRECISION_HINT": "f32",
    "SNIPPETS_MODE": "DISABLE",
}
_ISA_LIMITS = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
"""These variables choose other kernels, though OpenVINO reports the same CPU."""
_SOURCE_LOCATION = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:")

# One for the life of the process. Each Core gives its thread a stack for signal handlers, and restores the
# previous one when it is freed. After two are freed out of order, the next Ctrl-C is a segmentation fault.
_core = openvino.Core()
# The first such call fills a C++ static and releases the GIL meanwhile. Two threads in it would deadlock.
openvino.Type.u8.to_dtype()
_forked = False
_runtimes: "weakref.WeakSet[OpenVinoRuntime]" = weakref.WeakSet()


class _RequestPool:
    """The inference requests for one tile shape, or for any if `shape` is None."""

    def __init__(self, shape: Shape | None, cache: bool) -> None:
        self.shape, self.cache, self.size = shape, cache, 0
        self.idle: queue.SimpleQueue[openvino.InferRequest] = queue.SimpleQueue()
        self.lock = threading.Lock()


class OpenVinoRuntime:
    """Runs one ONNX file. It can be shared by threads, inherited through a fork, and pickled.

    A model compiled for one shape of tile gives the same answers 1.4 to 2.4 times as fast as one that takes
    any. The `usual` shape has its own from the start, and others get one if they keep coming.

    Args:
        cache: Keep the compiled model in the user's cache folder, which makes start-up quicker.
        usual: The (H, W, bands) of a full tile.
    """

    def __init__(self, path: Path, cache: bool = True, usual: Shape | None = None) -> None:
        # The bytes are kept, since the file may be gone or replaced before a later compilation.
        self.__setstate__((path, path.read_bytes(), cache, usual, None))
        with ThreadPoolExecutor(1) as spare_core:
            if self.streams > 1:
                spare_core.submit(self.prepare)
            self._grow(self._dynamic_pool)

    def __getstate__(self) -> tuple[Any, ...]:
        return self._path, self._content, self._cache, self._usual, self._only

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._path, self._content, self._cache, self._usual, self._only = state
        self.streams, self._digest = cores(), hashlib.sha256(self._content).hexdigest()
        self._reset()
        _runtimes.add(self)

    def _reset(self) -> None:
        """Drop the compiled models. Each is made again when a tile needs it."""
        self._dynamic_pool = _RequestPool(None, self._cache)
        self._static_pools = {self._usual: _RequestPool(self._usual, self._cache)} if self._usual else {}
        self._seconds: dict[Shape, float] = {}
        self._lock = threading.Lock()

    @property
    def int8(self) -> bool:
        """Whether this is a model folder's quantised file."""
        return self._path.name == INT8_ONNX

    def prepare(self) -> None:
        """Compile for the usual shape, if that is still to do."""
        if self._usual:
            self._grow(self._static_pools[self._usual])

    def only(self, *outputs: str) -> None:
        """Compute only these outputs from now on."""
        self._only, self._usual = outputs, None
        self._reset()

    def run(self, tile: Array, min_score: float) -> dict[str, Array]:
        """Run the network on one (H, W, bands) tile, as `Runtime.run` describes."""
        pool = self._static_pools.get(tile.shape, self._dynamic_pool)
        self._grow(pool)
        request, started = pool.idle.get(), time.perf_counter()
        try:
            # OpenVINO would copy a read-only tile into the array that this request last shared.
            pixels = np.require(tile, requirements="W")[None]
            inputs = {"pixels": pixels, "min_score": np.array(min_score, dtype=np.float32)}
            with _reported(self._path, "run"):
                outputs = request.infer(inputs, share_inputs=True)
        finally:
            pool.idle.put(request)
        if pool is self._dynamic_pool:
            self._record_time(tile.shape, time.perf_counter() - started)
        return dict(zip(self._names, outputs.to_tuple(), strict=True))

    def _record_time(self, shape: Shape, seconds: float) -> None:
        """Add to the time spent on a tile shape, and compile a model for that shape once it would pay.

        One thread compiles while the others go on. These models stay out of the disk cache, to bound it.
        """
        self._seconds[shape] = self._seconds.get(shape, 0) + seconds
        if self._seconds[shape] < _COMPILE_AFTER_SECONDS or not self._lock.acquire(blocking=False):
            return
        try:
            if shape not in self._static_pools:
                for oldest in [each for each in self._static_pools if each != self._usual][: 1 - _MAX_SHAPES]:
                    del self._static_pools[oldest]
                self._grow(pool := _RequestPool(shape, cache=False))
                self._static_pools[shape] = pool
            self._seconds[shape] = 0
        finally:
            self._lock.release()

    def _grow(self, pool: _RequestPool) -> None:
        """Add requests to a pool that has none idle, up to one for each stream.

        One compiled model serves every stream, on OpenVINO's threads. A forked child has lost those, and
        OpenVINO would wait for them. There each request has its own model, which runs in the calling thread.
        """
        with pool.lock:
            if pool.size == self.streams or not pool.idle.empty():
                return
            streams, count = (0, 1) if _forked else (self.streams, self.streams)
            with _reported(self._path, "compile"):
                compiled = self._compile(pool, {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": count})
                self._names = self._only or [output.any_name for output in compiled.outputs]
                requests = [compiled.create_infer_request() for _ in range(count)]
            pool.size += count
            for request in requests:
                pool.idle.put(request)

    def _compile(self, pool: _RequestPool, threads: dict[str, int]) -> openvino.CompiledModel:
        """Load the compiled model for a pool from the cache, or compile it and store it there."""
        cpu = [_core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        cpu += filter(None, map(os.getenv, _ISA_LIMITS))
        identity = self._digest, pool.shape, self._only, _SETTINGS, cpu, openvino.get_version()
        key, settings = hashlib.sha256(repr(identity).encode()).hexdigest()[:32], _SETTINGS | threads
        if pool.cache and (blob := read_cached(key)):
            with suppress(RuntimeError):  # An entry that OpenVINO refuses is replaced too.
                return _core.import_model(blob, "CPU", settings)
        model = _core.read_model(self._content)
        if self._only:
            model = openvino.Model([model.output(name) for name in self._only], model.get_parameters())
        if pool.shape:
            model.reshape({"pixels": [1, *pool.shape]})
        compiled = _core.compile_model(model, "CPU", settings)
        if pool.cache:
            write_cached(key, compiled.export_model().getvalue())
        return compiled


def read_onnx_card(path: Path) -> ModelCard:
    """Read and validate the model card that an ONNX file holds in its metadata."""
    with _reported(path, "read"):
        model = _core.read_model(path.read_bytes())
    if not model.has_rt_info(["framework", ONNX_KEY]):
        raise ModelError(f"{path} has no skyspeck card inside. Use a model written by `skyspeck train`.")
    return check_card(ModelCard.from_json(model.get_rt_info(["framework", ONNX_KEY]).astype(str), path), path)


@contextmanager
def _reported(path: Path, action: str) -> Iterator[None]:
    """Turn an error of OpenVINO's into a `ModelError` that gives its cause."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        cause = " ".join(_SOURCE_LOCATION.sub("", str(error)).split()).rstrip(".") or "out of memory"
        if "protobuf message" in cause:
            raise ModelError(
                f"{path} is not a readable ONNX model. It may be truncated: copy it again."
            ) from error
        remedy = "Use a model written by `skyspeck train`. If this is one, upgrade skyspeck and openvino."
        if isinstance(error, MemoryError) or re.search("(?i)alloc|memory|temporarily unavailable", cause):
            remedy = "Free some memory, or use fewer threads by setting SKYSPECK_CORES."
        cause = cause if len(cause) < 400 else f"{cause[:150]} … {cause[-250:]}"
        raise ModelError(f"OpenVINO can't {action} {path}: {cause}.\n{remedy}") from error


def _after_fork() -> None:
    """Make a forked child compile its own models."""
    global _forked
    _forked = True
    # Never free what OpenVINO made in the parent, even at exit: it would wait for the parent's threads.
    inherited = _core, [vars(runtime).copy() for runtime in _runtimes]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
    for runtime in _runtimes:
        runtime._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
