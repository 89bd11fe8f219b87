"""A table's groups and splits, put on the images."""

from collections.abc import Mapping

import numpy as np
import torch

from ..._support import messages
from ..._support.errors import InputError
from ...images.originals import Files
from ..listing import SPLITS, Catalog, Listing
from .names import Position
from .parse import OFF


def divides_a_class(catalog: Catalog, groups: Mapping[Position, str]) -> bool:
    """If not, the column is another name for the classes, and no split could keep its groups apart."""
    labels = {split: listing.labels.tolist() for split, listing in catalog.splits.items()}
    pairs = {(labels[split][row], group) for (split, row), group in groups.items() if labels[split][row] >= 0}
    return len(pairs) > len(dict(pairs))


def with_groups(catalog: Catalog, groups: Mapping[Position, str]) -> Catalog:
    names = tuple(sorted(set(groups.values())))
    numbers = {name: number for number, name in enumerate(names)}
    splits = {}
    for split, listing in catalog.splits.items():
        codes = [numbers.get(groups.get((split, row), ""), -1) for row in range(len(listing))]
        splits[split] = listing.with_annotations(
            groups=torch.tensor(codes, dtype=torch.int64), group_names=names
        )
    return Catalog(f"{catalog.description}, {len(names):,} groups", splits, catalog.remarks)


def with_splits(catalog: Catalog, marks: Mapping[Position, str]) -> Catalog:
    """An image with no mark stays where it is."""
    parts: dict[str, list[Listing]] = {}
    for split, listing in catalog.splits.items():
        wanted = np.array([marks.get((split, row), split) for row in range(len(listing))])
        for name in SPLITS:
            if (wanted == name).any():
                parts.setdefault(name, []).append(listing.subset(wanted == name))
    splits = {name: _joined(listings, name) for name, listings in parts.items()}
    return Catalog(f"{catalog.description}, split as the table says", splits, catalog.remarks)


def check_groups(catalog: Catalog) -> None:
    seen: dict[str, str] = {}
    for split, listing in catalog.splits.items():
        for group in sorted(listing.annotations.present_groups()):
            if seen.setdefault(group, split) != split:
                raise InputError(
                    f"the group {group!r} has images in both {seen[group]} and {split}: "
                    f"move them to one side, or pass {messages.option('group_column', OFF)}"
                )


def _joined(parts: list[Listing], split: str) -> Listing:
    first = parts[0]
    if len(parts) == 1:
        return first
    if not isinstance(first.originals, Files):
        raise InputError(
            f"a column of splits cannot join rows of several arrays into {split}: "
            f"pass {messages.option('split_column', OFF)}"
        )
    paths = [
        part.originals.relative(row)
        for part in parts
        if isinstance(part.originals, Files)
        for row in part.rows
    ]
    tensors = [part.annotations.tensors() for part in parts]
    joined = {name: torch.cat([each[name] for each in tensors]) for name in tensors[0]}
    files = Files(first.originals.root, paths, f"marked {split}")
    return Listing(files, np.arange(len(paths)), first.annotations).with_annotations(**joined)
