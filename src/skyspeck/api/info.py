"""The `info` command."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from skyspeck import detection, models, networks
from skyspeck.api.calls import public
from skyspeck.api.extras import require_torch
from skyspeck.api.keywords import PathArg
from skyspeck.core.errors import SettingsError


@dataclass(frozen=True)
class Info:
    """A model's card. For an untrained architecture, `settings` also says what each setting means."""

    card: "models.ModelCard"
    settings: dict[str, str] | None = None

    @property
    def parameters(self) -> int:
        """The number of the network's parameters."""
        return self.card.parameters

    @property
    def gflops(self) -> float:
        """The network's operations for one 640 px tile, in billions."""
        return self.card.gflops

    def summary(self) -> dict[str, Any]:
        """Return the card as `--json` prints it. An architecture has only its size and its recipe."""
        card = self.card.replace(check=None).to_dict()
        keys = ("arch", "parameters", "gflops", "recipe") if self.settings else card
        return {key: card[key] for key in keys}

    def __str__(self) -> str:
        card = self.card
        lines = [f"{card.arch}: {card.parameters:,} parameters, {card.gflops:g} GFLOPs for a 640 px tile"]
        if self.settings:
            lines += ["", "Settings, for --set:"]
            for key, meaning in self.settings.items():
                value = "" if card.recipe[key] is None else card.recipe[key]
                lines.append(f"  {f'{key}={value}':<28} {' '.join(meaning.split())}")
            return "\n".join(lines)
        figures = [f"{key} {100 * value:.1f}" for key, value in card.scores.items() if "_" not in key]
        if figures and card.training.get("chosen_on_validation"):
            figures.append("flattered, as this checkpoint was chosen on validation")
        if figures and card.training.get("val_objects") == 0:
            figures.append("on labels held out of the training images")
        largest = card.sizes.largest * card.levels[-1].reduction
        facts = {
            "Finds": _kind(card),
            "Thresholds": ", ".join(f"{name} {card.threshold(name):.2f}" for name in card.classes),
            "Imagery": f"{_bands(card)}, "
            + (f"{card.gsd:.3g} m per pixel" if card.gsd else "of unstated resolution"),
            "Range": card.gsd_range
            and f"{_range(card)}. Imagery of {2 * card.gsd_range[1]:g} m or coarser is refused",
            "Object sizes": "{:.0f} to {:.0f} px, mostly about {:.0f}".format(
                *(size / card.working_scale for size in (card.sizes.smallest, largest, card.sizes.median))
            ),
            "Validation": ", ".join(figures),
        }
        lines += [f"{label + ':':<14}{fact}" for label, fact in facts.items() if fact]
        lines += ["", card.description] if card.description else []
        for title, items in (("Known failures", card.known_failures), ("Credits", card.credits)):
            lines += ["", f"{title}:", *(f"- {item}" for item in items)] if items else []
        return "\n".join(lines)


@dataclass(frozen=True)
class BundledModels:
    """The models that come with the package. `models` has each one's `Info` by its name."""

    models: dict[str, Info]

    def summary(self) -> dict[str, Any]:
        """Return what `--json` prints."""
        return {"models": {name: each.summary() for name, each in self.models.items()}}

    def __str__(self) -> str:
        width, lines = max(map(len, self.models)) + 2, []
        for name, card in ((name, each.card) for name, each in self.models.items()):
            imagery = ", ".join(filter(None, [_bands(card), _range(card)]))
            lines.append(f"{name:<{width}}{', '.join(card.classes)}, as {_kind(card)}, in {imagery}")
        return "\n".join([*lines, "", "`skyspeck info NAME` gives a model's known failures and credits."])


def _kind(card: "models.ModelCard") -> str:
    return "points" if card.kind == "points" else f"{card.kind} boxes"


def _bands(card: "models.ModelCard") -> str:
    count = "3 (RGB) or 4 (and near-infrared)" if card.bands.optional_nir else card.bands.count
    return f"{count} bands of {card.bands.dtype}"


def _range(card: "models.ModelCard") -> str:
    return "{:g} to {:g} m per pixel".format(*card.gsd_range) if card.gsd_range else ""


@public
def info(
    model: PathArg | None = None,
    *,
    classes: int | None = None,
    recipe: str | Path | None = None,
    set: Sequence[str] | None = None,
) -> Info | BundledModels:
    """List the bundled models, or describe a model, or an architecture and its settings.

    Args:
        model: A model, or speck, speck-s, speck-l, fednet, yolov5s or efsod. Leave it out for the list.
        classes: The number of classes to build an architecture for. The default is 1.
        recipe: A recipe to build an architecture by.
        set: Change one setting of an architecture, as KEY=VALUE.
    """
    if model is None:
        if classes is not None or recipe or set:
            raise SettingsError(
                "--classes, --recipe and --set are for an architecture. Name one, such as speck."
            )
        bundled = models.bundled_models().items()
        return BundledModels({name: Info(models.read_card(folder)) for name, folder in bundled})
    if not isinstance(model, str) or model not in networks.ARCHITECTURES:
        path = models.locate_model(model)
        if classes is not None or recipe or set:
            raise SettingsError(
                f"{model} is a trained model. --classes, --recipe and --set are for architectures."
            )
        return Info(models.read_card(path) if path.is_dir() else detection.read_onnx_card(path))

    if classes is not None and not 1 <= classes <= 10_000:
        raise SettingsError(f"--classes must be from 1 to 10,000, not {classes}.")
    require_torch("Building an architecture")

    settings = networks.make_recipe(model, recipe, set)
    card = models.ModelCard(
        arch=model, classes=tuple(map(str, range(classes or 1))), recipe=settings.model_dump(mode="json")
    )
    meanings = {key: field.description or "" for key, field in type(settings).model_fields.items()}
    network = networks.task_type(model)(card, settings).network
    return Info(card.replace(**networks.measure_network(network, card)), meanings)
