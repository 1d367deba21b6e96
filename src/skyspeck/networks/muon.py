"""Muon for matrices and convolution kernels (Jordan et al., 2024). torch's own takes matrices only."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_RUNS = (2, 3)
"""Five steps. Rounding errors in a Gram matrix grow twelvefold with each, so it is made afresh midway."""
_SMALL = 96
"""With fewer rows than this, bfloat16 costs a CPU more to set up than it saves."""


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each update made nearly orthogonal and scaled to the size of AdamW's."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, decay: float, half: bool) -> None:
        """`half` does the orthogonalising in bfloat16, for devices that run it natively."""
        super().__init__(parameters, {"lr": lr, "weight_decay": decay, "momentum": 0.9})
        self._half = half

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Overwrites the gradients."""
        for group in self.param_groups:
            weights = group["params"]
            for weight in weights:
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
            momenta, updates = [self.state[w]["momentum"] for w in weights], [w.grad for w in weights]
            torch._foreach_lerp_(momenta, updates, 1 - group["momentum"])
            torch._foreach_lerp_(updates, momenta, group["momentum"])
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            # The order of columns is immaterial, and this one flattens a channels-last kernel with no copy.
            updates = [update.movedim(1, -1) for update in updates]
            matrices = orthogonalised([update.flatten(1) for update in updates], self._half)
            for weight, update, matrix in zip(weights, updates, matrices, strict=True):
                size = group["lr"] * 0.2 * max(matrix.shape) ** 0.5
                weight.movedim(1, -1).sub_(update.copy_(matrix.reshape_as(update)), alpha=size)


def orthogonalised(matrices: Sequence[Tensor], half: bool = False) -> list[Tensor]:
    """The matrices with their singular values pushed toward 1.

    Newton-Schulz steps are taken on each one's Gram matrix, which is as small as its shorter side. So all
    with the same shorter side go in one batch, whatever their longer one.
    """
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    alike = defaultdict(list)
    for number, matrix in enumerate(wide):
        alike[len(matrix)].append(number)
    for rows, numbers in alike.items():
        own = [wide[number] for number in numbers]
        norms = torch.stack(torch._foreach_norm(own)) + 1e-7
        dtype = torch.bfloat16 if half and rows >= _SMALL else torch.float32
        own = [(x / norm).to(dtype) for x, norm in zip(own, norms, strict=True)]
        for steps in _RUNS:
            factors = _newton_schulz(torch.stack([x @ x.T for x in own]), steps)
            own = [factor @ x for x, factor in zip(own, factors, strict=True)]
        for number, x in zip(numbers, own, strict=True):
            wide[number] = x
    return [x if x.shape == matrix.shape else x.T for x, matrix in zip(wide, matrices, strict=True)]


def _newton_schulz(gram: Tensor, steps: int) -> Tensor:
    """What so many steps multiply each X by, given a batch of G = X·Xᵀ. One multiplies by a + b·G + c·G²."""
    a, b, c = _NEWTON_SCHULZ
    factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal(dim1=1, dim2=2).add_(a)
    return factor if steps == 1 else _newton_schulz(factor @ (gram @ factor), steps - 1) @ factor
