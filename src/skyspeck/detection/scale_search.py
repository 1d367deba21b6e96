"""Estimating the scale of images of unknown GSD from the lengths of the objects in them.

A *probe* runs the network on one small tile from each level of an image pyramid. A real object scores high
on neighbouring levels and has the same length on each, whereas false positives score lower and scatter. So
each detection votes for the scale that would give it the median length of the training objects.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import NamedTuple, Self

import numpy as np

from skyspeck.core.box_ops import Array
from skyspeck.core.events import check_cancelled, note
from skyspeck.core.text import counted, first_few
from skyspeck.detection.jobs import SceneFailure, SceneJob, Searcher, TileResult
from skyspeck.detection.merging import score_thresholds
from skyspeck.detection.planning import TilePlan, edges, plan_scene
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.models.card import Level, ModelCard

MIN_SUPPORT = 0.25
"""About that of four objects that score 40% of the way from the threshold to 1, or of one at 63%."""
AGREEMENT = 1.4
"""A vote supports the scales within this factor of its own."""
TOP_VOTES = 4
"""Only an image's best votes count, since a pattern such as a zebra crossing gives many weaker ones."""
_MAX_ENLARGEMENT = 2
_PYRAMID = tuple(Level(2**power) for power in range(6))
_PROBE_SIZE = 448
_CANDIDATES = 2 ** np.arange(-5, 1.6, 1 / 8)
_MIN_PROBES, _MAX_PROBES, _IMAGES_PER_PROBE = 12, 192, 16
_AGREEING_IMAGES = 3
_RIVAL_SHARE = 0.5
_OFF_LEVEL_WEIGHT = 0.1

SceneOutcomes = list[TileResult | SceneFailure]


class Votes(NamedTuple):
    """One image's N detections as votes, heaviest first. A scale here is the image's GSD over the model's.

    Attributes:
        scales: (N,) the scale that would give each the median length.
        weights: (N,) 0 at its class's threshold, and rising steeply with its score.
        searched: (N,) the scale at which it was found.
    """

    scales: Array
    weights: Array
    searched: Array

    @classmethod
    def of(cls, card: ModelCard, outcomes: SceneOutcomes) -> Self:
        """Return the votes of an image's tiles, whose jobs must have plans."""
        thresholds, rows = score_thresholds(card, None), [np.empty((0, 3))]
        for result in (each for each in outcomes if isinstance(each, TileResult) and len(each.objects)):
            tile = result.job.plan and result.job.plan.tiles[result.tile]
            assert tile is not None
            objects = result.objects[result.objects.scores > thresholds[result.objects.classes]]
            lengths, lowest = objects.boxes[:, 2:4].max(axis=1), thresholds[objects.classes]
            if card.elongation:
                lengths = np.minimum(lengths, card.elongation * objects.boxes[:, 2:4].min(axis=1))
            scales = card.sizes.median / card.working_scale / np.maximum(lengths, 1)
            # Enlarging gives false positives more places to appear.
            weights = ((objects.scores - lowest) / (1 - lowest)) ** 3 / np.maximum(scales, 1) ** 0.25
            searched = result.scale.mean() / tile.level.reduction / card.working_scale
            rows.append(np.column_stack([scales, weights, np.full(len(scales), searched)]))
        votes = np.concatenate(rows)
        return cls(*votes[np.argsort(-votes[:, 1], kind="stable")].T)

    def support(self, scales: Array | float) -> Array:
        """Return the total weight of the best votes that agree with a scale, or with each of (S,) scales."""
        agree = within(self.scales, np.asarray(scales)[..., None], AGREEMENT)
        return (agree & (agree.cumsum(axis=-1) <= TOP_VOTES)) @ self.weights


class Estimate(NamedTuple):
    """The scale that some images' votes support best.

    Attributes:
        support: The median support of the images that agree.
        is_clear: Whether several images agree, and no other scale comes close.
    """

    scale: float
    support: float
    is_clear: bool


def within(one: Array | float, other: Array | float, factor: float) -> Array:
    """Return whether two scales, or arrays of them, differ by less than `factor`."""
    return np.abs(np.log(one) - np.log(other)) < np.log(factor)


def estimate_scale(votes: Sequence[Votes]) -> Estimate | None:
    """Pool the votes of one or more images. Return None if no image has enough for any scale."""
    support = np.array([own.support(_CANDIDATES) for own in votes]).reshape(-1, len(_CANDIDATES))
    # Squaring lets a few images with objects outweigh many with false positives.
    totals = (support**2).sum(axis=0) * (support.max(axis=0, initial=0) >= MIN_SUPPORT)
    if not totals.any():
        return None
    best = int(totals.argmax())
    agreeing = support[support[:, best] >= MIN_SUPPORT, best]
    rival = totals[~within(_CANDIDATES, _CANDIDATES[best], AGREEMENT**2)].max(initial=0)
    is_clear = len(agreeing) >= _AGREEING_IMAGES and rival <= _RIVAL_SHARE * totals[best]
    return Estimate(_refined(_CANDIDATES[best], votes), float(np.median(agreeing)), bool(is_clear))


def _refined(scale: float, votes: Sequence[Votes]) -> float:
    """Return the weighted median of all the votes near a scale. The best few support a wide range alike."""
    scales, weights, searched = (np.concatenate(column) for column in zip(*votes, strict=True))
    # A network's boxes err towards the lengths that it trained on, so those that have them count most.
    weights = weights * np.where(within(scales, searched, AGREEMENT), 1, _OFF_LEVEL_WEIGHT)
    for _ in range(2):
        near = np.flatnonzero(within(scales, scale, AGREEMENT))
        near = near[np.argsort(scales[near])]
        below = weights[near].cumsum()
        scale = float(scales[near[np.searchsorted(below, below[-1] / 2)]])
    return scale


class Prober:
    """Probes images through a `Searcher`, and keeps their votes. An image that can't be read has none.

    Attributes:
        votes: Those of each image that has been probed, by its job's number.
    """

    def __init__(self, searcher: Searcher, card: ModelCard) -> None:
        self._searcher, self._card = searcher, card
        self._outcomes: dict[int, SceneOutcomes] = {}
        self._probes: Counter[int] = Counter()
        self.votes: dict[int, Votes] = {}

    def find_scale(self, jobs: Sequence[SceneJob]) -> Estimate | None:
        """Probe a sample of images of one scale, until the answer is clear or the probes are spent.

        Each job needs its `info`. The sample depends only on how many there are.
        """
        budget = int(np.clip(len(jobs) // _IMAGES_PER_PROBE, _MIN_PROBES, _MAX_PROBES))
        sample = [jobs[index] for index in np.resize(spread_order(len(jobs)), budget)]
        done, estimate = 0, None
        while done < budget and not (estimate and estimate.is_clear):
            count = max(done, _AGREEING_IMAGES) if len(jobs) >= _AGREEING_IMAGES else budget
            self.probe(sample[done : done + count])
            done, estimate = done + count, estimate_scale(list(self.votes.values()))
        return estimate

    def probe(self, jobs: Sequence[SceneJob]) -> None:
        """Probe each job's image. One that comes again, here or later, is probed farther from its centre."""
        planned = []
        for number, count in Counter(job.number for job in jobs).items():
            job, done = next(job for job in jobs if job.number == number), self._probes[number]
            assert job.info is not None
            if (plan := _plan_probes(self._card, job.info, slice(done, done + count))).tiles:
                planned.append(job._replace(plan=plan))
            self._probes[number] += count
        for number, outcomes in search_whole(self._searcher, planned, None).items():
            self._outcomes.setdefault(number, []).extend(outcomes)
            self.votes[number] = Votes.of(self._card, self._outcomes[number])


def search_whole(
    searcher: Searcher, jobs: Sequence[SceneJob], min_score: float | None
) -> dict[int, SceneOutcomes]:
    """Return each job's outcomes by its number, in the order of the jobs and of their tiles."""
    by_number: dict[int, SceneOutcomes] = {job.number: [] for job in jobs}
    with closing(searcher(jobs, min_score)) as outcomes:
        for outcome in outcomes:
            by_number[outcome.job.number].append(outcome)
            check_cancelled()
    for own in by_number.values():
        own.sort(key=lambda outcome: outcome.tile if isinstance(outcome, TileResult) else -1)
    return by_number


def spread_order(count: int) -> Array:
    """Return the numbers below `count` in an order whose every beginning is spread evenly over them."""
    golden_steps = (0.5 + np.arange(count) * (np.sqrt(5) - 1) / 2) % 1
    return golden_steps.argsort().argsort()


def note_found_gsds(card: ModelCard, infos: Iterable[SceneInfo]) -> None:
    """Say what resolution was taken for the scenes that state none."""
    unstated = [info for info in infos if card.finds_scale and not info.gsd]
    found = Counter(info.found_gsd for info in unstated if info.found_gsd)

    def subject(names: Sequence[str]) -> str:
        others = f" (and {counted(len(names) - 1, 'other image')})" if len(names) > 1 else ""
        return f"{names[0]}{others} states no resolution"

    if found:
        gsds = [f"{gsd:g} m" + f" for {count:,}" * (len(found) > 1) for gsd, count in found.most_common()]
        start = subject([info.name for info in unstated if info.found_gsd])
        note(f"{start}. The objects' sizes put it at {first_few(gsds)}. --gsd states it.", "found GSD")
    if names := [info.name for info in unstated if not info.found_gsd]:
        like = f"{card.gsd:.3g} m imagery" if card.gsd else "the training imagery"
        note(
            f"{subject(names)}, and shows too few objects to tell it by. It was searched like {like}, "
            "which may be far off. --gsd states it.",
            "no GSD found",
        )


def _plan_probes(card: ModelCard, info: SceneInfo, ranks: slice) -> TilePlan:
    """Plan some of the tiles of each level of the pyramid, which are ranked by distance from the centre."""
    probing = card.replace(
        pyramid=_PYRAMID,
        tiling=card.tiling.replace(preferred=_PROBE_SIZE),
        sizes=card.sizes.replace(largest=2 * card.sizes.median),
    )
    plan = plan_scene(probing, info, np.full(2, _MAX_ENLARGEMENT * card.working_scale))
    numbered, chosen = [(number, tile) for number, tile in plan.tiles.items() if tile], []
    for level in _PYRAMID:
        size = plan.scale * [info.width, info.height] / level.reduction
        if size.min() >= 2 * card.sizes.median:
            own = [(number, tile) for number, tile in numbered if tile.level == level]
            centres = np.array([edges(tile.core) for _, tile in own]).reshape(-1, 2, 2).mean(axis=1)
            nearest = np.argsort(np.hypot(*(centres - size / 2).T), kind="stable")
            chosen += [own[index] for index in nearest[ranks]]
    return plan._replace(tiles=dict(chosen))
