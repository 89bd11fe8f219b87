"""A run's answers for some images, and the table that holds them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from ..._support import messages
from ..._support.errors import InputError
from ..._support.files import as_path
from ..._support.messages import option
from ...export.arrays import gather
from ...export.output import new_file
from ...export.tables import write_table
from ...features.novelty import Novelty
from ...features.own import POOL, pooled
from ...features.space import FeatureSpace
from ...heads.pool import pool_of
from ...images import Images
from ...inputs.inputs import Inputs
from ...predictor import Predictor
from ...protocols.linear import Linear
from ..base import PredictRequest
from ..open_run import OpenRun
from .fit import with_pool_head

_CHECKED_FOR_NOVELTY, _MANY_NOVEL = 256, 0.05
_LABELS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Prediction:
    """`probabilities` is `N x classes` float32, with a row for each of `paths`."""

    paths: Sequence[str] = field(repr=False)
    labels: Sequence[str] = field(repr=False)
    probabilities: np.ndarray
    classes: tuple[str, ...]
    novelty: np.ndarray | None = field(default=None, repr=False)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's label."""
        return self.probabilities.max(1)

    @property
    def runners_up(self) -> list[str]:
        """Each image's second most probable class."""
        return [self.classes[number] for number in np.argsort(-self.probabilities, 1, kind="stable")[:, 1]]


def predict(run: OpenRun, request: PredictRequest, device: torch.device) -> Prediction:
    with new_file(request.out and as_path(request.out, "out", ".csv"), request.overwrite) as file:
        predictor, form = run.predictor(device), run.config.images.format()
        if request.examples:
            predictor = _fitted_to(run, predictor, run.inputs.find(request.examples))
        if predictor.head is None:
            raise InputError(
                f"{run.path} has no classifier, so give some labelled images to fit one on: "
                f"{option('examples', ...)} with class folders, or {option('labels', ...)}"
            )
        parts = [part.images for part in run.inputs.find(request.images).every_split(form)]
        paths, classes = [name for part in parts for name in part.names], predictor.classes
        shares = gather((batch for part in parts for batch in predictor.answers(part)), len(paths))
        novelty = _novelty(run, predictor, parts, request.details)
        found = Prediction(paths, [classes[number] for number in shares.argmax(1)], shares, classes, novelty)
        _write(file, found)
    return found


def count_labels(prediction: Prediction) -> list[str]:
    counts = Counter(prediction.labels)
    lines = [f"{count:>10,}  {label}" for label, count in counts.most_common(_LABELS_SHOWN)]
    return lines + ([f"  and {len(counts) - len(lines):,} more labels"] if len(counts) > len(lines) else [])


class _Pooled(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return pooled(features, POOL)


def _fitted_to(run: OpenRun, predictor: Predictor, examples: Inputs) -> Predictor:
    """With a head on the training images given. One that replaces the run's own is of the same kind."""
    catalog, config = examples.catalog, predictor.config
    known = examples.load(catalog.train.subset(catalog.train.annotations.rows), config.images.format())
    splits = " (test and val are never fitted on)" if catalog.test or catalog.val else ""
    if (classes := known.annotations.class_count) < 2:
        raise InputError(
            f"{examples.title} has labelled examples of fewer than two classes{splits}: "
            f"use class folders, or {option('labels', ...)}"
        )
    if predictor.head or predictor.space:
        given = examples.load(catalog.train, config.images.format())
        pool = given.subset(pool_of(given))
        space = FeatureSpace.fit(predictor.networks, pool.images, len(known), classes)
        testable = ~pool.images.among(run.folder.split().learned_by_network(config).values())
        return with_pool_head(predictor.networks, space, pool, predictor.novelty, testable)
    messages.note(f"fitting a linear head on {len(known):,} examples of {classes:,} classes{splits}")
    head = Linear().fit(predictor.vectors(), known, calibrate=config.calibrate)
    return predictor.with_head(nn.Sequential(_Pooled(), head), known.classes)


def _write(file: BinaryIO | None, found: Prediction) -> None:
    header = ["path", "label", "confidence"]
    rows: Iterator[tuple] = zip(found.paths, found.labels, found.confidence, strict=True)
    if found.novelty is not None:
        header += ["runner_up", "novelty"]
        header += [f"{name} (class)" if name in header else name for name in found.classes]
        more = zip(rows, found.runners_up, found.novelty, found.probabilities, strict=True)
        rows = ((*row, runner_up, novelty, *shares) for row, runner_up, novelty, shares in more)
    write_table(file, header, rows)


def _novelty(run: OpenRun, predictor: Predictor, parts: list[Images], of_all: bool) -> np.ndarray | None:
    """Every image's, if `of_all`. Either way, many novel images get a warning."""
    if (novelty := predictor.novelty) is None:
        if not of_all:
            return None
        if (own := run.inputs.given_or_own()) is None:
            raise InputError(
                f"novelty needs the training images of {run.path}, which are gone. A new run stores "
                f"what it needs: make one with {option('start_from', run.path)} and {option('frozen', True)}"
            )
        novelty = Novelty.fit(predictor.networks, own.train(run.config.images.format()).images)
    if not of_all:
        total = sum(map(len, parts))
        parts = [part.sample(1 + _CHECKED_FOR_NOVELTY * len(part) // total) for part in parts]
    scores = torch.cat([novelty.by_cause(part).amax(1) for part in parts])
    if (novel := int((scores > 1).sum())) > _MANY_NOVEL * len(scores):
        advice = "" if of_all else f"; {option('details', True)} gives each one's novelty"
        messages.warn(
            f"{novel:,} of {len(scores):,} images checked are unlike those that the run was trained on, "
            f"so their labels and confidence mean little{advice}"
        )
    return scores.numpy() if of_all else None
