"""The band count, data type and value range that a model expects of its pixels."""

from typing import Annotated, Self

from msgspec import UNSET, Meta, Struct, UnsetType, structs

RGB_NIR = ("red", "green", "blue", "nir")


class Bands(Struct, frozen=True):
    """The pixels that a model was trained on, with one value for each band.

    The network takes raw values and applies `(value − mean) / std` itself. `low` and `high` span
    nearly all of the training values, and are 0 and 255 for 8-bit imagery. `names` are the bands'
    descriptions, by which another scene's are put in the same order. With `optional_nir` they are red,
    green, blue and near-infrared, and the model has learnt to do without the last, which is then filled
    with its mean. Unset fields are left out of the card.
    """

    dtype: str = "uint8"
    mean: tuple[float, ...] = (123.675, 116.28, 103.53)
    std: tuple[Annotated[float, Meta(gt=0)], ...] = (58.395, 57.12, 57.375)
    low: tuple[float, ...] = (0.0, 0.0, 0.0)
    high: tuple[float, ...] = (255.0, 255.0, 255.0)
    names: tuple[str, ...] | UnsetType = UNSET
    optional_nir: bool | UnsetType = UNSET

    @property
    def count(self) -> int:
        return len(self.mean)

    @property
    def tile_dtype(self) -> str:
        """The type of the tiles that the network takes."""
        return "uint8" if self.dtype == "uint8" else "float32"

    @property
    def pixel_bytes(self) -> int:
        """The size of one pixel of a tile."""
        return self.count * (1 if self.tile_dtype == "uint8" else 4)

    def with_optional_nir(self) -> Self:
        """Return these four bands as red, green, blue and an optional near-infrared."""
        return structs.replace(self, names=RGB_NIR, optional_nir=True)

    def __post_init__(self) -> None:
        if not 0 < len(self.mean) == len(self.std) == len(self.low) == len(self.high):
            raise ValueError("mean, std, low and high need one value for each band")
        if self.names and len(self.names) != self.count:
            raise ValueError("names needs one name for each band")
        if self.optional_nir and self.names != RGB_NIR:
            raise ValueError(f"optional_nir needs bands named {', '.join(RGB_NIR)}")
