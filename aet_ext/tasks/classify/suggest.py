"""Which images to label next: those that the head is least sure of, spread so that no two are alike."""

import warnings

import numpy as np
import torch
from torch import Tensor

from ..._support import messages
from ..._support.errors import InputError
from ...config.schema import POOL_SIZE
from ...features.space import FeatureSpace, LinearMap, principal_axes, scrambled
from ...heads.pool import Pool, pool_of
from ...inputs.annotations import Examples
from ...inputs.lottery import by_lot, next_rows
from ..base import Suggestion

# Doubtful images that are clustered, for each one that is asked for.
_CANDIDATES, _MOST_CLUSTERS = 10, 128
# This share is drawn at random, since doubtful images say little of the accuracy on the rest.
DRAWN_SHARE = 0.25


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
    order, is_labelled = by_lot(examples.images), examples.labels >= 0
    drawn = next_rows(order, is_labelled, round(DRAWN_SHARE * count))
    taken = pool_of(examples, labelled + max(POOL_SIZE, count))
    taken = torch.cat([taken, drawn[~torch.isin(drawn, taken)]])
    pool = examples.subset(taken)
    features = space.of(pool.images)
    learned = torch.cat(
        [torch.arange(labelled), scrambled(torch.arange(labelled, len(pool)), POOL_SIZE - labelled)]
    )
    head = None
    if pool.annotations.class_count > 1:
        head = Pool(features[learned], len(pool.classes)).head(pool.labels[learned])
    places = torch.zeros(len(examples), dtype=torch.long).index_put((taken,), torch.arange(len(taken)))
    rows = choose_rows(features, pool.labels, head, count, places[drawn])
    predicted = torch.full_like(rows, -1) if head is None else head(features[rows]).argmax(1)
    # The number -1, for none, picks the empty name.
    classes, names, groups = (*pool.classes, ""), (*pool.annotations.group_names, ""), pool.annotations.groups
    return [
        Suggestion(pool.images.names[row], classes[label], "" if groups is None else names[groups[row]])
        for row, label in zip(rows.tolist(), predicted.tolist(), strict=True)
    ]


def choose_rows(
    features: Tensor, labels: Tensor, head: LinearMap | None, count: int, drawn: Tensor
) -> Tensor:
    """Unlabelled rows: typical ones until there is a head, with those that were `drawn` evenly among them.

    Whoever stops halfway down the list has thus labelled the first half of the random sample.
    """
    rows, wanted = (labels < 0).index_fill(0, drawn, False).nonzero().squeeze(1), count - len(drawn)
    if head is None:
        rows = rows[_typical(features[rows], wanted)]
    else:
        best = head(features[rows]).topk(2).values
        rows = rows[(best[:, 0] - best[:, 1]).argsort(stable=True)[: _CANDIDATES * wanted]]
        rows = rows[_typical(features[rows], wanted).sort().values]
    places = [(torch.arange(len(each)) + 0.5) / len(each) for each in (rows, drawn)]
    return torch.cat([rows, drawn])[torch.cat(places).argsort(stable=True)]


def _typical(features: Tensor, count: int) -> Tensor:
    """The rows nearest to the centres of `count` clusters, those of large clusters first."""
    from sklearn.cluster import KMeans  # Here, since it takes a second.
    from sklearn.exceptions import ConvergenceWarning

    if count >= len(features):
        return torch.arange(len(features))
    if count > _MOST_CLUSTERS:  # k-means costs rows times clusters, so halve both along the main axis.
        centred = features - features.mean(0)
        halves = (centred @ principal_axes(centred, 4)[1][:, 0]).argsort(stable=True).tensor_split(2)
        counts = (count + 1) // 2, count // 2
        return torch.cat([half[_typical(features[half], n)] for half, n in zip(halves, counts, strict=True)])
    # Copies can leave fewer distinct images than clusters, which the loop below allows for.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        clusters = KMeans(count, n_init=1, max_iter=30, random_state=0).fit(features.numpy())
    order = np.argsort(-np.bincount(clusters.labels_, minlength=count), kind="stable")
    taken = torch.zeros(count, dtype=torch.long)
    for number, centre in enumerate(torch.from_numpy(clusters.cluster_centers_[order])):
        taken[number] = (features @ centre).index_fill(0, taken[:number], -torch.inf).argmax()
    return taken
