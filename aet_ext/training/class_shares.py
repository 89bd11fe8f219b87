"""How the unlabelled images differ from the labelled: in their classes' shares, or in kind."""

import torch
from torch import Tensor

from .._support import messages
from ..config.schema import Draft
from ..data import ImageSet
from ..data.splits import LabelSplit
from ..evaluation.baseline import untrained_network
from ..inference.feature_space import FeatureSpace, pool_rows, sample
from ..inference.pool_head import Pool
from ..inference.sources import Extractor

_IMAGES, _FEWEST_UNLABELLED = 3000, 200


def skewed_shares(
    draft: Draft, images: ImageSet, split: LabelSplit, device: torch.device
) -> tuple[float, ...] | None:
    """The classes' shares, if they clearly differ from the labels'. It takes no training.

    Pseudo-labels are steered towards some shares, and with the wrong ones they do worse than none.
    """
    if len(split.unlabeled) - len(split.labeled) < _FEWEST_UNLABELLED:
        return None
    rows = pool_rows(
        sample(split.labeled, _IMAGES // 3),
        split.unlabeled[~torch.isin(split.unlabeled, split.labeled)],
        _IMAGES,
    )
    pool, classes = images.subset(rows), len(images.classes)
    labels = pool.labels.masked_fill(~torch.isin(rows, split.labeled), -1)
    extractor = Extractor(untrained_network(draft, images.classes, pool, device))
    features = FeatureSpace.fitted(extractor, pool).features(pool)
    warn_of_unlabelled_kinds(features, labels)
    guesses = Pool(features, classes).head(labels)(features[labels < 0]).argmax(1)
    labelled, guessed = (each.bincount(minlength=classes) + 1 for each in (labels[labels >= 0], guesses))
    shares = guessed / guessed.sum()
    distance = (shares - labelled / labelled.sum()).abs().sum() / 2
    # The estimate's own error falls with the labels in a class: it was up to 0.19 with 4, and 0.09 with 15.
    if distance < 0.1 + 0.25 / labelled.float().mean().sqrt():
        return None
    messages.note(
        f"the labels are not typical of the other images, of which about {shares.max():.0%} look like "
        f"{images.classes[int(shares.argmax())]}; pseudo-labels follow those images' shares"
    )
    return tuple(round(share, 5) for share in shares.tolist())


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
