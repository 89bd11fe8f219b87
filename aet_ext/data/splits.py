"""Seeded, class-balanced splits of labelled images."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from .._support.errors import InputError
from .._support.messages import option
from .._support.seeds import Use, generator
from . import ImageSet, Listing

_MOST_MONITORED = 2000


@dataclass(frozen=True)
class LabelSplit:
    """Rows of one image set. The last three are disjoint.

    Attributes:
        unlabeled: All that training may look at, labelled or not.
        labeled: Those whose labels may be learned, or that make up the monitor's kNN bank.
        monitor: Those that progress is scored on.
        held_out: Those kept from training altogether, for `aet evaluate`.
    """

    unlabeled: Tensor
    labeled: Tensor
    monitor: Tensor
    held_out: Tensor


def split_labels(
    images: ImageSet,
    seed: int,
    *,
    per_class: int | None,
    held_out_share: float,
    monitor_share: float,
    trains_on_labels: bool,
    has_test_images: bool,
    learned: Collection[str] = (),
) -> LabelSplit:
    """`learned` has the digests of images whose labels the starting weights were trained on."""
    rows = labeled_rows(images)
    if (trains_on_labels or per_class) and len(images.labels[rows].unique()) < 2:
        raise InputError(
            f"labels of at least two classes are needed: use class folders, or {option('labels', ...)}"
        )
    rows, held_out = hold_out(images, rows, held_out_share if trains_on_labels and not has_test_images else 0)
    if per_class:
        labeled, spare = take_per_class(images, rows, per_class, seed)
        # Labels that training was not going to use cost nothing to monitor with.
        monitor = _cut(images, spare, min(1, _MOST_MONITORED / max(1, len(spare))), seed, keep=0)[1]
        monitor = monitor if monitor_share else monitor[:0]
    else:
        labeled, monitor = _cut(images, rows, min(monitor_share, _MOST_MONITORED / max(1, len(rows))), seed)
    copies = images.subset(monitor).copies_of(images.subset(labeled))
    labeled, monitor = labeled if per_class else _join([labeled, monitor[copies]]), monitor[~copies]
    if learned:
        monitor = monitor[~images.subset(monitor).among(learned)]
    everything = torch.arange(len(images))
    return LabelSplit(everything[~torch.isin(everything, held_out)], labeled, monitor, held_out)


def labeled_rows(images: ImageSet | Listing) -> Tensor:
    return (images.labels >= 0).nonzero().squeeze(1)


def hold_out(images: ImageSet, rows: Tensor, fraction: float) -> tuple[Tensor, Tensor]:
    """Rows to keep and rows to score. No run's seed moves them, so runs on one folder can be compared."""
    return _cut(images, rows, fraction, seed=0, purpose=0)


def take_per_class(images: ImageSet, rows: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """`count` of `rows` from each class, and the rest. For one seed, a larger count holds a smaller one's."""
    groups = _shuffled_classes(images, rows, seed, purpose=2)
    for group in groups:
        if len(group) < count:
            name = images.classes[int(images.labels[group[0]])]
            raise InputError(
                f"{option('labels_per_class', count)}: the class {name!r} has only {len(group)} to train on"
            )
    return _join([group[:count] for group in groups]), _join([group[count:] for group in groups])


def spread(total: int, most: int) -> Tensor:
    """Up to `most` of `total` rows, evenly spaced, and so from every class of a sorted listing."""
    count = min(total, most)
    return torch.arange(count) * total // max(1, count)


def _cut(
    images: ImageSet, rows: Tensor, fraction: float, seed: int, purpose: int = 1, keep: int = 1
) -> tuple[Tensor, Tensor]:
    """Cuts `fraction` from each class, but at least one image of it, and never its last `keep`."""
    groups = _shuffled_classes(images, rows, seed, purpose)
    sizes = [
        min(len(group) - keep, max(1, round(fraction * len(group)))) if fraction else 0 for group in groups
    ]
    pieces = list(zip(groups, sizes, strict=True))
    return _join([group[size:] for group, size in pieces]), _join([group[:size] for group, size in pieces])


def _shuffled_classes(images: ImageSet, rows: Tensor, seed: int, purpose: int) -> list[Tensor]:
    rows = rows[torch.randperm(len(rows), generator=generator(seed, Use.SPLIT, purpose))]
    labels, order = images.labels[rows].sort(stable=True)
    return (
        list(rows[order].split(labels.unique_consecutive(return_counts=True)[1].tolist()))
        if len(rows)
        else []
    )


def _join(groups: list[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0, dtype=torch.long), *groups]).sort().values
