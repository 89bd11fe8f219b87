"""Images that have been found but not decoded, with their labels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from .._support.errors import InputError
from .sources import ArraySource, Names, Source
from .split_names import SPLITS

UNLABELLED = -1
Indices = torch.Tensor | np.ndarray | Sequence[int]


def as_positions(indices: Indices, length: int) -> np.ndarray:
    """Positions, or a mask of `length` booleans, as positions."""
    array = indices.cpu().numpy() if isinstance(indices, torch.Tensor) else np.asarray(indices)
    if array.dtype == bool and array.shape == (length,):
        return np.flatnonzero(array)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise IndexError(f"expected a row of integers or {length} booleans, not {array.dtype} {array.shape}")
    return array.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Listing:
    """One split, in an order that depends on the names alone."""

    source: Source
    rows: np.ndarray
    labels: torch.Tensor  # int64 index into `classes`, or -1.
    classes: tuple[str, ...]

    @property
    def names(self) -> Sequence[str]:
        return Names(self.source, self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, indices: Indices) -> "Listing":
        positions = as_positions(indices, len(self))
        return replace(self, rows=self.rows[positions], labels=self.labels[torch.from_numpy(positions)])


@dataclass(frozen=True)
class Catalog:
    layout: str  # One line for people.
    train: Listing  # Everything, where there are no splits; empty where there are only the others.
    val: Listing | None
    test: Listing | None
    classes: tuple[str, ...]

    def scored(self, *, needs_labels: bool = True) -> tuple[str, Listing] | None:
        """The split to score, and its name. A test folder often comes without labels; then it is `val`."""
        for name, part in (("test", self.test), ("val", self.val)):
            if part is not None and (not needs_labels or (part.labels != UNLABELLED).any()):
                return name, part
        return None


class Split(NamedTuple):
    """What a reader finds: images, and labels in that split's own numbering."""

    source: Source
    labels: np.ndarray
    classes: Sequence[str]

    @staticmethod
    def named(source: Source, labels: Iterable[str | None]) -> "Split":
        numbers: dict[str, int] = {}
        codes = (UNLABELLED if name is None else numbers.setdefault(name, len(numbers)) for name in labels)
        return Split(source, np.fromiter(codes, np.int64, len(source)), list(numbers))


class Found(NamedTuple):
    description: str
    splits: Mapping[str, Split]  # By "train", "val" and "test".
    remarks: tuple[str, ...] = ()


def assemble(found: Found) -> Catalog:
    """Numbers the classes of all the splits together, by name."""
    _check_spelling(found.splits)
    classes = tuple(sorted({name for split in found.splits.values() for name in split.classes}))
    numbers = {name: number for number, name in enumerate(classes)}

    def listing(split: Split) -> Listing:
        renumber = np.array([*(numbers[name] for name in split.classes), UNLABELLED], np.int64)
        labels = torch.from_numpy(renumber[split.labels])
        return Listing(split.source, np.arange(len(split.source)), labels, classes)

    listings = {name: listing(found.splits[name]) for name in SPLITS if name in found.splits}
    layout = "; ".join([f"{found.description}: {_count(listings, classes)}", *found.remarks])
    if "train" not in listings:
        listings["train"] = listing(Split.named(ArraySource("", np.empty((0, 1, 1, 1), np.uint8)), []))
    return Catalog(layout, listings["train"], listings.get("val"), listings.get("test"), classes)


def _count(listings: Mapping[str, Listing], classes: tuple[str, ...]) -> str:
    total = sum(map(len, listings.values()))
    sizes = [f"{len(each):,} {name}" for name, each in listings.items()]
    images = f"{total:,}" if list(listings) == ["train"] else " + ".join(sizes)
    images += " image" + "s" * (total != 1)
    if not classes:
        return f"{images}, no labels"
    unlabelled = sum(int((each.labels == UNLABELLED).sum()) for each in listings.values())
    text = f"{len(classes):,} class{'es' * (len(classes) != 1)}, {images}"
    return f"{text} ({unlabelled:,} unlabelled)" if unlabelled else text


def _check_spelling(splits: Mapping[str, Split]) -> None:
    """`Cat` in train and `cat` in test would otherwise score zero without a word."""
    trained = set(splits["train"].classes) if "train" in splits else set()
    for split_name, split in splits.items():
        absent = {name.casefold(): name for name in trained.difference(split.classes)}
        for name in split.classes:
            if name not in trained and name.casefold() in absent:
                raise InputError(
                    f"the class {absent[name.casefold()]!r} of train is spelt {name!r} in {split_name}: "
                    "give them the same name"
                )
