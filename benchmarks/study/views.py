"""SimCLR's augmentations on a whole batch, so that its input costs as little as ours."""

import math

import torch
from torch import Tensor

from aet_ext.ops import warp_perspective

# Luma and the two chroma axes of NTSC. A turn about the first changes hue alone.
_TO_YIQ = torch.tensor([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = torch.linalg.inv(_TO_YIQ)
_WIDEST = 4 / 3


def uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count).uniform_(low, high)


def draw_windows(count: int, smallest_area: float) -> Tensor:
    """Rows of left, top, width and height, as fractions of the image."""
    area, aspect = uniform(count, smallest_area, 1), _WIDEST ** uniform(count, -1, 1)
    # A window too wide or tall for the image keeps its area and gives up some of its shape.
    aspect = aspect.clamp(area, 1 / area)
    sides = torch.stack([area * aspect, area / aspect], 1).sqrt()
    return torch.cat([torch.rand(count, 2) * (1 - sides), sides], 1)


def resized_crops(images: Tensor, windows: Tensor, afterwards: Tensor) -> Tensor:
    """Each window stretched over its image's frame and then moved by a matrix, in one warp."""
    size = torch.tensor([images.shape[3], images.shape[2]])
    zoom = 1 / windows[:, 2:]
    matrices = torch.diag_embed(torch.cat([zoom, torch.ones(len(zoom), 1)], 1))
    matrices[:, :2, 2] = (0.5 - windows[:, :2] * size) * zoom - 0.5
    return warp_perspective(images, afterwards @ matrices, padding="border", validate=False)


def jitter(images: Tensor, strength: float, grey_share: float) -> Tensor:
    """Four images in five change by up to 0.8 x `strength`, and a quarter of that in hue."""
    count = len(images)
    change = 0.8 * strength * (2 * torch.rand(4, count) - 1) * (torch.rand(count) < 0.8)
    brightness, contrast, saturation = 1 + change[:3]
    saturation = saturation * (torch.rand(count) >= grey_share)
    return recolour(images, brightness, contrast, saturation, change[3] / 4)


def recolour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor) -> Tensor:
    """uint8 images to float ones in [0, 1], by one affine map each. `hue` is in turns.

    Unlike torchvision, it clips once, at the end. Without three channels, saturation and hue do not apply.
    """
    count, channels = images.shape[:2]
    pixels = images.flatten(2).float()
    if channels == 3:
        cosine, sine = saturation * (2 * math.pi * hue).cos(), saturation * (2 * math.pi * hue).sin()
        one, zero = torch.ones(count), torch.zeros(count)
        turn = torch.stack([one, zero, zero, zero, cosine, sine, zero, -sine, cosine], 1).view(count, 3, 3)
        mix, grey = _FROM_YIQ @ turn @ _TO_YIQ, pixels.mean(2) @ _TO_YIQ[0]
    else:
        mix, grey = torch.eye(channels), pixels.mean((1, 2))
    gain, offset = (brightness / 255 * part for part in (contrast, (1 - contrast) * grey))
    return (
        torch.baddbmm(offset[:, None, None], gain[:, None, None] * mix, pixels)
        .clamp_(0, 1)
        .view(images.shape)
    )
