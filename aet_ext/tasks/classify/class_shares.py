"""How the unlabelled images differ from the labelled: in their classes' shares, or in kind."""

import torch
from torch import Tensor

from ..._support import messages, processes
from ...features.networks import Networks
from ...features.space import FeatureSpace, scrambled
from ...heads.calibration import FEWEST_LABELS
from ...heads.pool import Pool, pool_of
from ...inputs.annotations import Examples
from ...models import PseudoLabelSAT
from ..job import Job
from ..plan import Plan

_IMAGES, _FEWEST_UNLABELLED = 3000, 200
_LEAST_FOREIGN, _ERRORS = 0.2, 3.0


def steer_pseudo_labels(plan: Plan, job: Job) -> None:
    """Towards the classes' shares, if they clearly differ from the labels'. It takes no training.

    With the wrong shares, pseudo-labels do worse than none.
    """
    network, split = job.network, job.split
    if not isinstance(network, PseudoLabelSAT) or network.class_shares:
        return
    if len(split.seen) - len(split.labeled) < _FEWEST_UNLABELLED:
        return
    images, annotations = job.network_examples.images, job.examples.annotations
    known = Examples(images, annotations.only(scrambled(split.labeled, _IMAGES // 3)))
    pool = known.subset(pool_of(known, _IMAGES, among=split.seen[~torch.isin(split.seen, split.labeled)]))
    untrained = Networks(job.config, job.networks.untrained(pool.images))
    features, labels, classes = (
        FeatureSpace.fit(untrained, pool.images).of(pool.images),
        pool.labels,
        len(pool.classes),
    )
    foreign_share(features, labels, pool.annotations.groups)
    guesses = Pool(features, classes).head(labels)(features[labels < 0]).argmax(1)
    labelled, guessed = (each.bincount(minlength=classes) + 1 for each in (labels[labels >= 0], guesses))
    shares = guessed / guessed.sum()
    distance = (shares - labelled / labelled.sum()).abs().sum() / 2
    # The estimate's own error falls with the labels in a class: it was up to 0.19 with 4, and 0.09 with 15.
    if processes.from_first(bool(distance >= 0.1 + 0.25 / labelled.float().mean().sqrt())):
        network.class_shares = processes.from_first(tuple(round(share, 5) for share in shares.tolist()))
        plan.overrule(
            f"the labels are not typical of the other images, of which about {shares.max():.0%} look like "
            f"{pool.classes[int(shares.argmax())]}; pseudo-labels follow those images' shares",
            model={"class_shares": network.class_shares},
        )


def foreign_share(features: Tensor, labels: Tensor, groups: Tensor | None = None) -> float:
    """The most of the unlabelled images that may be of classes with no label. It warns if that is not 0.

    If there were none, a labelled image would lie as far from the other labels as an unlabelled one does.
    Classes differ in how tight they are, so each image is ranked among those that lie nearest to its class.
    """
    rows = scrambled((labels >= 0).nonzero().squeeze(1), _IMAGES)
    known, unknown = features[rows], features[labels < 0]
    if min(len(known), len(unknown)) < FEWEST_LABELS:
        return 0.0
    related = torch.eye(len(rows), dtype=torch.bool)
    if groups is not None:
        related |= (groups[rows, None] == groups[rows]) & (groups[rows] >= 0)
    ours, theirs = (known @ known.T).masked_fill(related, -2).max(1), (unknown @ known.T).max(1)
    ranks, variance = [], 0.0
    for label in labels[rows][ours.indices].unique():
        usual, found = (each.values[labels[rows][each.indices] == label] for each in (ours, theirs))
        ranks.append(1 - torch.searchsorted(usual.sort().values, found) / len(usual))
        variance += len(found) ** 2 / (12 * len(usual)) + len(found) / 12
    if not len(further := torch.cat(ranks)):
        return 0.0
    share, error = 2 * float(further.mean()) - 1, 2 * variance**0.5 / len(further)
    if share < max(_LEAST_FOREIGN, _ERRORS * error):
        return 0.0
    messages.warn(
        f"about {share:.0%} of the unlabelled images lie further from every label than is usual. They may be "
        "of classes with no label, which are never predicted, so the intervals are wider. Label some of them"
    )
    return min(1.0, share + 2 * error) * len(unknown) / len(labels)
