"""A run's answers for some images, and the table that holds them."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn

from ..._support import messages, processes
from ..._support.errors import InputError
from ..._support.files import as_path
from ..._support.messages import option
from ...export.arrays import gather
from ...export.output import new_file
from ...export.tables import write_table
from ...features.novelty import Novelty
from ...features.own import POOL, pooled
from ...features.space import FeatureSpace
from ...heads.intervals import Count, corrected_counts
from ...heads.pool import pool_of
from ...images import Images
from ...inputs.annotations import UNLABELLED
from ...inputs.inputs import Inputs
from ...predictor import Predictor
from ...protocols.linear import Linear
from ..base import PredictRequest
from ..open_run import OpenRun
from .fit import can_test, with_pool_head
from .given import GivenLabels
from .heatmaps import check_heatmaps, write_heatmaps
from .predictor import ClassPredictor
from .sorting import check_sorting, sort_into
from .validation import beliefs

_CHECKED_FOR_NOVELTY, _MANY_NOVEL = 256, 0.05
_LABELS_SHOWN = 20


@dataclass(frozen=True, eq=False)
class Prediction:
    """`probabilities` is `N x classes` float32, with a row for each of `paths`.

    `labels` is empty for an unknown image, and `given` where the user gave no label.
    """

    paths: Sequence[str] = field(repr=False)
    labels: Sequence[str] = field(repr=False)
    probabilities: np.ndarray
    classes: tuple[str, ...]
    novelty: np.ndarray | None = field(default=None, repr=False)
    given: Sequence[str] = field(default=(), repr=False)
    counts: Mapping[str, Count] = field(default_factory=dict)

    @property
    def confidence(self) -> np.ndarray:
        """The probability of each image's label."""
        return self.probabilities.max(1)

    @property
    def runners_up(self) -> list[str]:
        """Each image's second most probable class."""
        return [self.classes[number] for number in np.argsort(-self.probabilities, 1, kind="stable")[:, 1]]


def predict(run: OpenRun, request: PredictRequest, device: torch.device) -> Prediction:
    if request.objects:
        raise InputError(
            f"{option('objects', True)} is for a run that predicts masks, and {run.path} classifies whole "
            f"images; {option('heatmaps')} shows where its evidence lies"
        )
    if request.heatmaps:
        check_heatmaps(request.heatmaps, request)
    with new_file(request.out and as_path(request.out, "out", ".csv"), request.overwrite) as file:
        predictor, form = run.predictor(device), run.config.images.format()
        if request.examples:
            predictor = _fitted_to(run, predictor, run.inputs.find(request.examples))
        if predictor.head is None:
            raise InputError(
                f"{run.path} has no classifier, so give some labelled images to fit one on: "
                f"{option('examples', ...)} with class folders, or {option('labels', ...)}"
            )
        assert isinstance(predictor, ClassPredictor)
        parts = [part.images for part in run.inputs.find(request.images).every_split(form)]
        paths, classes = [name for part in parts for name in part.names], predictor.classes
        if request.sort_into:
            check_sorting(request.sort_into, request.images.images, parts, classes)
        of_all = request.details or request.unknown is not None
        reference = run.novelty(predictor, request.unknown is not None) if of_all else predictor.novelty
        limit = reference.limit(request.unknown) if reference and request.unknown else math.inf

        exact = of_all or predictor.features.is_coarse
        batches = (batch for part in parts for batch in predictor.answers(part, exact=exact))
        shares = gather(batches, len(paths))
        novelty, answers = _novelty(reference, parts, of_all, exact), torch.from_numpy(shares.argmax(1))
        given = torch.full_like(answers, UNLABELLED)
        if predictor.given:
            given = torch.cat([predictor.given.among(part) for part in parts])
        if novelty is not None:
            answers[torch.from_numpy(novelty > limit) & (given < 0)] = UNLABELLED
        counts = _counts(predictor, torch.from_numpy(shares)[(answers >= 0) & (given < 0)], given)
        labels, stated = ([(*classes, "")[number] for number in each.tolist()] for each in (answers, given))
        found = Prediction(paths, labels, shares, classes, novelty, stated, counts)
        _write(file, found, request.details)
        if request.sort_into and processes.is_first():
            sort_into(request.sort_into, parts, [a or b for a, b in zip(stated, labels, strict=True)])
        if request.heatmaps:
            write_heatmaps(request.heatmaps, predictor, parts, torch.from_numpy(shares.argmax(1)))
    return found


def summarise(prediction: Prediction) -> dict[str, Any]:
    return {
        "given": sum(map(bool, prediction.given)),
        "unknown": prediction.labels.count(""),
        "counts": {name: count._asdict() for name, count in prediction.counts.items()},
    }


def describe_counts(prediction: Prediction) -> list[str]:
    counts = sorted(prediction.counts.items(), key=lambda item: -item[1].estimate)
    lines = ["images in each class, allowing for mistakes, with 90% intervals:"]
    lines += [f"{n.estimate:>10,.0f}  {name} ({n.low:,} to {n.high:,})" for name, n in counts[:_LABELS_SHOWN]]
    if len(counts) > _LABELS_SHOWN:
        lines.append(f"  and {len(counts) - _LABELS_SHOWN:,} more classes")
    if unknown := prediction.labels.count(""):
        lines.append(f"{unknown:>10,}  unknown, with no label")
    return lines


def _counts(predictor: ClassPredictor, guessed: Tensor, given: Tensor) -> dict[str, Count]:
    """A label that the user gave is taken to be right."""
    believed, validation = beliefs(guessed), predictor.validation
    found = validation.counts(believed) if validation else corrected_counts(believed, 0 * believed)
    certain = given[given >= 0].bincount(minlength=len(believed)).tolist()
    return {
        name: Count(round(count.estimate + more, 2), count.low + more, count.high + more)
        for name, count, more in zip(predictor.classes, found, certain, strict=True)
    }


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
        testable = can_test(pool, run.folder.split(), config)
        return with_pool_head(predictor.networks, space, given, pool, predictor.novelty, testable)
    messages.note(f"fitting a linear head on {len(known):,} examples of {classes:,} classes{splits}")
    head = Linear().fit(predictor.vectors(), known, calibrate=config.calibrate)
    fitted = predictor.with_head(nn.Sequential(_Pooled(), head), known.classes)
    assert isinstance(fitted, ClassPredictor)
    fitted.given = GivenLabels.of(known)
    return fitted


def _write(file: BinaryIO | None, found: Prediction, details: bool) -> None:
    header = ["path", "label", "confidence"]
    rows: Iterator[tuple] = zip(found.paths, found.labels, found.confidence, strict=True)
    if details and found.novelty is not None:
        header += ["runner_up", "novelty"]
        header += [f"{name} (class)" if name in (*header, "given") else name for name in found.classes]
        more = zip(rows, found.runners_up, found.novelty, found.probabilities, strict=True)
        rows = ((*row, runner_up, novelty, *shares) for row, runner_up, novelty, shares in more)
    if any(found.given):
        header, rows = (
            [*header, "given"],
            ((*row, given) for row, given in zip(rows, found.given, strict=True)),
        )
    write_table(file, header, rows)


def _novelty(novelty: Novelty | None, parts: list[Images], of_all: bool, exact: bool) -> np.ndarray | None:
    """Every image's, if `of_all`. Either way, many novel images get a warning."""
    if novelty is None:
        return None
    if not of_all:
        total = sum(map(len, parts))
        parts = [part.sample(1 + _CHECKED_FOR_NOVELTY * len(part) // total) for part in parts]
    scores = torch.cat([novelty.by_cause(part, exact=exact).amax(1) for part in parts])
    if (novel := int((scores > 1).sum())) > _MANY_NOVEL * len(scores):
        advice = "" if of_all else f"; {option('details', True)} gives each one's novelty"
        messages.warn(
            f"{novel:,} of {len(scores):,} images checked are unlike those that the run was trained on, "
            f"so their labels and confidence mean little{advice}"
        )
    return scores.numpy() if of_all else None
