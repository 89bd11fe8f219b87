"""Twins of the kernel behind `PairSampler`."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .precision import working_dtype
from .warp import warp_perspective


def sample_views(
    images: Tensor,
    crops: Tensor,
    matrices: Tensor,
    size: Sequence[int],
    *,
    mean: Tensor,
    std: Tensor,
    fill: float,
    dtype: torch.dtype = torch.float32,
) -> tuple[Tensor, Tensor]:
    original = _crop(images, crops, size, working_dtype(dtype))
    transformed = warp_perspective(original, matrices, fill=fill)
    return _normalise(original, mean, std).to(dtype), _normalise(transformed, mean, std).to(dtype)


def sample_crops(
    images: Tensor,
    crops: Tensor,
    size: Sequence[int],
    *,
    mean: Tensor,
    std: Tensor,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    return _normalise(_crop(images, crops, size, working_dtype(dtype)), mean, std).to(dtype)


def _crop(images: Tensor, crops: Tensor, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    count, channels, height, width = images.shape
    left, top, flip = crops.long().view(count, 3, 1, 1, 1).unbind(1)
    across = torch.arange(size[1], device=images.device)
    x = left + torch.where(flip != 0, across.flip(0), across)
    y = top + torch.arange(size[0], device=images.device)[:, None]
    inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    index = torch.where(inside, y * width + x, 0).flatten(2).expand(-1, channels, -1)
    pixels = images.flatten(2).gather(2, index).view(count, channels, *size).to(dtype)
    return torch.where(inside, pixels / 255 if images.dtype == torch.uint8 else pixels, 0)


def _normalise(images: Tensor, mean: Tensor, std: Tensor) -> Tensor:
    return (images - mean.to(images.dtype)[:, None, None]) / std.to(images.dtype)[:, None, None]
