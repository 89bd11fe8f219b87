"""Loaded images, served as uint8 batches."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from .image_format import ImageFormat
from .listing import Indices, Listing, as_positions
from .stores import Store


@dataclass(frozen=True, eq=False)
class ImageSet:
    _listing: Listing
    _store: Store
    format: ImageFormat
    in_memory: bool  # Cached or in an array, as opposed to streamed.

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
        for batch in self._store.batches(rows):
            yield torch.from_numpy(batch)

    def digests(self) -> list[str]:
        """A hash of each image as it is stored, which no renaming or choice of size changes."""
        return [self._listing.source.digest(row) for row in self._listing.rows]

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
        return self._store.checksums(self._listing.rows).astype("<u4")
