import json

import pytest

from skyspeck.core.errors import ModelError
from skyspeck.imagery.band_statistics import Bands
from skyspeck.models.card import Check, ModelCard

CARD = ModelCard(arch="speck", classes=("çar", "=1+1"), gsd=0.3, check=Check(2, (), bytes(range(12))))


def test_a_card_survives_json():
    assert ModelCard.from_json(CARD.to_json(), "card.json") == CARD
    deep = CARD.replace(bands=Bands("uint16", (1.0,), (2.0,), (0.0,), (9.0,)), check=None)
    assert ModelCard.from_json(deep.to_json().encode(), "card.json") == deep


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": 2, "classes": 7}, "Upgrade"),
        ({"classes": []}, "classes"),
        ({"working_scale": 0}, "working_scale"),
        ({"gsd_range": [1, 0.3]}, "finest"),
        ({"bands": {"optional_nir": True}}, "optional_nir"),
        ({"thresholds": {"a": 3}}, "thresholds"),
        ({"tiling": {"preferred": 10**6}}, "preferred"),
        ({"bands": {"mean": [1]}}, "each band"),
        ({"check": {"side": 3, "best": [], "pixels": "AAAA"}}, "check"),
    ],
)
def test_a_wrong_card_is_refused_with_its_cause(change, cause):
    with pytest.raises(ModelError, match=rf"card\.json.*{cause}"):
        ModelCard.from_json(json.dumps(CARD.to_dict() | change), "card.json")


@pytest.mark.parametrize("text", [b"", b"[]", b"\xff\xfe", b'{"recipe":' + b"[" * 100_000], ids=len)
def test_other_files_are_no_cards(text):
    with pytest.raises(ModelError, match="not a valid model card"):
        ModelCard.from_json(text, "card.json")
