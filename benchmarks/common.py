"""What the benchmarks of few labels share."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from unittest import mock

EVERY_LABEL = {"labels": {"held_out": 0, "monitor": 0}}


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that what is timed finds no features from an earlier call."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AET_CACHE=folder):
        yield
