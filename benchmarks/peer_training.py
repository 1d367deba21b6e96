"""Two epochs of the peer's training, in its own virtual environment. Prints the seconds of an epoch."""

import json
import sys
import time

from ultralytics import YOLO

EPOCHS = 2


def main() -> None:
    """Validation and setting up are left out."""
    model, marks = YOLO("yolo26n.yaml"), []
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: marks.append(time.perf_counter()))
    model.train(data=sys.argv[1], epochs=EPOCHS, imgsz=640, device="cpu", val=False, plots=False, amp=False)
    print(json.dumps({"seconds": (sum(marks[1::2]) - sum(marks[::2])) / EPOCHS}))


if __name__ == "__main__":
    main()
