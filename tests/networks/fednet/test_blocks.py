import numpy as np
import pytest
import torch
from torch.nn import functional as F

from skyspeck.networks.fednet.blocks import ECA, SPPF, SpaceToDepth


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_space_to_depth_loses_nothing(layout):
    maps = torch.arange(2 * 3 * 6 * 10.0).view(2, 3, 6, 10).contiguous(memory_format=layout)
    deep = SpaceToDepth()(maps)
    restored = torch.full_like(maps, -1)
    for index, part in enumerate(deep.split(3, dim=1)):
        restored[:, :, index // 2 :: 2, index % 2 :: 2] = part
    assert deep.shape == (2, 12, 3, 5)
    assert torch.equal(restored, maps)


@pytest.mark.parametrize(
    ("channels", "kernel"), [(32, 3), (64, 3), (128, 5), (256, 5), (512, 5), (1024, 5), (2048, 7)]
)
def test_eca_kernel_sizes(channels, kernel):
    assert [parameter.numel() for parameter in ECA(channels).parameters()] == [kernel]


def test_eca_gates_each_channel_by_its_neighbours_means():
    torch.manual_seed(0)
    eca, maps = ECA(128), torch.randn(2, 128, 3, 5)
    kernel = eca.mix.weight.detach().numpy().ravel()
    mixed = np.array([np.correlate(means, kernel, "same") for means in maps.numpy().mean(axis=(2, 3))])
    expected = maps.numpy() / (1 + np.exp(-mixed))[:, :, None, None]
    np.testing.assert_allclose(eca(maps).detach(), expected, atol=1e-6)


def test_chained_pools_equal_pools_of_5_9_and_13():
    torch.manual_seed(0)
    block, maps = SPPF(8).eval(), torch.randn(1, 8, 15, 17)
    narrow = block.narrow(maps)
    pyramid = torch.cat([F.max_pool2d(narrow, side, 1, side // 2) for side in (1, 5, 9, 13)], dim=1)
    torch.testing.assert_close(block(maps), block.join(pyramid))
