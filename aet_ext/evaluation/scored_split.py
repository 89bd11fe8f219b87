"""Which of the images given are scored, which may be fitted on, and why the rest are left out."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from .._support import messages
from .._support.errors import InputError
from ..config.schema import Labels
from ..data import ImageSet
from ..data.inputs import Inputs
from ..data.splits import hold_out, labeled_rows, take_per_class
from ..runs.folder import RunFolder
from ..runs.record import StoredSplit
from .protocol import Protocol


@dataclass(frozen=True)
class ScoredSplit:
    """The images that are scored, and those around them.

    Attributes:
        train: What a protocol may fit on.
        learned: Those of the images given whose labels the run was trained on.
        origin: In words, where `test` came from.
        left_out: How many images are not scored, by reason.
    """

    train: ImageSet
    test: ImageSet
    learned: ImageSet
    origin: str
    left_out: dict[str, int]


def scored_split(run: RunFolder, protocol: Protocol, inputs: Inputs) -> ScoredSplit:
    catalog, data, stored = inputs.catalog, inputs.title, run.split()
    if protocol.needs_labels and not catalog.classes:
        raise InputError(
            f"{data} has no labels to score against: use class folders, or {messages.option('labels', ...)}"
        )
    form, left_out = protocol.format(run.config.images.format()), {}

    def usable(images: ImageSet) -> ImageSet:
        return images.subset(labeled_rows(images)) if protocol.needs_labels else images

    given = catalog.scored(needs_labels=protocol.needs_labels)
    listing = given[1] if given else catalog.train
    loaded = inputs.load(listing, form)
    test = known = usable(loaded)
    left_out["that cannot be read"] = len(listing) - len(loaded)
    left_out["with no label, which may be of classes that have none"] = len(loaded) - len(test)
    if given:
        origin = f"its {given[0]} split"
        train = known = (
            usable(inputs.train(form)) if protocol.needs_labels and len(catalog.train) else test.subset([])
        )
    else:
        train, test, origin = _divide(known, protocol, stored, run.config.labels.stable_split)
        left_out["on the training side of the split"] = len(train)

    learned = known.subset([])
    if stored.labeled and protocol.needs_labels:
        learned = known.subset(known.among(stored.labeled.values()))
        trained_on = test.among(stored.labeled.values())
        related = _in_groups(test, stored.groups) & ~trained_on
        if (trained_on | related).all():
            raise InputError(
                f"{run.path} was trained on the labels of all the images that {data} offers for scoring"
                + (", or on others of their groups" if related.any() else "")
            )
        left_out["whose labels the run was trained on"] = int(trained_on.sum())
        left_out["of groups that the run was trained on"] = int(related.sum())
        test = test.subset(~(trained_on | related))
    if protocol.needs_bank:
        train = _bank(train, test, protocol, data)
    return ScoredSplit(train, test, learned, origin, {why: count for why, count in left_out.items() if count})


def _divide(
    images: ImageSet, protocol: Protocol, stored: StoredSplit, stable: bool
) -> tuple[ImageSet, ImageSet, str]:
    held_out = set(stored.held_out.values())
    kept_back = images.among(held_out) if held_out else torch.zeros(len(images), dtype=torch.bool)
    # A few held-out images among many new ones do not make this the run's own data.
    if kept_back.any() and int(kept_back.sum()) >= min(len(held_out) / 2, len(images) / 10):
        return images.subset(~kept_back), images.subset(kept_back), "held out by the run"
    if not protocol.needs_bank:
        return images.subset([]), images, "all of them, since nothing is fitted"
    train, test = hold_out(images, torch.arange(len(images)), Labels().held_out, stable=stable)
    if not len(test):
        raise InputError(
            "too few labels to both fit and score: no class has two labelled images to spare one"
        )
    is_exact = not stable and images.groups is None
    return (
        images.subset(train),
        images.subset(test),
        "a seeded, stratified fifth" if is_exact else "a fixed fifth",
    )


def _bank(train: ImageSet, test: ImageSet, protocol: Protocol, data: str) -> ImageSet:
    if (copies := train.copies_of(test)).any():
        messages.note(f"not fitting on {int(copies.sum()):,} images that are copies of scored ones")
        train = train.subset(~copies)
    if (related := _in_groups(train, test.present_groups())).any():
        messages.note(f"not fitting on {int(related.sum()):,} images of the groups that are scored")
        train = train.subset(~related)
    if len(train.labels.unique()) < 2:
        raise InputError(
            f"{data} has labelled training images of fewer than two classes, so there is nothing to fit"
        )
    if protocol.labels_per_class:
        seed = None if protocol.first_labels else protocol.seed
        rows = take_per_class(train, torch.arange(len(train)), protocol.labels_per_class, seed)[0]
        train = train.subset(rows)
    return train


def _in_groups(images: ImageSet, names: Collection[str]) -> Tensor:
    if images.groups is None:
        return torch.zeros(len(images), dtype=torch.bool)
    wanted = set(names)
    return torch.tensor([*(name in wanted for name in images.group_names), False])[images.groups]
