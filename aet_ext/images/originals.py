"""One split's images as they were given: files, an array, or a list of pictures in memory."""

import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .decode import unread_file
from .decode.samples import Samples


class Files:
    """Paths under a root, packed in one buffer: a million `str` objects would take twice the memory."""

    def __init__(self, root: Path, paths: Sequence[str], title: str, names: Sequence[str] = ()) -> None:
        """`title` tells a split from the others under `root`. With `names`, `paths` are absolute."""
        self.root, self.title, self._names = root.resolve(), title, names
        self._prefix = "" if names else os.path.join(self.root, "")
        self._packed = os.fsencode("\0".join(itertools.chain([""], paths, [""])))
        self._bounds = np.flatnonzero(np.frombuffer(self._packed, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @property
    def is_listed(self) -> bool:
        """Whether the caller gave the paths, and so their order and spelling."""
        return bool(self._names)

    def name(self, row: int) -> str:
        if self._names:
            return self._names[row]
        # A name that is not UTF-8 is escaped, so that it can be printed and written to a table.
        return self._bytes(row).decode(errors="backslashreplace")

    def path(self, row: int) -> str:
        return self._prefix + os.fsdecode(self._bytes(row))

    def relative(self, row: int) -> str:
        return os.fsdecode(self._bytes(row))

    image = path  # As `decode` takes it.

    def content(self, row: int) -> bytes:
        return Path(self.path(row)).read_bytes()

    def _bytes(self, row: int) -> bytes:
        return self._packed[self._bounds[row] + 1 : self._bounds[row + 1]]


@dataclass(frozen=True, eq=False)
class Arrays:
    """`images` is N x C x H x W, often a mapped file; or a list of C x H x W arrays and Pillow images."""

    title: str  # Of the file. Empty for what the caller holds in memory.
    images: np.ndarray | list[np.ndarray | Image.Image]
    white: float | None = None  # Of a file that plainly holds 8-bit pictures in another type.

    def __len__(self) -> int:
        return len(self.images)

    def name(self, row: int) -> str:
        return f"{unicodedata.normalize('NFC', self.title)}[{row}]" if self.title else str(row)

    def image(self, row: int) -> Samples | Image.Image:
        image = self.images[row]
        if not isinstance(image, np.ndarray):
            return image
        if self.title:
            return Samples(image, white=self.white, bounded=self.white is not None)
        # In memory the type alone says what is white, so that an image never depends on the others.
        return Samples(image, bounded=image.dtype not in (np.uint16, np.int16))

    def content(self, row: int) -> bytes:
        image = self.images[row]
        if isinstance(image, np.ndarray):
            return image.tobytes()
        if path := unread_file(image):
            return Path(path).read_bytes()
        # In an array's order, so that an image is known again in either form.
        pixels = np.asarray(image.convert() if image.mode == "P" else image)
        return np.atleast_3d(pixels).transpose(2, 0, 1).tobytes()


Originals = Files | Arrays
Indices = Tensor | np.ndarray | Sequence[int]


@dataclass(frozen=True, eq=False)
class Selection:
    """Some of the originals, in an order."""

    originals: Originals
    rows: np.ndarray

    @property
    def names(self) -> Sequence[str]:
        return _Names(self.originals, self.rows)

    def lasting_names(self) -> Iterator[str]:
        """Copying a folder from a Mac may change how its accents are stored, but not these."""
        is_listed = isinstance(self.originals, Files) and self.originals.is_listed
        return (name if is_listed else unicodedata.normalize("NFC", name) for name in self.names)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Indices) -> Self:
        """A view: no pixels are copied."""
        return replace(self, rows=self.rows[as_positions(indices, len(self))])


class _Names(Sequence[str]):
    """Made on demand, since there may be millions."""

    def __init__(self, originals: Originals, rows: np.ndarray) -> None:
        self._name, self._rows = originals.name, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return map(self._name, self._rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._name(row) for row in self._rows[index]]
        return self._name(self._rows[int(index)])


def as_positions(indices: Indices, length: int) -> np.ndarray:
    """Positions, or a mask of `length` booleans, as positions."""
    array = indices.cpu().numpy() if isinstance(indices, Tensor) else np.asarray(indices)
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise IndexError(f"expected a row of integers or {length} booleans, not {array.dtype} {array.shape}")
    return array.astype(np.int64)


def spread(total: int, most: int) -> Tensor:
    """Up to `most` of `total` rows, evenly spaced, and so from every class of a sorted listing."""
    count = min(total, most)
    return torch.arange(count) * total // max(1, count)
