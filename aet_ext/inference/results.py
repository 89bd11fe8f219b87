"""What `embed` and `predict` return: a row for each image."""

import math
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

_MOST_BYTES_IN_MEMORY = 2**30


@dataclass(frozen=True, eq=False)
class Embedding:
    """`features` is `N x D` float32, with a row for each of `paths`."""

    paths: Sequence[str] = field(repr=False)
    features: np.ndarray


@dataclass(frozen=True, eq=False)
class Prediction:
    """`probabilities` is `N x classes` float32, with a row for each of `paths`."""

    paths: Sequence[str] = field(repr=False)
    labels: Sequence[str] = field(repr=False)
    probabilities: np.ndarray
    classes: tuple[str, ...]
    novelty: np.ndarray | None = field(default=None, repr=False)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's label."""
        return self.probabilities.max(1)

    @property
    def runners_up(self) -> list[str]:
        """Each image's second most probable class."""
        return [self.classes[number] for number in np.argsort(-self.probabilities, 1, kind="stable")[:, 1]]


def gather(batches: Iterable[Tensor], rows: int) -> np.ndarray:
    """Batches of `rows` rows in all as one array. A large one is backed by a temporary file."""
    whole, start = np.empty(0), 0
    for batch in batches:
        part = batch.cpu().numpy()
        if not start:
            shape = (rows, *part.shape[1:])
            if math.prod(shape) * part.itemsize <= _MOST_BYTES_IN_MEMORY:
                whole = np.empty(shape, part.dtype)
            else:
                with tempfile.TemporaryFile() as file:
                    whole = np.memmap(file, part.dtype, "w+", shape=shape)
        whole[start : start + len(part)] = part
        start += len(part)
    return whole
