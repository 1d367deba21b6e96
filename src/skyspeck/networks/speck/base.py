"""The base model: `speck` without its classes and refiner, pretrained by `tools/train_base.py`."""

from pathlib import Path

from safetensors.torch import load_file

from skyspeck.networks.encoders import adapt_stem
from skyspeck.networks.speck.network import Speck

CREDITS = (
    "Began from skyspeck's base model: timm's MobileNetV4 (Apache-2.0), trained on rendered objects and on "
    "imagery of KIT AIS (CC BY 3.0), of Yauhen Kharuzhy and the Minsk OpenStreetMap community (CC BY-SA), "
    "and of Ventura et al. 2024, urban-tree-detection-data (CC BY 4.0).",
)
_WEIGHTS = Path(__file__).with_name("base.safetensors")
_STEM = "encoder.conv_stem.weight"


def load_base(network: Speck, bands: int) -> None:
    """Load the base model into a network of the default shape. Layers that it lacks keep their weights."""
    stored = load_file(_WEIGHTS)
    stored[_STEM] = adapt_stem(stored[_STEM].float(), bands)
    network.load_state_dict(network.state_dict() | stored)
