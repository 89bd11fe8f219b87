"""What is known of some images, and those images together with it."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from ..images import Images
from ..images.copies import linked, near_copies
from ..images.originals import Indices, as_positions

UNLABELLED = -1


@dataclass(frozen=True, eq=False)
class Annotations:
    """A row for each image. A task that knows more of an image than a name adds tensors in a subclass.

    Attributes:
        labels: An index into `classes`, or -1 for an image that is not annotated. Splits keep some of each.
        groups: An index into `group_names`, or -1. It is None without a column of groups.
    """

    labels: Tensor
    classes: tuple[str, ...]
    groups: Tensor | None = None
    group_names: tuple[str, ...] = ()

    @property
    def rows(self) -> Tensor:
        """Those that are annotated."""
        return (self.labels != UNLABELLED).nonzero().squeeze(1)

    @property
    def class_count(self) -> int:
        """How many of the classes have a label here."""
        return len(self.labels[self.rows].unique())

    def names(self) -> list[str | None]:
        """Each row's class."""
        return [None if label == UNLABELLED else self.classes[label] for label in self.labels.tolist()]

    def subset(self, indices: Indices) -> Self:
        rows = torch.from_numpy(as_positions(indices, len(self.labels)))
        taken: dict[str, Any] = {name: each[rows] for name, each in self.tensors().items()}
        return replace(self, **taken)

    def balanced(self, most: int, of_a_class: int) -> Tensor:
        """Annotated rows, taken from the classes in turn."""
        labels, order = self.labels[self.rows].sort(stable=True)
        turn = torch.arange(len(labels)) - torch.searchsorted(labels, labels)
        taken = turn.argsort(stable=True)[:most]
        return self.rows[order[taken[turn[taken] < of_a_class]]]

    def only(self, rows: Tensor) -> Self:
        """With every other row unlabelled, and zero in a subclass's tensors. Groups stay."""
        kept: dict[str, Any] = {
            name: torch.full_like(each, UNLABELLED if name == "labels" else 0).index_put((rows,), each[rows])
            for name, each in self.tensors().items()
            if name != "groups"
        }
        return replace(self, **kept)

    def tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    def present_groups(self) -> set[str]:
        numbers = [] if self.groups is None else self.groups.unique().tolist()
        return {self.group_names[number] for number in numbers if number >= 0}

    def in_groups(self, names: set[str]) -> Tensor:
        """Which rows belong to one of those groups."""
        if self.groups is None:
            return torch.zeros(len(self.labels), dtype=torch.bool)
        return torch.tensor([*(name in names for name in self.group_names), False])[self.groups]


@dataclass(frozen=True, eq=False)
class Examples:
    """Images, and their annotations row for row."""

    images: Images
    annotations: Annotations

    @property
    def labels(self) -> Tensor:
        return self.annotations.labels

    @property
    def classes(self) -> tuple[str, ...]:
        return self.annotations.classes

    def __len__(self) -> int:
        return len(self.images)

    def subset(self, indices: Indices) -> "Examples":
        return Examples(self.images.subset(indices), self.annotations.subset(indices))

    def annotated(self) -> "Examples":
        return self.subset(self.annotations.rows)

    def with_copies_grouped(self) -> "Examples":
        """With annotated copies of one picture in one group, and any groups that share a picture joined."""
        annotations, rows = self.annotations, self.annotations.rows
        if not len((copies := near_copies(self.images.subset(rows))).rows):
            return self
        count, ours, theirs = len(self), rows[copies.rows], rows[copies.others]
        groups = torch.full((count,), UNLABELLED) if annotations.groups is None else annotations.groups
        named = (groups >= 0).nonzero().squeeze(1)
        # A graph of the images and then the groups. Each part is named after its first member by name.
        names = [f"~{checksum:08x}" for checksum in self.images.checksums().tolist()]
        names += annotations.group_names
        parts = linked(len(names), torch.cat([ours, named]), torch.cat([theirs, count + groups[named]]))
        titles: dict[int, str] = {}
        for node in [*range(count, len(names)), *ours.tolist(), *theirs.tolist()]:
            part = int(parts[node])
            titles[part] = min(titles.get(part, names[node]), names[node])
        numbers = {part: number for number, part in enumerate(titles)}
        joined = torch.tensor([numbers.get(part, UNLABELLED) for part in parts[:count].tolist()])
        return Examples(self.images, replace(annotations, groups=joined, group_names=tuple(titles.values())))

    def related_to(self, digests: Iterable[str], groups: Iterable[str] = ()) -> Tensor:
        """Which rows are one of those images, of those groups, or tied to such a row as its copy or group."""
        found = self.images.among(digests) | self.annotations.in_groups(set(groups))
        if not found.any():
            return found
        tied = self.with_copies_grouped().annotations
        return found | tied.in_groups(tied.subset(found).present_groups())

    def fingerprint(self) -> str:
        """A hash of the names, contents and annotations, which survives moving or copying the folder."""
        digest, tensors = hashlib.sha256(json.dumps(self.classes).encode()), self.annotations.tensors()
        for name in self.images.lasting_names():
            digest.update(name.encode(errors="backslashreplace") + b"\0")
        digest.update(tensors.pop("labels").numpy().tobytes() + self.images.checksums().tobytes())
        if "groups" in tensors:
            digest.update(json.dumps(self.annotations.group_names).encode())
        for values in tensors.values():
            digest.update(values.numpy().tobytes())
        return digest.hexdigest()
