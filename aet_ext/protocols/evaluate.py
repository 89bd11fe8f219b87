"""Scoring a run on a data set, beside its untrained network. A new protocol is one line in `PROTOCOLS`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import torch

from .._support import messages
from .._support.errors import InputError, choose
from .._support.messages import option
from .._support.seeds import Use, reseed
from ..config.tables import Table, convert, read_preset, with_options
from ..features.base import device_of
from ..images import Images
from ..images.copies import linked, near_copies
from ..inputs.annotations import Examples
from ..inputs.inputs import Inputs
from ..predictor import Predictor
from ..runs.folder import RunFolder
from ..runs.inputs import RunInputs
from .classifier import OwnClassifier
from .decoding import Decoding
from .knn import KNN
from .linear import Linear
from .probes import Probes
from .protocol import Protocol, Scores
from .scored_split import ScoredSplit, scored_split

PRESETS = Path(__file__).parent / "presets"
PROTOCOLS: dict[str, type[Protocol]] = {
    "knn": KNN,
    "linear": Linear,
    "classifier": OwnClassifier,
    "heads": Probes,
    "decoding": Decoding,
}


def make_protocol(table: Table) -> Protocol:
    kind = PROTOCOLS[choose(table.get("kind"), PROTOCOLS, "kind of protocol")]
    return convert({key: value for key, value in table.items() if key != "kind"}, kind)


def choose_protocol(name: str, changes: list[Table]) -> Protocol:
    preset = read_preset(name, PRESETS)
    if "training" not in preset and any("training" in each for each in changes):
        units = f"{option('steps')}, {option('epochs')} or {option('minutes')}"
        raise InputError(f"{option('protocol', name)} trains nothing, so it takes no {units}")
    return make_protocol(with_options(preset, *changes))


def evaluate(
    run: RunFolder,
    predictor: Predictor,
    protocol: Protocol,
    inputs: Inputs,
    *,
    with_untrained: bool = True,
    workspace: Path | None = None,
) -> Scores:
    split, untrained = scored_split(run, inputs, protocol, predictor.left_out()), None
    if protocol.needs_labels and not (protocol.needs_bank or len(split.learned)):
        split = replace(split, learned=_learned_elsewhere(run, split.learned))
    if with_untrained and protocol.needs_labels:
        untrained = predictor.untrained((split.train or split.test).images)
    return score(protocol, predictor, untrained, split, workspace)


def score(
    protocol: Protocol,
    predictor: Predictor,
    untrained: Predictor | None,
    split: ScoredSplit,
    workspace: Path | None = None,
) -> Scores:
    """All that is said of one protocol's result: its baselines, and what it does not cover."""
    train, test = split.train, split.test
    messages.note(f"scoring {len(test):,} images ({split.origin})")
    reseed(device_of(predictor), protocol.seed, Use.EVALUATION)
    scores = protocol.score(predictor, train, test, workspace)
    if untrained is not None:
        # From the same draws, and the same amount of work.
        reseed(device_of(predictor), protocol.seed, Use.EVALUATION)
        baseline = protocol.at_the_budget_of(scores).score(untrained, train, test)
        scores |= {f"untrained_{key}": baseline[key] for key in ("accuracy", "scores") if key in baseline}
        scores |= protocol.rivals(predictor, untrained, split.learned, test)
    known = (train if protocol.needs_bank else split.learned).images
    # Streamed images would all have to be decoded once more.
    if protocol.needs_labels and known.in_memory and len(known):
        # Copies of the labels that the run tested lay in the same fold, or on the same side.
        tested = split.test.images.among(() if protocol.needs_bank else predictor.left_out())
        scores["near_copies"] = _near_copies(split.test.images.subset(~tested), known)
    return scores | {
        "train_images": len(train) if protocol.needs_bank else 0,
        "test_images": len(test),
        "left_out": split.left_out,
        "split": split.origin,
        # Through JSON, so that Python gets the very lists and keys that the command prints.
        "settings": msgspec.json.decode(msgspec.json.encode(protocol)),
    }


def _near_copies(scored: Images, known: Images) -> int:
    if not len(scored):
        return 0
    copies = near_copies(known, scored)
    pictures = linked(len(known) + len(scored), copies.rows, copies.others)
    return int(torch.isin(pictures[len(known) :], pictures[: len(known)]).sum())


def _learned_elsewhere(run: RunFolder, none: Examples) -> Examples:
    """The run's own labelled images, which those that are scored may repeat in another kind of file."""
    with suppress(InputError):  # The folder has changed since, which is no fault in the images given.
        if own := RunInputs(run).given_or_own():
            listing = own.catalog.train
            known = own.load(listing.subset(listing.annotations.rows), none.images.format)
            return known.subset(known.images.among(run.split().labeled.values()))
    messages.note("the run's training images are not at hand, so no near-copies of them can be counted")
    return none
