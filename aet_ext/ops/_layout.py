"""The memory format of image batches."""

import torch
from torch import Tensor


def is_channels_last(images: Tensor) -> bool:
    """True for slices of a channels-last batch too."""
    if images.is_contiguous():
        return False
    if 0 < images.stride(1) < images.stride(3):
        return True
    # By permuting, since `vmap` refuses a memory format.
    return images.permute(0, 2, 3, 1).is_contiguous()


def memory_format(channels_last: bool) -> torch.memory_format:
    return torch.channels_last if channels_last else torch.contiguous_format


def empty_images(like: Tensor, height: int, width: int, dtype: torch.dtype, channels_last: bool) -> Tensor:
    shape = (like.shape[0], like.shape[1], height, width)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=memory_format(channels_last))
