"""The Muon optimiser (Jordan et al., 2024). Unlike torch's own, it takes convolution kernels too."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from skyspeck.networks.devices import runs_bf16

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_STEPS_PER_GRAM = (2, 3)
"""Five steps. Rounding errors in a Gram matrix grow twelvefold with each, so it is made afresh midway."""
_MIN_BF16_ROWS = 96
"""With fewer rows than this, bfloat16 costs a CPU more to set up than it saves."""


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each update made nearly orthogonal and scaled to the size of AdamW's.

    With `half` it orthogonalises in bfloat16, for devices that run that natively.
    """

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, decay: float, half: bool) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": decay, "momentum": 0.9})
        self._half = half

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the weights. This overwrites their gradients."""
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            momenta, updates = [self.state[w]["momentum"] for w in weights], [w.grad for w in weights]
            # Momentum is an EMA of the gradients, and Nesterov's look-ahead blends the two the other way.
            get_ema_multi_avg_fn(group["momentum"])(momenta, updates, None)
            get_ema_multi_avg_fn(1 - group["momentum"])(updates, momenta, None)
            # The order of columns is immaterial, and this one flattens a channels-last kernel with no copy.
            updates = [update.movedim(1, -1) for update in updates]
            matrices = orthogonalise([update.flatten(1) for update in updates], self._half)
            for weight, update, matrix in zip(weights, updates, matrices, strict=True):
                size = group["lr"] * 0.2 * max(matrix.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.movedim(1, -1).sub_(update.copy_(matrix.reshape_as(update)), alpha=size)


def adamw_and_muon(
    network: nn.Module, outputs: Iterable[nn.Module], lr: float, decay: float
) -> list[torch.optim.Optimizer]:
    """Return Muon for a network's hidden layers, after AdamW for the rest.

    The rest are its first layer, the layers in `outputs`, depthwise kernels and vectors. Vectors don't decay.
    """
    ends = {next(network.parameters()), *(weight for layer in outputs for weight in layer.parameters())}
    matrices = [p for p in network.parameters() if p.ndim > 1]
    hidden = [p for p in matrices if p.shape[1] > 1 and p not in ends]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in matrices if p.shape[1] == 1 or p in ends]},
        {"params": [p for p in network.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    adam = torch.optim.AdamW(groups, lr, weight_decay=decay, fused=True)
    return [adam, Muon(hidden, lr, decay, half=runs_bf16(hidden[0].device))]


def orthogonalise(matrices: Sequence[Tensor], half: bool = False) -> list[Tensor]:
    """Return the matrices with their singular values pushed toward 1.

    Newton-Schulz steps are taken on each one's Gram matrix, which is as small as its shorter side. So all
    with the same shorter side go in one batch, whatever their longer one.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    by_rows = defaultdict(list)
    for number, matrix in enumerate(wide):
        by_rows[len(matrix)].append(number)
    for rows, numbers in by_rows.items():
        own = [wide[number] for number in numbers]
        norms = torch.stack([torch.linalg.vector_norm(x) for x in own]) + 1e-7
        dtype = torch.bfloat16 if half and rows >= _MIN_BF16_ROWS else torch.float32
        own = [(x / norm).to(dtype) for x, norm in zip(own, norms, strict=True)]
        for steps in _STEPS_PER_GRAM:
            factors = _newton_schulz(torch.stack([x @ x.T for x in own]), steps)
            own = [factor @ x for x, factor in zip(own, factors, strict=True)]
        for number, x in zip(numbers, own, strict=True):
            wide[number] = x
    return [x if x.shape == matrix.shape else x.T for x, matrix in zip(wide, matrices, strict=True)]


def _newton_schulz(gram: Tensor, steps: int) -> Tensor:
    """Return the matrices by which `steps` Newton-Schulz steps multiply each X, given (N, K, K) G = X·Xᵀ.

    One step multiplies by a + b·G + c·G².
    """
    a, b, c = _NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor if steps == 1 else _newton_schulz(factor @ (gram @ factor), steps - 1) @ factor
