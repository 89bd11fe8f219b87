"""Scoring a run on a data set, beside its untrained network. A new protocol is one line in `PROTOCOLS`."""

from pathlib import Path

import msgspec
import torch

from .._support import messages
from .._support.errors import InputError, choose
from .._support.messages import option
from ..config.schema import Labels
from ..config.tables import Table, convert, present, read_preset, with_options
from ..data import ImageSet
from ..data.inputs import Inputs
from ..data.splits import hold_out, labeled_rows, take_per_class
from ..runs.folder import RunFolder
from .baseline import score_beside, untrained_model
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


def choose_protocol(name: str, length: Table, options: list[Table]) -> Protocol:
    preset = read_preset(name, PRESETS)
    if length and "training" not in preset:
        units = f"{option('steps')}, {option('epochs')} or {option('minutes')}"
        raise InputError(f"{option('protocol', name)} trains nothing, so it takes no {units}")
    return make_protocol(with_options(preset, present(training=length), *options))


def evaluate(
    run: RunFolder,
    protocol: Protocol,
    inputs: Inputs,
    device: torch.device,
    *,
    with_untrained: bool = True,
    workspace: Path | None = None,
) -> Scores:
    model = run.model_for_use(device)
    train, test, origin = scored_split(run, protocol, inputs)
    messages.note(f"scoring {len(test):,} images ({origin})")
    untrained = None
    if with_untrained and protocol.needs_labels:
        untrained = untrained_model(run.config, run.record.classes, train if len(train) else test, device)
    scores = score_beside(protocol, model, untrained, train, test, workspace)
    sizes = {"train_images": len(train) if protocol.needs_bank else 0, "test_images": len(test)}
    # Through JSON, so that Python gets the very lists and keys that the command prints.
    return scores | sizes | {"split": origin, "settings": msgspec.json.decode(msgspec.json.encode(protocol))}


def scored_split(run: RunFolder, protocol: Protocol, inputs: Inputs) -> tuple[ImageSet, ImageSet, str]:
    """The images that a protocol may fit on, those it scores, and in words where the latter came from."""
    catalog, data = inputs.catalog, inputs.title
    if protocol.needs_labels and not catalog.classes:
        raise InputError(
            f"{data} has no labels to score against: use class folders, or {option('labels', ...)}"
        )
    form = protocol.format(run.config.images.format())

    def usable(images: ImageSet) -> ImageSet:
        return images.subset(labeled_rows(images)) if protocol.needs_labels else images

    stored = run.split()
    if given := catalog.scored(needs_labels=protocol.needs_labels):
        origin, test = f"its {given[0]} split", usable(inputs.load(given[1], form))
        needed = protocol.needs_labels and len(catalog.train)
        train = usable(inputs.train(form)) if needed else test.subset(torch.arange(0))
    else:
        train, test, origin = _divide(usable(inputs.train(form)), protocol, stored.held_out)

    if stored.labeled and protocol.needs_labels:
        trained_on = test.among(stored.labeled.values())
        if trained_on.all():
            raise InputError(
                f"{run.path} was trained on the labels of all the images that {data} offers for scoring"
            )
        if trained_on.any():
            messages.warn(f"leaving out {int(trained_on.sum()):,} images whose labels the run was trained on")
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
