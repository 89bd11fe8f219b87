"""Labels that are probably wrong, near-copies, and images unlike the rest."""

import torch
from torch import Tensor

from ..._support import messages
from ...features.networks import Networks
from ...features.novelty import Novelty
from ...features.space import FeatureSpace
from ...heads.pool import Fit, Pool, pool_of
from ...images.copies import near_copies
from ...inputs.annotations import Examples
from ..base import Finding


def audit(networks: Networks, space: FeatureSpace, splits: list[Examples]) -> list[Finding]:
    """Over all of `splits` together, the most suspect of each kind first."""
    kinds = (_wrong_labels(space, splits), _duplicates(splits), _outliers(networks, splits))
    return [finding for found in kinds for finding in sorted(found, key=lambda each: -each.score)]


def doubts(fit: Fit, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each tested label: the likeliest other class, and that class's probability against the label's."""
    given = labels[fit.tested, None]
    rival, other = fit.logits.scatter(1, given, -torch.inf).max(1)
    return other, (rival - fit.logits.gather(1, given).squeeze(1)).double().sigmoid()


def _wrong_labels(space: FeatureSpace, splits: list[Examples]) -> list[Finding]:
    first, *others = splits
    parts = [first.subset(pool_of(first)), *filter(None, (split.annotated() for split in others))]
    labels, classes = torch.cat([part.labels for part in parts]), first.classes
    if len(labels[labels >= 0].unique()) < 2:
        messages.note("no label is checked, since fewer than two classes have any")
        return []
    fit = Pool(torch.cat([space.of(part.images) for part in parts]), len(classes)).fit(labels)
    if alone := int((labels >= 0).sum()) - len(fit.tested):
        messages.warn(f"{alone:,} labels cannot be checked, since each is the only one of its class")
    names = [name for part in parts for name in part.images.names]
    return [
        Finding(
            "label", names[row], score, f"labelled {classes[labels[row]]}, but looks like {classes[other]}"
        )
        for row, other, score in zip(
            *(each.tolist() for each in (fit.tested, *doubts(fit, labels))), strict=True
        )
        if score > 0.5
    ]


def _duplicates(splits: list[Examples]) -> list[Finding]:
    found = []
    for number, split in enumerate(splits):
        for earlier in splits[: number + 1]:
            copies = near_copies(split.images, None if earlier is split else earlier.images)
            for row, other, difference in zip(*(column.tolist() for column in copies), strict=True):
                detail = f"copy of {earlier.images.names[other]}"
                ours, theirs = int(split.labels[row]), int(earlier.labels[other])
                if ours != theirs and min(ours, theirs) >= 0:
                    detail += f", which is labelled {split.classes[theirs]} and not {split.classes[ours]}"
                found.append(
                    Finding(
                        "duplicate",
                        split.images.names[row],
                        1 - difference,
                        detail,
                        earlier.images.names[other],
                    )
                )
    return found


def _outliers(networks: Networks, splits: list[Examples]) -> list[Finding]:
    reference, found = Novelty.fit(networks, splits[0].images), []
    for split in splits:
        novelty, causes = reference.by_cause(split.images).max(1)
        for row in (novelty > 1).nonzero().squeeze(1).tolist():
            detail = f"unlike the others in {Novelty.CAUSES[causes[row]]}"
            found.append(Finding("outlier", split.images.names[row], float(novelty[row]), detail))
    return found
