"""SimCLR (Chen and others, 2020) on lightly's loss and projection head."""

from typing import Literal

import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor, nn

from aet_ext.features.own import POOL
from aet_ext.models import Backbone, Model, Output, Trunk
from aet_ext.models.backbones.layers import AverageTo
from aet_ext.transforms import Preprocessing, ViewSampler


class SimCLR(Model):
    """Without blur, as its authors train on CIFAR-10.

    Args:
        head_on: "trunk" puts the head on the layers that AET's decoder has. "map" puts it on the pooled
            representation, which is what the protocols score.
        quarter_turns: Whether views are turned too, for images with no natural orientation.
    """

    def __init__(
        self,
        backbone: Backbone,
        *,
        preprocessing: Preprocessing,
        temperature: float = 0.5,
        smallest_area: float = 0.08,
        color_strength: float = 0.5,
        gray_share: float = 0.2,
        quarter_turns: bool = False,
        head_on: Literal["trunk", "map"] = "trunk",
        head_width: int = 512,
        view_scale: float = 1.0,
        head_pool: int = POOL,
    ) -> None:
        super().__init__(backbone, preprocessing)
        self.sampler = ViewSampler(
            preprocessing,
            smallest_area=smallest_area,
            color_strength=color_strength,
            gray_share=gray_share,
            scale=view_scale,
        )
        self.quarter_turns = quarter_turns
        pooling = nn.Sequential(AverageTo(head_pool), nn.Flatten())
        on_map = Trunk({"pooled": pooling}, backbone.out_channels * head_pool**2)
        self.trunk = backbone.decoder_trunk() if head_on == "trunk" else on_map
        self.head = SimCLRProjectionHead(self.trunk.width, head_width, 128)
        self.contrast = NTXentLoss(temperature)

    def forward(self, images: Tensor) -> Output:
        first, second = (self.head(self.trunk(self.backbone(self._view(images)))) for _ in range(2))
        return Output(self.contrast(first, second))

    def _view(self, images: Tensor) -> Tensor:
        return self.sampler(images, turns=torch.randint(4, (len(images),)) if self.quarter_turns else None)

    def top_layers(self) -> Trunk:
        return self.trunk
