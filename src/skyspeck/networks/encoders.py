"""Pretrained image encoders, from timm or from a local file."""

from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from skyspeck.core.errors import ModelError, SettingsError

_WEIGHTS_FILE = "model.safetensors"


class _WideDepthwise(nn.Conv2d):
    """On a CPU, the bfloat16 backward pass of this layer is up to twenty times slower than float32's."""

    def forward(self, input: Tensor) -> Tensor:
        if not torch.is_autocast_enabled("cpu"):
            return super().forward(input)
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def create_encoder(name: str, bands: int, strides: tuple[int, ...]) -> tuple[nn.Module, list[int]]:
    """An untrained timm encoder that returns its maps at `strides`, and their widths.

    The layers beyond the last of those maps are left out.
    """
    import timm
    from timm.models import FeatureListNet

    if not timm.is_model(name.split(".")[0]):
        raise SettingsError(f"timm has no encoder named {name!r}.")
    levels = tuple(stride.bit_length() - 2 for stride in strides)
    whole = timm.create_model(name.split(".")[0], in_chans=bands)
    nested = any("." in level["module"] for level in whole.feature_info)  # type: ignore[union-attr]
    encoder = FeatureListNet(whole, out_indices=levels, flatten_sequential=nested)
    for layer in encoder.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.kernel_size[0] > 3:
            layer.__class__ = _WideDepthwise
    return encoder, encoder.feature_info.channels()


def load_pretrained(encoder: nn.Module, name: str, weights: str, setting: str = "weights") -> None:
    """Load `weights`: "pretrained" for timm's own, "none", or a safetensors file of the whole timm model.

    `setting` is the recipe key that the user can change if this fails.
    """
    if weights == "none":
        return
    path = _fetch(name, setting) if weights == "pretrained" else Path(weights)
    try:
        stored = {key.replace(".", "_"): value for key, value in load_file(path).items()}
    except (OSError, SafetensorError) as error:
        raise ModelError(f"{path} is not a readable safetensors file: {error}.") from error
    state = encoder.state_dict()
    for position, (key, wanted) in enumerate(state.items()):
        if key.endswith("num_batches_tracked"):
            continue
        # timm renames `blocks.0` to `blocks_0` when it cuts an encoder short.
        found = stored.get(key.replace(".", "_"))
        if found is not None and position == 0 and found.ndim == 4:
            found = adapt_stem(found, wanted.shape[1])
        if found is None or found.shape != wanted.shape:
            raise ModelError(f"{path} does not hold the weights of {name}: {key} is missing or differs.")
        state[key] = found
    encoder.load_state_dict(state)


def adapt_stem(weight: Tensor, bands: int) -> Tensor:
    """An RGB stem for any number of bands, with the same response to a grey image.

    The first three bands are taken as red, green and blue, and further ones start from their mean.
    """
    if bands == weight.shape[1]:
        return weight
    mean = weight.mean(dim=1, keepdim=True)
    if bands < 3:
        return mean.repeat(1, bands, 1, 1) * 3 / bands
    return torch.cat([weight, mean.repeat(1, bands - 3, 1, 1)], dim=1) * 3 / bands


@torch.no_grad()
def narrow_stem(encoder: nn.Module, width: int) -> None:
    """Keep the `width` filters of the first convolution that move the second most.

    Those two run on the largest maps. An encoder whose stem also feeds a shortcut is left as it is.
    """
    from timm.models._efficientnet_blocks import ConvBnAct

    stem, norm, stage = (getattr(encoder, name, None) for name in ("conv_stem", "bn1", "blocks_0"))
    block = stage[0] if isinstance(stage, nn.Sequential) else None
    if not (
        isinstance(stem, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and isinstance(block, ConvBnAct)
    ):
        return
    if block.has_skip or block.conv.groups > 1 or width >= stem.out_channels:
        return
    normal = torch.special.ndtri(torch.linspace(0.001, 0.999, 500))[:, None]
    spread = (normal * norm.weight + norm.bias).relu().std(dim=0)
    kept = (spread * block.conv.weight.transpose(0, 1).flatten(1).norm(dim=1)).topk(width).indices
    for tensor in (stem.weight, norm.weight, norm.bias, norm.running_mean, norm.running_var):
        assert tensor is not None
        tensor.data = tensor[kept]
    block.conv.weight.data = block.conv.weight[:, kept]
    stem.out_channels = norm.num_features = block.conv.in_channels = width


def _fetch(name: str, setting: str) -> Path:
    """The cached weights if there are any, so that only the first use reaches the network."""
    import timm
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        repository = timm.models.get_pretrained_cfg(name).hf_hub_id  # type: ignore[union-attr]
        if not repository:
            raise LookupError("timm lists none")
        cached = try_to_load_from_cache(repository, _WEIGHTS_FILE)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # The hub's client raises its own errors, its HTTP library's and the system's.
        raise ModelError(
            f"The pretrained weights of {name} could not be fetched ({type(error).__name__}). Download "
            f"{_WEIGHTS_FILE} from huggingface.co/timm/{name} and pass --set {setting}=FILE, or train "
            f"from scratch with --set {setting}=none."
        ) from error
