"""Networks in torch: on GPUs, and during training."""

import threading

import torch

from skyspeck.core.geometry import Array
from skyspeck.core.machine import cores
from skyspeck.networks.task import Network

_ONE_AT_A_TIME = threading.Lock()
_MOST_STREAMS = 8


class TorchRuntime:
    """Runs in float32, as the exported model does."""

    def __init__(self, network: Network, device: torch.device) -> None:
        self.network = network.to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        self.device = device
        # On a CPU torch fills the cores itself. A GPU needs other threads to decode and merge meanwhile.
        self.streams = 1 if device.type == "cpu" else min(max(cores(), 3), _MOST_STREAMS)
        self._wanted = network.outputs

    def only(self, *outputs: str) -> None:
        self._wanted = outputs

    @torch.no_grad()
    def run(self, tile: Array, min_score: float) -> dict[str, Array]:
        # cuDNN plans each new tile shape anew in each thread, which takes far longer than the tile does.
        with _ONE_AT_A_TIME, torch.backends.cudnn.flags(enabled=False):
            pixels = torch.tensor(tile[None], device=self.device)
            outputs = self.network(pixels, torch.tensor(min_score, dtype=torch.float32, device=self.device))
            named = dict(zip(self.network.outputs, outputs, strict=True))
            return {name: named[name].cpu().numpy() for name in self._wanted}
