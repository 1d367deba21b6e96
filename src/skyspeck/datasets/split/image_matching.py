"""Linking images that have no georeference by their pixels: copies, and overlapping views.

Copies are found by their thumbnails, under all eight flips and quarter turns. For other overlaps, SIFT
features (Lowe 2004) go into one index, which proposes a few candidates for each image. A pair is accepted
when RANSAC finds enough inliers, spread widely enough, for one similarity transform, mirrored or not.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

import cv2
import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import ImageError
from skyspeck.core.events import note
from skyspeck.core.grouping import connected_components, group_by_key
from skyspeck.core.text import first_few
from skyspeck.core.threads import ContextPool, cores, thread_map
from skyspeck.datasets.dataset import LabelledScene
from skyspeck.datasets.split import filename_groups
from skyspeck.datasets.split.links import Link
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.scene import Scene

# These bound the work, whatever the size of the set: the more images there are, the smaller each is.
_MAX_IMAGES = 1200
_MAX_SOURCE_PIXELS = 2_000_000_000
_MAX_TOTAL_PIXELS = 30_000_000
_MAX_SIZE = 320
_PIXELS_PER_FEATURE = 256
_MAX_FEATURES = 2000
_MAX_PAIRS_ACROSS_GROUPS = 400

_CANDIDATES_PER_IMAGE = 3
_MIN_INLIERS = 12
# A logo or a caption that unrelated images share fills only a few cells of a 12 × 12 grid.
_GRID, _MIN_CELLS = 12, 7
_VIDEO_PROBES = 8
_MIRRORED_ORDER = np.arange(128).reshape(4, 4, 8)[::-1][..., -np.arange(8)].ravel()

_THUMBNAIL_SIZE = 24
# How far two copies' thumbnails may differ in any cell, as a fraction of their range. It allows for JPEG.
_COPY_TOLERANCE = 0.04
# The eight flips and quarter turns of a square, as whether to transpose it and its steps along y and x.
_SYMMETRIES = list(itertools.product((False, True), (1, -1), (1, -1)))


class _Features(NamedTuple):
    """The SIFT features and the thumbnail of a downscaled image.

    Attributes:
        points: (N, 2) keypoints in the downscaled image's pixels.
        descriptors: (N, 128) RootSIFT descriptors.
        scale: (2,) the factors from the scene's x and y to those pixels.
        size: The square root of the downscaled image's area.
    """

    points: Array
    descriptors: Array
    scale: Array
    size: float
    thumbnail: Array


def pixel_links(scenes: Sequence[LabelledScene], known: Sequence[Link]) -> list[Link]:
    """Return the links that pixels add to those `known` from names and headers."""
    plain = {i: scene for i, scene in enumerate(scenes) if scene.info.georeference is None}
    sample = _sample(plain)
    size = min(_MAX_SIZE, math.sqrt(_MAX_TOTAL_PIXELS / max(len(sample), 1)))
    suspects = sorted(_with_matching_labels(plain) - set(sample))
    runs = filename_groups.numbered_runs({i: scene.info for i, scene in plain.items()})
    with ContextPool(_threads()) as pool:
        read = zip(sample, pool.map(lambda i: _read_features(scenes[i], size), sample), strict=True)
        features = {i: each for i, each in read if each}
        extra = zip(suspects, pool.map(lambda i: _read_thumbnail(scenes[i], size), suspects), strict=True)
        thumbnails = {i: each.thumbnail for i, each in features.items()} | dict(extra)
        videos = pool.map(
            lambda run: _video_links(run, lambda i: features.get(i) or _read_features(scenes[i], size)),
            [run for run, are_frames in runs if not are_frames and len(run) > 1],
        )
        links = [*_copy_links(thumbnails, scenes), *itertools.chain(*videos)]
    if unread := [scenes[i].info.name for i in sample if i not in features]:
        note(f"Could not read {first_few(unread)}, so only names tell what they overlap.")
    if len(features) < 2:
        return links
    tried = {(link.first, link.second) for link in links if link.matrix is not None}
    candidates = _candidate_pairs(features) - tried
    links += _overlap_links(candidates, features)
    groups = [[i for i in g if i in features] for g in connected_components(len(scenes), [*known, *links])]
    across = _pairs_across([group for group in groups if group]) - tried - candidates
    return [*links, *_overlap_links(across, features)]


def _overlap_links(pairs: set[tuple[int, int]], features: dict[int, _Features]) -> Iterator[Link]:
    """Link those of `pairs` that can be registered, mirrored or not."""

    def link(pair: tuple[int, int]) -> Link | None:
        for mirrored in (False, True):
            if (matrix := _register(features[pair[0]], features[pair[1]], mirrored)) is not None:
                return Link(*pair, "show the same place" + ", mirrored" * mirrored, matrix)
        return None

    return filter(None, thread_map(link, sorted(pairs), _threads()))


def _threads() -> int:
    return min(cores(), 8)


def _evenly_spaced(items: Sequence[int], count: int) -> list[int]:
    count = min(count, len(items))
    return [items[(2 * k + 1) * len(items) // (2 * count)] for k in range(count)]


def _video_links(run: Sequence[int], features_of: Callable[[int], _Features | None]) -> list[Link]:
    """Link a numbered run as a video if over two thirds of a few pairs of successive images overlap."""
    probes = [(run[k], run[k + 1]) for k in _evenly_spaced(range(len(run) - 1), _VIDEO_PROBES)]
    links, misses = [], 0
    for i, j in probes:
        first, second = features_of(i), features_of(j)
        if not first or not second or _symmetry(first.thumbnail, second.thumbnail) is not None:
            continue  # A copy numbered after its original is no sign of a video.
        if (matrix := _register(first, second, False)) is not None:
            links.append(Link(i, j, "show the same place", matrix))
        elif (misses := misses + 1) >= len(probes) / 3:
            break
    is_video = len(links) > max(2, 2 * misses)
    return links + [Link(i, j, "are neighbouring frames") for i, j in itertools.pairwise(run) if is_video]


def _with_matching_labels(plain: dict[int, LabelledScene]) -> set[int]:
    """Return the images that may be copies: their size and their labels' classes and sizes are another's."""

    def key(scene: LabelledScene) -> tuple[object, ...]:
        sizes = np.sort(scene.objects.boxes[:, 2:4] + 0.1, axis=1).round().tolist()  # 0.1 avoids ties at x.5
        objects = sorted(zip(scene.objects.class_names.tolist(), map(tuple, sizes), strict=True))
        return *sorted((scene.info.width, scene.info.height)), hash(tuple(objects))

    groups = group_by_key((key(scene), i) for i, scene in plain.items() if len(scene.objects))
    return {i for group in groups if len(group) > 1 for i in group}


def _sample(scenes: dict[int, LabelledScene]) -> list[int]:
    """Return all the images or, in a large set, those that share a name and an even sample of the rest."""
    plain = {i: scene.info for i, scene in scenes.items()}
    keys = {i: (PurePosixPath(info.name).stem, info.width, info.height) for i, info in plain.items()}
    uses = Counter(keys.values())
    namesakes = sorted((i for i in plain if uses[keys[i]] > 1), key=keys.__getitem__)[: _MAX_IMAGES // 2]
    wanted = list(dict.fromkeys([*namesakes, *_evenly_spaced(list(plain), _MAX_IMAGES)]))[:_MAX_IMAGES]
    pixels = np.cumsum([plain[i].width * plain[i].height for i in wanted])
    chosen = sorted(wanted[: np.searchsorted(pixels, _MAX_SOURCE_PIXELS, side="right")])
    if len(chosen) < len(plain):
        note(f"Compared the pixels of {len(chosen):,} of {len(plain):,} images to look for overlaps.")
    return chosen


def register_scenes(first: Scene, second: Scene, size: float) -> Array | None:
    """Estimate the 2×3 matrix from the second scene's pixels to the first's, on copies about `size` wide."""
    one, other = (_features(_grey(scene, size), scene.info, _MAX_FEATURES) for scene in (first, second))
    return _register(one, other, mirrored=False)


def _grey(scene: Scene, size: float) -> Array:
    """Read brightness (height, width), downscaled to about `size` squared pixels."""
    info = scene.info
    scale = min(1.0, size / math.sqrt(info.width * info.height))
    shape = max(1, round(info.width * scale)), max(1, round(info.height * scale))
    return np.nan_to_num(scene.read(size=shape).pixels[..., :3].astype(np.float32)).mean(axis=2)


def _read_grey(scene: LabelledScene, size: float) -> Array | None:
    try:
        with scene.open() as source:
            return _grey(source, size)
    except ImageError:
        return None


def _read_thumbnail(scene: LabelledScene, size: float) -> Array | None:
    return None if (grey := _read_grey(scene, size)) is None else _thumbnail(grey)


def _thumbnail(grey: Array) -> Array:
    return cv2.resize(grey, (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)


def _read_features(scene: LabelledScene, size: float) -> _Features | None:
    if (grey := _read_grey(scene, size)) is None:
        return None
    return _features(grey, scene.info, int(size**2 / _PIXELS_PER_FEATURE))


def _features(grey: Array, info: SceneInfo, count: int) -> _Features:
    low, high = np.percentile(grey, [0.5, 99.5])
    pixels = (np.clip((grey - low) / max(high - low, 1e-12), 0, 1) * 255).astype(np.uint8)
    sift = cv2.SIFT.create(count)
    keypoints, descriptors = sift.detectAndCompute(pixels, None)
    if descriptors is None:
        descriptors = np.empty((0, 128), np.float32)
    # Square roots turn Euclidean distance into Hellinger's, which suits histograms.
    descriptors = np.sqrt(descriptors / np.maximum(descriptors.sum(axis=1, keepdims=True), 1))
    return _Features(
        points=np.array([point.pt for point in keypoints], np.float32).reshape(-1, 2) + 0.5,
        descriptors=descriptors,
        scale=np.divide(grey.shape[::-1], (info.width, info.height)),
        size=math.sqrt(grey.size),
        thumbnail=_thumbnail(grey),
    )


def _variants(thumbnail: Array) -> Array:
    """Return a thumbnail under each of `_SYMMETRIES`, as (8, size, size)."""
    return np.stack([(thumbnail.T if swap else thumbnail)[::dy, ::dx] for swap, dy, dx in _SYMMETRIES])


def _symmetry(first: Array, second: Array) -> int | None:
    """Return the index of the flip or turn in `_SYMMETRIES` that makes `second` into `first`, if any does."""
    errors = np.abs(_variants(second) - first).max(axis=(1, 2))
    return int(errors.argmin()) if errors.min() < _COPY_TOLERANCE * np.ptp(first) else None


def _copy_links(images: dict[int, Array | None], scenes: Sequence[LabelledScene]) -> Iterator[Link]:
    """Link the images whose thumbnails are the same, as they are or flipped or turned."""
    from scipy.spatial import KDTree

    thumbnails = {i: each for i, each in images.items() if each is not None and np.ptp(each)}
    if len(numbers := list(thumbnails)) < 2:
        return
    # The mean of the eight variants is the same for them all, so copies are its nearest neighbours.
    means = np.array([_variants(thumbnails[i]).mean(axis=0)[:12:2, :12:2].ravel() for i in numbers])
    nearest = KDTree(means).query(means, min(len(numbers), 2 * len(_SYMMETRIES)), eps=1)[1]
    pairs = _ordered((i, numbers[k]) for i, row in zip(numbers, nearest, strict=True) for k in row)
    for i, j in sorted(pairs):
        if i != j and (symmetry := _symmetry(thumbnails[i], thumbnails[j])) is not None:
            swap, dy, dx = _SYMMETRIES[symmetry]
            first, second = ([scenes[k].info.width, scenes[k].info.height] for k in (i, j))
            linear = np.diag([dx, dy]) @ (np.eye(2)[::-1] if swap else np.eye(2)) / second
            matrix = np.column_stack([linear, [dx < 0, dy < 0]]) * np.array(first)[:, None]
            reason = "are the same image" + ", flipped or turned" * bool(symmetry)
            yield Link(i, j, reason, matrix, is_copy=True)


def _ordered(pairs: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
    return {(min(pair), max(pair)) for pair in pairs}


def _mirrored(descriptors: Array) -> Array:
    """Return the SIFT descriptors (N, 128) of the mirror image: cell rows and orientations are reversed."""
    return descriptors.take(_MIRRORED_ORDER, axis=1)


def _candidate_pairs(features: dict[int, _Features]) -> set[tuple[int, int]]:
    """Pair each image with the few that hold most of its descriptors' nearest neighbours."""
    descriptors = np.concatenate([each.descriptors for each in features.values()])
    if len(descriptors) < 2 * _MIN_INLIERS:
        return set()
    sizes = [len(each.points) for each in features.values()]
    owners, names = np.repeat(np.arange(len(sizes)), sizes), list(features)
    cv2.setRNGSeed(0)  # The index's trees are random.
    index = cv2.flann.Index(descriptors, {"algorithm": 1, "trees": 2})

    def neighbours(queries: Array) -> Array:
        return index.knnSearch(queries, 4, params={"checks": 32})[0]

    pairs = []
    for queries in (descriptors, _mirrored(descriptors)):
        nearest = np.concatenate(list(thread_map(neighbours, np.array_split(queries, 16), _threads())))
        votes = np.zeros((len(sizes), len(sizes)), np.int32)
        np.add.at(votes, (owners[:, None], owners[nearest.astype(np.intp)]), 1)
        votes = votes + votes.T
        np.fill_diagonal(votes, 0)
        best = np.argsort(-votes, axis=1, kind="stable")[:, :_CANDIDATES_PER_IMAGE]
        pairs += [(i, j) for i, row in enumerate(best) for j in row if votes[i, j] >= _MIN_INLIERS / 2]
    return _ordered((names[i], names[j]) for i, j in pairs)


def _pairs_across(groups: Sequence[Sequence[int]]) -> set[tuple[int, int]]:
    """Sample pairs from different groups, if those are few. In the index, a video's frames hide another's."""
    group_pairs = len(groups) * (len(groups) - 1) // 2
    each = math.isqrt(_MAX_PAIRS_ACROSS_GROUPS // max(group_pairs, 1))
    samples = [_evenly_spaced(group, each) for group in groups] if each else []
    return _ordered(pair for a, b in itertools.combinations(samples, 2) for pair in itertools.product(a, b))


def _register(first: _Features, second: _Features, mirrored: bool) -> Array | None:
    """Estimate the 2×3 matrix from the second scene's pixels to the first's. None if they don't overlap."""
    if min(len(first.points), len(second.points)) < _MIN_INLIERS:
        return None
    similarity = first.descriptors @ (_mirrored(second.descriptors) if mirrored else second.descriptors).T
    matches = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[matches] == np.arange(len(matches))
    if mutual.sum() < _MIN_INLIERS:
        return None
    flip = np.array([-1 if mirrored else 1, 1], np.float32)
    here, there = first.points[mutual], second.points[matches[mutual]] * flip
    matrix, inliers = cv2.estimateAffinePartial2D(there, here, ransacReprojThreshold=3)
    if matrix is None or not 0.25 < math.hypot(*matrix[0, :2]) < 4:
        return None
    points = here[inliers[:, 0] > 0]
    # SIFT reports one spot several times, once for each strong orientation.
    spots, cells = (len(np.unique(points // step, axis=0)) for step in (4, first.size / _GRID))
    if spots < _MIN_INLIERS or cells < _MIN_CELLS:
        return None
    return matrix * np.append(second.scale * flip, 1) / first.scale[:, None]
