"""Logistic regression on pooled, standardised features: a linear probe with no rate or epochs to tune."""

from pathlib import Path

import torch

from ..config.schema import Count, Positive, Seed
from ..features.base import Features
from ..features.own import POOL
from ..features.space import LinearMap
from ..heads.logistic import logistic_head
from ..inputs.annotations import Examples
from ..predictor import Predictor
from .metrics import classification_scores
from .protocol import Protocol, Scores


class Linear(Protocol, frozen=True):
    """Holds the training features in memory. `penalty` is scikit-learn's `1 / C`."""

    penalty: Positive = 100.0
    iterations: Count = 200
    layer: str | None = None
    pool: Count = POOL
    draws: Seed = 0

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        vectors = predictor.vectors(self.pool, self.layer, self.draws)
        head = self.fit(vectors, train)
        shares = (head(batch).softmax(1) for batch in vectors.batches(test.images))
        return classification_scores(shares, train.classes, test.annotations)

    def fit(self, vectors: Features, train: Examples, *, calibrate: bool = False) -> LinearMap:
        features = torch.cat(list(vectors.batches(train.images)))
        return logistic_head(features, train.annotations, self.penalty, self.iterations, calibrate=calibrate)
