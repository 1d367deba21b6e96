"""Cutting scenes into tasks for Ray, which schedules them and retries those whose worker dies."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from skyspeck.cluster import worker
from skyspeck.cluster.session import connected
from skyspeck.core.box_ops import Array
from skyspeck.core.errors import ImageError, SettingsError, SkyspeckError
from skyspeck.core.events import check_cancelled, note
from skyspeck.core.urls import is_url, plain_path
from skyspeck.detection.batch.pipeline import SceneBatch
from skyspeck.detection.detector import Detector
from skyspeck.detection.jobs import SCENE_ERRORS, Outcomes, SceneFailure, SceneJob, Searcher
from skyspeck.detection.planning import plan_at_found_scale, plan_scene, stated_scale
from skyspeck.models.store import CARD, FLOAT_ONNX, INT8_ONNX, WEIGHTS, onnx_file

_TILES_PER_TASK = 32
"""A few seconds of work, beside which opening the scene and Ray's own cost are small."""
_SEQUENTIAL_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
"""Each piece of such a file would decode all the rows above it, so it goes to one worker."""
_RETRIES = 5
_TASKS_PER_SLOT = 3
_RECOUNT_SECONDS = 5


@contextmanager
def on_cluster(
    address: str, batch: SceneBatch, model: Path, device: str, load: Callable[[Path, str], Detector]
) -> Iterator[Searcher]:
    """Connect to a Ray cluster, and yield a stand-in for `Detector.search` that runs a batch's jobs there.

    Each worker calls `load(model, device)` on its own copy of the model.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise SettingsError(
            f"--device {device} can't be used with --cluster. Give cpu, or cuda for its GPUs."
        )
    if any(source.data is not None for source in batch.sources):
        raise SettingsError("--cluster can't search images that are in memory. Give their paths or URLs.")
    device = "cuda" if device == "cuda" else "cpu"
    packed = worker.PackedModel(uuid.uuid4().hex, _model_files(model, device), device, load)
    with connected(address):
        yield _RaySearcher(packed, batch).search


def _model_files(model: Path, device: str) -> dict[str, Array]:
    """Read the files that a device needs, as arrays, which one machine's workers share without a copy."""
    exported = device == "cpu" and onnx_file(model)
    names = (CARD, INT8_ONNX, FLOAT_ONNX) if exported else (CARD, WEIGHTS)
    files = [model] if model.is_file() else [model / name for name in names]
    return {file.name: np.fromfile(file, np.uint8) for file in files if file.is_file()}


class _RaySearcher:
    """Keeps a few tasks waiting for each slot, a core or a GPU, so that memory does not grow with the run."""

    def __init__(self, model: worker.PackedModel, batch: SceneBatch) -> None:
        import ray

        self._ray: Any = ray
        self._card, self._model = batch.card, ray.put(model)
        # A worker's working folder is not ours.
        self._sources = [
            each if is_url(each.location) else replace(each, location=str(Path(each.location).absolute()))
            for each in batch.sources
        ]
        self._resource = "GPU" if model.device == "cuda" else "CPU"
        needs = {"num_cpus": 1, "num_gpus": int(self._resource == "GPU")}
        self._task = self._ray.remote(**needs, max_retries=_RETRIES, max_calls=0)(worker.search_piece)
        self._slots, self._counted_at = 0, -np.inf
        if not self._count_slots():
            note(f"The cluster has no {self._resource} yet. Waiting for a worker to join.")

    def search(self, jobs: Iterable[SceneJob], min_score: float | None) -> Outcomes:
        """Yield each tile's objects as its task ends. Every job must have its `info`."""
        waiting = iter(jobs)
        ready: deque[SceneJob] = deque()
        running: dict[Any, SceneJob] = {}
        while True:
            while len(running) < _TASKS_PER_SLOT * max(1, self._count_slots()):
                if ready:
                    job = ready.popleft()
                    source = self._sources[job.number]
                    running[self._task.remote(self._model, source, job.number, job.plan, min_score)] = job
                elif (fresh := next(waiting, None)) is None:
                    break
                else:
                    try:
                        ready.extend(self._pieces(fresh))
                    except SCENE_ERRORS as error:
                        yield SceneFailure(fresh, error)
            if not running:
                return
            check_cancelled()
            for task in self._ray.wait(list(running), timeout=_RECOUNT_SECONDS)[0]:
                job = running.pop(task)
                result = self._result(task, job)
                if not isinstance(result, list):
                    assert job.info is not None
                    plan = plan_at_found_scale(self._card, job.info, result, job.area)
                    ready.extend(self._pieces(job._replace(plan=plan)))
                    continue
                if any(isinstance(outcome, SceneFailure) for outcome in result):
                    ready = deque(other for other in ready if other.number != job.number)
                yield from result

    def _pieces(self, job: SceneJob) -> list[SceneJob]:
        """Cut a job into one for each task, or return it whole if a worker must first find its scale."""
        assert job.info is not None
        if (plan := job.plan) is None:
            if (scale := stated_scale(self._card, job.info)) is None:
                return [job]
            plan = plan_scene(self._card, job.info, scale, job.area)
        tiles = list(plan.tiles.items())
        sequential = plain_path(self._sources[job.number].location).suffix.lower() in _SEQUENTIAL_SUFFIXES
        size = len(tiles) if sequential else _TILES_PER_TASK
        return [
            job._replace(plan=plan._replace(tiles=dict(tiles[first : first + size])))
            for first in range(0, len(tiles), size)
        ]

    def _result(self, task: Any, job: SceneJob) -> worker.TaskResult:
        """Return a task's result, and pass on its notes. A fault of the cluster's ends the run."""
        errors, source = self._ray.exceptions, self._sources[job.number]
        try:
            result, notes = self._ray.get(task)
        except errors.WorkerCrashedError:
            message = f"{source.name} brought down its worker {_RETRIES + 1} times. Try it without --cluster."
            return [SceneFailure(job, ImageError(message))]
        except errors.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, worker.ImageUnreachableError) and not Path(source.location).exists():
                return [SceneFailure(job, ImageError(f"{source.location} no longer exists."))]
            if isinstance(cause, SkyspeckError):
                raise cause from None
            last_line = str(cause).strip().rpartition("\n")[2].rstrip(".")
            raise SettingsError(
                f"A worker failed on {source.name} ({type(cause).__name__}: {last_line}).\n"
                "Check that each machine has this version of skyspeck, and enough memory."
            ) from error
        for text, key in notes.items():
            note(text, key)  # Every worker gives its own copy, which the user needs once.
        return result

    def _count_slots(self) -> int:
        """Return the cluster's number of cores or GPUs, asking again every few seconds."""
        if time.monotonic() > self._counted_at + _RECOUNT_SECONDS:
            self._slots = int(self._ray.cluster_resources().get(self._resource, 0))
            self._counted_at = time.monotonic()
        return self._slots
