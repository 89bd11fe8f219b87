"""`Features`, and running them over images in bounded memory and across processes."""

from collections.abc import Callable, Iterator
from typing import Literal

import torch
from torch import Tensor, nn

from .._support import messages, processes
from .._support.devices import sized_as
from .._support.errors import InputError, Stopped
from ..images import Images

_QUIET_SECONDS = 3.0
# Pixels in a batch: on a CPU, few enough that a layer's output stays in the cache; on a GPU, that NIN's
# layers take under 1 GiB.
_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**19}

Function = Callable[[Tensor], Tensor]
Precision = Literal["float32", "bfloat16", "int8"]


class Features(nn.Module):
    """Images to vectors or maps. `forward` is plain torch, for export. The rest may use the cache."""

    # Whether they are scaled for comparing already, so that standardising would spoil them.
    is_whitened = False

    @property
    def precision(self) -> Precision:
        """What `compute` works in, unless it is told to be `exact`."""
        return "float32"

    @property
    def is_coarse(self) -> bool:
        """int8 can move even a high confidence by 0.1, so numbers that users keep are then made `exact`."""
        return self.precision == "int8"

    @property
    def noise(self) -> float:
        """In int8, the deviation of a noise in every feature that would do as much harm as the worst case."""
        return 0.0

    def compute(self, pixels: Tensor, *, exact: bool = False) -> Tensor:
        """One batch of `Images`, on this module's device."""
        return finite(self(pixels))

    def batch_size(self, images: Images) -> int:
        return batch_size(images, device_of(self))

    def batches(self, images: Images, function: Function | None = None) -> Iterator[Tensor]:
        """Each batch's features; or `function` of its pixels, for a caller who goes on from `compute`."""
        return apply(function or self.compute, images, device_of(self), self.batch_size(images))

    def of(self, images: Images, function: Function | None = None) -> Tensor:
        """All those batches as one, on the CPU."""
        return torch.cat([batch.cpu() for batch in self.batches(images, function)])


def apply(function: Function, images: Images, device: torch.device, size: int = 0) -> Iterator[Tensor]:
    """`function` of each batch, in order. Processes share the work, and each gets every row once."""
    batches = torch.arange(len(images)).split((size or batch_size(images, device)) * processes.count())
    requests = ((processes.own_rows(rows), None) for rows in batches)
    with messages.progress("encoding", len(images), "image", delay=_QUIET_SECONDS, leave=False) as bar:
        for rows, pixels in zip(batches, images.batches(requests), strict=True):
            try:
                with torch.no_grad():
                    own = function(pixels.to(device))
            except torch.OutOfMemoryError:
                raise Stopped(
                    f"{device} ran out of memory on {len(pixels):,} images, while encoding and not training. "
                    f"Free the card of other programs, or use {messages.option('device', 'cpu')}"
                ) from None
            yield processes.all_rows(own, len(rows))
            bar.update(len(rows))


def batch_size(images: Images, device: torch.device) -> int:
    return max(8, _BATCH_PIXELS[sized_as(device)] // (images.format.height * images.format.width))


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def finite(values: Tensor, what: str = "features") -> Tensor:
    if not values.isfinite().all():
        raise InputError(f"the model's {what} are not finite")
    return values
