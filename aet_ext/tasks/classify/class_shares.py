"""How the unlabelled images differ from the labelled: in their classes' shares, or in kind."""

import torch
from torch import Tensor

from ..._support import messages, processes
from ...features.networks import Networks
from ...features.space import FeatureSpace, scrambled
from ...heads.pool import Pool, pool_of
from ...inputs.annotations import Examples
from ...models import PseudoLabelSAT
from ..job import Job
from ..plan import Plan

_IMAGES, _FEWEST_UNLABELLED = 3000, 200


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
    warn_of_unlabelled_kinds(features, labels)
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


def warn_of_unlabelled_kinds(features: Tensor, labels: Tensor) -> None:
    """If the labels were typical, a labelled image would lie as far from the others as an unlabelled one."""
    known, unknown = features[labels >= 0][:2000], features[labels < 0]
    if min(len(known), len(unknown)) < 50:
        return
    among_known = (known @ known.T).fill_diagonal_(-1).amax(1)
    share = ((unknown @ known.T).amax(1) < among_known.quantile(0.1)).float().mean()
    if share > 0.25:
        messages.warn(
            f"{share:.0%} of the unlabelled images are far from every labelled one, where 10% is usual. "
            "They may be of classes with no label, which are never predicted and which no score shows"
        )
