"""Which images to label next: those that the head is least sure of, spread so that no two are alike."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ..._support import messages
from ..._support.errors import InputError
from ...config.schema import POOL_SIZE
from ...features.space import FeatureSpace
from ...heads.pool import Pool, pool_of
from ...inputs.annotations import Examples
from ..base import Suggestion

# Doubtful images that are clustered, for each one that is asked for.
_CANDIDATES = 10


def suggest(space: FeatureSpace, examples: Examples, count: int) -> list[Suggestion]:
    labelled = len(examples.annotations.rows)
    left = len(examples) - labelled
    if not left:
        raise InputError(
            "every training image has a label already; if its folders are not classes, "
            f"add {messages.option('no_labels', True)}"
        )
    if left < count:
        messages.warn(f"only {left:,} images have no label")
    pool = examples.subset(pool_of(examples, labelled + max(POOL_SIZE, count)))
    rows, predicted = choose_rows(space.of(pool.images), pool.labels, len(pool.classes), count)
    # The number -1, for none, picks the empty name.
    classes, names, groups = (*pool.classes, ""), (*pool.annotations.group_names, ""), pool.annotations.groups
    return [
        Suggestion(pool.images.names[row], classes[label], "" if groups is None else names[groups[row]])
        for row, label in zip(rows.tolist(), predicted.tolist(), strict=True)
    ]


def choose_rows(features: Tensor, labels: Tensor, classes: int, count: int) -> tuple[Tensor, Tensor]:
    """Unlabelled rows, and the class predicted for each, or -1 until two classes have labels."""
    rows = (labels < 0).nonzero().squeeze(1)
    if len(labels[labels >= 0].unique()) < 2:
        rows = rows[_typical(features[rows], count)]
        return rows, torch.full_like(rows, -1)
    logits = Pool(features, classes).head(labels)(features)
    best = logits[rows].topk(2).values
    rows = rows[(best[:, 0] - best[:, 1]).argsort(stable=True)[: _CANDIDATES * count]]
    rows = rows[_typical(features[rows], count).sort().values]
    return rows, logits[rows].argmax(1)


def _typical(features: Tensor, count: int) -> Tensor:
    """The rows nearest to the centres of `count` clusters, those of large clusters first."""
    from sklearn.cluster import KMeans  # Here, since it takes a second.
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(features):
        return torch.arange(len(features))
    # Copies can leave fewer distinct images than clusters, which the loop below allows for.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=1, max_iter=30, random_state=0).fit(features.numpy())
    order = np.argsort(-np.bincount(clusters.labels_, minlength=count), kind="stable")
    taken = torch.zeros(count, dtype=torch.long)
    for number, centre in enumerate(torch.from_numpy(clusters.cluster_centers_[order])):
        taken[number] = (features @ centre).index_fill(0, taken[:number], -torch.inf).argmax()
    return taken
