"""The tasks that a cluster's workers run."""

import socket
import tempfile
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import SettingsError
from skyspeck.core.events import Events, call_scope
from skyspeck.core.threads import limit_cores
from skyspeck.core.urls import is_url
from skyspeck.detection.detector import Detector
from skyspeck.detection.jobs import SCENE_ERRORS, SceneFailure, SceneJob, TileResult
from skyspeck.detection.planning import TilePlan
from skyspeck.imagery.scene import Scene
from skyspeck.imagery.source import ImageSource
from skyspeck.models.store import CARD


class PackedModel(NamedTuple):
    """A model's files as arrays of bytes, for workers that share no disk with it.

    Attributes:
        key: Identifies the run, so that a worker loads the model once for all its tasks.
        load: Takes the path of the unpacked files, and the device.
    """

    key: str
    files: dict[str, Array]
    device: str
    load: Callable[[Path, str], Detector]


class ImageUnreachableError(SettingsError):
    """A worker can't see an image. That is the cluster's fault, unless the image is gone."""


TaskResult = list[TileResult | SceneFailure] | float | None
"""The outcomes of some tiles, or what `Detector.find_scale` returned."""

_detectors: dict[str, Detector] = {}


def search_piece(
    model: PackedModel, source: ImageSource, number: int, plan: TilePlan | None, min_score: float | None
) -> tuple[TaskResult, dict[str, str]]:
    """Search the tiles in `plan` of the scene `number`, or find its scale if it has no plan yet.

    Returns:
        The result, and each note given meanwhile with its key. A note that has none is its own key.
    """
    if not (is_url(source.location) or Path(source.location).exists()):
        raise ImageUnreachableError(
            f"{source.location} can't be seen from the worker {socket.gethostname()}. "
            "Mount the images at one path on every machine, or give URLs."
        )
    job = SceneJob(partial(_open, model.key, source), plan=plan, number=number)
    # Ray grants a task one core, but the process can see them all.
    with Events(on_note=lambda _: None) as events, call_scope(), limit_cores(1):
        detector = _detector(model)
        result = list(detector.search([job], min_score)) if plan else _find_scale(detector, job)
    return result, {text: events.note_keys.get(text, text) for text in events.notes}


def _find_scale(detector: Detector, job: SceneJob) -> TaskResult:
    try:
        with job.open() as scene:
            return detector.find_scale(scene)
    except SCENE_ERRORS as error:
        return [SceneFailure(job, error)]


@lru_cache(maxsize=1)
def _open(run: str, source: ImageSource) -> Scene:
    """Open a scene, or return the last task's. That reopens itself, and its value range is measured once."""
    return source.open()


def _detector(model: PackedModel) -> Detector:
    """Load the model from a temporary folder, unless this worker has it already."""
    if model.key not in _detectors:
        _detectors.clear()
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, data in model.files.items():
                data.tofile(Path(folder, name))
            path = Path(folder) if CARD in model.files else Path(folder, *model.files)
            _detectors[model.key] = model.load(path, model.device)
    return _detectors[model.key]
