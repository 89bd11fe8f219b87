"""Scoring a run on a data set, beside its untrained network. A new protocol is one line in `PROTOCOLS`."""

from pathlib import Path

import msgspec
import torch

from .._support import messages
from .._support.errors import InputError, choose
from .._support.seeds import Use, reseed
from ..config.schema import Labels
from ..config.tables import Table, convert
from ..data import ImageSet, find_images, load_images
from ..data.splits import hold_out, labeled_rows, take_per_class
from ..inference.features import untrained_model
from ..models import Model
from ..runs.folder import Run
from .classifier import OwnClassifier
from .decoding import Decoding
from .heads import Heads
from .knn import KNN
from .linear import Linear
from .protocol import Protocol, Scores

PRESETS = Path(__file__).parent / "presets"
PROTOCOLS: dict[str, type[Protocol]] = {
    "knn": KNN,
    "linear": Linear,
    "classifier": OwnClassifier,
    "heads": Heads,
    "decoding": Decoding,
}


def make_protocol(table: Table) -> Protocol:
    kind = PROTOCOLS[choose(table.get("kind"), PROTOCOLS, "kind of protocol")]
    return convert({key: value for key, value in table.items() if key != "kind"}, kind)


def evaluate(
    run: Run,
    protocol: Protocol,
    data: Path,
    device: torch.device,
    *,
    labels: Path | None = None,
    skip_bad: bool = False,
    with_untrained: bool = True,
    workspace: Path | None = None,
) -> Scores:
    model = run.model_for_use(device)
    train, test, origin = scored_split(run, protocol, data, labels=labels, skip_bad=skip_bad)

    def score(protocol: Protocol, model: Model, workspace: Path | None) -> Scores:
        reseed(device, protocol.seed, Use.EVALUATION)
        return protocol.score(model, train, test, workspace)

    messages.note(f"scoring {len(test):,} images ({origin})")
    scores = score(protocol, model, workspace)
    if with_untrained and protocol.needs_labels:
        messages.note("scoring the untrained network")
        baseline = untrained_model(run.config, run.record.classes, train if len(train) else test, device)
        untrained = score(protocol.at_the_budget_of(scores), baseline, None)
        scores |= {f"untrained_{key}": untrained[key] for key in ("accuracy", "scores") if key in untrained}
    sizes = {"train_images": len(train) if protocol.needs_bank else 0, "test_images": len(test)}
    return scores | sizes | {"split": origin, "settings": msgspec.to_builtins(protocol)}


def scored_split(
    run: Run, protocol: Protocol, data: Path, *, labels: Path | None = None, skip_bad: bool = False
) -> tuple[ImageSet, ImageSet, str]:
    """The images that a protocol may fit on, those it scores, and in words where the latter came from."""
    catalog = find_images(data, labels)
    messages.note(f"{data}: {catalog.layout}")
    if protocol.needs_labels and not catalog.classes:
        raise InputError(f"{data} has no labels to score against: use class folders, or --labels FILE")
    form = protocol.format(run.config.images.format())

    def usable(images: ImageSet) -> ImageSet:
        return images.subset(labeled_rows(images)) if protocol.needs_labels else images

    stored = run.split()
    if given := catalog.scored(needs_labels=protocol.needs_labels):
        origin, test = f"its {given[0]} split", usable(load_images(given[1], form, skip_bad=skip_bad))
        needed = protocol.needs_labels and len(catalog.train)
        train = (
            usable(load_images(catalog.train, form, skip_bad=skip_bad))
            if needed
            else test.subset(torch.arange(0))
        )
    else:
        train, test, origin = _divide(
            usable(load_images(catalog.train, form, skip_bad=skip_bad)), protocol, stored.held_out
        )

    if stored.labeled and protocol.needs_labels:
        trained_on = test.among(stored.labeled.values())
        if trained_on.all():
            raise InputError(
                f"{run.folder} was trained on the labels of all the images that {data} offers for scoring"
            )
        if trained_on.any():
            messages.note(f"leaving out {int(trained_on.sum()):,} images whose labels the run was trained on")
            test = test.subset((~trained_on).nonzero().squeeze(1))
    if protocol.needs_bank and (copies := train.copies_of(test)).any():
        messages.note(f"not fitting on {int(copies.sum()):,} images that are copies of scored ones")
        train = train.subset(~copies)
    if protocol.needs_bank and len(train.labels.unique()) < 2:
        raise InputError(
            f"{data} has labelled training images of fewer than two classes, so there is nothing to fit"
        )
    if protocol.labels_per_class:
        train = train.subset(
            take_per_class(train, torch.arange(len(train)), protocol.labels_per_class, protocol.seed)[0]
        )
    return train, test, origin


def _divide(images: ImageSet, protocol: Protocol, held_out: dict[str, str]) -> tuple[ImageSet, ImageSet, str]:
    rows = torch.arange(len(images))
    if held_out and (kept_back := images.among(held_out.values())).any():
        return images.subset(rows[~kept_back]), images.subset(rows[kept_back]), "held out by the run"
    if not protocol.needs_bank:
        return images.subset(rows[:0]), images, "all of them, since nothing is fitted"
    train, test = hold_out(images, rows, Labels().held_out)
    if not len(test):
        raise InputError("too few labels to both fit and score: no class has two labelled images")
    return images.subset(train), images.subset(test), "a seeded, stratified fifth"
