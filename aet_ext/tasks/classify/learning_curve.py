"""What more labels are likely to buy, judged by what fewer would have cost."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..._support.seeds import Use, generator
from ...heads.pool import Pool

_DRAWS = 3
_SHARES = (0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Point:
    labels: int
    accuracy: float


def learning_curve(pool: Pool, labels: Tensor, test: Tensor, truth: Tensor) -> list[Point]:
    """A head's accuracy on `test` with a quarter, a half and all of each class's labels."""
    points: dict[int, list[float]] = {}
    for share in _SHARES:
        for draw in range(_DRAWS if share < 1 else 1):
            order = torch.randperm(len(labels), generator=generator(draw, Use.SPLIT, 5))
            fewer = torch.full_like(labels, -1)
            for label in labels[labels >= 0].unique():
                rows = order[labels[order] == label]
                fewer[rows[: max(1, round(share * len(rows)))]] = label
            right = pool.head(fewer)(test).argmax(1) == truth
            points.setdefault(int((fewer >= 0).sum()), []).append(right.double().mean().item())
    return [Point(count, sum(found) / len(found)) for count, found in points.items()]


def with_twice_the_labels(points: list[Point]) -> float | None:
    """The accuracy if the error goes on falling by the factor of the last doubling, or by half at most."""
    if len(points) < 2:
        return None
    before, now = (1 - point.accuracy for point in points[-2:])
    return 1 - now * min(1.0, max(0.5, now / before if before else 1.0))
