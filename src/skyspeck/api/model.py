"""`load`, and the loaded model that it returns."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

from skyspeck import api, datasets, detection, imagery, models, networks
from skyspeck.api.calls import public
from skyspeck.api.extras import has_torch, require_torch
from skyspeck.api.keywords import ImageArg, ImageKeywords, PathArg
from skyspeck.core.errors import ImageError, ModelError
from skyspeck.core.events import check_cancelled, current_events
from skyspeck.core.options import ImageOptions
from skyspeck.core.urls import is_url, plain_path


@dataclass(frozen=True)
class Model:
    """What `skyspeck.load` returns. It can be shared by threads, inherited through a fork, and pickled.

    It stands for its path too, so it can be passed wherever a model's path is taken.
    """

    card: "models.ModelCard"
    detector: "detection.Detector"
    path: Path | None = None

    def __repr__(self) -> str:
        return f"<Model: {self.card.arch}, finding {', '.join(self.card.classes)}>"

    def __fspath__(self) -> str:
        if self.path is None:
            raise ModelError(f"{self!r} has no files. Use a model from `skyspeck.load`.")
        return str(self.path)

    @property
    def device(self) -> str:
        """Where it runs: cpu, cuda, cuda:N or mps."""
        return str(getattr(self.detector.runtime, "device", "cpu"))

    @public
    def detect(
        self,
        image: ImageArg | Sequence[ImageArg],
        *,
        min_score: float | None = None,
        allow_coarse: bool = False,
        **keywords: Unpack[ImageKeywords],
    ) -> Any:
        """Find the objects in one image and return a `Found`, or in a list of images and return a list.

        Each image is searched on its own, and a bad one is an error. `skyspeck.detect` skips bad images,
        and counts an object once where scenes overlap.

        Args:
            image: A path, a URL, an open rasterio dataset, a PIL image or a (height, width, bands) RGB
                array, or a list of them.
            min_score: The lowest score to keep. By default each class has the model's own threshold.
        """
        options = ImageOptions(**keywords).or_bands(self.card.band_numbers)
        images = image if isinstance(image, list | tuple) else [image]
        sources = [_image_source(each, options) for each in images]
        on_progress = current_events().on_progress

        def on_tile(scenes_done: float) -> None:
            if on_progress:
                on_progress("Detecting", scenes_done / len(sources))
            check_cancelled()

        detector = (_for_any_gsd(self) if allow_coarse else self).detector
        results = detector.detect_each(_jobs(sources, options.aoi), min_score, on_tile)
        found = [
            api.Found(objects, scene, source, self.card, aoi=options.aoi, model=self.path)
            for source, (scene, objects) in zip(sources, detection.number_objects(results), strict=True)
        ]
        return found if images is image else found[0]


@public
def load(model: PathArg = "vehicles", device: str = "auto", *, allow_coarse: bool = False) -> Model:
    """Open a model for detection.

    Args:
        model: A folder written by `train`, one of its .onnx files, or a bundled model's name. A `Model`
            is returned as it is, unless `device` names another than its own.
        device: auto (a GPU if torch can run on one, else the CPU), cpu, cuda, cuda:N or mps.
    """
    loaded = open_model(model, device, int8=True)
    return _for_any_gsd(loaded) if allow_coarse else loaded


def open_model(model: PathArg, device: str, int8: bool) -> Model:
    """Do the work of `load`. Without `int8`, a folder's float model is taken in place of its INT8 one."""
    if isinstance(model, Model):
        same_device = device.lower().removesuffix(":0") in ("auto", model.device.removesuffix(":0"))
        if same_device and (int8 or not getattr(model.detector.runtime, "int8", False)):
            return model
    path = models.locate_model(model)
    if device == "auto":  # Importing torch takes seconds, so it is asked only where there may be a GPU.
        device = str(networks.choose_device("auto")) if detection.may_use_gpu(path) and has_torch() else "cpu"
    detector = detection.load_detector(path, device, int8, _torch_runtime)
    return Model(detector.card, detector, path.absolute())


def model_checksum(model: Model) -> str:
    """Return a checksum of a model's card and network file, or of its card alone if its files are gone."""
    file = model.path and (models.onnx_file(model.path) or model.path / models.WEIGHTS)
    network = file.read_bytes() if file and file.is_file() else b""
    return detection.checksum([model.card.for_any_gsd().to_json().encode(), network])


def _for_any_gsd(model: Model) -> Model:
    card = model.card.for_any_gsd()
    return replace(model, card=card, detector=replace(model.detector, card=card))


def _torch_runtime(path: Path, card: "models.ModelCard", device: str) -> "models.Runtime":
    """Load a model's weights in torch, which `detection` may not import."""
    require_torch(f"--device {device}" if models.onnx_file(path) else f"{path} has no ONNX file, so it")
    chosen = networks.choose_device(device)
    if not path.is_dir():
        raise ModelError(f"{path} runs on CPUs only. For --device {device}, give the model's whole folder.")
    return networks.TorchRuntime(networks.load_network(path, card), chosen)


def _image_source(image: Any, options: ImageOptions) -> "imagery.ImageSource":
    """Return the source of exactly one image: a folder or a wildcard is not expanded."""
    if not isinstance(image, str | os.PathLike) or imagery.is_stac(os.fspath(image)):
        return imagery.find_images([image], options)[0]
    location, bands = os.fspath(image), tuple(options.bands) if options.bands else None
    wildcard = any(mark in location for mark in "*?[") and not is_url(location)
    if os.path.isdir(location) or (wildcard and not os.path.exists(location)):  # noqa: PTH110, PTH112
        raise ImageError(
            f"{location} is not one image. For a folder or a wildcard, "
            "call skyspeck.detect(images, model=model)."
        )
    return imagery.ImageSource(plain_path(location).name, location, bands, options.gsd)


def _jobs(sources: "Sequence[imagery.ImageSource]", aoi: Any) -> "list[detection.SceneJob]":
    """Return a job for each image, with the area of interest in its pixels."""
    if aoi is None:
        return [detection.SceneJob(source.open) for source in sources]
    areas, infos = datasets.read_areas(aoi), []
    for source in sources:
        with source.open() as scene:
            infos.append(scene.info)
    areas.require_overlap(infos)
    return [detection.SceneJob(each.open, areas.on(info)) for each, info in zip(sources, infos, strict=True)]
