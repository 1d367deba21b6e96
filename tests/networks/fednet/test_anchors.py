import numpy as np
import pytest
import torch

from skyspeck.networks.fednet.anchors import STOCK, coverage, fit_anchors


def test_stock_anchors_miss_boxes_under_two_and_a_half_pixels_wide():
    assert coverage(np.array([[2.4, 10], [2.6, 10], [50, 50], [2000, 300]]), torch.tensor(STOCK)) == 0.5


def test_fitting_finds_nine_clusters_smallest_first():
    centres = 2.0 ** np.arange(9)[:, None] * np.tile([[1, 2], [2, 1], [1.5, 1.5]], (3, 1))
    rng = np.random.default_rng(0)
    sizes = rng.permutation(np.repeat(centres, 300, axis=0)) * np.exp(rng.normal(0, 0.05, (2700, 2)))
    np.testing.assert_allclose(fit_anchors(sizes).view(9, 2), centres, rtol=0.02)


@pytest.mark.parametrize(
    "sizes", [[[2, 2]], [[32, 32]] * 500, [[2, 2]] * 500 + [[300, 4], [4, 300], [90, 90]]]
)
def test_few_or_repeated_sizes_are_all_covered(sizes):
    sizes = np.array(sizes, dtype=float)
    assert coverage(sizes, fit_anchors(sizes)) == 1
