"""One optimiser step, for any model that returns a loss."""

import inspect
from collections.abc import Callable, Generator
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .._support import messages, processes
from .._support.errors import InputError
from .._support.seeds import Use, reseed
from ..config.schema import Training
from ..models import Output
from ..models.base import Trainable
from ..ops._library import cuda_loaded
from .cuda_graph import CapturedStep, Terms
from .feed import Batches
from .optimizers import make_optimizer
from .threads import giving_way


class Trainer:
    """Steps `model`, already on the feed's device, through `settings.steps` batches."""

    def __init__(self, model: Trainable, feed: Batches, settings: Training) -> None:
        assert settings.steps is not None, "count_steps turns epochs and minutes into steps"
        self.model, self.feed, self.settings, self.steps = model, feed, settings, settings.steps
        self.parts = processes.count() * settings.accumulate
        for size in feed.batch_sizes:
            if size % self.parts:
                raise InputError(
                    f"a batch of {size} cannot be shared equally among {processes.count()} "
                    f"processes x {settings.accumulate} accumulated parts; change training.batch_size, "
                    "training.labeled_batch_size or training.accumulate"
                )
        capturable = feed.device.type == "cuda" and self.parts == 1
        # Plain torch, which stands in for kernels that were not built, copies from the host as it goes.
        capturable = capturable and cuda_loaded
        graph = capturable if settings.cuda_graph == "auto" else settings.cuda_graph
        if graph and not capturable:
            raise InputError(
                "training.cuda_graph needs one process on a GPU, our CUDA kernels, and training.accumulate=1"
            )
        self.optimizer = make_optimizer(model, settings, feed.device, graph)
        self.shared = _shared(model) if processes.count() > 1 else None
        self.network: Callable[..., Output] = model if self.shared is None else self.shared
        if settings.compile:
            self.network = torch.compile(self.network, dynamic=False)
        self.captured = CapturedStep(self._whole_step) if graph else None

    def run(self, steps: range, *, quiet: bool = False) -> Generator[Terms, None, None]:
        """Takes the steps one at a time, and yields each one's loss terms without waiting for the device."""

        def tell(threads: int) -> None:
            if not quiet:
                messages.note(f"other programs are using the cores, so steps take {threads} of the threads")

        self.model.train()
        taken = (self._step(*each) for each in zip(steps, self.feed.batches(steps), strict=True))
        # Several processes wait for each other, which would look like a busy machine.
        alone = self.feed.device.type == "cpu" and processes.count() == 1
        has_threads = alone and torch.get_num_threads() > 1 and not self.settings.compile
        yield from giving_way(taken, tell) if self.settings.give_way and has_threads else taken

    def rate(self, step: int, prefix: str = "") -> float:
        return self.settings.schedule_for.get(prefix, self.settings.schedule).rate(step, self.steps)

    def _step(self, step: int, batch: list[Tensor]) -> Terms:
        for group in self.optimizer.param_groups:
            rate = self.rate(step, group["prefix"]) * group["factor"]
            group["lr"] = group["lr"].fill_(rate) if self.captured else rate

        def seed_part(part: int) -> None:
            # Seeding by part makes two processes the same as one that accumulates two parts.
            place = processes.rank() * self.settings.accumulate + part
            reseed(self.feed.device, self.feed.seed, Use.STEP, step, place)

        if self.captured:
            seed_part(0)
            terms = self.captured(batch)
        else:
            terms = self._whole_step(batch, seed_part)
        self.model.after_step((step + 1) / self.steps)
        return terms

    def _whole_step(self, batch: list[Tensor], seed_part: Callable[[int], None] | None = None) -> Terms:
        accumulate, halved = self.settings.accumulate, self.settings.precision == "bfloat16"
        self.optimizer.zero_grad()
        totals: Terms = {}
        for part, arguments in enumerate(zip(*(tensor.chunk(accumulate) for tensor in batch), strict=True)):
            if seed_part:
                seed_part(part)
            with self.shared.no_sync() if self.shared and part < accumulate - 1 else nullcontext():
                # A graph cannot be captured with autocast's cache of weights on.
                with torch.autocast(self.feed.device.type, torch.bfloat16, halved, not self.captured):
                    output = self.network(*arguments)
                if not isinstance(output, Output):
                    raise InputError(f"{type(self.model).__name__}.forward must return an Output(loss)")
                (output.loss / accumulate).backward()
            for name, value in ({"loss": output.loss} | output.terms).items():
                totals[name] = totals.get(name, 0) + value.detach().float() / accumulate
        self.optimizer.step()
        return totals


def _shared(model: Trainable) -> DistributedDataParallel:
    """Each process keeps its own buffers. Torch 2.13 renamed the argument that says so."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel).parameters
    own_buffers: dict[str, Any] = {"forward_sync_buffers" if renamed else "broadcast_buffers": False}
    return DistributedDataParallel(model, **own_buffers)
