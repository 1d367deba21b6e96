"""The files of a model, and finding them from what the user typed."""

import os
from pathlib import Path

from skyspeck.core.card import ModelCard
from skyspeck.core.errors import ModelError

CARD = "card.json"
WEIGHTS = "weights.safetensors"
FLOAT_ONNX = "model.onnx"
INT8_ONNX = "model.int8.onnx"
CHECKPOINT = "checkpoint.safetensors"

STARTER = "vehicles"
_BUNDLED = {STARTER: Path(__file__).parents[1] / "models" / STARTER}


def locate(model: str | os.PathLike[str]) -> Path:
    """A model's folder or ONNX file. A bundled model's name yields to a model of that name on disk."""
    path = Path(model)
    if (path / CARD).is_file() or (path.suffix.lower() == ".onnx" and path.is_file()):
        return path
    if isinstance(model, str) and model in _BUNDLED:
        return _BUNDLED[model]
    if (path / CHECKPOINT).is_file():
        raise ModelError(f"{path} is an unfinished run. Finish it with `skyspeck train --resume`.")
    cause = (
        f"has no {CARD}" if path.is_dir() else "is not an .onnx file" if path.exists() else "does not exist"
    )
    raise ModelError(
        f"{path} is not a model: it {cause}. "
        f"Give a folder written by `skyspeck train`, one of its .onnx files, or `{STARTER}`."
    )


def read_card(folder: Path) -> ModelCard:
    try:
        return ModelCard.from_json((folder / CARD).read_bytes(), folder / CARD)
    except OSError as error:
        raise ModelError(f"{folder / CARD} can't be read: {error.strerror}.") from error


def onnx_file(model: Path, int8: bool = True) -> Path | None:
    """The file to run on a CPU: the preferred one of the two if it is there, or else the other."""
    names = (INT8_ONNX, FLOAT_ONNX) if int8 else (FLOAT_ONNX, INT8_ONNX)
    return next((path for path in (model, *(model / name for name in names)) if path.is_file()), None)
