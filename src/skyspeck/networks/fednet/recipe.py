"""The settings of `yolov5s` and `fednet`. The defaults suit a short run on a CPU, from scratch."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from skyspeck.networks.recipe import Recipe

Side = Annotated[int, Field(ge=64, multiple_of=32)]


class FednetRecipe(Recipe):
    """The settings of `fednet` and `yolov5s`: the paper's switches, its open choices, the optimiser."""

    minutes: PositiveFloat = 20
    batch: PositiveInt = 8
    crop: Side | None = None
    """The side of a crop. Chosen from the objects' sizes if unset."""
    tile: Side | None = 1024
    """The side of a tile at detection, where that is more than the crop's. Larger tiles overlap less."""
    average: Annotated[float, Field(ge=0, lt=1)] = 0.995

    space_to_depth: bool = True
    """Halve the backbone's maps by moving cells into channels, in place of strided convolutions."""
    eca: bool = True
    """End each stage of the backbone with efficient channel attention."""
    swin: bool = True
    """Put a pair of Swin Transformer blocks into the neck's bottlenecks (STPANet)."""
    shape_iou: bool = True
    """Train boxes by Shape-IoU in place of CIoU."""
    shape_scale: Annotated[float, Field(ge=0, le=4)] = 0.0
    """The exponent of Shape-IoU's shape weights. 0 weighs both sides of a box alike."""
    spd_conv: bool = True
    """Follow each space-to-depth with a 3×3 convolution, as SPD-Conv's authors do."""
    cst_residual: bool = True
    """Add each CST's input to its output."""
    swin_zero: bool = False
    """Start the Swin blocks' branches at zero, so that each block starts as the identity."""
    shift_one_window: bool = False
    """Shift the windows even along a side that one window covers, which Swin's authors do not."""
    window: Annotated[int, Field(ge=2, le=32)] = 8
    """The side of a Swin window, in cells."""
    swin_at: Literal["all", "top-down", "bottom-up"] = "all"
    """Which of the neck's four blocks `swin` applies to."""

    anchors: Literal["auto", "fit", "stock"] = "auto"
    """`auto` fits anchors to the data when the stock ones miss more than 2% of the objects."""
    match_all: bool = True
    """Assign an object that matches no anchor to the nearest one, rather than to none."""
    objectness_gain: PositiveFloat = 8.0
    """A factor on the objectness loss. Its published weight, (crop/640)², is too weak for small crops."""
    optimiser: Literal["muon", "adamw", "sgd"] = "muon"
    """`sgd` is the paper's: Nesterov momentum, three epochs of warm-up, and a linear fall to 1%."""
    lr: PositiveFloat = 4e-3
    """The highest learning rate."""
    decay: NonNegativeFloat = 0.05
    """Decay on the weights of convolutions and linear layers."""
    accumulate: PositiveInt | None = None
    """Sum the gradients of about this many crops for each update, which `decay` is then meant for."""
    bias_warmup: bool = False
    """In `sgd`'s warm-up, the biases' rate falls from ten times `lr`, and momentum rises from 0.8."""


PAPER: dict[str, Any] = {
    "epochs": 100,
    "epoch_overlap": 200 / 1024,
    "batch": 16,
    "accumulate": 64,
    "bias_warmup": True,
    "crop": 640,
    "tile": None,
    "working_scale": 640 / 1024,
    "pyramid": False,
    "use_gsd": False,
    "object_share": 0.0,
    "mosaic": 1.0,
    "zoom": 0.5,
    "translation": 0.1,
    "rotation": 10.0,
    "flips": "left-right",
    "hue": 0.1,
    "saturation": 0.7,
    "exposure": 0.7,
    "contrast": 0.0,
    "average": 0.9999,
    "match_all": False,
    "objectness_gain": 1.0,
    "optimiser": "sgd",
    "lr": 0.01,
    "decay": 5e-4,
}
