"""The base models: `speck` on each of two encoders, without classes. `tools/train_base.py` trains them."""

from pathlib import Path

from safetensors.torch import load_file

from skyspeck.networks.encoders import adapt_stem
from skyspeck.networks.speck.network import MOBILENET, PLAIN, Speck

CREDITS = (
    "Began from skyspeck's base model: timm's MobileNetV4 (Apache-2.0), trained on rendered objects and on "
    "imagery of KIT AIS (CC BY 3.0), of Yauhen Kharuzhy and the Minsk OpenStreetMap community (CC BY-SA), "
    "and of Ventura et al. 2024, urban-tree-detection-data (CC BY 4.0).",
)
BASE_FILES = {
    PLAIN: Path(__file__).with_name("base-plain.safetensors"),
    MOBILENET: Path(__file__).with_name("base-mobilenet.safetensors"),
}
"""The weights for each encoder."""


def load_base(network: Speck, encoder: str, bands: int) -> None:
    """Load an encoder's base model into a network of the default widths. Other layers keep their weights."""
    stored, state = load_file(BASE_FILES[encoder]), network.state_dict()
    stem = next(iter(state))
    stored[stem] = adapt_stem(stored[stem].float(), bands)
    network.load_state_dict({key: stored.get(key, fresh) for key, fresh in state.items()})
