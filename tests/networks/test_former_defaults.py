"""A stored model or run that lacks a newer setting behaves as it did before that setting."""

import pytest
import torch
from efsod_cases import TINY

from skyspeck.models.card import ModelCard
from skyspeck.models.store import WEIGHTS
from skyspeck.networks.architectures import inherited_settings, make_recipe, task_type
from skyspeck.networks.weights import load_network, write_tensors
from skyspeck.training.budget import Budget
from skyspeck.training.checkpoint import Checkpoint, RunRecord, start_or_resume

ADDED = {
    "speck": {"refine": False},
    "fednet": {"cst_residual": False, "shift_one_window": True, "accumulate": None, "bias_warmup": False},
    "efsod": {"fusion_resize": "bilinear", "fusion_loss": None, "whole_objects": False},
}
STATED = {"speck": {}, "fednet": {"spd_conv": False, "crop": 640}, "efsod": {"crop": 64}}


def former(arch, name=None, changes=None):
    """Return a recipe with the former defaults, and what was stored of it."""
    added = ADDED[arch] | {"epoch_overlap": None}
    recipe = make_recipe(arch, name, added | STATED[arch] | (changes or {}))
    return recipe, recipe.model_dump(mode="json", exclude=set(added))


@pytest.mark.parametrize(("arch", "changes"), [("speck", {}), ("fednet", {}), ("efsod", TINY)])
def test_a_stored_model_gives_the_same_results(arch, changes, tmp_path):
    recipe, stored = former(arch, changes=changes)
    card = ModelCard(arch=arch, classes=("a",), recipe=stored)
    network = task_type(arch)(card, recipe).network
    write_tensors(tmp_path / WEIGHTS, network.state_dict())
    # In training mode, batch norm keeps an untrained network's signal from fading.
    inputs = torch.randint(256, (1, 64, 64, 3)), torch.tensor(0.0)
    with torch.no_grad():
        assert all(map(torch.equal, load_network(tmp_path, card).train()(*inputs), network(*inputs)))
    assert inherited_settings(card).items() >= ADDED[arch].items()


@pytest.mark.parametrize(
    ("arch", "name"), [*((arch, None) for arch in ADDED), ("fednet", "paper"), ("efsod", "paper")]
)
def test_a_stored_run_resumes_with_the_command_that_began_it(arch, name):
    began, stored = former(arch, name)
    saved = Checkpoint(RunRecord({"arch": arch, **stored}, {}))
    recipe = saved.restore_fitted_settings(make_recipe(arch, name))
    assert recipe.model_dump() == began.model_dump()
    assert start_or_resume(saved, recipe.model_dump(mode="json"), Budget(), recipe) is saved


def test_a_setting_that_is_stated_anew_is_not_overruled():
    saved = Checkpoint(RunRecord({"arch": "fednet", **former("fednet")[1]}, {}))
    assert saved.restore_fitted_settings(make_recipe("fednet", changes=["spd_conv=true"])).spd_conv


@pytest.mark.parametrize(
    ("arch", "began"),
    [
        ("fednet", {"batch": 4, "optimiser": "adamw", "lr": 2e-3, "tile": None}),
        ("efsod", {"batch": 4, "detector_optimiser": "adamw", "detector_rate": 7e-4, "detector_decay": 0.05}),
    ],
)
def test_a_stored_run_keeps_the_defaults_that_it_began_with(arch, began):
    saved = Checkpoint(RunRecord({"arch": arch, **former(arch, changes=began)[1]}, {}))
    assert saved.restore_fitted_settings(make_recipe(arch)).model_dump().items() >= began.items()
