import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from skyspeck.detection.tiles import plan_tiles, round_up

side = st.integers(1, 900)


@given(side, side, st.integers(8, 20), st.integers(0, 64), st.sampled_from([1, 8, 16]), st.booleans())
def test_cores_cover_once_and_lie_well_inside_their_tiles(width, height, cells, overlap, multiple, fixed):
    tile = 16 * cells
    tiles = plan_tiles(width, height, tile, overlap, multiple, fixed=fixed)
    covered = np.zeros((height, width), int)
    for region, core in tiles:
        covered[core.y : core.y + core.height, core.x : core.x + core.width] += 1
        assert region.x % multiple == region.y % multiple == 0
        assert max(region[2:]) <= tile
        for axis, length in enumerate((width, height)):
            end, core_end = region[axis] + region[axis + 2], core[axis] + core[axis + 2]
            assert end <= length
            assert region[axis] <= max(0, core[axis] - overlap // 2)
            assert end >= min(length, core_end + overlap // 2)
    assert (covered == 1).all()
    assert len({tuple(round_up(side, multiple) for side in region[2:]) for region, _ in tiles}) == 1
