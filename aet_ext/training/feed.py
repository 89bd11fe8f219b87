"""Which images each step sees: a function of the step's number alone."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from .._support import processes
from .._support.seeds import Use, derive, generator
from ..images import Images

_UPLOAD_IMAGES = 2048


@dataclass(frozen=True)
class Stream:
    """Shuffled passes over `images`, end to end, so that every batch is full however few the images are."""

    images: Images
    batch_size: int
    # What follows the images in a batch, such as their labels: a row for each.
    targets: Tensor | None = None


class Batches(Protocol):
    """What a trainer reads."""

    seed: int
    device: torch.device
    batch_sizes: list[int]

    def batches(self, steps: range) -> Iterator[list[Tensor]]: ...


class Feed:
    """A model's arguments for each step: this process's share of a batch from each stream."""

    def __init__(self, streams: list[Stream], seed: int, device: torch.device) -> None:
        self.streams, self.seed, self.device = streams, seed, device
        self.batch_sizes = [stream.batch_size for stream in streams]
        # Kept, because a job reads its feed three times: to rehearse, to time a step and to train.
        self._resident: dict[int, Tensor] = {}

    def batches(self, steps: range) -> Iterator[list[Tensor]]:
        for parts in zip(*(self._read(number, steps) for number in range(len(self.streams))), strict=True):
            yield [tensor for part in parts for tensor in part]

    def _read(self, number: int, steps: range) -> Iterator[list[Tensor]]:
        images, targets = self.streams[number].images, self.streams[number].targets
        if number not in self._resident and self._fits_on_device(images):
            self._resident[number] = self._upload(images)
        if number in self._resident:
            pixels = (self._resident[number][self._send(rows)] for rows in self._rows(number, steps))
        else:
            windows = (derive(self.seed, Use.WINDOW, number, step, processes.rank()) for step in steps)
            pixels = (
                self._send(batch)
                for batch in images.batches(zip(self._rows(number, steps), windows, strict=True))
            )
        if targets is None:
            return ([batch] for batch in pixels)
        return (
            [batch, self._send(targets[rows])]
            for batch, rows in zip(pixels, self._rows(number, steps), strict=True)
        )

    def _rows(self, number: int, steps: range) -> Iterator[Tensor]:
        count, size = len(self.streams[number].images), self.streams[number].batch_size

        def shuffled(epoch: int) -> Tensor:
            return torch.randperm(count, generator=generator(self.seed, Use.ORDER, number, epoch))

        epoch, used = divmod(steps.start * size, count)
        waiting = shuffled(epoch)[used:]
        for _ in steps:
            if len(waiting) < size:
                passes = math.ceil((size - len(waiting)) / count)
                waiting = torch.cat([waiting, *(shuffled(epoch + 1 + each) for each in range(passes))])
                epoch += passes
            yield processes.own_rows(waiting[:size])
            waiting = waiting[size:]

    def _fits_on_device(self, images: Images) -> bool:
        if self.device.type != "cuda" or not images.in_memory:
            return False
        size = len(images) * math.prod(images.format.shape) * images.dtype.itemsize
        return size < torch.cuda.mem_get_info(self.device)[0] / 4

    def _upload(self, images: Images) -> Tensor:
        resident = torch.empty(len(images), *images.format.shape, dtype=images.dtype, device=self.device)
        for rows in torch.arange(len(images)).split(_UPLOAD_IMAGES):
            resident[int(rows[0]) : int(rows[-1]) + 1] = images.read(rows)
        return resident

    def _send(self, tensor: Tensor) -> Tensor:
        if self.device.type != "cuda":
            return tensor.to(self.device)
        # Only a copy from pinned memory lets the host run ahead of the GPU.
        return tensor.pin_memory().to(self.device, non_blocking=True)
