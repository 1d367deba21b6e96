"""EFSOD's settings. The defaults are a small model that learns on a CPU, and `PAPER` is the published one."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from skyspeck.networks.recipe import Recipe, Share

UPSCALE = 4


class EfsodRecipe(Recipe):
    """The settings of `efsod`. Crops are in coarse pixels, and strides in the detector's enlarged ones."""

    minutes: PositiveFloat = 30
    batch: PositiveInt = 8
    coarsen: Annotated[float, Field(ge=1)] = float(UPSCALE)
    working_scale: PositiveFloat | None = 1.0

    upsampler: Literal["generator", "bicubic", "none"] = "generator"
    """What enlarges the image for the detector. Edges, fusion and the image losses need `generator`."""
    edges: bool = True
    """Follow each dense block with an edge block."""
    fusion: Literal["off", "last", "all"] = "last"
    """Which of the backbone's maps take in the generator's features."""
    fusion_resize: Literal["area", "bilinear"] = "area"
    """How those features are shrunk to a map's size. `bilinear` skips nearly all of them."""
    whole_objects: bool = False
    """Choose a crop that holds the largest object, from 256 to 1,024 enlarged pixels."""
    detector_weights: str | None = None
    """The folder of a trained `efsod` model with the same classes, whose detector this one starts from."""
    generator_weights: str | None = None
    """Likewise for the generator. Edge blocks and fusion that the other model lacks start afresh."""

    width: PositiveInt = 32
    """The generator's channels at the coarse resolution."""
    growth: PositiveInt = 16
    """The channels that each convolution of a dense block adds."""
    groups: PositiveInt = 1
    """The number of edge-enhanced dense residual modules."""
    blocks: PositiveInt = 3
    """The dense blocks in each of those modules."""
    fine_width: PositiveInt = 16
    """The generator's channels once it has upsampled."""
    edge_gain: float = 0.2
    """Where each edge block's learnt α starts."""
    bicubic_skip: bool = True
    """Add the generator's output to the bicubic enlargement, so that it starts level with that."""

    encoder: str = "resnet18.a1_in1k"
    """The detector's backbone, by its timm name."""
    weights: str = "pretrained"
    """The backbone's weights: `pretrained`, `none` or a safetensors file."""
    finest_stride: Annotated[int, Field(ge=4, le=8, multiple_of=4)] = 8
    """The stride of the FPN's finest level. The coarsest is 32."""
    pyramid_width: PositiveInt = 64
    """The FPN's channels."""
    head_width: PositiveInt = 256
    """The width of the RoI head's two dense layers."""
    regions: Annotated[int, Field(ge=4)] = 48
    """The RoIs that the RoI head trains on, in each crop."""
    candidates: PositiveInt = 200
    """The best proposals of each crop, from which those RoIs are drawn after NMS."""
    anchor_overlap: Annotated[float, Field(ge=0.3, le=1)] = 0.5
    """The IoU from which an anchor is a positive."""

    critic_width: PositiveInt = 8
    """The channels of the discriminator's first convolution. Its last has eight times as many."""
    patch: Annotated[int, Field(ge=32, multiple_of=32)] | None = 96
    """The side of the sharp patch that the adversarial and perceptual losses see. The whole crop if unset."""
    perceptual: str = "resnet18.a1_in1k"
    """The perceptual network, by its timm name."""
    perceptual_weights: str = "pretrained"
    """Its weights: `pretrained` or a safetensors file."""
    perceptual_stage: Annotated[int, Field(ge=1, le=5)] = 2
    """The stage whose last map is compared. 5 is VGG-19's conv5_4."""

    perceptual_loss: NonNegativeFloat = 0.02
    """The weight of the perceptual loss. 0 needs no perceptual network."""
    adversarial_loss: NonNegativeFloat = 0.0001
    """The weight of the adversarial loss. 0 trains no discriminator."""
    l1_loss: NonNegativeFloat = 0.01
    """The weight of the L1 pixel loss."""
    charbonnier_loss: NonNegativeFloat = 5.0
    """The weight of the Charbonnier pixel loss."""
    detection_loss: NonNegativeFloat = 0.002
    """The weight of the detection loss for the generator's image. The detector always takes it whole."""
    fusion_loss: NonNegativeFloat | None = 1.0
    """Its weight for the generator's features, which it reaches through fusion. `detection_loss` if unset."""
    warmup: Share = 0.1
    """The share of training in which the generator learns from the pixel losses alone."""
    match_light: bool = True
    """Give each sharp crop its coarse one's brightness and contrast: learn detail, and leave haze alone."""

    generator_rate: PositiveFloat = 2e-3
    """Adam's learning rate for the generator."""
    critic_rate: PositiveFloat = 1e-4
    """Adam's learning rate for the discriminator."""
    detector_optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    """`muon` leaves the first and last layers to AdamW. SGD has momentum 0.9."""
    detector_rate: PositiveFloat = 2e-3
    """The detector's learning rate."""
    detector_decay: NonNegativeFloat = 0.2
    """The detector's weight decay."""

    @property
    def enlargement(self) -> int:
        """How many times larger the detector's image is than the tile."""
        return 1 if self.upsampler == "none" else UPSCALE

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides of the FPN's levels."""
        return tuple(stride for stride in (4, 8, 16, 32) if stride >= self.finest_stride)

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.perceptual_weights == "none":
            raise ValueError(
                "a perceptual network with random weights measures nothing; "
                "to go without one, use --set perceptual_loss=0"
            )
        multiple = 32 // self.enlargement
        if self.crop is not None and self.crop % multiple:
            raise ValueError(f"crop must be a multiple of {multiple}")
        return self


PAPER: dict[str, Any] = {
    "epochs": 100,
    "batch": 5,
    "epoch_overlap": 0.0,
    "whole_objects": True,
    "pyramid": False,
    "preset": "paper",
    "width": 64,
    "growth": 32,
    "groups": 3,
    "fine_width": 64,
    "bicubic_skip": False,
    "encoder": "resnet50.a1_in1k",
    "finest_stride": 4,
    "pyramid_width": 256,
    "head_width": 1024,
    "regions": 512,
    "candidates": 2000,
    "anchor_overlap": 0.7,
    "critic_width": 64,
    "patch": None,
    "perceptual": "vgg19.tv_in1k",
    "perceptual_stage": 5,
    "perceptual_loss": 1.0,
    "adversarial_loss": 0.001,
    "detection_loss": 1.0,
    "warmup": 0.0,
    "match_light": False,
    "generator_rate": 1e-4,
    "detector_optimiser": "sgd",
    "detector_rate": 0.005,
    "detector_decay": 5e-4,
}

RECIPES: dict[str, dict[str, Any]] = {
    "paper": PAPER,
    "coarse": {"upsampler": "bicubic", "coarsen": 1.0},
    "sharp": {"upsampler": "none", "coarsen": 1.0},
}
