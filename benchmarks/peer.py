"""The peer, Ultralytics with SAHI. The benchmarks run this file in the peer's own virtual environment.

It prints one JSON object: the seconds from opening the images to having their objects, and their number.
Imports, loading the model and a warm-up are not timed.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", NNCF_CI="1", ORT_DISABLE_TELEMETRY="1")
os.environ["OPENCV_IO_MAX_IMAGE_PIXELS"] = str(2**40)
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision.ops import batched_nms
from ultralytics import YOLO

OVERLAP, MIN_SCORE = 64, 0.25
Image.MAX_IMAGE_PIXELS = None


def export_int8(weights: Path, images: list[Path], tile: int) -> Path:
    """Export the peer to OpenVINO INT8 by its own exporter, calibrated on tiles of the images."""
    exported = weights.with_name(f"{weights.stem}_{tile}_int8_openvino_model")
    if not exported.exists():
        model, folder = YOLO(weights), weights.parent / "images"
        scenes, rng = (
            [cv2.imread(str(path)) for path in images[:: len(images) // 48 + 1]],
            np.random.default_rng(0),
        )
        folder.mkdir(exist_ok=True)
        for number in range(48):
            pixels = scenes[number % len(scenes)]
            y, x = rng.integers(0, np.array(pixels.shape[:2]) - tile + 1)
            cv2.imwrite(str(folder / f"{number}.jpg"), pixels[y : y + tile, x : x + tile])
        data = weights.with_name("calibration.yaml")
        data.write_text(
            json.dumps({"train": str(folder), "val": str(folder), "names": list(model.names.values())})
        )
        Path(model.export(format="openvino", int8=True, data=str(data), imgsz=tile)).rename(exported)
    return exported


def with_sahi(model_path: Path, tile: int) -> Callable[[Any], int]:
    """Return a function that counts an image's objects by SAHI's sliced prediction."""
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=str(model_path), confidence_threshold=MIN_SCORE, device="cpu"
    )

    def detect(image: Any) -> int:
        result = get_sliced_prediction(image, model, slice_height=tile, slice_width=tile, verbose=0)
        return len(result.object_prediction_list)

    return detect


def with_plain_loop(model_path: Path, tile: int) -> Callable[[Any], int]:
    """Return a function that counts an image's objects by a loop over tiles and one NMS."""
    model = YOLO(model_path, task="detect")

    def starts(length: int) -> list[int]:
        return [*range(0, length - tile, tile - OVERLAP), max(0, length - tile)]

    def detect(image: Any) -> int:
        pixels = cv2.imread(image) if isinstance(image, str) else image
        parts = []
        for y in starts(pixels.shape[0]):
            for x in starts(pixels.shape[1]):
                part = pixels[y : y + tile, x : x + tile]
                rows = model.predict(part, imgsz=tile, conf=MIN_SCORE, verbose=False)[0].boxes.data
                parts.append(rows + torch.tensor([x, y, x, y, 0, 0]))
        rows = torch.cat(parts)
        return len(batched_nms(rows[:, :4], rows[:, 4], rows[:, 5], 0.5))

    return detect


def compile_without_bf16() -> None:
    """Have OpenVINO use float32, as it does on a CPU with only AVX2.

    Under a limit on the instruction set it still picks bfloat16 where the CPU has that, and finds no kernels.
    """
    import openvino

    class Float32Core(openvino.Core):
        def __init__(self) -> None:
            super().__init__()
            self.set_property("CPU", {"INFERENCE_PRECISION_HINT": "f32"})

    openvino.Core = Float32Core


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("weights", type=Path)
    parser.add_argument("images", type=Path, help="an image, or a folder of them")
    parser.add_argument("--setup", choices=["export", "sahi", "sahi-int8", "loop-int8"], required=True)
    parser.add_argument("--tile", type=int, default=640)
    arguments = parser.parse_args()
    weights, setup, tile = arguments.weights, arguments.setup, arguments.tile
    images = sorted(arguments.images.iterdir()) if arguments.images.is_dir() else [arguments.images]
    model = weights if setup == "sahi" else export_int8(weights, images, tile)
    if setup == "export":
        return
    if os.getenv("ONEDNN_MAX_CPU_ISA") == "AVX2":
        compile_without_bf16()
    detect = (with_plain_loop if setup == "loop-int8" else with_sahi)(model, tile)
    detect(np.zeros((tile, tile, 3), np.uint8))
    start = time.perf_counter()
    objects = sum(detect(str(image)) for image in images)
    print(json.dumps({"seconds": time.perf_counter() - start, "objects": objects}))


if __name__ == "__main__":
    main()
