"""What the benchmarks of few labels share."""

import os
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
from PIL import Image

EVERY_LABEL = {"labels": {"held_out": 0, "monitor": 0}}


def summary(values: Iterable[float], factor: float = 100, digits: int = 1) -> str:
    scaled = [factor * value for value in values]
    spread = f" ± {statistics.stdev(scaled):.{digits}f}" if len(scaled) > 1 else ""
    return f"{statistics.fmean(scaled):.{digits}f}{spread}"


def cloudy_files(folder: Path, count: int, side: int) -> list[Path]:
    """JPEG files that all differ, with the grain that makes a photograph slow to decode."""
    folder.mkdir()
    random, files = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    for file in files:
        coarse = Image.fromarray(random.integers(30, 226, (8, 8, 3), dtype=np.uint8))
        pixels = np.asarray(coarse.resize((side, side), Image.Resampling.BILINEAR))
        Image.fromarray((pixels + random.integers(-12, 13, (side, side, 1))).astype(np.uint8)).save(
            file, quality=90
        )
    return files


@contextmanager
def empty_cache() -> Iterator[None]:
    """So that what is timed finds no features from an earlier call."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, AET_CACHE=folder):
        yield
