"""Every random choice is a function of the run's seed and its place in the run, so resuming stores none."""

from enum import IntEnum

import numpy as np
import torch


class Use(IntEnum):
    """Stored runs resume by these numbers: add, never renumber."""

    WEIGHTS = 0
    ORDER = 1
    STEP = 2
    WINDOW = 3
    SPLIT = 4
    EVALUATION = 5


def derive(seed: int, use: Use, *place: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=(use, *place)).generate_state(1, np.uint64)[0] >> 1)


def generator(seed: int, use: Use, *place: int) -> torch.Generator:
    return torch.Generator().manual_seed(derive(seed, use, *place))


def reseed(device: torch.device, seed: int, use: Use, *place: int) -> None:
    """Seeds torch's own generators, which dropout and the models draw from."""
    value = derive(seed, use, *place)
    torch.default_generator.manual_seed(value)
    if device.type == "cuda":
        torch.cuda.manual_seed(value)
    elif device.type == "mps":
        torch.mps.manual_seed(value)
