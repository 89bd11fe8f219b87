"""Loaded images, served as batches."""

import hashlib
import math
import shutil
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from .._support import messages
from .._support.errors import InputError
from .decode import decode
from .decode.image_format import CENTRE, LEVELS, BadImage, ImageFormat
from .originals import Files, Indices, Selection, as_positions, spread
from .store.cache_folder import CacheEntry
from .workers import map_ahead, worker_count

Place = tuple[float, float]
_SMALLEST_TASK = 32  # Images.


@dataclass(frozen=True, eq=False)
class Images(Selection):
    format: ImageFormat
    _pixels: CacheEntry | np.ndarray | None = None  # Without them, each batch is decoded when asked for.
    _places: np.ndarray | None = None  # Where each row of the originals lies in `_pixels`.
    _file_checksums: np.ndarray | None = None  # By row of the originals.

    @property
    def in_memory(self) -> bool:
        """Cached or in an array, as opposed to streamed."""
        return not self.format.random_window and (self._pixels is not None or self._file_checksums is None)

    @property
    def dtype(self) -> torch.dtype:
        """Of a batch: uint8, or float32 from 0 to 1 if the format has a range."""
        return torch.float32 if self.format.range else torch.uint8

    def read(self, indices: Indices, window_seed: int | None = None) -> torch.Tensor:
        """N x C x H x W on the CPU. A format's random window is central where there is no seed."""
        (batch,) = self.batches([(indices, window_seed)])
        return batch

    def batches(self, requests: Iterable[tuple[Indices, int | None]]) -> Iterator[torch.Tensor]:
        """`read` of each request, in order. A streamed set draws a few requests ahead of its batches."""
        rows = ((self.rows[as_positions(indices, len(self))], seed) for indices, seed in requests)
        if self._pixels is not None:
            batches: Iterator[np.ndarray] = (self._kept(each) for each, _ in rows)
        elif isinstance(self.originals, Files):
            batches = self._streamed(self.originals, rows)
        else:
            batches = (self._converted(each, seed) for each, seed in rows)
        for batch in batches:
            yield torch.from_numpy(batch / np.float32(LEVELS) if self.format.range else batch)

    def in_order(self, size: int) -> Iterator[torch.Tensor]:
        """Every image, `size` at a time."""
        return self.batches((rows, None) for rows in torch.arange(len(self)).split(size) if len(rows))

    def sample(self, most: int) -> "Images":
        return self.subset(spread(len(self), most))

    def digests(self) -> list[str]:
        """A hash of each image as it is stored, which no renaming or choice of size changes."""
        return [hashlib.blake2b(self.originals.content(row), digest_size=8).hexdigest() for row in self.rows]

    def among(self, digests: Iterable[str]) -> torch.Tensor:
        """Which of the images have one of `digests`."""
        if not (wanted := set(digests)):  # No file need be read.
            return torch.zeros(len(self), dtype=torch.bool)
        return torch.tensor([digest in wanted for digest in self.digests()], dtype=torch.bool)

    def copies_of(self, other: "Images") -> torch.Tensor:
        """As `among` the other's digests, but it reads only the images whose checksums match."""
        ours, theirs = self.checksums(), other.checksums()
        suspects = torch.from_numpy(np.isin(ours, theirs))
        copies = torch.zeros_like(suspects)
        copies[suspects] = self.subset(suspects).among(
            other.subset(torch.from_numpy(np.isin(theirs, ours))).digests()
        )
        return copies

    def checksums(self) -> np.ndarray:
        """32 bits of each image as it is stored, which are known without reading it."""
        if self._file_checksums is None:
            return np.fromiter(map(zlib.crc32, map(self.originals.content, self.rows)), "<u4", len(self))
        return self._file_checksums[self.rows].astype("<u4")

    def _kept(self, rows: np.ndarray) -> np.ndarray:
        assert self._pixels is not None and self._places is not None
        places = self._places[rows]
        if isinstance(self._pixels, np.ndarray):
            return np.ascontiguousarray(self._pixels[places])
        content = self._pixels.read(places)
        batch = content.view(self.format.stored_type).reshape(-1, *self.format.shape)
        if len(damaged := self._pixels.damaged(places, content)):
            if self._pixels.path.exists():
                messages.warn(f"the image cache {self._pixels.path} is damaged: reading those files again")
                shutil.rmtree(self._pixels.path, ignore_errors=True)
            files = self.originals
            assert isinstance(files, Files)
            batch[damaged] = _decode_files(self._wanted(files, rows[damaged], None), self.format)
        return batch

    def _converted(self, rows: np.ndarray, seed: int | None) -> np.ndarray:
        batch = np.empty((len(rows), *self.format.shape), self.format.stored_type)
        for index, place in enumerate(_window_places(len(rows), seed, self.format)):
            batch[index] = decode(self.originals.image(rows[index]), self.format, place).pixels
        return batch

    def _wanted(self, files: Files, rows: np.ndarray, seed: int | None) -> list[tuple[str, int, Place]]:
        checksums = [] if self._file_checksums is None else self._file_checksums[rows].tolist()
        places = _window_places(len(rows), seed, self.format)
        return list(zip(map(files.path, rows), checksums, places, strict=True))

    def _streamed(
        self, files: Files, requests: Iterable[tuple[np.ndarray, int | None]]
    ) -> Iterator[np.ndarray]:
        # Workers share each batch, so about two are held ahead, however many workers there are.
        workers = max(1, worker_count())
        ends_batch: deque[bool] = deque()

        def tasks() -> Iterator[list[tuple[str, int, Place]]]:
            for rows, seed in requests:
                wanted = self._wanted(files, rows, seed)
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
    batch = np.empty((len(files), *format.shape), format.stored_type)
    for index, (path, checksum, place) in enumerate(files):
        try:
            decoded = decode(path, format, place)
        except BadImage as error:
            raise InputError(f"{path} was readable at the start, but now {error}") from error
        if decoded.checksum != checksum:
            raise InputError(f"{path} has changed since the start")
        batch[index] = decoded.pixels
    return batch
