"""Steps of a throwaway copy of a model: to see that it runs, and how fast."""

import copy
import dataclasses
import math
import statistics
import time
from contextlib import closing

import msgspec
import torch

from .._support import processes
from .._support.devices import host_memory, is_out_of_memory, less_memory
from .._support.errors import InputError
from ..config.schema import Training
from ..models import Model
from ..models.base import Trainable
from .feed import Batches, Feed
from .trainer import Trainer

_TIMING_SECONDS, _ROUNDS = 4.0, 8
_LARGE_STEP_PIXELS = 2**23


def rehearse(model: Model, feed: Feed, settings: Training, what: str) -> None:
    """Takes one step with a copy, to find what does not fit before there is a folder to clean up."""
    once = msgspec.structs.replace(settings, steps=1, compile=False)
    trainer = Trainer(copy.deepcopy(model), feed, once)
    try:
        _check_memory(model, feed, settings, trainer.parts)
        next(trainer.run(range(1)))
    except (ValueError, RuntimeError) as error:
        if isinstance(error, InputError) or is_out_of_memory(error):
            raise
        shape, size = feed.streams[0].images.format.shape, settings.batch_size // trainer.parts
        raise InputError(f"{what} cannot run on images of {shape}, {size} at a time: {error}") from error


def _check_memory(model: Model, feed: Feed, settings: Training, parts: int) -> None:
    """Linux kills a process that takes too much, with no message, so a large step is first tried in small."""
    images, count = feed.streams[0].images, sum(stream.batch_size for stream in feed.streams) // parts
    if feed.device.type != "cpu" or count * images.format.height * images.format.width < _LARGE_STEP_PIXELS:
        return
    few = [dataclasses.replace(stream, batch_size=2 * processes.count()) for stream in feed.streams]
    batch = next(Feed(few, feed.seed, feed.device).batches(range(1)))
    model = copy.deepcopy(model).train()
    kept: dict[int, int] = {}

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        model(*batch)
    for parameter in model.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    # What the backward pass keeps is only a part of what a step takes, so no step that fits is refused.
    needed = sum(kept.values()) / (2 * len(few)) * count / (2 if settings.precision == "bfloat16" else 1)
    if needed > host_memory():
        raise InputError(
            f"a step of {count:,} images of {images.format.shape} needs over {needed / 2**30:,.0f} GiB of "
            f"memory, and there are {host_memory() / 2**30:,.0f}. {less_memory()}"
        )


def count_steps(model: Model, feed: Feed, settings: Training) -> Training:
    """`settings` with its length in steps: the fewest that its steps, epochs and minutes allow."""
    fixed = fixed_steps(settings, len(feed.streams[0].images))
    limits = [fixed] if fixed else []
    if settings.minutes is not None:
        seconds = 60 * settings.minutes
        step = seconds_per_step(model, feed, settings, min(_TIMING_SECONDS, seconds / 10))
        limits.append(max(1, round(seconds / step)))
    return msgspec.structs.replace(settings, steps=min(limits))


def fixed_steps(settings: Training, images: int) -> int | None:
    """The fewest that its steps and its epochs over so many images allow. Minutes are left out."""
    epochs = settings.epochs and math.ceil(
        settings.epochs * (settings.epoch_size or images) / settings.batch_size
    )
    return int(min(filter(None, (settings.steps, epochs)), default=0)) or None


def estimate_step(model: Model, feed: Feed, settings: Training, seconds: float) -> float:
    """The seconds of one step, found in about `seconds` however long it is, and without compiling.

    A CPU times growing parts of a batch, and extends the line through the first and the last.
    """
    settings = msgspec.structs.replace(settings, compile=False, steps=2**62)
    parts = processes.count() * settings.accumulate
    share = least = 2 * parts / max(feed.batch_sizes)
    if feed.device.type != "cpu" or least >= 1:
        return seconds_per_step(model, feed, settings, seconds / 4)

    def sizes(share: float) -> list[int]:
        return [min(size, parts * max(2, round(share * size / parts))) for size in feed.batch_sizes]

    def timed(share: float) -> float:
        streams = [
            dataclasses.replace(each, batch_size=size)
            for each, size in zip(feed.streams, sizes(share), strict=True)
        ]
        trainer.feed = Feed(streams, feed.seed, feed.device)
        return _second_step(trainer)

    trainer = Trainer(copy.deepcopy(model), feed, settings)
    taken = shortest = timed(least)
    longest = seconds / 3  # A timing takes two steps, and follows shorter ones.
    while share < 1 and (share == least or taken < longest / 2):
        share = min(1, share * max(3, longest / taken))
        taken = timed(share)
    if share == 1 and taken < longest / 4:  # One so short is soon timed well.
        return seconds_per_step(model, feed, settings, longest)
    first, last, whole = (sum(sizes(part)) for part in (least, share, 1))
    # A pause in the first timing must not make images look free.
    each = max((taken - shortest) / max(1, last - first), taken / last / 2)
    return taken + each * (whole - last)


def _second_step(trainer: Trainer) -> float:
    with closing(trainer.run(range(2), quiet=True)) as steps:
        next(steps)
        start = time.perf_counter()
        next(steps)
        return processes.from_first(time.perf_counter() - start)


def seconds_per_step(model: Trainable, feed: Batches, settings: Training, seconds: float) -> float:
    """Times real steps of a copy of `model` for about `seconds`. Every process gets the same answer."""
    trainer = Trainer(copy.deepcopy(model), feed, msgspec.structs.replace(settings, steps=2**62))
    steps = trainer.run(range(trainer.steps), quiet=True)

    def timed(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            terms = next(steps)
        terms["loss"].item()
        return processes.from_first((time.perf_counter() - start) / count)

    with closing(steps):
        # The first steps allocate memory and choose algorithms.
        timed(5 if trainer.captured else 2)
        rounds, spent = [timed(1)], 0.0
        while spent < seconds:
            count = max(1, round(seconds / _ROUNDS / rounds[-1]))
            rounds.append(timed(count))
            spent += count * rounds[-1]
    # A moment in which the machine was busy must not shorten the whole run.
    return statistics.median_low(rounds[1:])
