"""RotNet (Gidaris, Singh and Komodakis, 2018), the paper's unsupervised rival."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing, ViewSampler
from .backbones import NIN, Backbone, Trunk
from .base import Model, Output


class RotNet(Model):
    """Tells from one image which quarter turn it has had. A step shows all four turns of each image.

    Args:
        backbone: The network whose output is the representation. `NIN()` by default.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.
            Its crops must be square.
        smallest_area, color_strength, gray_share, view_scale: Of the views, as in `ViewSampler`.

    Example:
        >>> model, images = RotNet(Small()), torch.rand(4, 3, 32, 32)
        >>> model(images).loss.backward()
        >>> model.layer_names
        ['block1', 'block2', 'block3', 'average']
    """

    def __init__(
        self,
        backbone: Backbone | None = None,
        *,
        preprocessing: Preprocessing | None = None,
        smallest_area: float = 1.0,
        color_strength: float = 0.0,
        gray_share: float = 0.0,
        view_scale: float = 1.0,
    ) -> None:
        super().__init__(NIN() if backbone is None else backbone, preprocessing)
        self.trunk = self.backbone.decoder_trunk()
        self.head = nn.Linear(self.trunk.width, 4)
        self.sampler: ViewSampler | None = None
        if (smallest_area, color_strength, gray_share, view_scale) != (1, 0, 0, 1):
            self.sampler = ViewSampler(
                self.preprocessing,
                smallest_area=smallest_area,
                color_strength=color_strength,
                gray_share=gray_share,
                antialias=self.preprocessing.crop is not None,
                scale=view_scale,
            )

    def forward(self, images: Tensor) -> Output:
        views = (self.sampler or self.preprocessing.augment)(images, dtype=self._dtype)
        if views.shape[2] != views.shape[3]:
            raise ValueError(f"RotNet needs square crops, got {tuple(views.shape[2:])}")
        turned = torch.cat([views.rot90(turns, (2, 3)) for turns in range(4)])
        logits = self.head(self.trunk(self.backbone(turned.contiguous(memory_format=torch.channels_last))))
        turns = torch.arange(len(turned), device=views.device) // len(views)
        return Output(F.cross_entropy(logits, turns))

    def top_layers(self) -> Trunk:
        return self.trunk
