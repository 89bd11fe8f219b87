"""Labels that are probably wrong, near-copies, and images unlike the rest."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from .._support import messages
from ..data import ImageSet
from ..data.copies import near_copies
from ..data.splits import labeled_rows
from ..inference.feature_space import FeatureSpace, pool_rows
from ..inference.novelty import Reference
from ..inference.pool_head import Fit, Pool


@dataclass(frozen=True)
class Finding:
    """One suspect image. Within a kind of `finding`, a higher `score` is more suspect."""

    finding: Literal["label", "duplicate", "outlier"]
    path: str
    score: float
    detail: str
    copy_of: str = ""


def audit(space: FeatureSpace, splits: list[ImageSet]) -> list[Finding]:
    """Over all of `splits` together, the most suspect of each kind first."""
    kinds = (_wrong_labels(space, splits), _duplicates(splits), _outliers(space, splits))
    return [finding for found in kinds for finding in sorted(found, key=lambda each: -each.score)]


def doubts(fit: Fit, labels: Tensor) -> tuple[Tensor, Tensor]:
    """For each tested label: the likeliest other class, and that class's probability against the label's."""
    given = labels[fit.tested, None]
    rival, other = fit.logits.scatter(1, given, -torch.inf).max(1)
    return other, (rival - fit.logits.gather(1, given).squeeze(1)).double().sigmoid()


def _wrong_labels(space: FeatureSpace, splits: list[ImageSet]) -> list[Finding]:
    first, *others = splits
    parts = [first.subset(pool_rows(labeled_rows(first), torch.arange(len(first))))]
    parts += [split.subset(labeled_rows(split)) for split in others if len(labeled_rows(split))]
    labels, classes = torch.cat([part.labels for part in parts]), first.classes
    if len(labels[labels >= 0].unique()) < 2:
        messages.note("no label is checked, since fewer than two classes have any")
        return []
    fit = Pool(torch.cat([space.features(part) for part in parts]), len(classes)).fit(labels)
    if alone := int((labels >= 0).sum()) - len(fit.tested):
        messages.warn(f"{alone:,} labels cannot be checked, since each is the only one of its class")
    names = [name for part in parts for name in part.names]
    return [
        Finding(
            "label", names[row], score, f"labelled {classes[labels[row]]}, but looks like {classes[other]}"
        )
        for row, other, score in zip(
            *(each.tolist() for each in (fit.tested, *doubts(fit, labels))), strict=True
        )
        if score > 0.5
    ]


def _duplicates(splits: list[ImageSet]) -> list[Finding]:
    found = []
    for number, split in enumerate(splits):
        for earlier in splits[: number + 1]:
            copies = near_copies(split, None if earlier is split else earlier)
            for row, other, difference in zip(*(column.tolist() for column in copies), strict=True):
                detail = f"copy of {earlier.names[other]}"
                ours, theirs = int(split.labels[row]), int(earlier.labels[other])
                if ours != theirs and min(ours, theirs) >= 0:
                    detail += f", which is labelled {split.classes[theirs]} and not {split.classes[ours]}"
                found.append(
                    Finding("duplicate", split.names[row], 1 - difference, detail, earlier.names[other])
                )
    return found


def _outliers(space: FeatureSpace, splits: list[ImageSet]) -> list[Finding]:
    reference, found = Reference.of_images(space.extractor, splits[0]), []
    for split in splits:
        scores = torch.cat([reference.by_cause(*batch) for batch in space.extractor.batches(split)])
        novelty, causes = scores.max(1)
        for row in (novelty > 1).nonzero().squeeze(1).tolist():
            detail = f"unlike the others in {Reference.CAUSES[causes[row]]}"
            found.append(Finding("outlier", split.names[row], float(novelty[row]), detail))
    return found
