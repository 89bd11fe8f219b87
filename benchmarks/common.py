"""What the benchmarks of few labels share."""

import os
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from unittest import mock

EVERY_LABEL = {"labels": {"held_out": 0, "monitor": 0}}


def summary(values: Iterable[float], factor: float = 100, digits: int = 1) -> str:
    scaled = [factor * value for value in values]
    spread = f" ± {statistics.stdev(scaled):.{digits}f}" if len(scaled) > 1 else ""
    return f"{statistics.fmean(scaled):.{digits}f}{spread}"


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that what is timed finds no features from an earlier call."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AET_CACHE=folder):
        yield
