"""Searching a folder's photographs of unknown GSD at one scale, and finding those that need another.

1. Images of one folder and size are taken to be from one camera. A sample of them gives the scale.
2. They are searched at that scale, a block at a time. Objects of the expected length confirm an image.
3. A few unconfirmed images are probed. If one shows another scale well, all of them are searched at it too.
4. Each image keeps the scale at which it has most support, with a bias towards its neighbours'.

An image's result depends only on its group's images and their order, so a resumed run gives the same.
"""

from collections.abc import Container, Iterator, Mapping, Sequence

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.urls import plain_path
from skyspeck.detection.jobs import Outcomes, SceneJob, Searcher
from skyspeck.detection.merging import score_thresholds
from skyspeck.detection.planning import plan_at_found_scale
from skyspeck.detection.scale_search import (
    MIN_SUPPORT,
    TOP_VOTES,
    Estimate,
    Prober,
    SceneOutcomes,
    Votes,
    estimate_scale,
    search_whole,
    spread_order,
    within,
)
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.models.card import ModelCard

_MAX_PHOTOGRAPH_PIXELS = 1 << 26
"""A larger image has objects enough for a search of its own, and too many tiles to keep from the journal."""
_BLOCK_PIXELS, _MIN_BLOCK, _MAX_BLOCK = 1 << 29, 8, 256
_CONFIRMING_SHARE = 0.7
"""Of the support that the group's good images have. False positives seldom reach it."""
_NEIGHBOURS, _POPULATED_SHARE, _BONUS_SHARE = 4, 0.35, 0.2
_DISTINCT_FACTOR = 1.6
"""Training zooms enough that a scale nearer than this to one in use would find much the same."""
_MIN_CHECKS, _IMAGES_PER_CHECK = 2, 24
_MIXED_SHARE, _MIXED_CHECKS = 0.1, 16
"""Once this share of a block is confirmed at other scales, yet more are likely, and more are checked."""
_WIDER_PROBES = 3
_MAX_SCALES = 5


def camera_groups(card: ModelCard, infos: Mapping[int, SceneInfo]) -> list[list[int]]:
    """Return the numbers of the scenes that share a scale search, in groups of two or more."""
    groups: dict[object, list[int]] = {}
    for number, info in infos.items() if card.finds_scale else ():
        if not info.gsd and info.width * info.height <= _MAX_PHOTOGRAPH_PIXELS:
            key = plain_path(info.location or info.name).parent, *sorted((info.width, info.height))
            groups.setdefault(key, []).append(number)
    return [group for group in groups.values() if len(group) > 1]


def search_group(
    searcher: Searcher,
    card: ModelCard,
    jobs: Sequence[SceneJob],
    min_score: float | None,
    skip: Container[int] = (),
) -> Outcomes:
    """Yield the tiles of a group's scenes, in order. Each job needs its `info`.

    Args:
        skip: The numbers of scenes whose tiles are not wanted. They still count towards the others' scales.
    """
    if not (wanted := [job for job in jobs if job.number not in skip]):
        return
    prober = Prober(searcher, card)
    if (shared := prober.find_scale(jobs)) is None:
        yield from searcher((_at_scale(card, job, None) for job in wanted), min_score)
        return
    info = jobs[0].info
    assert info is not None
    pixels = info.width * info.height * max(1, shared.scale * card.working_scale) ** 2
    size = int(np.clip(_BLOCK_PIXELS // pixels, _MIN_BLOCK, _MAX_BLOCK))
    for indexes in np.array_split(np.arange(len(jobs)), -(-len(jobs) // size)):
        block = [jobs[index] for index in indexes]
        if any(job.number not in skip for job in block):
            for outcomes in _Block(searcher, card, block, min_score, prober, shared).search():
                yield from (outcome for outcome in outcomes if outcome.job.number not in skip)


class GroupPlanner:
    """Plans single images of a group, for a caller that can't wait for a whole block to be searched."""

    def __init__(self, searcher: Searcher, card: ModelCard, jobs: Sequence[SceneJob]) -> None:
        self._card, self._prober = card, Prober(searcher, card)
        self._shared = self._prober.find_scale(jobs)

    def planned(self, job: SceneJob) -> SceneJob:
        """Return a job of the group with a plan: at the shared scale, unless a probe confirms another."""
        if job.number not in self._prober.votes:
            self._prober.probe([job])
        votes, shared = self._prober.votes.get(job.number), self._shared
        own = estimate_scale([votes]) if votes else None
        differs = (
            own
            and shared
            and own.support >= _CONFIRMING_SHARE * shared.support
            and not within(own.scale, shared.scale, _DISTINCT_FACTOR)
        )
        estimate = own if differs else shared or own
        return _at_scale(self._card, job, estimate.scale if estimate else None)


class _Block:
    """N consecutive images of a group, and what has been found in them at each of S scales."""

    def __init__(
        self,
        searcher: Searcher,
        card: ModelCard,
        jobs: Sequence[SceneJob],
        min_score: float | None,
        prober: Prober,
        shared: Estimate,
    ) -> None:
        self._searcher, self._card, self._jobs = searcher, card, jobs
        self._prober, self._shared = prober, shared
        # Votes need all that passes the card's thresholds. Merging applies a higher `min_score`.
        self._min_score = float(min(score_thresholds(card, score).min() for score in (min_score, None)))
        self._scales: list[float] = []
        self._outcomes: list[dict[int, SceneOutcomes]] = []
        self._support = np.empty((0, len(jobs)))
        """(S, N), and -1 where an image was not searched at that scale."""

    def search(self) -> Iterator[SceneOutcomes]:
        """Yield each image's tiles, at the scale that suits it."""
        shared = self._shared.scale
        votes = self._search_at(shared, np.arange(len(self._jobs)))
        good = max(self._shared.support, np.percentile(self._support[0], 80))
        order = _checking_order(votes, shared)
        while len(self._scales) < _MAX_SCALES:
            unconfirmed = order[self._support.max(axis=0)[order] < _CONFIRMING_SHARE * good]
            if (scale := self._other_scale(unconfirmed, _CONFIRMING_SHARE * good)) is None:
                break
            self._search_at(scale, unconfirmed)
        for job, choice in zip(self._jobs, _choose_scales(self._scales, self._support, good), strict=True):
            yield self._outcomes[choice][job.number]

    def _search_at(self, scale: float, indexes: Array) -> list[Votes]:
        """Search some of the images at a new scale, and return their votes."""
        jobs = [_at_scale(self._card, self._jobs[index], scale) for index in indexes]
        outcomes = search_whole(self._searcher, jobs, self._min_score)
        votes = [Votes.of(self._card, own) for own in outcomes.values()]
        self._scales.append(scale)
        self._outcomes.append(outcomes)
        self._support = np.vstack([self._support, np.full(len(self._jobs), -1)])
        self._support[-1, indexes] = [own.support(scale) for own in votes]
        return votes

    def _other_scale(self, unconfirmed: Array, needed: float) -> float | None:
        """Probe the first few unconfirmed images. Return any new scale with the `needed` support."""
        jobs, probed = [self._jobs[index] for index in unconfirmed], self._prober.votes
        is_mixed = (self._support[1:] >= needed).any(axis=0).mean() >= _MIXED_SHARE
        count = (_MIXED_CHECKS if is_mixed else _MIN_CHECKS) + len(jobs) // _IMAGES_PER_CHECK
        self._prober.probe([job for job in jobs[:count] if job.number not in probed])
        # An enlarged probe covers little ground, so one good object in it calls for a wider look.
        promising = [job for job in jobs[:count] if self._is_promising(probed.get(job.number), needed)]
        self._prober.probe(promising[:1] * _WIDER_PROBES)
        dissenting = [
            votes
            for votes in (probed[job.number] for job in jobs if job.number in probed)
            if (own := estimate_scale([votes]))
            and not within(np.array(self._scales), own.scale, _DISTINCT_FACTOR).any()
            # Enlarging is slow and adds false positives, so for that each image must have enough by itself.
            and (own.scale < self._shared.scale or own.support >= needed)
        ]
        if (estimate := estimate_scale(dissenting)) is None:
            return None
        is_enough = sum(votes.support(estimate.scale) for votes in dissenting) >= needed
        return estimate.scale if is_enough else None

    def _is_promising(self, votes: Votes | None, needed: float) -> bool:
        """Return whether an image would be confirmed at a larger scale, given more objects like its best."""
        if votes is None or not len(votes.scales) or votes.scales[0] < _DISTINCT_FACTOR * max(self._scales):
            return False
        return bool(votes.support(votes.scales[0]) < needed <= TOP_VOTES * votes.weights[0])


def _checking_order(votes: Sequence[Votes], scale: float) -> Array:
    """Return the order in which to check images that were searched at `scale`.

    A scale that is somewhat off gives objects of the wrong length, and one that is far off gives none of
    the right length. Images of each sort take turns.
    """
    spread = spread_order(len(votes))
    wrong = [own.weights[~within(own.scales, scale, _DISTINCT_FACTOR)].sum() for own in votes]
    keys = -np.array(wrong), np.array([own.support(scale) for own in votes]) >= MIN_SUPPORT
    turns = np.column_stack([spread[np.argsort(key[spread], kind="stable")] for key in keys])
    return np.array(list(dict.fromkeys(turns.ravel().tolist())))


def _choose_scales(scales: Sequence[float], support: Array, good: float) -> Array:
    """Return each image's scale, as a row of (S, N) `support`.

    Where the nearest images with objects share a scale, that has a bonus. Elsewhere the smallest has, since
    enlarging an image that shows nothing only adds false positives.
    """
    images = np.arange(support.shape[1])
    if not len(populated := images[support.max(axis=0) >= _POPULATED_SHARE * good]):
        return np.zeros_like(images)
    nearest = np.abs(populated - images[:, None]).argsort(axis=1, kind="stable")[:, :_NEIGHBOURS]
    theirs = support.argmax(axis=0)[populated[nearest]]
    likeliest = np.where((theirs == theirs[:, :1]).all(axis=1), theirs[:, 0], np.argmin(scales))
    biased = support.copy()
    biased[likeliest, images] += _BONUS_SHARE * good
    return biased.argmax(axis=0)


def _at_scale(card: ModelCard, job: SceneJob, scale: float | None) -> SceneJob:
    assert job.info is not None
    return job._replace(plan=plan_at_found_scale(card, job.info, scale, job.area))
