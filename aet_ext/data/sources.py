"""Where one split's images are stored: in files, or in an array."""

import hashlib
import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import overload

import numpy as np


class FileSource:
    """Paths under a root, packed in one buffer: a million `str` objects would take twice the memory."""

    def __init__(self, root: Path, paths: Sequence[str], title: str) -> None:
        self.root = root.resolve()
        self.title = title  # Tells this source from the others under the same root.
        self._prefix = os.path.join(self.root, "")
        self._packed = os.fsencode("\0".join(itertools.chain([""], paths, [""])))
        self._bounds = np.flatnonzero(np.frombuffer(self._packed, np.uint8) == 0)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def name(self, row: int) -> str:
        # A name that is not UTF-8 is escaped, so that it can be printed and written to a table.
        return unicodedata.normalize("NFC", self._bytes(row).decode(errors="backslashreplace"))

    def path(self, row: int) -> str:
        return self._prefix + os.fsdecode(self._bytes(row))

    def digest(self, row: int) -> str:
        with open(self.path(row), "rb") as file:
            return _digest(file.read())

    def _bytes(self, row: int) -> bytes:
        return self._packed[self._bounds[row] + 1 : self._bounds[row + 1]]


@dataclass(frozen=True, eq=False)
class ArraySource:
    title: str
    images: np.ndarray  # N x C x H x W of any real type; often a view of a mapped file.

    def __len__(self) -> int:
        return len(self.images)

    def name(self, row: int) -> str:
        return f"{unicodedata.normalize('NFC', self.title)}[{row}]"

    def digest(self, row: int) -> str:
        return _digest(self.images[row].tobytes())


Source = FileSource | ArraySource


def _digest(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


class Names(Sequence[str]):
    """The names of some rows of a source, made on demand."""

    def __init__(self, source: Source, rows: np.ndarray) -> None:
        self._source, self._rows = source, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return map(self._source.name, self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._source.name(row) for row in self._rows[index]]
        return self._source.name(self._rows[int(index)])
