"""k nearest neighbours on pooled features (table III)."""

import time
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from msgspec import Meta
from torch import Tensor

from ..config.schema import Count, Seed
from ..features.own import POOL
from ..features.space import standardiser
from ..inputs.annotations import Examples
from ..predictor import Predictor
from .metrics import classification_scores
from .protocol import Protocol, Scores

Metric = Literal["cosine", "euclidean"]

_STANDARDISING_IMAGES = 2048
_BLOCK = 2048


class KNN(Protocol, frozen=True):
    """The bank streams past the test features, so memory does not grow with it."""

    k: Annotated[tuple[Count, ...], Meta(min_length=1)] = (10,)
    metric: Metric = "cosine"
    weighted: bool = True
    standardize: bool = True
    layer: str | None = None
    pool: Count = POOL
    draws: Seed = 0

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        vectors = predictor.vectors(self.pool, self.layer, self.draws)
        queries = torch.cat(list(vectors.batches(test.images)))
        bank: Iterable[Tensor] = vectors.batches(train.images)
        if self.standardize and not vectors.is_whitened:
            standardise = standardiser(
                torch.cat(list(vectors.batches(train.images.sample(_STANDARDISING_IMAGES))))
            )
            queries, bank = standardise(queries), map(standardise, bank)
        distances, rows = nearest(queries, bank, max(self.k), self.metric)
        distances, labels = distances.cpu(), train.labels[rows.cpu()]
        shares = [votes(labels[:, :k], distances[:, :k] if self.weighted else None) for k in self.k]
        accuracies = ((each.argmax(1) == test.labels).double().mean().item() for each in shares)
        by_k = dict(zip(map(str, self.k), accuracies, strict=True))
        return classification_scores(shares[:1], train.classes, test.annotations) | {"scores": by_k}

    def estimate_seconds(
        self, predictor: Predictor, sample: Examples, train: int, test: int, seconds: float
    ) -> float:
        """Behind a small network, the search costs as much as the encoding."""
        encoding = super().estimate_seconds(predictor, sample, train, test, seconds)
        vectors = next(predictor.vectors(self.pool, self.layer).batches(sample.images.sample(1)))
        bank, start = vectors.expand(_BLOCK, -1).contiguous(), time.perf_counter()
        nearest(bank[: _BLOCK // 2], [bank], max(self.k), self.metric)[0].cpu()
        pair = (time.perf_counter() - start) / (_BLOCK**2 / 2)
        return encoding + pair * train * test


def nearest(queries: Tensor, bank: Iterable[Tensor], k: int, metric: Metric) -> tuple[Tensor, Tensor]:
    """The distances to each query's `k` nearest bank rows, and those rows. A smaller bank gives them all."""
    if metric == "cosine":
        queries = F.normalize(queries)
    blocks = queries.split(_BLOCK)
    best = [
        (block.new_zeros(len(block), 0), block.new_zeros(len(block), 0, dtype=torch.long)) for block in blocks
    ]
    seen = 0
    for part in _regroup(bank):
        numbers = torch.arange(seen, seen + len(part), device=part.device)
        seen += len(part)
        part = F.normalize(part) if metric == "cosine" else part
        for index, (block, (distances, rows)) in enumerate(zip(blocks, best, strict=True)):
            new = 1 - block @ part.T if metric == "cosine" else torch.cdist(block, part)
            new, picked = new.topk(min(k, len(part)), largest=False)
            distances, kept = torch.cat([distances, new], dim=1).topk(min(k, seen), largest=False)
            best[index] = distances, torch.cat([rows, numbers[picked]], dim=1).gather(1, kept)
    return torch.cat([distances for distances, _ in best]), torch.cat([rows for _, rows in best])


def votes(labels: Tensor, distances: Tensor | None) -> Tensor:
    """Each class's share of the votes, which weigh 1 / distance if that is given."""
    weights = torch.ones(labels.shape) if distances is None else 1 / distances.clamp(min=1e-12)
    totals = weights.new_zeros(len(labels), int(labels.max()) + 1).scatter_add_(1, labels, weights)
    return F.normalize(totals.double(), p=1)


def _regroup(parts: Iterable[Tensor]) -> Iterable[Tensor]:
    """Feature batches are too small to multiply efficiently."""
    waiting: list[Tensor] = []
    for part in parts:
        waiting.append(part)
        if sum(map(len, waiting)) >= _BLOCK:
            yield torch.cat(waiting)
            waiting = []
    if waiting:
        yield torch.cat(waiting)
