"""The warp's `fill`, checked against the images and put in the form that the kernels take."""

from numbers import Real
from typing import Any

import torch
from torch import Tensor

from ._checks import WARPABLE, check_device, check_images, check_tensor
from ._modes import readable

_INTEGERS = (torch.uint8, torch.uint16, torch.int16, torch.int32, torch.int64)
_RANGES = {dtype: (torch.iinfo(dtype).min, torch.iinfo(dtype).max) for dtype in _INTEGERS}
_RANGES[torch.bool] = (0, 1)
# A float cannot hold every value of these, so their fill keeps their dtype.
_WIDE = (torch.int32, torch.int64)


def split_fill(images: Tensor, fill: Any, validate: bool) -> tuple[float, Tensor | None]:
    """Checks the images with their fill, and gives either one number or a tensor of one a channel."""
    if isinstance(fill, (float, int, Real)):
        check_images(images, WARPABLE, channels_confirmed=False)
        if images.dtype in _WIDE:
            return 0.0, torch.full(
                images.shape[1:2], _number(images, fill), dtype=images.dtype, device=images.device
            )
        return _number(images, fill), None
    if isinstance(fill, Tensor):
        check_images(images, WARPABLE, channels_confirmed=fill.dim() == 1 and fill.shape[0] > 4)
        fills = _from_tensor(images, fill, validate)
    elif isinstance(fill, str) or not hasattr(fill, "__len__"):
        raise TypeError(f"expected fill to be one number or one a channel, got {fill!r}")
    else:
        check_images(images, WARPABLE, channels_confirmed=len(fill) > 4)
        dtype = images.dtype if images.dtype in (*_WIDE, torch.float64) else torch.float32
        # Filled in place: a copy from the host would wait for the stream, and cannot be captured.
        fills = torch.empty(len(fill), dtype=dtype, device=images.device)
        for channel, value in enumerate(fill):
            fills[channel].fill_(_number(images, value))
    if fills.shape != (images.shape[1],):
        raise ValueError(
            f"expected one fill value, or one for each channel of N x C x H x W images of shape "
            f"{tuple(images.shape)}; got shape {tuple(fills.shape)}"
        )
    return 0.0, fills


def _from_tensor(images: Tensor, fill: Tensor, validate: bool) -> Tensor:
    check_tensor("fill", fill, WARPABLE)
    check_device("fill", fill, "images", images)
    if fill.requires_grad and torch.is_grad_enabled():
        raise ValueError("no gradient reaches fill: pass fill.detach()")
    if validate and images.dtype in _RANGES:
        with readable(fill) as values:
            for value in values.flatten().tolist():
                _number(images, value)
    if images.dtype in _WIDE:
        fill = fill.to(images.dtype)
    elif not fill.is_floating_point():
        fill = fill.float()
    return fill.expand(images.shape[1]) if fill.dim() == 0 else fill


def _number(images: Tensor, value: Any) -> float:
    dtype = images.dtype
    if dtype not in _RANGES:
        return float(value)
    low, high = _RANGES[dtype]
    name = str(dtype).removeprefix("torch.")
    if not low <= value <= high:
        raise ValueError(f"expected fill between {low} and {high} for {name} images, got {value}")
    if dtype in (*_WIDE, torch.bool) and value != int(value):
        raise ValueError(f"expected fill to be a whole number for a mask of {name}, got {value}")
    return int(value) if dtype in _WIDE else float(value)
