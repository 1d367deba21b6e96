"""Training settings that every architecture has. Each architecture adds its own in a subclass."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from skyspeck.core.errors import SettingsError

Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(BaseModel):
    """The values behind `--recipe` and `--set`. Sizes are in working pixels."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    epochs: PositiveInt | None = None
    """The budget when none is given. An epoch is as many crops as would cover the scenes once."""
    epoch_overlap: Annotated[float, Field(ge=0, le=0.5)] | None = None
    """If set, an epoch is one crop for each tile that overlaps by this share, and scenes take turns."""
    minutes: PositiveFloat = 10
    """The budget when none is given and the recipe states no epochs. If left alone, few labels get less."""
    batch: PositiveInt = 16
    """Crops in a step."""
    crop: PositiveInt | None = None
    """The side of a crop. Chosen from the objects' sizes if unset."""
    working_scale: PositiveFloat | None = None
    """How much imagery is enlarged on its way in. Chosen from the objects' sizes if unset."""
    point_size: PositiveFloat | None = None
    """For points, the side of the square around each, in the imagery's pixels. Their spacing if unset."""
    pyramid: bool = True
    """Train on and detect objects that are too long for a crop on reduced copies of the imagery."""
    use_gsd: bool = True
    """Bring scenes to one GSD and record it. If false, work in pixels."""
    object_share: Share = 0.8
    """The share of crops that are placed on an object. The rest fall anywhere."""
    zoom: Annotated[float, Field(ge=0, lt=1)] = 0.25
    """Crops are scaled by up to this much either way."""
    flips: Literal["none", "left-right", "all"] = "all"
    """Flip crops. `all` adds quarter turns."""
    rotation: Annotated[float, Field(ge=0, le=180)] | None = None
    """Rotate crops by up to this many degrees. If unset, freely unless that would inflate upright boxes."""
    mosaic: Share = 0.0
    """The share of crops that are pieced together from four."""
    translation: Annotated[float, Field(ge=0, le=0.5)] = 0.1
    """Move a mosaic, whose joint lies anywhere, by up to this share of the crop."""
    hue: Share = 0.01
    """Shift hue by up to this share of the colour circle."""
    saturation: Share = 0.25
    """Scale saturation by up to this much either way."""
    exposure: Share = 0.2
    """Scale brightness by up to this much either way."""
    tint: Share = 0.0
    """Scale each band on its own by up to this much either way, as another white balance would."""
    contrast: Share = 0.2
    """Scale contrast by up to this much either way."""
    drop_nir: Share = 0.0
    """For red, green, blue and near-infrared, the share of crops without the last, so that RGB will do."""
    coarsen: Annotated[float, Field(ge=1)] = 1.0
    """Train for imagery this many times coarser than the data, through the degradation chain."""
    preset: str = "optical"
    """The degradation preset for `coarsen`."""
    val_resolution: Literal["sharp", "coarse"] = "sharp"
    """With `coarsen`, whether `--val` is like the training data, and so is degraded, or is already coarse."""
    average: Annotated[float, Field(ge=0, lt=1)] = 0.998
    """The decay of the weights' exponential moving average (EMA), which is the model that is kept."""
    clip: NonNegativeFloat = 10.0
    """Clip gradients to this norm. 0 sets no limit."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """`auto` asks the CPU or GPU what it runs natively."""
    export: Literal["int8", "float", "none"] = "int8"
    """Which ONNX files to write. INT8 is kept only if it holds its accuracy."""
    cache_mb: PositiveInt = 2048
    """Memory for decoded training pixels."""
    teacher: Literal["self", "init"] = "self"
    """With `init`, labels count as partial, and the `--init` model labels the rest at its own thresholds."""
    prefetch: Annotated[int, Field(ge=0, le=32)] | None = None
    """Make this many batches ahead, each on a thread. If unset, none on a CPU and up to 4 for a GPU."""
    device_crops: bool = False
    """With CUDA, warp plain crops on the GPU. This has not been run on one."""

    @classmethod
    def from_settings(cls, values: Mapping[str, Any], arch: str) -> Self:
        """Validate the settings of an architecture, and name the first mistake in a `SettingsError`."""
        for key in values.keys() - cls.model_fields.keys():
            close = difflib.get_close_matches(key, cls.model_fields, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"`skyspeck info {arch}` lists its settings."
            raise SettingsError(f"{arch} has no setting {key!r}. {hint}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            fault = error.errors()[0]
            cause = ": ".join([*map(str, fault["loc"][:1]), fault["msg"].removeprefix("Value error, ")])
            raise SettingsError(f"A setting of {arch} is wrong. {cause.rstrip('.')}.") from error

    @staticmethod
    def inheritable(settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings that are an architecture's own, and so shape its network.

        Those that may name a file of weights are left out, since a card is not trusted to say what is read.
        """
        own = {key: value for key, value in settings.items() if key not in Recipe.model_fields}
        return {key: value for key, value in own.items() if not key.endswith("weights")}
