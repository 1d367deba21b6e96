"""The model card: all that detection needs to know of a model. It is `card.json`, and in each ONNX file."""

import math
from typing import Annotated, Any, Self

import msgspec
from msgspec import UNSET, Meta, UnsetType, field

from skyspeck.core.errors import ModelError
from skyspeck.core.objects import Kind
from skyspeck.imagery.band_statistics import Bands

FORMAT_VERSION = 1
UNFITTED_THRESHOLD = 0.3
ONNX_KEY = "skyspeck_card"
MAX_REDUCTION = 256


PositiveInt = Annotated[int, Meta(gt=0)]
PositiveFloat = Annotated[float, Meta(gt=0)]
TileSize = Annotated[int, Meta(gt=0, le=8192)]


class _CardPart(msgspec.Struct, frozen=True):
    """An immutable part of a card. Importing pydantic would take a tenth of the time of a whole scene."""

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        return msgspec.structs.replace(self, **changes)


class _Versioned(_CardPart, frozen=True):
    format_version: int = FORMAT_VERSION


class Sizes(_CardPart, frozen=True):
    """The longer side of the training objects, in working pixels. For points, their usual spacing."""

    smallest: PositiveFloat = 8.0
    median: PositiveFloat = 24.0
    largest: PositiveFloat = 96.0


class Level(_CardPart, frozen=True):
    """One level of an image pyramid: the imagery shrunk by `reduction`, for objects of a range of lengths.

    The lengths are in working pixels before the reduction.
    """

    reduction: Annotated[int, Meta(ge=1, le=MAX_REDUCTION)] = 1
    shortest: float = 0.0
    longest: float = math.inf

    def covers(self, lengths: Any, margin: float = 1.0) -> Any:
        """Return which of (N,) lengths lie in the range, widened `margin` times at both ends."""
        return (lengths > self.shortest / margin) & (lengths <= self.longest * margin)


class Tiling(_CardPart, frozen=True):
    """The tiles that a network takes, in working pixels: any `multiple`, or always `fixed`."""

    multiple: TileSize = 32
    preferred: TileSize = 1024
    fixed: TileSize | None = None


class Check(_CardPart, frozen=True):
    """The self-check: a small synthetic tile, and what the network found in it when it was trained.

    Attributes:
        pixels: The raw little-endian values of `side` × `side` pixels. JSON holds them in base64.
        best: The best few candidates, as rows of `cx, cy, w, h, angle, score`.
    """

    side: TileSize
    best: tuple[tuple[float, float, float, float, float, float], ...]
    pixels: bytes


class ModelCard(_Versioned, frozen=True, kw_only=True):
    """A model's description.

    Attributes:
        band_numbers: The `--bands` of training, which detection reads too unless it is given its own.
        gsd: Metres per pixel of the imagery that the model is meant for, where known.
        gsd_range: The finest and the coarsest GSD that a bundled model suits. Far coarser is refused.
        finds_scale: Whether to search for the scale of an image of unknown resolution. Otherwise such an
            image is taken to be like the training imagery.
        elongation: The usual object's length over its width. That search takes no object to be longer, since
            a bus is nearly three times as long as a car but little wider.
        working_scale: How much such imagery is enlarged on its way in, giving *working pixels*.
        pyramid: The levels that are searched, finest first, if the objects' sizes call for more than one.
            `sizes.largest` is then the longest after its level's reduction.
        upscale: How many times larger than the tile the network's image is, if it makes one.
        box_voting: Whether each box that NMS keeps is averaged with its near duplicates.
        thresholds: Each class's default score threshold.
        scores: Validation figures, as fractions.
        gflops: Operations for one tile of 640 working pixels, counting a multiply-add as two.
        training: What training used and did, such as the steps, the device and pretrained weights.
        known_failures: What a bundled model misses or mistakes, in a sentence each.
    """

    arch: str
    classes: Annotated[tuple[str, ...], Meta(min_length=1)]
    kind: Kind = "upright"
    bands: Bands = field(default_factory=Bands)
    band_numbers: tuple[PositiveInt, ...] | None = None
    gsd: PositiveFloat | None = None
    gsd_range: tuple[PositiveFloat, PositiveFloat] | UnsetType = UNSET
    finds_scale: bool = False
    elongation: PositiveFloat | UnsetType = UNSET
    working_scale: PositiveFloat = 1.0
    sizes: Sizes = field(default_factory=Sizes)
    tiling: Tiling = field(default_factory=Tiling)
    pyramid: Annotated[tuple[Level, ...], Meta(max_length=9)] | UnsetType = UNSET
    upscale: PositiveInt | None = None
    box_voting: bool | UnsetType = UNSET
    thresholds: dict[str, Annotated[float, Meta(ge=0, le=1)]] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    parameters: int = 0
    gflops: float = 0.0
    recipe: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)
    description: str = ""
    known_failures: tuple[str, ...] | UnsetType = UNSET
    credits: tuple[str, ...] = ()
    check: Check | None = None

    def __post_init__(self) -> None:
        if self.check and len(self.check.pixels) != self.check.side**2 * self.bands.pixel_bytes:
            raise ValueError("the pixels of its check don't fit its bands")
        if self.gsd_range and self.gsd_range[0] > self.gsd_range[1]:
            raise ValueError("gsd_range must give the finest GSD first")

    @property
    def levels(self) -> tuple[Level, ...]:
        """The pyramid's levels, or the one level of a model that has no pyramid."""
        return self.pyramid or (Level(),)

    @property
    def usual_tile(self) -> tuple[int, int, int]:
        """The (H, W, bands) of a full tile."""
        side = self.tiling.fixed or self.tiling.preferred
        return side, side, self.bands.count

    def for_any_gsd(self) -> Self:
        """Return the card without its `gsd_range`, so that no imagery is refused for being beyond it."""
        return self.replace(gsd_range=UNSET)

    def threshold(self, name: str) -> float:
        """Return a class's score threshold, or a default one if validation could not fit any."""
        return self.thresholds.get(name, UNFITTED_THRESHOLD)

    def to_json(self) -> str:
        """Return the text of `card.json`."""
        encoded = msgspec.json.encode(self, enc_hook=lambda numpy_value: numpy_value.tolist())
        return msgspec.json.format(encoded).decode() + "\n"

    def to_dict(self) -> dict[str, Any]:
        """Return the card as plain JSON values."""
        return msgspec.json.decode(self.to_json())

    @classmethod
    def from_json(cls, text: str | bytes, source: object) -> Self:
        """Parse and validate a card. `source` names it in errors."""
        try:
            if (version := msgspec.json.decode(text, type=_Versioned).format_version) > FORMAT_VERSION:
                raise ModelError(f"{source} is in model format {version}. Upgrade skyspeck to open it.")
            return msgspec.json.decode(text, type=cls)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise ModelError(f"{source} is not a valid model card: {error}.") from error
