"""Logistic regression on standardised features, which stay on their device."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..features.space import LinearMap, column_statistics
from ..inputs.annotations import Annotations
from .calibration import enough_to_calibrate, fit_scale
from .pool import folds


def logistic_head(
    features: Tensor, annotations: Annotations, penalty: float, iterations: int, *, calibrate: bool = False
) -> LinearMap:
    """From features to logits. Every row has a label."""
    mean, std = column_statistics(features)
    features, labels = (features - mean) / std, annotations.labels.to(features.device)

    def head(rows: Tensor) -> LinearMap:
        return LinearMap(
            *fit_logistic(features[rows], labels[rows], len(annotations.classes), penalty, iterations)
        )

    rows, scale = torch.arange(len(features)), 1.0
    if calibrate:
        tested = [fold for fold in folds(annotations.labels, annotations.groups) if 0 < len(fold) < len(rows)]
        if enough_to_calibrate(sum(map(len, tested))):
            logits = [head(rows[~torch.isin(rows, fold)])(features[fold]).cpu() for fold in tested]
            scale = fit_scale(torch.cat(logits), annotations.labels[torch.cat(tested)])
    whole = head(rows).scaled(scale)
    return LinearMap(whole.weight / std, whole.bias - whole.weight @ (mean / std))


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
