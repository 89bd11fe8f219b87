"""The three places that pixels come from: the cache, the files themselves, an array."""

import math
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np

from .._support.errors import InputError
from .cache_folder import Entry
from .decode import decode
from .depth import stretch
from .image_format import CENTRE, BadImage, ImageFormat, fit
from .sources import FileSource
from .workers import map_ahead, worker_count

Request = tuple[np.ndarray, int | None]  # Rows of the source, and the seed of their windows.
Place = tuple[float, float]
_SMALLEST_TASK = 32  # Images.


class Store(Protocol):
    def batches(self, requests: Iterable[Request]) -> Iterator[np.ndarray]:
        """A new, contiguous uint8 N x C x H x W for each request."""

    def checksums(self, rows: np.ndarray) -> np.ndarray:
        """One uint32 an image, of its content as stored."""


class CachedFiles:
    def __init__(self, entry: Entry, places: np.ndarray, format: ImageFormat) -> None:
        self._entry, self._places, self._format = entry, places, format

    def batches(self, requests: Iterable[Request]) -> Iterator[np.ndarray]:
        for rows, _ in requests:
            yield self._entry.pixels[self._places[rows]].reshape(-1, *self._format.shape)

    def checksums(self, rows: np.ndarray) -> np.ndarray:
        return self._entry.records["checksum"][self._places[rows]]


class StreamedFiles:
    def __init__(self, source: FileSource, checksums: np.ndarray, format: ImageFormat) -> None:
        self._source, self._checksums, self._format = source, checksums, format

    def batches(self, requests: Iterable[Request]) -> Iterator[np.ndarray]:
        # Workers share each batch, so about two are held ahead, however many workers there are.
        workers = max(1, worker_count())
        ends_batch: deque[bool] = deque()

        def tasks() -> Iterator[list[tuple[str, int, Place]]]:
            for rows, seed in requests:
                places = _window_places(len(rows), seed, self._format)
                files = list(
                    zip(map(self._source.path, rows), self._checksums[rows].tolist(), places, strict=True)
                )
                size = max(_SMALLEST_TASK, math.ceil(len(files) / workers))
                for start in range(0, max(len(files), 1), size):
                    ends_batch.append(start + size >= len(files))
                    yield files[start : start + size]

        pieces = []
        for piece in map_ahead(partial(_decode_files, format=self._format), tasks()):
            pieces.append(piece)
            if ends_batch.popleft():
                yield np.concatenate(pieces)
                pieces = []

    def checksums(self, rows: np.ndarray) -> np.ndarray:
        return self._checksums[rows]


class ArrayRows:
    """`gain` takes the array's values to 0..255; without one, each image is stretched alone."""

    def __init__(self, images: np.ndarray, gain: float | None, format: ImageFormat) -> None:
        self._images, self._gain, self._format = images, gain, format

    def batches(self, requests: Iterable[Request]) -> Iterator[np.ndarray]:
        for rows, seed in requests:
            if self._images.dtype == np.uint8 and self._images.shape[1:] == self._format.shape:
                yield np.ascontiguousarray(self._images[rows])
                continue
            batch = np.empty((len(rows), *self._format.shape), np.uint8)
            for index, place in enumerate(_window_places(len(rows), seed, self._format)):
                pixels = self._eight_bit(self._images[rows[index]])
                if pixels.shape != self._format.shape:
                    pixels = fit(pixels.transpose(1, 2, 0), self._format, place)
                batch[index] = pixels
            yield batch

    def checksums(self, rows: np.ndarray) -> np.ndarray:
        return np.fromiter((zlib.crc32(self._images[row].tobytes()) for row in rows), "<u4", len(rows))

    def _eight_bit(self, samples: np.ndarray) -> np.ndarray:
        if self._gain is None:
            return stretch(samples)
        return np.rint(samples.astype(np.float32) * self._gain).clip(0, 255).astype(np.uint8)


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
