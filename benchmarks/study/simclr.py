"""SimCLR (Chen and others, 2020) on lightly's loss and projection head."""

from typing import Literal

from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from torch import Tensor, nn

from aet_ext.evaluation.features import POOL
from aet_ext.models import Backbone, Model, Output, Trunk
from aet_ext.models.encoder import Encoder
from aet_ext.transforms import Compose, Flip, Preprocessing, QuarterTurn

from .views import draw_windows, jitter, resized_crops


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
        colour_strength: float = 0.5,
        grey_share: float = 0.2,
        quarter_turns: bool = False,
        head_on: Literal["trunk", "map"] = "trunk",
        head_width: int = 512,
    ) -> None:
        if not (0 < smallest_area <= 1 and 0 <= colour_strength <= 1.25 and 0 <= grey_share <= 1):
            raise ValueError("expected smallest_area and grey_share up to 1, and colour_strength up to 1.25")
        super().__init__(Encoder(backbone), preprocessing)
        self.smallest_area, self.colour_strength, self.grey_share = smallest_area, colour_strength, grey_share
        self.poses = Compose([Flip(), QuarterTurn()]) if quarter_turns else Flip()
        pooling = nn.Sequential(nn.AdaptiveAvgPool2d(POOL), nn.Flatten())
        on_map = Trunk({"pooled": pooling}, backbone.out_channels * POOL**2)
        self.trunk = backbone.decoder_trunk() if head_on == "trunk" else on_map
        self.head = SimCLRProjectionHead(self.trunk.width, head_width, 128)
        self.contrast = NTXentLoss(temperature)

    def forward(self, images: Tensor) -> Output:
        first, second = (self.head(self.trunk(self._backbone(self._view(images)))) for _ in range(2))
        return Output(self.contrast(first, second))

    def _view(self, images: Tensor) -> Tensor:
        poses, _ = self.poses.draw(len(images), (images.shape[2], images.shape[3]))
        crops = resized_crops(images, draw_windows(len(images), self.smallest_area), poses)
        return self.preprocessing.prepare(jitter(crops, self.colour_strength, self.grey_share))

    def _trunk(self) -> Trunk:
        return self.trunk
