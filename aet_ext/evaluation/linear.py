"""Logistic regression on pooled, standardised features: a linear probe with no rate or epochs to tune."""

from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support import messages
from .._support.errors import InputError
from ..config.schema import Count, Positive, Seed
from ..data import ImageFormat, ImageSet
from ..data.inputs import Inputs
from ..inference.calibration import enough_to_calibrate, fit_scale
from ..inference.features import POOL, pooled_features, standardiser
from ..inference.pool_head import Head, folds
from ..models import Model
from .metrics import classification_scores
from .protocol import Protocol, Scores


class Linear(Protocol, frozen=True):
    """Holds the training features in memory. `penalty` is scikit-learn's `1 / C`."""

    penalty: Positive = 100.0
    iterations: Count = 200
    layer: str | None = None
    pool: Count = POOL
    draws: Seed = 0

    def score(self, model: Model, train: ImageSet, test: ImageSet, workspace: Path | None = None) -> Scores:
        logits = self.fit(model, train)
        parts = pooled_features(model, test, layer=self.layer, pool=self.pool, draws=self.draws)
        return classification_scores((logits(part).softmax(1) for part in parts), train.classes, test)

    def fit(self, model: Model, train: ImageSet, *, calibrate: bool = False) -> Callable[[Tensor], Tensor]:
        """A function from pooled features to logits for `train.classes`."""
        features = torch.cat(
            list(pooled_features(model, train, layer=self.layer, pool=self.pool, draws=self.draws))
        )
        standardise = standardiser(features)
        labels = train.labels.to(features.device)
        features = standardise(features)

        def head(rows: Tensor) -> Head:
            return Head(
                *fit_logistic(features[rows], labels[rows], len(train.classes), self.penalty, self.iterations)
            )

        rows, scale = torch.arange(len(train)), 1.0
        if calibrate:
            logits, tested = torch.zeros(0, len(train.classes)), rows[:0]
            for fold in folds(train.labels, train.groups):
                if 0 < len(fold) < len(rows):
                    unseen = head(rows[~torch.isin(rows, fold)])
                    logits = torch.cat([logits, unseen(features[fold]).cpu()])
                    tested = torch.cat([tested, fold])
            if enough_to_calibrate(len(tested)):
                scale = fit_scale(logits, train.labels[tested])
        whole = head(rows).scaled(scale)
        return lambda values: whole(standardise(values))


def fitted_head(
    model: Model, examples: Inputs, format: ImageFormat, *, calibrate: bool
) -> Callable[[ImageSet], Iterator[Tensor]]:
    """From images to batches of probabilities, by a linear head on the labelled training images given."""
    catalog = examples.catalog
    images = examples.load(catalog.train.subset(catalog.train.labels >= 0), format)
    classes = len(images.labels.unique())
    splits = " (test and val are never fitted on)" if catalog.test or catalog.val else ""
    if classes < 2:
        raise InputError(
            f"{examples.title} has labelled examples of fewer than two classes{splits}: "
            f"use class folders, or {messages.option('labels', ...)}"
        )
    messages.note(f"fitting a linear head on {len(images):,} examples of {classes:,} classes{splits}")
    logits = Linear().fit(model, images, calibrate=calibrate)
    return lambda part: (logits(batch).softmax(1) for batch in pooled_features(model, part))


@torch.enable_grad()
def fit_logistic(
    features: Tensor, labels: Tensor, classes: int, penalty: float, iterations: int
) -> tuple[Tensor, Tensor]:
    """Minimises the summed cross-entropy plus `penalty / 2` times the squared weights, by L-BFGS."""
    weight = features.new_zeros(classes, features.shape[1], requires_grad=True)
    bias = features.new_zeros(classes, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [weight, bias], max_iter=iterations, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.cross_entropy(F.linear(features, weight, bias), labels)
        loss = loss + penalty / (2 * len(labels)) * weight.square().sum()
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    return weight.detach(), bias.detach()
