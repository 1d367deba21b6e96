"""Plan a run from its labels: the model's bands, GSD, working scale and object sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from msgspec import UNSET
from scipy.spatial import KDTree

from skyspeck.core.box_ops import Array
from skyspeck.core.errors import LabelError, SettingsError
from skyspeck.core.events import note
from skyspeck.core.objects import Objects, as_squares
from skyspeck.core.text import counted
from skyspeck.datasets.dataset import Dataset, LabelledScene
from skyspeck.datasets.shared_labels import with_shared_labels
from skyspeck.detection.resolution import resampling_factors
from skyspeck.geo.scene_info import SceneInfo
from skyspeck.imagery.band_statistics import RGB_NIR, Bands
from skyspeck.imagery.bands import measure_bands
from skyspeck.models.card import ModelCard, Sizes
from skyspeck.models.store import check_card
from skyspeck.networks.architectures import task_type
from skyspeck.networks.recipe import Recipe
from skyspeck.training.data import TrainingData, validation_set
from skyspeck.training.init_model import InitModel, implied_gsd, inherit_scale
from skyspeck.training.pyramid import plan_levels
from skyspeck.training.sampling.sampler import Sampler

_INHERITED_DROP_NIR = 0.3


@dataclass(frozen=True)
class TrainingPlan:
    """Everything that is decided before the first step.

    Attributes:
        dataset: The training set, with a square around each point.
        sizes: (N, 2) widths and heights of the objects, in working pixels at their pyramid levels.
        val: The validation set as the model will meet it, if there is one.
        data, init: What the plan was made from.
    """

    card: ModelCard
    recipe: Recipe
    dataset: Dataset
    sizes: Array
    val: Dataset | None
    data: TrainingData
    init: InitModel | None

    @cached_property
    def scales(self) -> list[Array]:
        """For each training scene, (2,) working pixels per scene pixel, along x and y."""
        return [self.scale_of(scene.info) for scene in self.dataset.scenes]

    @property
    def bytes_per_pixel(self) -> float:
        """The memory that the tile cache takes for a working pixel, at most."""
        detail = self.recipe.coarsen / self.card.working_scale
        return self.card.bands.pixel_bytes * (detail if self.recipe.coarsen > 1 else min(detail, 1)) ** 2

    def scale_of(self, info: SceneInfo) -> Array:
        """Return (2,) working pixels per pixel of a scene that is like the training ones."""
        card, coarsen = self.card, self.recipe.coarsen
        return resampling_factors(info, card.gsd and card.gsd / coarsen) / coarsen * card.working_scale

    def with_sizes(self, objects: Objects, info: SceneInfo) -> Objects:
        """Return a scene's objects as training takes them: with a square around each point."""
        if objects.kind != "points":
            return objects
        return as_squares(objects, self.card.sizes.median / self.scale_of(info).prod() ** 0.5)

    def sized_scene(self, scene: LabelledScene) -> LabelledScene:
        """Return a scene with `with_sizes` applied to its objects."""
        return scene.map_objects(partial(self.with_sizes, info=scene.info))

    def sampler(
        self, scenes: Sequence[LabelledScene], seed: int, timed: bool = False, sparse: bool = False
    ) -> Sampler:
        """Return a sampler of scenes whose objects have sizes. `Sampler` describes the other arguments."""
        dataset = replace(self.dataset, scenes=tuple(scenes))
        scales, paired = [self.scale_of(s.info) for s in scenes], list(map(self.data.pair_of, scenes))
        return Sampler(dataset, scales, self.card, self.recipe, seed, paired, timed, sparse)


def make_plan(
    data: TrainingData, arch: str, recipe: Recipe, target_gsd: float | None, init: InitModel | None
) -> TrainingPlan:
    """Fit the recipe and a new model's card to the training set.

    A model that starts from `init` keeps its scaling of the bands, and what it knew of scale.
    """
    task, source, kind = task_type(arch), data.train.source, data.train.kind
    if kind not in task.kinds:
        remedy = "Pass --boxes upright" if kind == "oriented" else "Use --arch speck"
        raise SettingsError(f"{source} holds {kind} labels, which {arch} can't learn. {remedy}.")
    dataset = with_shared_labels(data.train)
    targets = [~(scene.objects.difficult | scene.objects.crowd) for scene in dataset.scenes]
    if not any(mask.any() for mask in targets):
        raise LabelError(f"{source} has no objects to learn from. Check it with `skyspeck inspect`.")

    # Bring the scenes to one GSD, and measure the objects there.
    gsd = _usual_gsd(dataset) if recipe.use_gsd else None
    if init and recipe.teacher == "init":  # The student sees the imagery just as its teacher does.
        gsd = gsd and (init.card.gsd or gsd)
        recipe = recipe.model_copy(update={"working_scale": recipe.working_scale or init.card.working_scale})
    coarsen = _coarsen_for_pairs(recipe, data.pair_factor)
    if target_gsd is not None:
        coarsen = _coarsen_for_target(dataset, gsd, target_gsd)
    factors = [resampling_factors(scene.info, gsd) / coarsen for scene in dataset.scenes]
    mean_factors = [float(xy.prod() ** 0.5) for xy in factors]
    boxed = dataset
    if kind == "points":
        boxed = _points_as_squares(dataset, mean_factors, data.labelled_share, recipe.point_size)
    rows = zip(boxed.scenes, targets, mean_factors, strict=True)
    sizes = np.concatenate([scene.objects.boxes[mask, 2:4] * factor for scene, mask, factor in rows])
    lengths = sizes.max(axis=1)

    # Choose the working scale and the crop.
    scale, finds_scale = recipe.working_scale, False
    if init and (not scale or init.card.finds_scale or (init.card.gsd and not gsd)):
        known_scale = inherit_scale(init, dataset, gsd, lengths * coarsen)
        if recipe.use_gsd:
            gsd = gsd or implied_gsd(init.card, known_scale)
            finds_scale = bool(known_scale) and init.card.finds_scale
        if coarsen == 1:
            scale = scale or known_scale
    recipe = recipe.model_copy(update={"coarsen": coarsen, "working_scale": scale})
    recipe = task.fit_recipe(recipe, lengths, len(dataset.names))
    assert recipe.working_scale and recipe.crop
    scale = recipe.working_scale
    sizes, lengths = sizes * scale, lengths * scale

    # Give objects that are too long for a crop to an image pyramid.
    classes = dataset.objects.classes[np.concatenate(targets)]
    levels = plan_levels(lengths, classes, recipe.crop) if recipe.pyramid else ()
    for level in levels:
        sizes[level.covers(lengths)] /= level.reduction
    large, largest = np.percentile(sizes.max(axis=1), [99, 100]).tolist()
    # One outlier should not set the overlap of every tile.
    largest = recipe.crop if levels else min(largest, 2 * large)
    if data.labelled_share < 1:  # The longest object is unlikely to be among a few labels.
        largest = max(largest, min(2 * largest, recipe.crop))

    bands = init.card.bands if init else measure_bands([scene.open for scene in dataset.scenes])
    bands, recipe = _plan_optional_nir(bands, recipe)
    card = ModelCard(
        arch=arch,
        classes=dataset.names,
        kind=dataset.kind,
        bands=bands,
        band_numbers=data.band_numbers,
        gsd=gsd and gsd * coarsen,
        finds_scale=finds_scale,
        working_scale=scale,
        sizes=Sizes(smallest=float(lengths.min()), median=float(np.median(lengths)), largest=float(largest)),
        pyramid=levels or UNSET,
        recipe=recipe.model_dump(mode="json"),
        credits=init.card.credits if init else task.credits(recipe),
    )
    check_card(card, "The model that these labels and settings call for")
    return TrainingPlan(card, recipe, boxed, sizes, validation_set(data, recipe), data, init)


def _plan_optional_nir(bands: Bands, recipe: Recipe) -> tuple[Bands, Recipe]:
    """Make the bands and `drop_nir` agree. A model that can do without near-infrared is kept able to."""
    if bands.optional_nir and not recipe.drop_nir:
        return bands, recipe.model_copy(update={"drop_nir": _INHERITED_DROP_NIR})
    if not recipe.drop_nir:
        return bands, recipe
    if bands.count != 4 or (bands.names and bands.names != RGB_NIR):
        raise SettingsError(
            "drop_nir needs four bands: red, green, blue and near-infrared, in that order. "
            "Pick them with --bands, or leave the setting out."
        )
    return bands.with_optional_nir(), recipe


def _usual_gsd(dataset: Dataset) -> float | None:
    """Return the GSD at which the median object was seen, or None if no scene states one."""
    known = sorted((scene.info.gsd, len(scene.objects)) for scene in dataset.scenes if scene.info.gsd)
    if not known:
        return None
    totals = np.cumsum([objects for _, objects in known])
    gsd = known[np.searchsorted(totals, totals[-1] / 2)][0]
    if unknown := len(dataset.scenes) - len(known):
        scenes = counted(unknown, "scene")
        note(f"Taking {scenes} of unknown resolution to have the usual {gsd:.3g} m pixels.")
    if known[-1][0] > 1.05 * known[0][0]:
        note(f"Scenes have {known[0][0]:.3g} to {known[-1][0]:.3g} m pixels: bringing all to {gsd:.3g} m.")
    return gsd


def _coarsen_for_pairs(recipe: Recipe, factor: float | None) -> float:
    """Return the recipe's `coarsen`, or the measured `factor` of `--pairs`. If both exist they must agree."""
    if factor is None:
        return recipe.coarsen
    if recipe.coarsen != 1 and not 0.9 < factor / recipe.coarsen < 1.1:
        raise SettingsError(
            f"The images in --pairs are {factor:.2g}× coarser than the labelled ones, and the recipe is for "
            f"{recipe.coarsen:g}×. Pass --set coarsen={factor:.2g}."
        )
    return round(factor, 1) if recipe.coarsen == 1 else recipe.coarsen


def _coarsen_for_target(dataset: Dataset, gsd: float | None, target: float) -> float:
    """Return how many times coarser `--target-gsd` is than the data's `gsd`."""
    if gsd is None:
        raise SettingsError(
            f"--target-gsd needs the resolution of {dataset.source}. "
            "State it with --gsd, or give the factor itself with --set coarsen=4."
        )
    if not target >= gsd / 1.05:
        raise SettingsError(f"--target-gsd {target:g} is finer than the {gsd:.3g} m of {dataset.source}.")
    return target / gsd if target > 1.05 * gsd else 1.0


def _points_as_squares(
    dataset: Dataset, factors: list[float], labelled_share: float, side: float | None
) -> Dataset:
    """Give points squares of `side`, or else as wide as their median spacing, the only sign of their size.

    `factors` are the model's pixels per pixel of each scene. Objects lie closer than their labels do, if
    only a share of them are labelled.
    """
    gaps = [
        KDTree(scene.objects.boxes[:, :2]).query(scene.objects.boxes[:, :2], k=2)[0][:, 1] * factor
        for scene, factor in zip(dataset.scenes, factors, strict=True)
        if len(scene.objects) > 1
    ]
    spacing = np.median(np.concatenate(gaps)) if gaps else 32.0
    side = side or float(np.clip(spacing * labelled_share**0.5, 6, 32))
    rows = zip(dataset.scenes, factors, strict=True)
    return replace(dataset, scenes=tuple(s.map_objects(partial(as_squares, side=side / f)) for s, f in rows))
