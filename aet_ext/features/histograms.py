"""Features of shape and of colour that need no network, for testing what a transformation does."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

SIDE = 32
_DIRECTIONS = 16
_BLOCK = 16  # Images whose edges fit in the processor's cache.


def shapes(images: Tensor) -> Tensor:
    """Histograms of the edges' directions, and the layout of light and dark, from `N x C x SIDE x SIDE`."""
    return torch.cat([_shapes(block) for block in images.split(_BLOCK)])


def _shapes(images: Tensor) -> Tensor:
    grey = F.pad(images.mean(1, keepdim=True), (1,) * 4, "replicate")
    across, down = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2], grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
    angles = torch.arange(_DIRECTIONS).view(1, -1, 1, 1) * 2 * math.pi / _DIRECTIONS
    strength = torch.hypot(across, down) + 1e-6
    cosines = (across / strength * angles.cos() + down / strength * angles.sin()).clamp(min=0)
    edges = F.avg_pool2d(strength * cosines.square().square().square(), SIDE // 4)
    levels = [
        F.normalize(F.adaptive_avg_pool2d(edges, cells).flatten(1)).sqrt() * weight
        for cells, weight in ((1, 2.0), (2, 0.7), (4, 0.5))
    ]
    layout = F.adaptive_avg_pool2d(grey, 4).flatten(1)
    return torch.cat([*levels, 0.5 * F.normalize(layout - layout.mean(1, keepdim=True))], 1)


def colours(images: Tensor) -> Tensor:
    """Quantiles of each channel and of its difference from grey, wherever in the image they lie."""
    pixels, shares = images.flatten(2), torch.tensor([0.02, 0.1, 0.5, 0.9, 0.98])
    tints = 3 * (pixels - pixels.mean(1, keepdim=True))
    return torch.cat([pixels, tints], 1).quantile(shares, dim=2).transpose(0, 1).flatten(1)
