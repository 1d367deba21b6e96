"""Which images without a georeference show the same ground, judged from small pictures of them.

SIFT features (Lowe 2004) go into one index, which names a few likely partners for each picture. A
pair is accepted when enough features, spread over enough ground, agree on one shift, turn and scale.
"""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np

from skyspeck.core.errors import ImageError
from skyspeck.core.geometry import Array
from skyspeck.core.machine import cores
from skyspeck.core.notes import note
from skyspeck.datasets import neighbours
from skyspeck.datasets.dataset import LabelledScene
from skyspeck.datasets.findings import some
from skyspeck.datasets.footprints import connected
from skyspeck.datasets.neighbours import Link

# These bound the work, whatever the size of the set: the more pictures there are, the smaller each is.
_MOST_PICTURES = 1200
_MOST_SOURCE_PIXELS = 2_000_000_000
_PICTURE_PIXELS = 30_000_000
_LARGEST_SIDE = 320
_PIXELS_PER_FEATURE = 256
_SECOND_LOOKS = 400

_PARTNERS = 3
_LEAST_AGREEING = 12
# A logo or a caption that unrelated images share fills only a few cells of a 12 × 12 grid.
_GRID, _LEAST_CELLS = 12, 7
_PROBES = 8


class _Picture(NamedTuple):
    """Features of a reduced image. `shrink` takes the scene's x and y to the picture's."""

    points: Array
    descriptors: Array
    shrink: Array
    side: float
    digest: bytes | None


def picture_links(scenes: Sequence[LabelledScene], known: Sequence[Link]) -> list[Link]:
    """The links that pixels add to those `known` from names and headers."""
    runs = neighbours.doubtful_runs([scene.info for scene in scenes])
    chosen = _affordable(scenes, runs)
    if len(chosen) < 2:
        return []
    side = min(_LARGEST_SIDE, math.sqrt(_PICTURE_PIXELS / len(chosen)))
    with ThreadPoolExecutor(min(cores(), 8)) as pool:
        read = list(pool.map(lambda i: _picture(scenes[i], side), chosen))
    pictures = {i: picture for i, picture in zip(chosen, read, strict=True) if picture is not None}
    if unread := [scenes[i].info.name for i in chosen if i not in pictures]:
        note(f"Could not read {some(unread)}, so only names tell what they overlap.")
    if len(pictures) < 2:
        return []
    found = list(_copies(pictures))
    tried = {(link.first, link.second) for link in found}

    def compare(pairs: Sequence[tuple[int, int]]) -> None:
        for i, j in sorted({(min(pair), max(pair)) for pair in pairs} - tried):
            tried.add((i, j))
            if (matrix := _registration(pictures[i], pictures[j])) is not None:
                found.append(Link(i, j, "show the same ground", matrix))

    probes = [[pair for pair in _probes(run) if set(pair) <= pictures.keys()] for run in runs]
    compare([*_likely_pairs(pictures), *itertools.chain(*probes)])
    matched = {frozenset(link[:2]) for link in found}
    for run, pairs in zip(runs, probes, strict=True):
        if len(pairs) > 2 and sum(frozenset(pair) in matched for pair in pairs) > 2 / 3 * len(pairs):
            found += [Link(i, j, "are neighbouring frames") for i, j in itertools.pairwise(run)]
    groups = [[i for i in group if i in pictures] for group in connected(len(scenes), [*known, *found])]
    compare(_across_groups([group for group in groups if group]))
    return found


def _spaced(items: Sequence[int], count: int) -> list[int]:
    count = min(count, len(items))
    return [items[(2 * k + 1) * len(items) // (2 * count)] for k in range(count)]


def _probes(run: Sequence[int]) -> list[tuple[int, int]]:
    """A few pairs of successive images, which tell whether a numbered run is a film."""
    return [(run[k], run[k + 1]) for k in _spaced(range(len(run) - 1), _PROBES)]


def _affordable(scenes: Sequence[LabelledScene], runs: Sequence[Sequence[int]]) -> list[int]:
    """All the plain images or, in a large set, those most worth a look."""
    plain = {i: scene.info for i, scene in enumerate(scenes) if scene.info.georeference is None}
    keys = {i: (PurePosixPath(info.name).stem, info.width, info.height) for i, info in plain.items()}
    uses = Counter(keys.values())
    namesakes = sorted((i for i in plain if uses[keys[i]] > 1), key=keys.__getitem__)[: _MOST_PICTURES // 2]
    probed = [i for run in sorted(runs, key=len, reverse=True) for pair in _probes(run) for i in pair]
    wanted = list(dict.fromkeys([*namesakes, *probed, *_spaced(list(plain), _MOST_PICTURES)]))[
        :_MOST_PICTURES
    ]
    spent = np.cumsum([plain[i].width * plain[i].height for i in wanted])
    chosen = sorted(wanted[: np.searchsorted(spent, _MOST_SOURCE_PIXELS, side="right")])
    if len(chosen) < len(plain) > 1:
        note(f"Compared the pixels of {len(chosen):,} of {len(plain):,} images in seeking overlaps.")
    return chosen


def _picture(scene: LabelledScene, side: float) -> _Picture | None:
    import cv2

    info = scene.info
    scale = min(1.0, side / math.sqrt(info.width * info.height))
    size = max(1, round(info.width * scale)), max(1, round(info.height * scale))
    try:
        with scene.open() as source:
            grey = np.nan_to_num(source.read(size=size).pixels[..., :3].astype(np.float32)).mean(axis=2)
    except ImageError:
        return None
    low, high = np.percentile(grey, [0.5, 99.5])
    pixels = (np.clip((grey - low) / max(high - low, 1e-12), 0, 1) * 255).astype(np.uint8)
    keypoints, descriptors = cv2.SIFT.create(int(side**2 / _PIXELS_PER_FEATURE)).detectAndCompute(
        pixels, None
    )
    if descriptors is None:
        descriptors = np.empty((0, 128), np.float32)
    # Square roots turn Euclidean distance into Hellinger's, which suits histograms.
    descriptors = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return _Picture(
        points=np.array([point.pt for point in keypoints], np.float32).reshape(-1, 2) + 0.5,
        descriptors=descriptors,
        shrink=np.divide(size, (info.width, info.height)),
        side=math.sqrt(size[0] * size[1]),
        digest=hashlib.sha256(repr(size).encode() + grey.tobytes()).digest() if np.ptp(grey) else None,
    )


def _copies(pictures: dict[int, _Picture]) -> Iterator[Link]:
    firsts: dict[bytes, int] = {}
    for i, picture in pictures.items():
        if picture.digest is not None and (first := firsts.setdefault(picture.digest, i)) != i:
            matrix = np.eye(2, 3) * (picture.shrink / pictures[first].shrink)[:, None]
            yield Link(first, i, neighbours.SAME_IMAGE, matrix)


def _likely_pairs(pictures: dict[int, _Picture]) -> list[tuple[int, int]]:
    """For each picture, the few that hold most of its features' nearest neighbours."""
    import cv2

    descriptors = np.concatenate([picture.descriptors for picture in pictures.values()])
    if len(descriptors) < 2 * _LEAST_AGREEING:
        return []
    sizes = [len(picture.points) for picture in pictures.values()]
    owners, names = np.repeat(np.arange(len(sizes)), sizes), list(pictures)
    cv2.setRNGSeed(0)  # The index's trees are random.
    index = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 2})
    nearest, _ = index.knnSearch(descriptors, 4, params={"checks": 32})
    votes = np.zeros((len(sizes), len(sizes)), np.int32)
    np.add.at(votes, (owners[:, None], owners[nearest.astype(np.intp)]), 1)
    votes = votes + votes.T
    np.fill_diagonal(votes, 0)
    best = np.argsort(-votes, axis=1, kind="stable")[:, :_PARTNERS]
    return [
        (names[i], names[j]) for i, row in enumerate(best) for j in row if votes[i, j] >= _LEAST_AGREEING / 2
    ]


def _across_groups(groups: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Pairs from different groups, if groups are few: in the index, a film's own frames hide another's."""
    meetings = len(groups) * (len(groups) - 1) // 2
    each = math.isqrt(_SECOND_LOOKS // max(meetings, 1))
    samples = [_spaced(group, each) for group in groups] if each else []
    return [pair for a, b in itertools.combinations(samples, 2) for pair in itertools.product(a, b)]


def _registration(first: _Picture, second: _Picture) -> Array | None:
    """The 2×3 matrix from the second scene's pixels to the first's, if they show the same ground."""
    import cv2

    if min(len(first.points), len(second.points)) < _LEAST_AGREEING:
        return None
    likeness = first.descriptors @ second.descriptors.T
    partners = likeness.argmax(axis=1)
    mutual = likeness.argmax(axis=0)[partners] == np.arange(len(partners))
    if mutual.sum() < _LEAST_AGREEING:
        return None
    here, there = first.points[mutual], second.points[partners[mutual]]
    matrix, inliers = cv2.estimateAffinePartial2D(there, here, ransacReprojThreshold=3)
    if matrix is None or not 0.25 < math.hypot(*matrix[0, :2]) < 4:
        return None
    agreeing = here[inliers[:, 0] > 0]
    # SIFT reports one spot several times, once for each strong direction.
    spots, cells = (len(np.unique(agreeing // step, axis=0)) for step in (4, first.side / _GRID))
    if spots < _LEAST_AGREEING or cells < _LEAST_CELLS:
        return None
    return matrix * np.append(second.shrink, 1) / first.shrink[:, None]
