"""From the labels to a model's card: its bands, its resolution, its scale and its objects' sizes."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from skyspeck.core.card import ModelCard, Sizes
from skyspeck.core.errors import LabelError, SettingsError
from skyspeck.core.geometry import Array
from skyspeck.core.notes import counted, note
from skyspeck.core.recipe import Recipe
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.sharing import with_shared_labels
from skyspeck.detection.resolution import resampling
from skyspeck.imagery.bands import measure_bands
from skyspeck.networks.architectures import task_type


@dataclass(frozen=True)
class Plan:
    """Everything that is settled before the first step.

    Attributes:
        dataset: The training set, with a square around each point.
        scales: Working pixels for each pixel of each scene, along x and y.
        sizes: (N, 2) widths and heights of the objects, in working pixels.
    """

    card: ModelCard
    recipe: Recipe
    dataset: Dataset
    scales: list[Array]
    sizes: Array


def make_plan(
    dataset: Dataset, arch: str, recipe: Recipe, target_gsd: float | None, init: ModelCard | None
) -> Plan:
    """A model that starts from `init` keeps its scaling of the bands, which its weights expect."""
    task = task_type(arch)
    if dataset.kind not in task.kinds:
        remedy = "Pass --boxes upright" if dataset.kind == "oriented" else "Use --arch speck"
        raise SettingsError(
            f"{dataset.source} holds {dataset.kind} labels, which {arch} can't learn. {remedy}."
        )
    dataset = with_shared_labels(dataset)
    taught = [~(scene.objects.difficult | scene.objects.crowd) for scene in dataset.scenes]
    if not any(mask.any() for mask in taught):
        raise LabelError(f"{dataset.source} has no objects to learn from. Check it with `skyspeck inspect`.")

    gsd = _usual_gsd(dataset) if recipe.use_gsd else None
    if target_gsd is not None:
        recipe = recipe.model_copy(update={"coarsen": _coarsening(dataset, gsd, target_gsd)})
    # The model's pixels for each pixel of each scene.
    stretches = [resampling(scene.info, gsd) / recipe.coarsen for scene in dataset.scenes]
    ratios = [float(stretch.prod() ** 0.5) for stretch in stretches]
    if dataset.kind == "points":
        dataset = _with_squares(dataset, ratios)
    rows = zip(dataset.scenes, taught, ratios, strict=True)
    sizes = np.concatenate([scene.objects.boxes[mask, 2:4] * ratio for scene, mask, ratio in rows])
    recipe = task.fit_recipe(recipe, sizes.max(axis=1), len(dataset.names))
    scale = recipe.working_scale or 1.0
    smallest, median, large, largest = np.percentile(sizes.max(axis=1) * scale, [0, 50, 99, 100]).tolist()
    card = ModelCard(
        arch=arch,
        classes=dataset.names,
        kind=dataset.kind,
        bands=init.bands if init else measure_bands([scene.open for scene in dataset.scenes]),
        gsd=gsd and gsd * recipe.coarsen,
        working_scale=scale,
        # One stray giant should not set the overlap of every tile.
        sizes=Sizes(smallest=smallest, median=median, largest=min(largest, 2 * large)),
        recipe=recipe.model_dump(mode="json"),
    )
    return Plan(card, recipe, dataset, [stretch * scale for stretch in stretches], sizes * scale)


def _usual_gsd(dataset: Dataset) -> float | None:
    """The resolution at which the median object was seen."""
    known = sorted((scene.info.gsd, len(scene.objects)) for scene in dataset.scenes if scene.info.gsd)
    if not known:
        return None
    totals = np.cumsum([objects for _, objects in known])
    gsd = known[np.searchsorted(totals, totals[-1] / 2)][0]
    if unknown := len(dataset.scenes) - len(known):
        note(
            f"Taking {counted(unknown, 'scene')} of unknown resolution to have the usual {gsd:.3g} m pixels."
        )
    if known[-1][0] > 1.05 * known[0][0]:
        note(f"Scenes have {known[0][0]:.3g} to {known[-1][0]:.3g} m pixels: bringing all to {gsd:.3g} m.")
    return gsd


def _coarsening(dataset: Dataset, gsd: float | None, target: float) -> float:
    if gsd is None:
        raise SettingsError(
            f"--target-gsd needs the resolution of {dataset.source}. "
            "State it with --gsd, or give the factor itself with --set coarsen=4."
        )
    if not target >= gsd / 1.05:
        raise SettingsError(f"--target-gsd {target:g} is finer than the {gsd:.3g} m of {dataset.source}.")
    return target / gsd if target > 1.05 * gsd else 1.0


def _with_squares(dataset: Dataset, ratios: list[float]) -> Dataset:
    """Points as squares of their usual spacing, which is all that says how large the objects are."""
    gaps = [
        KDTree(scene.objects.boxes[:, :2]).query(scene.objects.boxes[:, :2], k=2)[0][:, 1] * ratio
        for scene, ratio in zip(dataset.scenes, ratios, strict=True)
        if len(scene.objects) > 1
    ]
    side = float(np.clip(np.median(np.concatenate(gaps)), 6, 32)) if gaps else 32.0

    def squared(scene: LabelledScene, ratio: float) -> LabelledScene:
        boxes = scene.objects.boxes.copy()
        boxes[:, 2:4] = side / ratio
        return replace(scene, objects=scene.objects.replace(boxes=boxes))

    return replace(dataset, scenes=tuple(map(squared, dataset.scenes, ratios)))
