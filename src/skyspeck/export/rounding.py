"""Rounding weights so that a layer's outputs change least, rather than its weights (Frantar et al., 2023).

Each weight's rounding error is made up for by the weights still to be rounded, as far as their inputs
move together. Neighbouring pixels and channels mostly do, so 7 bits then serve about as well as 8.
"""

from collections.abc import Iterable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from skyspeck.core.geometry import Array
from skyspeck.networks.task import Network

_PATCHES_A_TILE = 96
_DAMPING = 0.02
_BLOCK = 64


@torch.no_grad()
def input_moments(network: Network, tiles: Iterable[Array]) -> dict[str, Tensor]:
    """For each convolution, by name: the (groups, K, K) second moments of the patches that it reads."""
    moments: dict[str, Tensor] = {}
    generator = torch.Generator().manual_seed(0)

    def watch(name: str, layer: nn.Conv2d, inputs: tuple[Tensor, ...]) -> None:
        patches = _some_patches(layer, inputs[0][0], generator)
        if name not in moments:
            moments[name] = patches.new_zeros(layer.groups, patches.shape[1], patches.shape[1])
        moments[name].baddbmm_(patches, patches.mT)

    layers = [(name, layer) for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(partial(watch, name)) for name, layer in layers]
    try:
        for tile in tiles:
            network(torch.tensor(tile[None]), torch.tensor(1.0))
    finally:
        for hook in hooks:
            hook.remove()
    return moments


def _some_patches(layer: nn.Conv2d, features: Tensor, generator: torch.Generator) -> Tensor:
    """(groups, K, N) patches of a (C, H, W) map, at random places."""
    (tall, wide), (height, width) = layer.kernel_size, features.shape[1:]
    padded = F.pad(features, (wide // 2, wide // 2, tall // 2, tall // 2))
    places = torch.randperm(height * width, generator=generator)[:_PATCHES_A_TILE]
    patches = padded.unfold(1, tall, 1).unfold(2, wide, 1)[:, places // width, places % width]  # (C, N, h, w)
    return patches.permute(0, 2, 3, 1).reshape(layer.groups, -1, len(places))


def rounded(steps: Tensor, moments: Tensor, limit: int) -> Tensor:
    """Whole numbers within ±`limit` for a kernel that is given in units of its rounding step."""
    groups, size, _ = moments.shape
    weights = steps.reshape(groups, -1, size).clone()
    damping = _DAMPING * moments.diagonal(dim1=1, dim2=2).mean(dim=1) + 1e-12
    inverse = torch.cholesky_inverse(
        torch.linalg.cholesky(moments + damping[:, None, None] * torch.eye(size))
    )
    upper = torch.linalg.cholesky(inverse, upper=True)
    spread = upper / upper.diagonal(dim1=1, dim2=2)[..., None]  # Row k: how column k's error is shared out.
    for start in range(0, size, _BLOCK):
        end = min(start + _BLOCK, size)
        errors = weights.new_empty(*weights.shape[:2], end - start)
        for k in range(start, end):
            errors[..., k - start] = weights[..., k] - weights[..., k].round().clamp(-limit, limit)
            weights[..., k:end] -= errors[..., k - start, None] * spread[:, None, k, k:end]
        weights[..., end:] -= errors @ spread[:, start:end, end:]
    return weights.round().reshape(steps.shape)
