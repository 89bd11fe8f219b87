"""Which annotated images are trained on, and which are scored."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from .._support.errors import InputError
from .._support.messages import option
from .._support.seeds import Use, generator
from .annotations import Annotations, Examples

_MOST_MONITORED = 2000


@dataclass(frozen=True)
class Split:
    """Rows of one set of examples. The last three are disjoint.

    Attributes:
        seen: All that training may look at, labelled or not.
        labeled: Those whose labels may be learned, or that make up the monitor's kNN bank.
        monitor: Those that progress is scored on.
        held_out: Those kept from training altogether, for `aet evaluate`.
    """

    seen: Tensor
    labeled: Tensor
    monitor: Tensor
    held_out: Tensor

    def holding_out(self, marked: Tensor) -> "Split":
        """With the rows that are `marked` as the held-out ones."""
        seen, labeled, monitor = (rows[~marked[rows]] for rows in (self.seen, self.labeled, self.monitor))
        return Split(seen, labeled, monitor, marked.nonzero().squeeze(1))


def split_examples(
    examples: Examples,
    seed: int,
    *,
    per_class: int | None,
    first: bool = False,
    held_out: float,
    monitor: float,
    stable_split: bool,
    group_copies: bool = False,
    learned: Collection[str] = (),
) -> Split:
    """The keywords are the settings of [labels]. `learned` has the digests of images that cannot monitor."""
    if group_copies and stable_split and (held_out or monitor):
        examples = examples.with_copies_grouped()
    images, annotations = examples.images, examples.annotations

    def in_groups_of(rows: Tensor) -> Tensor:
        return annotations.in_groups(annotations.subset(rows).present_groups())

    rows, scored = hold_out(examples, annotations.rows, held_out, stable=stable_split)
    if per_class:
        labeled, spare = take_per_class(annotations, rows, per_class, None if first else seed)
        # Labels that training was not going to use cost nothing to monitor with.
        spare = spare[~in_groups_of(labeled)[spare]]
        share = min(1, _MOST_MONITORED / max(1, len(spare))) if monitor else 0
        watched = _cut(annotations, spare, share, seed, purpose=1, keep=0)[1]
    else:
        share = min(monitor, _MOST_MONITORED / max(1, len(rows)))
        labeled, watched = hold_out(examples, rows, share, stable=stable_split, seed=seed, purpose=1)
    copies = images.subset(watched).copies_of(images.subset(labeled))
    labeled, watched = labeled if per_class else _join([labeled, watched[copies]]), watched[~copies]
    watched = watched[~images.subset(watched).among(learned)]
    unseen = in_groups_of(scored).index_fill(0, scored, True)
    return Split((~unseen).nonzero().squeeze(1), labeled, watched, scored)


def hold_out(
    examples: Examples,
    rows: Tensor,
    fraction: float,
    *,
    stable: bool = False,
    seed: int = 0,
    purpose: int = 0,
) -> tuple[Tensor, Tensor]:
    """Rows to keep and rows to score. No run's seed moves the held-out ones, so that runs can be compared.

    The split is `stable` when labels change, or else takes exactly that fraction of each class.
    """
    if stable or examples.annotations.groups is not None:
        return _stable_cut(examples, rows, fraction, purpose)
    return _cut(examples.annotations, rows, fraction, seed, purpose)


def take_per_class(
    annotations: Annotations, rows: Tensor, count: int, seed: int | None
) -> tuple[Tensor, Tensor]:
    """`count` of `rows` from each class, and the rest. With no seed, the first ones.

    For one seed, a larger count holds a smaller one's.
    """
    groups = _shuffled_classes(annotations, rows, seed, purpose=2)
    for group in groups:
        if len(group) < count:
            name = annotations.classes[int(annotations.labels[group[0]])]
            raise InputError(
                f"{option('labels_per_class', count)}: the class {name!r} has only {len(group)} to train on"
            )
    return _join([group[:count] for group in groups]), _join([group[count:] for group in groups])


def _stable_cut(examples: Examples, rows: Tensor, fraction: float, purpose: int) -> tuple[Tensor, Tensor]:
    """Cuts the rows whose lot is below `fraction`, so that an image's side does not depend on any label.

    Two things overrule the lots, which happens only with very few labels: every class keeps an image, and
    something is cut if anything can be.
    """
    if not (fraction and len(rows)):
        return rows, rows[:0]
    lots, labels = _lots(examples.subset(rows), purpose), examples.labels[rows]
    highest = lots.new_zeros(int(labels.max()) + 1).scatter_reduce(0, labels, lots, "amax")
    spare = ~torch.isin(lots, highest)
    cut = spare & (lots < fraction)
    if spare.any() and not cut.any():
        cut = lots == lots[spare].min()
    return rows[~cut], rows[cut]


def _lots(examples: Examples, purpose: int) -> Tensor:
    """A number in [0, 1) for each image, from its group's name or else from its content."""
    keys = [f"image {checksum}" for checksum in examples.images.checksums().tolist()]
    groups, names = examples.annotations.groups, examples.annotations.group_names
    for row, group in enumerate([] if groups is None else groups.tolist()):
        if group >= 0:
            keys[row] = f"group {names[group]}"
    digests = (hashlib.blake2b(f"{purpose} {key}".encode(), digest_size=6).hexdigest() for key in keys)
    return torch.tensor([int(digest, 16) / 2**48 for digest in digests], dtype=torch.float64)


def _cut(
    annotations: Annotations, rows: Tensor, fraction: float, seed: int, purpose: int, keep: int = 1
) -> tuple[Tensor, Tensor]:
    """Cuts `fraction` from each class, but at least one image of it, and never its last `keep`."""
    groups = _shuffled_classes(annotations, rows, seed, purpose)
    sizes = [
        min(len(group) - keep, max(1, round(fraction * len(group)))) if fraction else 0 for group in groups
    ]
    pieces = list(zip(groups, sizes, strict=True))
    return _join([group[size:] for group, size in pieces]), _join([group[:size] for group, size in pieces])


def _shuffled_classes(annotations: Annotations, rows: Tensor, seed: int | None, purpose: int) -> list[Tensor]:
    if seed is not None:
        rows = rows[torch.randperm(len(rows), generator=generator(seed, Use.SPLIT, purpose))]
    labels, order = annotations.labels[rows].sort(stable=True)
    return list(rows[order].split(labels.unique_consecutive(return_counts=True)[1].tolist()))


def _join(groups: list[Tensor]) -> Tensor:
    return torch.cat([torch.zeros(0, dtype=torch.long), *groups]).sort().values
