"""The convolutions of an ONNX model in INT8. Decoding, attention and dense heads stay in float."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from skyspeck.core.geometry import Array


class _Tiles(CalibrationDataReader):
    def __init__(self, tiles: Iterable[Array]) -> None:
        self._inputs = ({"pixels": tile[None], "min_score": np.array(0.5, np.float32)} for tile in tiles)

    def get_next(self) -> dict[str, Array] | None:
        return next(self._inputs, None)


def quantise(source: Path, target: Path, tiles: Iterable[Array], float_modules: Sequence[str]) -> None:
    """Calibrate on `tiles`, which are training crops."""
    prefixes = tuple(f"{name}." for name in float_modules)
    nodes = [node for node in onnx.load(source).graph.node if node.op_type == "Conv"]
    with _quiet_root_logger():
        quantize_static(
            source,
            target,
            _Tiles(tiles),
            op_types_to_quantize=["Conv"],
            nodes_to_exclude=[node.name for node in nodes if node.input[1].startswith(prefixes)],
            per_channel=True,
            reduce_range=True,  # x86 CPUs without VNNI saturate on full-range weights.
            activation_type=QuantType.QUInt8,
            extra_options={
                # The next convolution quantises its own input, and the last one's output stays exact.
                "OpTypesToExcludeOutputQuantization": ["Conv"],
                "QuantizeBias": False,
            },
        )


@contextmanager
def _quiet_root_logger() -> Iterator[None]:
    """The quantiser gives advice on the root logger, which would also configure it for the whole program."""
    root, handler = logging.getLogger(), logging.NullHandler()
    root.addHandler(handler)
    try:
        yield
    finally:
        root.removeHandler(handler)
