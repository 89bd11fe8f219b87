"""Which of the images given are scored, which may be fitted on, and why the rest are left out."""

from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from .._support import messages
from .._support.errors import InputError
from ..config.schema import LabelSettings
from ..inputs.annotations import Examples
from ..inputs.inputs import Inputs
from ..inputs.splits import hold_out, take_per_class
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

    train: Examples
    test: Examples
    learned: Examples
    origin: str
    left_out: dict[str, int]


CROSS_VALIDATED, HELD_OUT = "each by a head that had not learned it", "held out by the run"


def scored_split(
    run: RunFolder, inputs: Inputs, protocol: Protocol | None = None, validated: Collection[str] = ()
) -> ScoredSplit:
    """No answer for a scored image rests on its label, nor its group's. With no protocol, nothing is fitted.

    `validated` is `Predictor.left_out`: images whose labels were learned, but which can be scored anyway.
    """
    catalog, data, stored = inputs.catalog, inputs.title, run.split()
    needs_labels, needs_bank = (protocol.needs_labels, protocol.needs_bank) if protocol else (True, False)
    if needs_labels and not any(len(each.annotations.rows) for each in catalog.splits.values()):
        raise InputError(
            f"{data} has no labels to score against: use class folders, or {messages.option('labels', ...)}"
        )
    form = protocol.format(run.config.images.format()) if protocol else run.config.images.format()
    given = catalog.scored(needs_labels=needs_labels)
    listing = given[1] if given else catalog.train
    loaded = inputs.load(listing, form)
    test = known = loaded.annotated() if needs_labels else loaded
    left_out = {
        "that cannot be read": len(listing) - len(loaded),
        "with no label, which may be of classes that have none": len(loaded) - len(test),
    }
    is_cross_validated = run.config.head and not (needs_bank or stored.held_out)
    if given:
        origin = f"its {given[0]} split"
        train = known = (
            inputs.train(form).annotated() if needs_labels and len(catalog.train) else test.subset([])
        )
    elif is_cross_validated and _is_much_of(known.images.among(validated), validated):
        train, origin = known.subset([]), CROSS_VALIDATED
    else:
        train, test, origin = _divide(known, needs_bank, stored, run.config.labels)
        left_out["on the training side of the split"] = len(train)

    learned = known.subset([])
    if stored.labeled and needs_labels:
        learned = known.subset(known.images.among(stored.labeled.values()))
    # A protocol that fits for itself uses nothing that only the run's head has learned.
    if needs_labels and (taught := stored.learned_by_network(run.config) if needs_bank else stored.labeled):
        exempt = test.images.among(
            validated if origin in (CROSS_VALIDATED, HELD_OUT) and not needs_bank else ()
        )
        trained_on = test.images.among(taught.values()) & ~exempt
        related = test.annotations.in_groups(set(stored.groups)) & ~trained_on & ~exempt
        if origin == CROSS_VALIDATED and not exempt.all():  # Images that came later had no fold.
            related |= test.related_to(taught.values()) & ~trained_on & ~exempt
        if (trained_on | related).all():
            raise InputError(
                f"{run.path} was trained on the labels of all the images that {data} offers for scoring"
                + (", or on others of their groups" if related.any() else "")
            )
        left_out["whose labels the run was trained on"] = int(trained_on.sum())
        left_out["of groups that the run was trained on"] = int(related.sum())
        test = test.subset(~(trained_on | related))
    if protocol and needs_bank:
        train = _bank(train, test, protocol, data)
    return ScoredSplit(train, test, learned, origin, {why: count for why, count in left_out.items() if count})


def _is_much_of(found: Tensor, stored: Collection[str]) -> bool:
    """A few of the run's images among many new ones do not make this its own data."""
    return bool(found.any()) and int(found.sum()) >= min(len(stored) / 2, len(found) / 10)


def _divide(
    known: Examples, needs_bank: bool, stored: StoredSplit, settings: LabelSettings
) -> tuple[Examples, Examples, str]:
    held_out = set(stored.held_out.values())
    kept_back = known.images.among(held_out)
    if _is_much_of(kept_back, held_out):
        return known.subset(~kept_back), known.subset(kept_back), HELD_OUT
    if not needs_bank:
        return known.subset([]), known, "all of them, since nothing is fitted"
    stable = settings.stable_split
    grouped = known.with_copies_grouped() if stable and settings.group_copies else known
    train, test = hold_out(grouped, torch.arange(len(known)), LabelSettings().held_out, stable=stable)
    if not len(test):
        raise InputError(
            "too few labels to both fit and score: no class has two labelled images to spare one"
        )
    is_exact = not stable and known.annotations.groups is None
    return (
        known.subset(train),
        known.subset(test),
        "a seeded, stratified fifth" if is_exact else "a fixed fifth",
    )


def _bank(train: Examples, test: Examples, protocol: Protocol, data: str) -> Examples:
    if (copies := train.images.copies_of(test.images)).any():
        messages.note(f"not fitting on {int(copies.sum()):,} images that are copies of scored ones")
        train = train.subset(~copies)
    if (related := train.annotations.in_groups(test.annotations.present_groups())).any():
        messages.note(f"not fitting on {int(related.sum()):,} images of the groups that are scored")
        train = train.subset(~related)
    if train.annotations.class_count < 2:
        raise InputError(
            f"{data} has labelled training images of fewer than two classes, so there is nothing to fit"
        )
    if protocol.labels_per_class:
        seed = None if protocol.first_labels else protocol.seed
        train = train.subset(
            take_per_class(train.annotations, train.annotations.rows, protocol.labels_per_class, seed)[0]
        )
    return train
