"""Steps of a throwaway copy of a model: to see that it runs, and how fast."""

import copy
import math
import time

import msgspec
import torch

from .._support import processes
from .._support.errors import InputError
from ..config.schema import Training
from ..models import Model
from .feed import Feed
from .trainer import Trainer

_TIMING_SECONDS = 4.0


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
