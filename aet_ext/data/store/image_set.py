"""Loaded images, served as uint8 batches."""

import hashlib
import json
import math
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch

from ..._support.errors import InputError
from ..decode import decode, decode_held
from ..decode.image_format import CENTRE, BadImage, ImageFormat
from ..listing import Indices, Listing, as_positions
from ..originals import Arrays, Files
from .workers import map_ahead, worker_count

Place = tuple[float, float]
_SMALLEST_TASK = 32  # Images.


@dataclass(frozen=True, eq=False)
class ImageSet:
    _listing: Listing
    format: ImageFormat
    _pixels: np.ndarray | None = (
        None  # Decoded, often mapped from the cache. Without them, each batch is decoded.
    )
    _places: np.ndarray | None = None  # Where each row of the originals lies in `_pixels`.
    _file_checksums: np.ndarray | None = None  # By row of the originals.
    _white: float | None = None  # Of a file of arrays.

    @property
    def in_memory(self) -> bool:
        """Cached or in an array, as opposed to streamed."""
        return not self.format.random_window and (self._pixels is not None or self._file_checksums is None)

    @property
    def names(self) -> Sequence[str]:
        return self._listing.names

    @property
    def labels(self) -> torch.Tensor:
        return self._listing.labels

    @property
    def classes(self) -> tuple[str, ...]:
        return self._listing.classes

    def __len__(self) -> int:
        return len(self._listing)

    def subset(self, indices: Indices) -> "ImageSet":
        """A view: no pixels are copied."""
        return replace(self, _listing=self._listing.subset(indices))

    def read(self, indices: Indices, window_seed: int | None = None) -> torch.Tensor:
        """uint8 N x C x H x W on the CPU. A format's random window is central where there is no seed."""
        (batch,) = self.batches([(indices, window_seed)])
        return batch

    def batches(self, requests: Iterable[tuple[Indices, int | None]]) -> Iterator[torch.Tensor]:
        """`read` of each request, in order. A streamed set draws a few requests ahead of its batches."""
        rows = ((self._listing.rows[as_positions(indices, len(self))], seed) for indices, seed in requests)
        originals = self._listing.originals
        if self._pixels is not None and self._places is not None:
            batches: Iterator[np.ndarray] = (
                np.ascontiguousarray(self._pixels[self._places[each]]) for each, _ in rows
            )
        elif isinstance(originals, Files):
            batches = self._streamed(originals, rows)
        else:
            batches = (self._converted(originals, each, seed) for each, seed in rows)
        yield from map(torch.from_numpy, batches)

    def white_of(self, row: int) -> float | None:
        """In memory, an image's type alone says what is white, so that it never depends on the others."""
        originals = self._listing.originals
        assert isinstance(originals, Arrays)
        image = originals.images[row]
        if originals.title or not isinstance(image, np.ndarray):
            return self._white
        if image.dtype.kind in "fb":
            return 1
        return None if image.dtype.itemsize == 2 else 255

    def digests(self) -> list[str]:
        """A hash of each image as it is stored, which no renaming or choice of size changes."""
        return [hashlib.blake2b(content, digest_size=8).hexdigest() for content in self._contents()]

    def among(self, digests: Iterable[str]) -> torch.Tensor:
        """Which of the images have one of `digests`."""
        wanted = set(digests)
        return torch.tensor([digest in wanted for digest in self.digests()], dtype=torch.bool)

    def copies_of(self, other: "ImageSet") -> torch.Tensor:
        """As `among` the other's digests, but it reads only the images whose checksums match."""
        ours, theirs = self._checksums(), other._checksums()
        suspects = torch.from_numpy(np.isin(ours, theirs))
        copies = torch.zeros_like(suspects)
        copies[suspects] = self.subset(suspects).among(
            other.subset(torch.from_numpy(np.isin(theirs, ours))).digests()
        )
        return copies

    def fingerprint(self) -> str:
        """A hash of the names, contents and labels, which survives moving or copying the folder."""
        digest = hashlib.sha256(json.dumps(self.classes).encode())
        for name in self.names:
            digest.update(name.encode(errors="backslashreplace") + b"\0")
        digest.update(self.labels.numpy().astype("<i8").tobytes())
        digest.update(self._checksums().tobytes())
        return digest.hexdigest()

    def _checksums(self) -> np.ndarray:
        if self._file_checksums is None:
            return np.fromiter(map(zlib.crc32, self._contents()), "<u4", len(self))
        return self._file_checksums[self._listing.rows].astype("<u4")

    def _contents(self) -> Iterator[bytes]:
        return map(self._listing.originals.content, self._listing.rows)

    def _converted(self, arrays: Arrays, rows: np.ndarray, seed: int | None) -> np.ndarray:
        batch = np.empty((len(rows), *self.format.shape), np.uint8)
        for index, (row, place) in enumerate(
            zip(rows, _window_places(len(rows), seed, self.format), strict=True)
        ):
            batch[index] = decode_held(arrays.images[row], self.format, place, self.white_of(row)).pixels
        return batch

    def _streamed(
        self, files: Files, requests: Iterable[tuple[np.ndarray, int | None]]
    ) -> Iterator[np.ndarray]:
        # Workers share each batch, so about two are held ahead, however many workers there are.
        workers = max(1, worker_count())
        ends_batch: deque[bool] = deque()

        def tasks() -> Iterator[list[tuple[str, int, Place]]]:
            for rows, seed in requests:
                checksums = [] if self._file_checksums is None else self._file_checksums[rows].tolist()
                places = _window_places(len(rows), seed, self.format)
                wanted = list(zip(map(files.path, rows), checksums, places, strict=True))
                size = max(_SMALLEST_TASK, math.ceil(len(wanted) / workers))
                for start in range(0, max(len(wanted), 1), size):
                    ends_batch.append(start + size >= len(wanted))
                    yield wanted[start : start + size]

        pieces = []
        for piece in map_ahead(partial(_decode_files, format=self.format), tasks()):
            pieces.append(piece)
            if ends_batch.popleft():
                yield np.concatenate(pieces)
                pieces = []


def _window_places(count: int, seed: int | None, format: ImageFormat) -> list[Place]:
    if seed is None or not format.random_window:
        return [CENTRE] * count
    return [(x, y) for x, y in np.random.default_rng(seed % 2**64).random((count, 2)).tolist()]


def _decode_files(files: list[tuple[str, int, Place]], format: ImageFormat) -> np.ndarray:
    batch = np.empty((len(files), *format.shape), np.uint8)
    for index, (path, checksum, place) in enumerate(files):
        try:
            decoded = decode(path, format, place)
        except BadImage as error:
            raise InputError(f"{path} was readable at the start, but now {error}") from error
        if decoded.checksum != checksum:
            raise InputError(f"{path} has changed since the start")
        batch[index] = decoded.pixels
    return batch
