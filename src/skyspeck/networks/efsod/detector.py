"""Faster R-CNN with a feature pyramid, and with the generator's features fused into its backbone's maps."""

from torch import Tensor, nn
from torchvision.ops import FeaturePyramidNetwork

from skyspeck.networks.efsod import boxes as bx
from skyspeck.networks.efsod.fusion import Fusion
from skyspeck.networks.efsod.proposals import ProposalNetwork, proposal_losses, propose, propose_for_training
from skyspeck.networks.efsod.recipe import EfsodRecipe
from skyspeck.networks.efsod.regions import RegionHead
from skyspeck.networks.encoders import create_encoder


class FasterRcnn(nn.Module):
    """Takes a standardised image whose sides are multiples of 32, and never resizes it."""

    def __init__(self, bands: int, classes: int, recipe: EfsodRecipe) -> None:
        super().__init__()
        self.recipe = recipe
        strides, width = recipe.strides, recipe.pyramid_width
        self.encoder, widths = create_encoder(recipe.encoder, bands, strides)
        fused = {"off": (), "last": strides[-1:], "all": strides}[recipe.fusion]
        self.fusions = nn.ModuleDict(
            {
                str(stride): Fusion(channels, recipe.fine_width)
                for stride, channels in zip(strides, widths, strict=True)
                if stride in fused and recipe.upsampler == "generator"
            }
        )
        self.pyramid = FeaturePyramidNetwork(widths, width, norm_layer=nn.BatchNorm2d)
        self.proposals = ProposalNetwork(width, strides)
        self.regions = RegionHead(width, recipe.head_width, classes, strides)

    def maps(self, image: Tensor, fine_features: Tensor | None) -> list[Tensor]:
        """The pyramid's levels, finest first."""
        levels = dict(zip(map(str, self.recipe.strides), self.encoder(image), strict=True))
        for stride, fusion in self.fusions.items():
            levels[stride] = fusion(levels[stride], fine_features)
        return list(self.pyramid(levels).values())

    def forward(
        self, image: Tensor, fine_features: Tensor | None, min_score: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """One image's candidates: boxes as `xmin, ymin, xmax, ymax`, scores and classes."""
        maps = self.maps(image, fine_features)
        regions = propose(self.proposals(maps, *image.shape[2:]))
        return self.regions.detect(maps, regions, min_score)

    def losses(self, image: Tensor, fine_features: Tensor | None, targets: bx.Targets) -> dict[str, Tensor]:
        """The four parts of L_det."""
        maps = self.maps(image, fine_features)
        guesses = self.proposals(maps, *image.shape[2:])
        proposals, alive = propose_for_training(guesses, self.recipe.candidates)
        return {
            **proposal_losses(guesses, targets, self.recipe.anchor_overlap),
            **self.regions.losses(maps, proposals, alive, targets, self.recipe.regions),
        }
