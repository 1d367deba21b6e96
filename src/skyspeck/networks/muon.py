"""Muon for matrices and convolution kernels (Jordan et al., 2024). torch's own takes matrices only."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each update made nearly orthogonal and scaled to the size of AdamW's."""

    def __init__(self, parameters: Iterable[nn.Parameter], lr: float, decay: float, half: bool) -> None:
        """`half` does the orthogonalising in bfloat16, for devices that run it natively."""
        super().__init__(parameters, {"lr": lr, "weight_decay": decay, "momentum": 0.9})
        self._dtype = torch.bfloat16 if half else torch.float32

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
            for weight in group["params"]:
                state = self.state[weight]
                if not state:
                    state["momentum"] = torch.zeros_like(weight)
                state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
                alike[weight.shape].append((weight, weight.grad.lerp(state["momentum"], group["momentum"])))
            for shape, pairs in alike.items():
                matrices = torch.stack([update.to(self._dtype).flatten(1) for _, update in pairs])
                size = group["lr"] * 0.2 * max(matrices.shape[1:]) ** 0.5
                for (weight, _), update in zip(pairs, orthogonalised(matrices), strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(
                        update.reshape(shape), alpha=size
                    )


def orthogonalised(matrices: Tensor) -> Tensor:
    """(B, m, n) matrices with their singular values pushed toward 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    x = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
