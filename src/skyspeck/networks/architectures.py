"""The architectures by name, and their recipes. Importing this module does not import torch."""

import importlib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skyspeck.core.errors import SettingsError

if TYPE_CHECKING:
    from skyspeck.models.card import ModelCard
    from skyspeck.networks.recipe import Recipe
    from skyspeck.networks.task import Task

_PLAIN_YOLO = {"space_to_depth": False, "eca": False, "swin": False, "shape_iou": False}

# DOTA's test images state no resolution, so a model for them must work in pixels.
_SHARED_RECIPES: dict[str, dict[str, Any]] = {"default": {}, "dota": {"use_gsd": False, "zoom": 0.4}}

ARCHITECTURES: dict[str, tuple[str, str, dict[str, Any]]] = {
    "speck": ("speck", "SpeckTask", {}),
    "speck-s": ("speck", "SpeckTask", {"encoder": "plain"}),
    "speck-l": ("speck", "SpeckTask", {"encoder": "resnet18.a1_in1k", "neck": 64, "head": 256, "lr": 4e-3}),
    "fednet": ("fednet", "FednetTask", {}),
    "yolov5s": ("fednet", "FednetTask", _PLAIN_YOLO),
    "efsod": ("efsod", "EfsodTask", {}),
}
"""Each name's subpackage, task class and settings. A task is imported only when it is used."""

_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "speck": {"refine": False},
    "fednet": {
        "spd_conv": False,
        "cst_residual": False,
        "shift_one_window": True,
        "accumulate": None,
        "bias_warmup": False,
        "batch": 4,
        "tile": None,
        "optimiser": "adamw",
        "lr": 2e-3,
    },
    "efsod": {
        "fusion_resize": "bilinear",
        "fusion_loss": None,
        "whole_objects": False,
        "batch": 4,
        "detector_optimiser": "adamw",
        "detector_rate": 7e-4,
        "detector_decay": 0.05,
    },
}
"""For each subpackage, what a stored model or run means if it lacks a setting. List defaults that move."""


def task_type(arch: str) -> "type[Task[Any]]":
    """Import and return an architecture's `Task` class."""
    if arch not in ARCHITECTURES:
        raise SettingsError(f"--arch {arch} is not known. Choose from {', '.join(ARCHITECTURES)}.")
    folder, name, _ = ARCHITECTURES[arch]
    return getattr(importlib.import_module(f"skyspeck.networks.{folder}.task"), name)


def make_recipe(
    arch: str,
    recipe: str | Path | None = None,
    changes: Sequence[str] | Mapping[str, Any] | None = None,
    base: Mapping[str, Any] | None = None,
) -> "Recipe":
    """Build a recipe from the architecture's defaults, then `base`, `recipe` and `KEY=VALUE` changes."""
    task = task_type(arch)
    values = {
        **ARCHITECTURES[arch][2],
        **(base or {}),
        **_read_recipe(task, recipe),
        **_parse_changes(changes or {}),
    }
    return task.recipe_type.from_settings(values, arch)


def _read_recipe(task: "type[Task[Any]]", recipe: str | Path | None) -> dict[str, Any]:
    """Return the settings of a named recipe or a TOML file."""
    named = {**_SHARED_RECIPES, **task.recipes}
    if recipe is None or str(recipe) in named:
        return named[str(recipe or "default")]
    try:
        return tomllib.loads(Path(recipe).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(
            f"--recipe {recipe} is neither a TOML file nor one of: {', '.join(named)}."
        ) from error
    except ValueError as error:
        raise SettingsError(f"{recipe} is not a valid TOML recipe: {error}.") from error


def _parse_changes(changes: Sequence[str] | Mapping[str, Any]) -> dict[str, Any]:
    """Parse `--set KEY=VALUE`. Values stay text, which the recipe converts to each setting's type."""
    if isinstance(changes, Mapping):
        return dict(changes)
    values: dict[str, Any] = {}
    for change in [changes] if isinstance(changes, str) else changes:
        key, equals, value = (part.strip() for part in change.partition("="))
        if not equals:
            raise SettingsError(f"--set {change} needs the form KEY=VALUE.")
        values[key.lower().replace("-", "_")] = value or None
    return values


def inherited_settings(card: "ModelCard") -> dict[str, Any]:
    """Return the settings that `--init` carries over from a model's card."""
    return task_type(card.arch).recipe_type.inheritable(stored_settings(card))


def stored_settings(card: "ModelCard") -> dict[str, Any]:
    """Return the settings that a card's network was built with, including those newer than the card."""
    return _former_defaults(card.arch) | card.recipe


def resumed_settings(recipe: "Recipe", stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the changes to `recipe` with which a run goes on as it began, though defaults have moved.

    `stored` is the run's `arch` and settings.
    """
    former = _former_defaults(stored.get("arch", "")) | {"epoch_overlap": None}
    return {
        key: stored.get(key, value)
        for key, value in former.items()
        if key in type(recipe).model_fields and (key not in stored or key not in recipe.model_fields_set)
    }


def _former_defaults(arch: str) -> dict[str, Any]:
    return _FORMER_DEFAULTS.get(ARCHITECTURES[arch][0], {}) if arch in ARCHITECTURES else {}
