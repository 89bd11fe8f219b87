"""A method of your own: say how far each image was shifted, from one view alone.

METHOD=python:examples/custom_method.py:Shift
aet train photos --method $METHOD --out runs/shift
AET_TRUST_CODE=$METHOD aet evaluate runs/shift photos
"""

import torch
from torch import Tensor, nn

from aet_ext.models import Backbone, Model, Output
from aet_ext.ops import warp_perspective
from aet_ext.transforms import Preprocessing


class Shift(Model):
    # Training supplies `backbone` and `preprocessing`. `reach` is the setting `model.reach`.
    def __init__(self, backbone: Backbone, preprocessing: Preprocessing, reach: float = 0.25) -> None:
        super().__init__(backbone, preprocessing)
        self.reach = reach
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(16 * backbone.out_channels, 2)
        )

    def forward(self, images: Tensor) -> Output:
        views = self.preprocessing.augment(images)
        shift = 2 * torch.rand(len(views), 2, device=views.device) - 1
        matrices = torch.eye(3, device=views.device).repeat(len(views), 1, 1)
        matrices[:, :2, 2] = shift * self.reach * min(views.shape[2:])
        moved = warp_perspective(views, matrices, padding="reflection")
        return Output(nn.functional.mse_loss(self.head(self.backbone(moved)), shift))
