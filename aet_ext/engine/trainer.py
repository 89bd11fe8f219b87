"""One optimiser step, for any model that returns a loss."""

import contextlib
import copy
import math
import time
from collections.abc import Callable, Iterator

import msgspec
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from .._support import processes
from .._support.errors import InputError
from .._support.seeds import Use, reseed
from ..config.schema import Training
from ..models import Model, Output
from .capture import CapturedStep, Terms
from .feed import Feed
from .optimizers import Muon

_TIMING_SECONDS = 4.0


class Trainer:
    """Steps `model`, already on the feed's device, through `settings.steps` batches."""

    def __init__(self, model: Model, feed: Feed, settings: Training) -> None:
        assert settings.steps is not None, "count_steps turns epochs and minutes into steps"
        self.model, self.feed, self.settings, self.steps = model, feed, settings, settings.steps
        self.parts = processes.count() * settings.accumulate
        for stream in feed.streams:
            if stream.batch_size % self.parts:
                raise InputError(
                    f"a batch of {stream.batch_size} cannot be shared equally among {processes.count()} "
                    f"processes x {settings.accumulate} accumulated parts; change training.batch_size, "
                    "training.labeled_batch_size or training.accumulate"
                )
        capturable = feed.device.type == "cuda" and self.parts == 1
        graph = capturable if settings.cuda_graph == "auto" else settings.cuda_graph
        if graph and not capturable:
            raise InputError("training.cuda_graph needs one process on a GPU, and training.accumulate=1")
        self.optimizer = _optimizer(model, settings, feed.device, graph)
        self.shared = (
            DistributedDataParallel(model, broadcast_buffers=False) if processes.count() > 1 else None
        )
        self.network: Callable[..., Output] = model if self.shared is None else self.shared
        if settings.compile:
            self.network = torch.compile(self.network, dynamic=False)
        self.captured = CapturedStep(self._whole_step) if graph else None

    def run(self, steps: range) -> Iterator[Terms]:
        """Takes the steps one at a time, and yields each one's loss terms without waiting for the device."""
        self.model.train()
        for step, batch in zip(steps, self.feed.batches(steps), strict=True):
            yield self._step(step, batch)

    def rate(self, step: int, prefix: str = "") -> float:
        return self.settings.schedule_for.get(prefix, self.settings.schedule).rate(step, self.steps)

    def _step(self, step: int, batch: list[Tensor]) -> Terms:
        for group in self.optimizer.param_groups:
            rate = self.rate(step, group["prefix"])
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
            with contextlib.ExitStack() as stack:
                if self.shared is not None and part < accumulate - 1:
                    stack.enter_context(self.shared.no_sync())
                # A graph cannot be captured with autocast's cache of weights on.
                with torch.autocast(self.feed.device.type, torch.bfloat16, halved, not self.captured):
                    output = self.network(*arguments)
                (output.loss / accumulate).backward()
            for name, value in ({"loss": output.loss} | output.terms).items():
                totals[name] = totals.get(name, 0) + value.detach().float() / accumulate
        self.optimizer.step()
        return totals


def rehearse(model: Model, feed: Feed, settings: Training, what: str) -> None:
    """Takes one step with a copy, to find what does not fit before there is a folder to clean up."""
    once = msgspec.structs.replace(settings, steps=1, compile=False)
    trainer = Trainer(copy.deepcopy(model), feed, once)
    try:
        next(trainer.run(range(1)))
    except (InputError, torch.OutOfMemoryError):
        raise
    except (ValueError, RuntimeError) as error:
        shape, size = feed.streams[0].images.format.shape, settings.batch_size // trainer.parts
        raise InputError(f"{what} cannot run on images of {shape}, {size} at a time: {error}") from error


def count_steps(model: Model, feed: Feed, settings: Training) -> Training:
    """`settings` with its length in steps: the fewest that its steps, epochs and minutes allow."""
    limits = [] if settings.steps is None else [settings.steps]
    if settings.epochs is not None:
        first = feed.streams[0]
        limits.append(
            math.ceil(settings.epochs * (settings.epoch_size or len(first.images)) / first.batch_size)
        )
    if settings.minutes is not None:
        seconds = 60 * settings.minutes
        step = seconds_per_step(model, feed, settings, min(_TIMING_SECONDS, seconds / 10))
        limits.append(max(1, round(seconds / step)))
    return msgspec.structs.replace(settings, steps=min(limits))


def estimate_seconds(model: Model, feed: Feed, settings: Training) -> float:
    return (count_steps(model, feed, settings).steps or 0) * seconds_per_step(model, feed, settings, 0.3)


def seconds_per_step(model: Model, feed: Feed, settings: Training, seconds: float) -> float:
    """Times real steps of a copy of `model` for about `seconds`. Every process gets the same answer."""
    trainer = Trainer(copy.deepcopy(model), feed, msgspec.structs.replace(settings, steps=2**62))
    steps = trainer.run(range(trainer.steps))

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            terms = next(steps)
        terms["loss"].item()
        return processes.from_first((time.perf_counter() - start) / count)

    # The first steps allocate memory and choose algorithms.
    timed(5 if trainer.captured else 2)
    return timed(max(1, round(seconds / timed(1))))


def _optimizer(model: Model, settings: Training, device: torch.device, graph: bool) -> torch.optim.Optimizer:
    groups: dict[str, list[nn.Parameter]] = {prefix: [] for prefix in ("", *settings.schedule_for)}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            prefix = max((p for p in groups if not p or f"{name}.".startswith(f"{p}.")), key=len)
            groups[prefix].append(parameter)
    if unused := [prefix for prefix in settings.schedule_for if not groups[prefix]]:
        raise InputError(f"training.schedule_for: no trained parameter's name starts with {unused[0]!r}")
    # A captured step reads its rate from the device.
    parameters = [
        {"params": members, "prefix": prefix, "lr": torch.zeros((), device=device) if graph else 0.0}
        for prefix, members in groups.items()
    ]
    momentum, decay = settings.momentum, settings.weight_decay
    if settings.optimizer == "sgd":
        return torch.optim.SGD(
            parameters, momentum=momentum, nesterov=momentum > 0, weight_decay=decay, fused=True
        )
    adaptive = Muon if settings.optimizer == "muon" else torch.optim.AdamW
    return adaptive(parameters, betas=(momentum, 0.999), weight_decay=decay, fused=True, capturable=graph)
