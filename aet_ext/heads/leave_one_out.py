"""Ridge regression whose answers for each labelled image come from the others, in one solve."""

import torch
import torch.nn.functional as F
from torch import Tensor

_RIDGE = 0.5


def left_out_scores(vectors: Tensor, labels: Tensor, *views: Tensor) -> list[Tensor]:
    """`N x classes` for `vectors`, and for each of `views` of the same images, about 1 for a sure class."""
    mean = vectors.mean(0)
    scale = (vectors - mean).square().sum(1).mean().sqrt().clamp(min=1e-12)
    known = (vectors - mean) / scale
    inverse = torch.linalg.inv(known @ known.T + _RIDGE * torch.eye(len(known)))
    targets = F.one_hot(labels).float()
    weights = inverse @ (targets / targets.mean(0).clamp(min=1e-6) / len(labels.unique()))
    kernels = ((each - mean) / scale @ known.T for each in (vectors, *views))
    return [
        kernel @ weights - ((kernel * inverse).sum(1) / inverse.diag())[:, None] * weights
        for kernel in kernels
    ]


def left_out_right(vectors: Tensor, labels: Tensor) -> Tensor:
    return left_out_scores(vectors, labels)[0].argmax(1) == labels


def clearly_better(right: Tensor, other: Tensor) -> bool:
    """By a sign test on the images that only one of the two gets right, at about two standard errors."""
    gained, lost = int((right & ~other).sum()), int((other & ~right).sum())
    return gained - lost >= max(3, 2 * (gained + lost) ** 0.5)
