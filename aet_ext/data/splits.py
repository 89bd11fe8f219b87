"""Which labelled images are trained on, and which are scored."""

import hashlib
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
    first: bool = False,
    held_out_share: float,
    monitor_share: float,
    trains_on_labels: bool,
    has_test_images: bool,
    stable: bool,
    learned: Collection[str] = (),
) -> LabelSplit:
    """`learned` has the digests of images whose labels the starting weights were trained on."""
    rows = labeled_rows(images)
    if (trains_on_labels or per_class) and len(images.labels[rows].unique()) < 2:
        raise InputError(
            f"labels of at least two classes are needed: use class folders, or {option('labels', ...)}"
        )
    held_out_share = held_out_share if trains_on_labels and not has_test_images else 0
    rows, held_out = hold_out(images, rows, held_out_share, stable=stable)
    if per_class:
        labeled, spare = take_per_class(images, rows, per_class, None if first else seed)
        # Labels that training was not going to use cost nothing to monitor with.
        spare = spare[~_in_groups_of(images, labeled)[spare]]
        monitor = _cut(images, spare, min(1, _MOST_MONITORED / max(1, len(spare))), seed, keep=0)[1]
        monitor = monitor if monitor_share else monitor[:0]
    else:
        share = min(monitor_share, _MOST_MONITORED / max(1, len(rows)))
        labeled, monitor = (
            _stable_cut(images, rows, share, 1)
            if stable or images.groups is not None
            else _cut(images, rows, share, seed)
        )
    copies = images.subset(monitor).copies_of(images.subset(labeled))
    labeled, monitor = labeled if per_class else _join([labeled, monitor[copies]]), monitor[~copies]
    if learned:
        monitor = monitor[~images.subset(monitor).among(learned)]
    unseen = _in_groups_of(images, held_out).index_fill(0, held_out, True)
    return LabelSplit((~unseen).nonzero().squeeze(1), labeled, monitor, held_out)


def labeled_rows(images: ImageSet | Listing) -> Tensor:
    return (images.labels >= 0).nonzero().squeeze(1)


def hold_out(
    images: ImageSet, rows: Tensor, fraction: float, *, stable: bool = False
) -> tuple[Tensor, Tensor]:
    """Rows to keep and rows to score. No run's seed moves them, so runs on one folder can be compared.

    The split is `stable` when labels change, or else takes exactly that fraction of each class.
    """
    if stable or images.groups is not None:
        return _stable_cut(images, rows, fraction, 0)
    return _cut(images, rows, fraction, seed=0, purpose=0)


def take_per_class(images: ImageSet, rows: Tensor, count: int, seed: int | None) -> tuple[Tensor, Tensor]:
    """`count` of `rows` from each class, and the rest. With no seed, the first ones.

    For one seed, a larger count holds a smaller one's.
    """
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


def _stable_cut(images: ImageSet, rows: Tensor, fraction: float, purpose: int) -> tuple[Tensor, Tensor]:
    """Cuts the rows whose lot is below `fraction`, so that an image's side does not depend on any label.

    Two things overrule the lots, which happens only with very few labels: every class keeps an image, and
    something is cut if anything can be.
    """
    if not (fraction and len(rows)):
        return rows, rows[:0]
    lots, labels = _lots(images.subset(rows), purpose), images.labels[rows]
    highest = torch.zeros(len(images.classes), dtype=lots.dtype).scatter_reduce(0, labels, lots, "amax")
    spare = ~torch.isin(lots, highest)
    cut = spare & (lots < fraction)
    if spare.any() and not cut.any():
        cut = lots == lots[spare].min()
    return rows[~cut], rows[cut]


def _lots(images: ImageSet, purpose: int) -> Tensor:
    """A number in [0, 1) for each image, from its group's name or else from its content."""
    keys = [f"image {checksum}" for checksum in images.checksums().tolist()]
    for row, group in enumerate([] if images.groups is None else images.groups.tolist()):
        if group >= 0:
            keys[row] = f"group {images.group_names[group]}"
    digests = (hashlib.blake2b(f"{purpose} {key}".encode(), digest_size=6).hexdigest() for key in keys)
    return torch.tensor([int(digest, 16) / 2**48 for digest in digests], dtype=torch.float64)


def _in_groups_of(images: ImageSet, rows: Tensor) -> Tensor:
    if images.groups is None:
        return torch.zeros(len(images), dtype=torch.bool)
    return (images.groups >= 0) & torch.isin(images.groups, images.groups[rows])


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


def _shuffled_classes(images: ImageSet, rows: Tensor, seed: int | None, purpose: int) -> list[Tensor]:
    if seed is not None:
        rows = rows[torch.randperm(len(rows), generator=generator(seed, Use.SPLIT, purpose))]
    labels, order = images.labels[rows].sort(stable=True)
    return (
        list(rows[order].split(labels.unique_consecutive(return_counts=True)[1].tolist()))
        if len(rows)
        else []
    )


def _join(groups: list[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0, dtype=torch.long), *groups]).sort().values
