"""What the commands that use a run start from: its model, and every image of a folder."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from .._support import messages
from ..data import ImageSet, find_images, load_images
from ..runs.folder import Run


@dataclass(frozen=True)
class AllImages:
    """The train, val and test splits, in that order, whichever there are."""

    splits: list[ImageSet]

    @classmethod
    def load(cls, run: Run, path: Path, *, skip_bad: bool) -> "AllImages":
        catalog = find_images(path)
        messages.note(f"{path}: {catalog.layout}")
        listings = [listing for listing in (catalog.train, catalog.val, catalog.test) if listing]
        return cls([load_images(each, run.config.images.format(), skip_bad=skip_bad) for each in listings])

    def __len__(self) -> int:
        return sum(map(len, self.splits))

    def names(self) -> Iterator[str]:
        return itertools.chain.from_iterable(split.names for split in self.splits)

    def map(self, compute: Callable[[ImageSet], Iterable[Tensor]]) -> Iterator[Tensor]:
        """`compute`'s batches for each split in turn, on the CPU. Every process must draw them all."""
        return (batch.cpu() for split in self.splits for batch in compute(split))
