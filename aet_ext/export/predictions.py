"""A run's answers for some images, and the table that holds them."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import torch

from .._support import messages
from .._support.errors import InputError
from .._support.messages import option
from ..data import ImageSet
from ..data.inputs import Inputs
from ..data.splits import spread
from ..evaluation.linear import fitted_head
from ..inference.features import probabilities
from ..inference.novelty import Reference
from ..inference.results import Prediction, gather
from ..inference.sources import Extractor
from ..models import Classifier, Model
from ..runs.finding import given_or_own
from ..runs.folder import RunFolder
from .tables import write_table

_CHECKED_FOR_NOVELTY = 256
_MANY_NOVEL = 0.05


def predict(
    run: RunFolder, images: Inputs, examples: Inputs | None, device: torch.device, *, details: bool
) -> Prediction:
    model, form = run.model_for_use(device), run.config.images.format()
    if examples is not None:
        classes = examples.catalog.classes
        answer = fitted_head(model, examples, form, calibrate=run.config.calibrate)
    elif isinstance(model, Classifier):
        classes, answer = model.classes, lambda part: probabilities(model, part)
    else:
        raise InputError(
            f"{run.path} has no classifier, so give some labelled images to fit one on: "
            f"{option('examples', ...)} with class folders, or {option('labels', ...)}"
        )
    parts = images.every_split(form)
    paths = [name for part in parts for name in part.names]
    shares = gather((batch for part in parts for batch in answer(part)), len(paths))
    novelty = _novelty(run, model, parts, details)
    return Prediction(paths, [classes[number] for number in shares.argmax(1)], shares, classes, novelty)


def write_predictions(file: BinaryIO | None, found: Prediction) -> None:
    header = ["path", "label", "confidence"]
    rows: Iterator[tuple] = zip(found.paths, found.labels, found.confidence, strict=True)
    if found.novelty is not None:
        header += ["runner_up", "novelty"]
        header += [f"{name} (class)" if name in header else name for name in found.classes]
        more = zip(rows, found.runners_up, found.novelty, found.probabilities, strict=True)
        rows = ((*row, runner_up, novelty, *shares) for row, runner_up, novelty, shares in more)
    write_table(file, header, rows)


def _novelty(run: RunFolder, model: Model, parts: list[ImageSet], of_all: bool) -> np.ndarray | None:
    """Every image's, if `of_all`. Either way, many novel images get a warning."""
    stored = run.fitted("novelty/")
    if not (stored or of_all):
        return None
    extractor = Extractor(model)
    if stored:
        reference = Reference.from_tensors(stored)
    elif own := given_or_own(run):
        reference = Reference.of_images(extractor, own.train(run.config.images.format()))
    else:
        raise InputError(
            f"novelty needs the training images of {run.path}, which are gone. A new run stores "
            f"what it needs: make one with {option('start_from', run.path)} and {option('frozen', True)}"
        )
    if not of_all:
        total = sum(map(len, parts))
        parts = [
            part.subset(spread(len(part), 1 + _CHECKED_FOR_NOVELTY * len(part) // total)) for part in parts
        ]
    scores = torch.cat(
        [reference.by_cause(*batch).amax(1) for part in parts for batch in extractor.batches(part)]
    )
    if (novel := int((scores > 1).sum())) > _MANY_NOVEL * len(scores):
        advice = "" if of_all else f"; {option('details', True)} gives each one's novelty"
        messages.warn(
            f"{novel:,} of {len(scores):,} images checked are unlike those that the run was trained on, "
            f"so their labels and confidence mean little{advice}"
        )
    return scores.numpy() if of_all else None
