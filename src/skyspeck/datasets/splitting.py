"""Training and validation sides that share no ground."""

from dataclasses import replace

import numpy as np

from skyspeck.datasets import footprints, neighbours
from skyspeck.datasets.blocks import Blocks
from skyspeck.datasets.dataset import Dataset


def split_dataset(dataset: Dataset, share: float = 0.2, seed: int = 0) -> tuple[Dataset, Dataset]:
    infos = [s.info for s in dataset.scenes]
    groups = footprints.connected(len(infos), neighbours.links(infos))
    if len(groups) == 1:
        blocks = Blocks(dataset.scenes, [np.eye(2, 3)] * len(infos))
        train, val = blocks.sides(np.arange(len(blocks.members)) < max(1, share * len(blocks.members)))
    else:
        order = np.random.default_rng(seed).permutation(len(groups))
        held = {i for g in order[: max(1, round(share * len(groups)))] for i in groups[g]}
        train = [s for i, s in enumerate(dataset.scenes) if i not in held]
        val = [s for i, s in enumerate(dataset.scenes) if i in held]
    return replace(dataset, scenes=tuple(train)), replace(dataset, scenes=tuple(val))


def find_leaks(train: Dataset, val: Dataset) -> list[str]:
    infos = [s.info for s in (*train.scenes, *val.scenes)]
    n = len(train.scenes)
    return [
        f"{infos[i].name} and {infos[j].name} {why}."
        for i, j, why in neighbours.links(infos)
        if (i < n) != (j < n)
    ]
