"""Images that have been found but not decoded, with their annotations, and the names of their splits."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ..images import Selection
from ..images.originals import Arrays, Indices, Originals
from .annotations import UNLABELLED, Annotations

SPLITS = ("train", "val", "test")
SPLIT_WORDS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
IMAGE_WORDS = frozenset(["image", "images", "img", "imgs", "data"])
_FILLER = IMAGE_WORDS | {"set", "dataset", "split", "seg", "ilsvrc", "v"}


def words(name: str) -> list[str]:
    """Runs of letters, in lower case, with camelCase taken apart."""
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2})", " ", name).casefold())


def split_named(name: str) -> str | None:
    """`Train`, `train2017` and `training_set` name a split; `train_station` does not."""
    telling = [word for word in words(name) if word not in _FILLER]
    return SPLIT_WORDS.get(telling[0]) if len(telling) == 1 else None


@dataclass(frozen=True, eq=False)
class Listing(Selection):
    """One split: a folder's images in the order of their names, others in the order given."""

    annotations: Annotations

    @staticmethod
    def of(originals: Originals, labels: Iterable[str | None] | None = None) -> "Listing":
        """All of `originals`, with a class name or None for each."""
        numbers: dict[str, int] = {}
        codes = np.full(len(originals), UNLABELLED)
        if labels is not None:
            codes[:] = [
                UNLABELLED if name is None else numbers.setdefault(name, len(numbers)) for name in labels
            ]
        return Listing(
            originals, np.arange(len(originals)), Annotations(torch.from_numpy(codes), tuple(numbers))
        )

    @staticmethod
    def numbered(
        title: str, images: np.ndarray, labels: np.ndarray, names: Sequence[str] | None
    ) -> "Listing":
        """A data set's N x C x H x W array. Without `names`, a class is called by its number."""
        if labels.shape != (len(images),):
            raise ValueError(f"{title} has {len(images):,} images but {labels.size:,} labels")
        if names is None:
            return Listing.of(Arrays(title, images), map(str, labels.tolist()))
        if len(stray := labels[(labels < 0) | (labels >= len(names))]):
            raise ValueError(f"{title} has the label {stray[0]}, but only {len(names)} classes are named")
        codes = torch.from_numpy(labels.astype(np.int64))
        return Listing(Arrays(title, images), np.arange(len(images)), Annotations(codes, tuple(names)))

    @property
    def labels(self) -> Tensor:
        return self.annotations.labels

    def subset(self, indices: Indices) -> Self:
        return replace(super().subset(indices), annotations=self.annotations.subset(indices))

    def with_annotations(self, **changes: Any) -> Self:
        return replace(self, annotations=replace(self.annotations, **changes))


class Catalog:
    """All that was found, with the classes of its splits numbered together, by name."""

    def __init__(self, description: str, splits: Mapping[str, Listing], remarks: Iterable[str] = ()) -> None:
        self.description, self.remarks = description, tuple(remarks)
        self.classes = tuple(
            sorted({name for listing in splits.values() for name in listing.annotations.classes})
        )
        self.splits = {name: self._renumbered(splits[name]) for name in SPLITS if name in splits}
        # Everything, where there are no splits; empty where there are only the others.
        self.train = self.splits.get("train", self._renumbered(Listing.of(Arrays("", []))))
        self.val, self.test = self.splits.get("val"), self.splits.get("test")
        # Of a label table's columns that were used: their headers by role, and all their places.
        self.headers: dict[str, str] = {}
        self.places: set[int] = set()

    def counts(self, *listings: Listing) -> dict[str, int]:
        """How many images of those splits each class has."""
        counts = sum(
            np.bincount(each.labels.numpy() + 1, minlength=len(self.classes) + 1) for each in listings
        )
        return dict(zip(self.classes, np.asarray(counts)[1:].tolist(), strict=True))

    @property
    def layout(self) -> str:
        """One line for people."""
        total = sum(map(len, self.splits.values()))
        sizes = [f"{len(listing):,} {name}" for name, listing in self.splits.items()]
        count = f"{total:,}" if list(self.splits) == ["train"] else " + ".join(sizes)
        count += " image" if total == 1 else " images"
        if not self.classes:
            count += ", no labels"
        else:
            count = f"{len(self.classes):,} {'class' if len(self.classes) == 1 else 'classes'}, {count}"
            if unlabelled := sum(int((each.labels == UNLABELLED).sum()) for each in self.splits.values()):
                count += f" ({unlabelled:,} unlabelled)"
        return "; ".join([f"{self.description}: {count}", *self.remarks])

    def scored(self, *, needs_labels: bool = True) -> tuple[str, Listing] | None:
        """The split to score, and its name. A test folder often comes without labels; then it is `val`."""
        for name, part in (("test", self.test), ("val", self.val)):
            if part is not None and (not needs_labels or (part.labels != UNLABELLED).any()):
                return name, part
        return None

    def _renumbered(self, listing: Listing) -> Listing:
        if (listing.labels >= len(listing.annotations.classes)).any():
            raise ValueError("an annotated row's label must be the number of one of its classes")
        numbers = {name: number for number, name in enumerate(self.classes)}
        renumber = np.array([*(numbers[name] for name in listing.annotations.classes), UNLABELLED], np.int64)
        return listing.with_annotations(
            labels=torch.from_numpy(renumber[listing.labels.numpy()]), classes=self.classes
        )
