"""From a batch of images to its normalised views in one pass: the kernel behind `PairSampler`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import twins
from ._checks import FLOATS, check_device, check_images, check_tensor, checked_size
from ._layout import empty_images, memory_format
from ._library import has_kernel, operators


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
    channels_last: bool = True,
) -> tuple[Tensor, Tensor]:
    """Each image cropped and flipped, and that crop warped; both as `(pixel - mean) / std`.

    Args:
        images: `N x C x H x W`, uint8 or floating point in [0, 1].
        crops: int32 `N x 3`: left, top, and whether to mirror. Past the image a crop reads black.
        matrices: `N x 3 x 3`, source to destination, in the coordinates of the mirrored crop. They are
            not validated: a bad one gives an image of `fill`.
        size: `(height, width)` of the crop and of both results.
        mean: One value a channel, on the [0, 1] scale.
        std: Likewise.
        fill: What a tap outside the crop reads, on the [0, 1] scale.
        dtype: Of the results.
        channels_last: Their memory format.
    """
    size = _check(images, crops, size, mean, std, dtype)
    _check_beside(images, "matrices", matrices, (images.shape[0], 3, 3), FLOATS)
    if has_kernel(images):
        return _sample_views(images, crops, mean, std, matrices, float(fill), *size, dtype, channels_last)
    views = twins.sample_views(images, crops, matrices, size, mean=mean, std=std, fill=fill, dtype=dtype)
    original, transformed = (view.contiguous(memory_format=memory_format(channels_last)) for view in views)
    return original, transformed


def sample_crops(
    images: Tensor,
    crops: Tensor,
    size: Sequence[int],
    *,
    mean: Tensor,
    std: Tensor,
    dtype: torch.dtype = torch.float32,
    channels_last: bool = True,
) -> Tensor:
    """The first result of `sample_views` alone."""
    size = _check(images, crops, size, mean, std, dtype)
    if has_kernel(images):
        return _sample_crops(images, crops, mean, std, *size, dtype, channels_last)
    original = twins.sample_crops(images, crops, size, mean=mean, std=std, dtype=dtype)
    return original.contiguous(memory_format=memory_format(channels_last))


def _check(
    images: Tensor, crops: Tensor, size: Sequence[int], mean: Tensor, std: Tensor, dtype: torch.dtype
) -> tuple[int, int]:
    check_images(images, channels_confirmed=True)
    _check_no_gradient("images", images)
    _check_beside(images, "crops", crops, (images.shape[0], 3), (torch.int32,))
    _check_beside(images, "mean", mean, (images.shape[1],), FLOATS)
    _check_beside(images, "std", std, (images.shape[1],), FLOATS)
    if dtype not in FLOATS:
        raise TypeError(f"expected dtype to be float32, bfloat16, float16 or float64; got {dtype}")
    return checked_size(size)


def _check_beside(
    images: Tensor, name: str, value: Tensor, shape: tuple[int, ...], dtypes: tuple[torch.dtype, ...]
) -> None:
    check_tensor(name, value, dtypes)
    check_device(name, value, "images", images)
    _check_no_gradient(name, value)
    if value.shape != shape:
        raise ValueError(
            f"expected {name} of shape {shape} for N x C x H x W images of shape {tuple(images.shape)}, "
            f"got {tuple(value.shape)}"
        )


def _check_no_gradient(name: str, value: Tensor) -> None:
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError(
            f"no gradient reaches {name} through the sampling of views: detach them, or use warp_perspective"
        )


@torch.library.register_fake(operators.sample_views.default)
def _(images: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    return empty_images(images, *arguments[-4:]), empty_images(images, *arguments[-4:])


@torch.library.register_fake(operators.sample_crops.default)
def _(images: Tensor, *arguments: Any) -> Tensor:
    return empty_images(images, *arguments[-4:])


_sample_views = operators.sample_views.default
_sample_crops = operators.sample_crops.default
