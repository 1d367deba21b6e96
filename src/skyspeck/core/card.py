"""All that detection needs to know about a model. It is `card.json`, and is inside each ONNX file."""

import json
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from skyspeck.core.errors import ModelError
from skyspeck.core.objects import Kind

FORMAT_VERSION = 1
ONNX_KEY = "skyspeck_card"


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)


class Bands(_Record):
    """The pixels that a model was trained on, with one value for each band.

    The network takes raw values and applies `(value − mean) / std` itself. `low` and `high` span
    nearly all of the training values, and are 0 and 255 for 8-bit imagery.
    """

    dtype: str = "uint8"
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[PositiveFloat, ...] = (58.395, 57.12, 57.375)
    low: tuple[float, ...] = (0.0, 0.0, 0.0)
    high: tuple[float, ...] = (255.0, 255.0, 255.0)

    @property
    def count(self) -> int:
        return len(self.mean)

    @property
    def tile_dtype(self) -> str:
        """The type of the tiles that the network takes."""
        return "uint8" if self.dtype == "uint8" else "float32"

    @model_validator(mode="after")
    def _one_value_a_band(self) -> Self:
        if not 0 < len(self.mean) == len(self.std) == len(self.low) == len(self.high):
            raise ValueError("mean, std, low and high need one value for each band")
        return self


class Sizes(_Record):
    """The longer side of the training objects, in working pixels. For points, their usual spacing."""

    smallest: PositiveFloat = 8.0
    median: PositiveFloat = 24.0
    largest: PositiveFloat = 96.0


class Tiling(_Record):
    """The tiles that a network takes, in working pixels: any `multiple`, or always `fixed`."""

    multiple: PositiveInt = 32
    preferred: PositiveInt = 1024
    fixed: PositiveInt | None = None


class ModelCard(_Record):
    """A model's description.

    Attributes:
        gsd: Metres per pixel of the imagery that the model is meant for, where known.
        working_scale: How much such imagery is enlarged on its way in, giving *working pixels*.
        upscale: How many times larger than the tile the network's image is, if it makes one.
        thresholds: Each class's default score threshold.
        scores: Validation figures, as fractions.
        gflops: Operations for one tile of 640 working pixels, counting a multiply-add as two.
        training: What training used and did, such as the steps, the device and pretrained weights.
    """

    format_version: int = FORMAT_VERSION
    arch: str
    classes: tuple[str, ...] = Field(min_length=1)
    kind: Kind = "upright"
    bands: Bands = Field(default_factory=Bands)
    gsd: PositiveFloat | None = None
    working_scale: PositiveFloat = 1.0
    sizes: Sizes = Field(default_factory=Sizes)
    tiling: Tiling = Field(default_factory=Tiling)
    upscale: PositiveInt | None = None
    thresholds: dict[str, Annotated[float, Field(ge=0, le=1)]] = {}
    scores: dict[str, float] = {}
    parameters: int = 0
    gflops: float = 0.0
    recipe: dict[str, Any] = {}
    training: dict[str, Any] = {}
    description: str = ""
    credits: tuple[str, ...] = ()

    def threshold(self, name: str) -> float:
        """The class's own threshold, or a middling one where validation could not fit any."""
        return self.thresholds.get(name, 0.3)

    def replace(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> str:
        return self.model_dump_json(indent=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> Self:
        """Validate a card. `source` names it in errors."""
        try:
            fields = json.loads(text)
            version = fields.get("format_version") if isinstance(fields, dict) else None
            if isinstance(version, int) and version > FORMAT_VERSION:
                raise ModelError(f"{source} is in model format {version}. Upgrade skyspeck to open it.")
            return cls.model_validate(fields)
        except ValidationError as error:
            raise ModelError(f"{source} is not a valid model card: {first_fault(error)}.") from error
        except (ValueError, RecursionError) as error:
            raise ModelError(f"{source} is not a valid model card: {error}.") from error


def first_fault(error: ValidationError) -> str:
    """One line for a validation error: the field and what is wrong with it."""
    fault = error.errors()[0]
    field = ".".join(str(part) for part in fault["loc"])
    message = fault["msg"].removeprefix("Value error, ")
    return f"{field}: {message}" if field else message
