"""Scoring a run on a data set, beside its untrained network. A new protocol is one line in `PROTOCOLS`."""

from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from .._support import messages
from .._support.errors import InputError, choose
from .._support.messages import option
from ..config.tables import Table, convert, present, read_preset, with_options
from ..data import ImageSet
from ..data.copies import near_copies
from ..data.inputs import Inputs
from ..data.splits import labeled_rows
from ..models import Model
from ..runs.finding import given_or_own
from ..runs.folder import RunFolder
from .baseline import labels_only_accuracy, score_beside, untrained_model
from .classifier import OwnClassifier
from .decoding import Decoding
from .heads import Heads
from .knn import KNN
from .linear import Linear
from .protocol import Protocol, Scores
from .scored_split import ScoredSplit, scored_split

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
    split = scored_split(run, protocol, inputs)
    if isinstance(protocol, OwnClassifier) and not len(split.learned):
        split = replace(split, learned=_learned_elsewhere(run, split.learned))
    untrained = None
    if with_untrained and protocol.needs_labels:
        untrained = untrained_model(run, model, split.train if len(split.train) else split.test)
    return score(protocol, model, untrained, split, workspace)


def score(
    protocol: Protocol,
    model: Model,
    untrained: Model | None,
    split: ScoredSplit,
    workspace: Path | None = None,
) -> Scores:
    """All that is said of one protocol's result: its baselines, and what it does not cover."""
    train, test = split.train, split.test
    messages.note(f"scoring {len(test):,} images ({split.origin})")
    scores = score_beside(protocol, model, untrained, train, test, workspace)
    if untrained is not None and isinstance(protocol, OwnClassifier):
        alone = labels_only_accuracy(model, untrained, split.learned, test)
        if alone is not None:
            scores["labels_only_accuracy"] = alone
    known = train if protocol.needs_bank else split.learned
    # Streamed images would all have to be decoded once more.
    if protocol.needs_labels and known.in_memory and len(known):
        scores["near_copies"] = len(near_copies(test, known).rows)
    return scores | {
        "train_images": len(train) if protocol.needs_bank else 0,
        "test_images": len(test),
        "left_out": split.left_out,
        "split": split.origin,
        # Through JSON, so that Python gets the very lists and keys that the command prints.
        "settings": msgspec.json.decode(msgspec.json.encode(protocol)),
    }


def _learned_elsewhere(run: RunFolder, none: ImageSet) -> ImageSet:
    """The run's own labelled images, which those that are scored may repeat in another kind of file."""
    try:
        if own := given_or_own(run):
            images = own.load(own.catalog.train.subset(labeled_rows(own.catalog.train)), none.format)
            return images.subset(images.among(run.split().labeled.values()))
    except InputError:
        pass  # The folder has changed since, which is no fault in the images given.
    messages.note("the run's training images are not at hand, so no near-copies of them can be counted")
    return none
