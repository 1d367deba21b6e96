"""A saved model's network: loading it, measuring it, and starting another from it."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from skyspeck.core.atomic import atomic
from skyspeck.core.card import ModelCard
from skyspeck.core.errors import ModelError
from skyspeck.core.model_folder import WEIGHTS
from skyspeck.networks.architectures import make_recipe, task_type
from skyspeck.networks.task import Network


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    plain = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    with atomic(path, overwrite=True) as draft:
        draft.write_bytes(save(plain, metadata))


def read_weights(folder: Path) -> dict[str, Tensor]:
    if not (folder / WEIGHTS).is_file():
        raise ModelError(f"{folder} has no {WEIGHTS}. Give the whole folder that `skyspeck train` wrote.")
    try:
        return load_file(folder / WEIGHTS)
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{folder / WEIGHTS} can't be read: {error}.") from error


def load_network(folder: Path, card: ModelCard) -> Network:
    network = task_type(card.arch)(card, make_recipe(card.arch, base=card.recipe)).network
    try:
        network.load_state_dict(read_weights(folder))
    except RuntimeError as error:
        raise ModelError(f"{folder / WEIGHTS} does not fit the network that its card describes.") from error
    return network.eval()


def start_from(network: Network, classes: tuple[str, ...], folder: Path, card: ModelCard) -> None:
    """Copy another model's weights. Classes carry over by name, and new ones keep their fresh weights."""
    stored = read_weights(folder)
    shared = [name for name in classes if name in card.classes]
    for key, fresh in network.state_dict().items():
        layout = network.class_layers.get(key.rpartition(".")[0])
        if key not in stored or (not layout and stored[key].shape != fresh.shape):
            raise ModelError(
                f"{folder} has another network ({key} differs). Leave its shape as it is with --init."
            )
        if not layout:
            fresh.copy_(stored[key])
            continue
        groups, leading = layout
        old = stored[key].to(fresh).unflatten(0, (groups, leading + len(card.classes), -1))
        new = fresh.unflatten(0, (groups, leading + len(classes), -1))
        new[:, :leading] = old[:, :leading]
        for name in shared:
            new[:, leading + classes.index(name)] = old[:, leading + card.classes.index(name)]


def measured(card: ModelCard, network: Network) -> ModelCard:
    """The card with the network's parameters and operations. A smaller tile is counted, and scaled up."""
    side, device = 256, next(network.parameters()).device
    tile = torch.zeros((1, side, side, card.bands.count), dtype=getattr(torch, card.bands.tile_dtype))
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network.eval()(tile.to(device), torch.tensor(1.0, device=device))
    gflops = counter.get_total_flops() * (640 / side) ** 2 / 1e9
    return card.replace(parameters=sum(p.numel() for p in network.parameters()), gflops=round(gflops, 2))
