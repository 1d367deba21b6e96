"""Box voting (Gidaris and Komodakis, 2015): average each box that NMS keeps with its near duplicates."""

import numpy as np

from skyspeck.core import box_ops
from skyspeck.core.box_ops import Array
from skyspeck.core.objects import Objects

VOTER_SCORE_RATIO = 0.85
"""A voter has at least this share of the kept box's score. So no box moves with the score threshold, if the
candidates go down to this share of it."""
_VOTER_IOU = 0.7


def vote_boxes(candidates: Objects, keep: Array) -> Objects:
    """Return `candidates[keep]`, each with the score-weighted mean box of its voters, itself among them."""
    kept = candidates[keep]
    if len(kept) == len(candidates):
        return kept
    # A box with an IoU over 2/3 has its centre in the other's middle half, and few candidates do.
    middles, centres = kept.boxes * [1, 1, 0.5, 0.5, 1], candidates.boxes * [1, 1, 0, 0, 0]
    winner, voter = box_ops.touching_pairs(middles, centres)
    votes = candidates.classes[voter] == kept.classes[winner]
    votes &= candidates.scores[voter] >= VOTER_SCORE_RATIO * kept.scores[winner]
    winner, voter = winner[votes], voter[votes]
    own, boxes = kept.boxes[winner], candidates.boxes[voter]
    weights = candidates.scores[voter] * (box_ops.iou(own, boxes) > _VOTER_IOU)
    # Measured from the kept box's angle, two boxes on either side of 45° agree on which side is the width.
    boxes[:, 4] -= own[:, 4]
    offsets = box_ops.canonical(boxes) - own * [1, 1, 1, 1, 0]
    shifts = np.zeros_like(kept.boxes)
    np.add.at(shifts, winner, offsets * weights[:, None])
    totals = np.bincount(winner, weights, len(kept)).clip(min=1e-12)
    return kept.replace(boxes=box_ops.canonical(kept.boxes + shifts / totals[:, None]))
