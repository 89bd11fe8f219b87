"""A network's feature map as a vector for a linear head, and such a head."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..transforms import Preprocessing
from .backbones import Backbone

COMPONENTS = 256


def summarise(backbone: Backbone, preprocessing: Preprocessing, upright: bool, images: Tensor) -> Tensor:
    """With no "up", it is averaged over the image's turns and mirror images."""
    views = preprocessing.prepare(images, dtype=next(backbone.parameters()).dtype)
    if upright:
        return F.adaptive_avg_pool2d(backbone(views), 2).flatten(1)
    sides = (views, views.flip(3)) if preprocessing.flip else (views,)
    turns = range(0, 4, 1 if views.shape[2] == views.shape[3] else 2)
    turned = (side.rot90(count, (2, 3)) for side in sides for count in turns)
    maps = (backbone(each.contiguous(memory_format=torch.channels_last)) for each in turned)
    return torch.stack([_statistics(each) for each in maps]).mean(0)


class SummaryHead(nn.Module):
    """From `summarise`'s vectors to logits. It is fitted, and no gradient step trains it."""

    def __init__(self, channels: int, num_classes: int) -> None:
        super().__init__()
        self.whitening = nn.Linear(4 * channels, min(4 * channels, COMPONENTS))
        self.linear = nn.Linear(self.whitening.out_features, num_classes)
        self.requires_grad_(False)

    def forward(self, summaries: Tensor) -> Tensor:
        return self.linear(F.normalize(self.whitening(summaries)))


def _statistics(features: Tensor) -> Tensor:
    """What turning a map leaves alone: each channel's mean, mean in the middle, peak and spread."""
    top, left = features.shape[2] // 4, features.shape[3] // 4
    middle = features[:, :, top : features.shape[2] - top, left : features.shape[3] - left]
    spread = (features - features.mean((2, 3), keepdim=True)).square().mean((2, 3)).sqrt()
    return torch.cat([features.mean((2, 3)), middle.mean((2, 3)), features.amax((2, 3)), spread], 1)
