"""SimCLR's changes of colour, as one affine map an image."""

import math

import torch
from torch import Tensor

from ._geometry import constant, multiply

# Luma and the two chroma axes of NTSC. A turn about the first changes hue alone.
_TO_YIQ = ((0.299, 0.587, 0.114), (0.596, -0.274, -0.322), (0.211, -0.523, 0.312))
_FROM_YIQ = tuple(map(tuple, torch.tensor(_TO_YIQ, dtype=torch.float64, device="cpu").inverse().tolist()))


def jitter(images: Tensor, strength: float, gray_share: float, generator: torch.Generator | None) -> Tensor:
    """Four images in five change by up to 0.8 x `strength`, and a quarter of that in hue."""
    uniform = torch.rand(6, len(images), device=images.device, generator=generator, dtype=torch.float32)
    change = 0.8 * strength * (2 * uniform[:4] - 1) * (uniform[4] < 0.8)
    brightness, contrast, saturation = 1 + change[:3]
    return recolour(images, brightness, contrast, saturation * (uniform[5] >= gray_share), change[3] / 4)


def recolour(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor, hue: Tensor) -> Tensor:
    """uint8 images, or float ones in [0, 1], to float32 ones in [0, 1]. `hue` is in turns.

    Unlike torchvision, it clips once, at the end. Without three channels, saturation and hue do not apply.
    """
    channels, device = images.shape[1], images.device
    pixels = images.flatten(2).float()
    if channels == 3:
        cosine, sine = saturation * (2 * math.pi * hue).cos(), saturation * (2 * math.pi * hue).sin()
        one, zero = torch.ones_like(hue), torch.zeros_like(hue)
        turn = torch.stack([one, zero, zero, zero, cosine, sine, zero, -sine, cosine], 1).view(-1, 3, 3)
        to_yiq = constant(_TO_YIQ, device)
        mix = multiply(multiply(constant(_FROM_YIQ, device), turn), to_yiq)
        grey = (pixels.mean(2) * to_yiq[0]).sum(1)
    else:
        mix, grey = torch.eye(channels, device=device, dtype=torch.float32), pixels.mean((1, 2))
    white = 255 if images.dtype == torch.uint8 else 1
    gain, offset = (
        brightness[:, None, None] / white * part[:, None, None] for part in (contrast, (1 - contrast) * grey)
    )
    with torch.autocast(device.type, enabled=False):
        return torch.baddbmm(offset, gain * mix, pixels).clamp_(0, 1).view(images.shape)
