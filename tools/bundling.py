"""What the bundled models' scripts share: making scenes, and putting a run into the package."""

import argparse
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects
from skyspeck.datasets.dataset import LabelledScene
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.scene import ArrayScene
from skyspeck.models import store
from skyspeck.training.export.onnx import embed_card

BUNDLED = Path(store.__file__).with_name("bundled")


def add_run_arguments(parser: argparse.ArgumentParser, name: str, steps: int) -> None:
    """Add the options that the scripts of all bundled models have."""
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--work", type=Path, default=Path("runs", name), help="where to keep the whole run")


def read_pixels(scene: LabelledScene, bands: int | None = None) -> Array:
    """Return a scene's (H, W, bands) pixels: all of its bands, or the first few."""
    with scene.open() as opened:
        return np.ascontiguousarray(opened.read().pixels[..., :bands])


def as_scene(name: str, pixels: Array, objects: Objects) -> LabelledScene:
    """Return (H, W, bands) pixels and their objects as a scene of a dataset."""
    info = SceneInfo(name, pixels.shape[1], pixels.shape[0], bands=pixels.shape[2])
    return LabelledScene(info, objects, partial(ArrayScene, pixels, info))


def in_half_precision(weights: dict[str, Array]) -> bytes:
    """Return a safetensors file of the weights, with all but the vectors in half precision."""
    return save(
        {key: value.astype(np.float16) if value.ndim > 1 else value for key, value in weights.items()}
    )


def bundle(run: Path, name: str, credits: tuple[str, ...], **about: Any) -> None:
    """Replace the bundled model `name` with a run's last step.

    `credits` go before the run's own, which are the base model's. `about` holds other fields of the card.
    """
    card, folder = store.read_card(run), BUNDLED / name
    scores = {key: value for key, value in card.scores.items() if not key.startswith("best_")}
    training = {key: value for key, value in card.training.items() if key not in ("best_step", "seconds")}
    card = card.replace(credits=(*credits, *card.credits), scores=scores, training=training).replace(**about)
    folder.mkdir(exist_ok=True)
    for file in (store.FLOAT_ONNX, store.INT8_ONNX):
        (folder / file).unlink(missing_ok=True)
        if (run / file).exists():  # A run has no INT8 model if that lost accuracy.
            embed_card(shutil.copyfile(run / file, folder / file), card)
    (folder / store.WEIGHTS).write_bytes(in_half_precision(load_file(run / store.WEIGHTS)))
    (folder / store.CARD).write_text(card.to_json(), encoding="utf-8")
