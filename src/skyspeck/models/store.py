"""Finding a model's files, and validating them as untrusted input."""

import os
import re
from pathlib import Path

from skyspeck.core.errors import ModelError
from skyspeck.models.card import ModelCard

CARD = "card.json"
WEIGHTS = "weights.safetensors"
FLOAT_ONNX = "model.onnx"
INT8_ONNX = "model.int8.onnx"
MODEL_FILES = (CARD, WEIGHTS, FLOAT_ONNX, INT8_ONNX)
CHECKPOINT = "checkpoint.safetensors"
REPORT = "report.html"
BEST = "best"
"""The folder, within a run's, of the model of an earlier step that validated better than the last."""

_BUNDLED = Path(__file__).with_name("bundled")

_MAX_CARD_BYTES = 16 << 20
_MAX_MODEL_BYTES = 2 << 30
_PIXEL_TYPES = re.compile(r"u?int(8|16|32|64)|float(32|64)")
# ONNX names another file under the key "location". In protobuf that is this text after its length, 8,
# which a writer may pad to any number of bytes. No card holds such bytes, since it is JSON in UTF-8.
_KEY = b"location"
_LENGTH_OF_KEY = re.compile(rb"(\x08|\x88\x80{0,2}\x00|\x88\x80{3}[\x80-\xff]{0,5}[\x00-\x7f])\Z")


def bundled_models() -> dict[str, Path]:
    """Return the folder of each model that comes with the package, by its name."""
    return {card.parent.name: card.parent for card in sorted(_BUNDLED.glob(f"*/{CARD}"))}


def locate_model(model: str | os.PathLike[str]) -> Path:
    """Return a model's folder or ONNX file. A model on disk wins over a bundled one of the same name."""
    path = Path(model)
    if (path / CARD).is_file():
        _refuse_outside_links(path)
        return path
    if path.suffix.lower() == ".onnx" and path.is_file():
        return _checked_onnx(path)
    bundled = bundled_models()
    if isinstance(model, str) and model in bundled:
        return bundled[model]
    if (path / CHECKPOINT).is_file():
        raise ModelError(f"{path} is an unfinished run. Finish it with `skyspeck train --resume`.")
    if (path / "model" / CARD).is_file():
        raise ModelError(f"{path} is not a model, but it holds one. Give {path / 'model'}.")
    cause = (
        f"has no {CARD}" if path.is_dir() else "is not an .onnx file" if path.exists() else "does not exist"
    )
    raise ModelError(
        f"{path} is not a model: it {cause}. "
        f"Give a folder written by `skyspeck train`, one of its .onnx files, or a bundled model: "
        f"{', '.join(bundled)}."
    )


def read_card(folder: Path) -> ModelCard:
    """Read and validate the card in a model's folder."""
    card = ModelCard.from_json(_read(folder / CARD, _MAX_CARD_BYTES), folder / CARD)
    return check_card(card, folder / CARD)


def check_card(card: ModelCard, source: object) -> ModelCard:
    """Refuse figures from which detection would plan an absurd amount of work or memory."""
    ranges = {
        "number of classes": (len(card.classes), 1, 10_000),
        "number of bands": (card.bands.count, 1, 512),
        "working_scale": (card.working_scale, 1 / 256, 16),
        "gsd": (card.gsd or 1, 1e-5, 1e5),
        "upscale": (card.upscale or 1, 1, 8),
        "object size": (max(card.sizes.smallest, card.sizes.median, card.sizes.largest), 0, 16_384),
    }
    for name, (value, low, high) in ranges.items():
        if not low <= value <= high:
            raise ModelError(f"{source} has {value} as its {name}, which must be {low:g} to {high:,g}.")
    if not _PIXEL_TYPES.fullmatch(card.bands.dtype):
        raise ModelError(f"{source} is for pixels of type {card.bands.dtype[:40]!r}, which no image has.")
    return card


def onnx_file(model: Path, int8: bool = True) -> Path | None:
    """Return the file to run on a CPU: the preferred one of the two if it is there, or else the other.

    `model` is what `locate_model` returned. A file with ONNX external data is refused.
    """
    if model.is_file():
        return model
    names = (INT8_ONNX, FLOAT_ONNX) if int8 else (FLOAT_ONNX, INT8_ONNX)
    return next((_checked_onnx(model / name) for name in names if (model / name).is_file()), None)


def _refuse_outside_links(folder: Path) -> None:
    """Refuse links out of a model's folder, by which an archive could have us read the user's own files."""
    home = os.path.realpath(folder)
    for path in (folder / name for name in MODEL_FILES):
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(home):
            raise ModelError(
                f"{path} is a link that leads out of the model's folder. "
                "If you trust it, copy the folder with its links followed, as `cp -rL` does."
            )


def _checked_onnx(path: Path) -> Path:
    """Return the path, after refusing a file that is not ONNX or that would make OpenVINO read others."""
    content = _read(path, _MAX_MODEL_BYTES)
    # OpenVINO tells formats by content, and its others read files beside them. ONNX starts with field 1.
    if not content.startswith(b"\x08"):
        raise ModelError(f"{path} is not a readable ONNX model. Copy it again.")
    at = content.find(_KEY)
    while at >= 0:
        if _LENGTH_OF_KEY.search(content, max(0, at - 10), at):
            raise ModelError(
                f"{path} keeps weights in other files (ONNX external data), which skyspeck never reads. "
                "Use a model written by `skyspeck train`."
            )
        at = content.find(_KEY, at + 1)
    return path


def _read(path: Path, limit: int) -> bytes:
    try:
        if (size := path.stat().st_size) > limit:
            raise ModelError(
                f"{path} is {size >> 20:,} MB, and the limit is {limit >> 20:,} MB. "
                "Use a model written by `skyspeck train`."
            )
        return path.read_bytes()
    except OSError as error:
        raise ModelError(f"{path} can't be read: {error.strerror}.") from error
