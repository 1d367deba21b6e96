"""Crops, stacked into tensors."""

from collections.abc import Sequence

import numpy as np
import torch

from skyspeck.networks.task import Batch
from skyspeck.sampling.crop import Crop


def collate(crops: Sequence[Crop], with_sharp: bool) -> Batch:
    most = max(1, *(len(crop.objects) for crop in crops))
    boxes = np.tile(np.array([0, 0, 1, 1, 0], dtype=np.float32), (len(crops), most, 1))
    classes, ignored = np.full((len(crops), most), -1), np.zeros((len(crops), most), dtype=bool)
    for row, objects in enumerate(crop.objects for crop in crops):
        boxes[row, : len(objects)] = objects.boxes
        classes[row, : len(objects)] = objects.classes
        ignored[row, : len(objects)] = objects.difficult
    pixels, labelled = np.stack([crop.pixels for crop in crops]), np.stack([crop.labelled for crop in crops])
    sharp = [crop.sharp for crop in crops if with_sharp and crop.sharp is not None]
    columns = [pixels, boxes, classes, ignored, labelled, *([np.stack(sharp)] if sharp else [])]
    return Batch(*(torch.from_numpy(column) for column in columns))
