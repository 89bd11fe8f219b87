"""Batches to an array or an `.npz` file, one at a time: `numpy.savez` would need them all in memory."""

import itertools
import math
import tempfile
import zipfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from torch import Tensor

from .._support import processes

_NAMES_AT_ONCE = 4096
_MOST_BYTES_IN_MEMORY = 2**30


@dataclass(frozen=True, eq=False)
class Embedding:
    """`features` is `N x D` float32, with a row for each of `paths`."""

    paths: Sequence[str] = field(repr=False)
    features: np.ndarray


def embedding_of(
    names: Callable[[], Iterator[str]],
    batches: Iterable[Tensor],
    rows: int,
    out: Path | None,
    file: BinaryIO | None,
) -> Callable[[], Embedding]:
    """Writes them to the `file` that becomes `out`, if there is one. Call the result once it has."""
    if out is None:
        whole = Embedding(list(names()), gather(batches, rows))
        return lambda: whole
    placed = write_features(file, names, (batch.cpu().numpy() for batch in batches))

    def mapped() -> Embedding:
        paths, features = (
            np.memmap(out, mode="r", **each._asdict()) for each in processes.from_first(placed)
        )
        return Embedding(paths, features)  # type: ignore[arg-type]

    return mapped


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


class Placed(NamedTuple):
    """Where an array lies in the file, as the keywords of `numpy.memmap`."""

    dtype: np.dtype
    offset: int
    shape: tuple[int, ...]


def write_features(
    file: BinaryIO | None, names: Callable[[], Iterator[str]], batches: Iterable[np.ndarray]
) -> list[Placed]:
    """Writes `paths` and `features`. A process with no file still does its share of the batches."""
    if file is None:
        deque(batches, maxlen=0)
        return []
    # Fixed-width text loads without pickle.
    dtype, rows, waiting = np.dtype(f"U{max(map(len, names()))}"), sum(1 for _ in names()), names()
    chunks = (
        np.array(chunk, dtype) for chunk in iter(lambda: [*itertools.islice(waiting, _NAMES_AT_ONCE)], [])
    )
    placed = []
    with zipfile.ZipFile(file, "w") as archive:
        for name, parts in (("paths", chunks), ("features", iter(batches))):
            first = next(parts)
            shape = (rows, *first.shape[1:])
            header = {
                "descr": np.lib.format.dtype_to_descr(first.dtype),
                "fortran_order": False,
                "shape": shape,
            }
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array_header_1_0(member, header)
                placed.append(Placed(first.dtype, file.tell(), shape))
                for part in itertools.chain([first], parts):
                    member.write(part.tobytes())
    return placed
