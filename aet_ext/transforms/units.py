"""From images as their files hold them to the chosen channels, from 0 to 1."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..images import ImageFormat


@dataclass(frozen=True)
class Units:
    """What reading did to a run's training images before they were resized, in plain torch."""

    format: ImageFormat

    @property
    def limit(self) -> float:
        """No measurement is as large: not infinity, nor a no-data value that is its type's extreme."""
        no_data = abs(self.format.range.no_data or 0) if self.format.range else 0
        return no_data * (1 - 1e-5) if no_data > 1e30 else math.inf

    def convert(self, images: Tensor) -> Tensor:
        format, range = self.format, self.format.range
        if images.ndim != 4 or images.shape[1] != format.given_channels:
            raise ValueError(
                f"expected N x {format.given_channels} x H x W images, got {tuple(images.shape)}"
            )
        if format.bands:
            images = torch.stack([images[:, band - 1] for band in format.bands], 1)
        if range is None or (images.dtype == torch.uint8 and range.takes_eight_bits):
            return images
        if images.dtype == torch.uint8:
            raise TypeError(
                f"this model takes {range.dtype} images, in the units that it was trained on, not uint8"
            )
        is_wide = images.dtype in (torch.float64, torch.int32, torch.int64, torch.uint32, torch.uint64)
        values = images.to(torch.float64 if is_wide else torch.float32)
        # Looking at values elsewhere would make every call wait for the device.
        can_look = images.device.type == "cpu" and not torch.compiler.is_compiling() and images.numel()
        if (
            can_look
            and images.is_floating_point()
            and min(range.high) > 16
            and images.min() >= 0 < images.max() <= 1
        ):
            raise ValueError(
                f"expected images in the units that this model was trained on, up to {max(range.high):g}, "
                "got values from 0 to 1"
            )
        low, high, fill = (
            values.new_tensor(each)[:, None, None] for each in (range.low, range.high, range.fill)
        )
        present = values.abs() < self.limit
        if range.no_data is not None:
            present &= values != range.no_data
        levels = (torch.where(present, values, fill).clamp(low, high) - low) / (high - low)
        return levels.float()
