"""Signs that training is working. A falling transformation loss is not one."""

import math

import torch

from .._support import messages
from .._support.messages import option
from ..data import ImageSet
from ..data.splits import spread
from ..engine.checkpoints import Metrics
from ..evaluation.classifier import OwnClassifier
from ..evaluation.knn import KNN
from ..inference.features import pooled_features
from ..models import Model
from ..models.classifier import Classifier
from ..models.orientation import TURNS

_RANK_IMAGES = 512
_BANK_IMAGES = 4000
_ENOUGH_TO_JUDGE = 200
# Features have collapsed when they keep less than this share of the untrained network's effective rank.
_COLLAPSED = 0.1
# Images have no "up" if, after this many steps, the loss on their turns is still near that of guessing.
_STEPS_TO_FIND_UP, _GUESSING = 500, 0.95 * math.log(TURNS)


class Monitor:
    """Scores `queries` by kNN on `bank`, where there are both, and always watches the features' rank."""

    def __init__(self, images: ImageSet, bank: ImageSet, queries: ImageSet, untrained: Model) -> None:
        self.sample = images.subset(spread(len(images), _RANK_IMAGES))
        self.bank, self.queries = bank.subset(spread(len(bank), _BANK_IMAGES)), queries
        self.baseline = {f"untrained_{name}": value for name, value in self._score(untrained).items()}

    def measure(self, model: Model) -> Metrics:
        row = self._score(model) | self.baseline | {"validation_images": len(self.queries)}
        if isinstance(model, Classifier) and len(self.queries):
            row["accuracy"] = OwnClassifier().score(model, self.bank, self.queries)["accuracy"]
        messages.note(describe(row))
        return row

    def _score(self, model: Model) -> Metrics:
        row: Metrics = {"rank": effective_rank(torch.cat(list(pooled_features(model, self.sample))))}
        if len(self.queries) and len(self.bank):
            row |= {"knn": KNN().score(model, self.bank, self.queries)["accuracy"]}
        return row


def effective_rank(features: torch.Tensor) -> float:
    """The exponential of the entropy of the centred features' singular values (Roy and Vetterli, 2007)."""
    values = torch.linalg.svdvals(features - features.mean(0))
    if values.sum() <= 1e-6 * features.norm():
        return 0.0
    return math.exp(torch.special.entr(values / values.sum()).sum())


def describe(row: Metrics) -> str:
    parts = [f"feature rank {row['rank']:.0f} (untrained {row['untrained_rank']:.0f})"]
    if "knn" in row:
        parts.insert(0, f"validation kNN {row['knn']:.1%} (untrained {row['untrained_knn']:.1%})")
    if "accuracy" in row:
        parts.insert(0, f"validation accuracy {row['accuracy']:.1%}")
    return ", ".join(parts)


def last_measurement(rows: list[Metrics]) -> Metrics | None:
    return next((row for row in reversed(rows) if "rank" in row), None)


def warnings(row: Metrics, method: type[Model]) -> list[str]:
    """What a user must be told about a run's last measurement."""
    found = []
    if row["rank"] <= _COLLAPSED * row["untrained_rank"]:
        found.append("The features have collapsed: they barely tell images apart. Try lower learning rates.")
    no_up = option("upright", False)
    if row.get(method.turn_term or "", 0) > _GUESSING and row["step"] >= _STEPS_TO_FIND_UP:
        found.append(f"The network cannot tell which way up these images are. Train again with {no_up}.")
    if "knn" not in row or row["knn"] > row["untrained_knn"]:
        return found
    if (count := row["validation_images"]) < _ENOUGH_TO_JUDGE:
        # Twice the largest standard error that a fraction of `count` can have.
        advice = f"But on {count} validation images either can be {100 / math.sqrt(count):.0f} points off."
    elif method.turn_term in row:
        advice = f"Train for longer or, if the images have no natural orientation, with {no_up}."
    else:
        advice = f"Train for longer, or with another {option('method')} or {option('backbone')}."
    return [*found, f"Training has not helped validation kNN: the untrained network does as well. {advice}"]
