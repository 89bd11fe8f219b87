"""Labels that are probably wrong, near-copies, and images unlike the rest."""

import torch
from torch import Tensor

from ..._support import messages
from ...config.schema import POOL_SIZE
from ...features.networks import Networks
from ...features.novelty import Novelty
from ...features.space import FeatureSpace, scrambled
from ...heads.calibration import FEWEST_LABELS, chance_of_wrong_label
from ...heads.pool import Pool
from ...images.copies import Copies, linked, near_copies
from ...inputs.annotations import Examples
from ..base import Finding

# Looking at a right label costs less than keeping a wrong one.
_DOUBTFUL = 0.3
# With so many labels, a recall within this share of the way from chance to all says that nothing was learned.
_ENOUGH_TO_DESPAIR, _NEAR_CHANCE = 30, 0.25


def audit(networks: Networks, space: FeatureSpace, splits: list[Examples]) -> list[Finding]:
    """Over all of `splits` together, the most suspect of each kind first."""
    copies = near_copies(*(split.images for split in splits))
    kinds = (_wrong_labels(space, splits, copies), _duplicates(splits, copies), _outliers(networks, splits))
    return [finding for found in kinds for finding in sorted(found, key=lambda each: -each.score)]


def doubts(pool: Pool, labels: Tensor, groups: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """The rows whose labels are probably wrong, the class that each looks like, and that probability."""
    known, distrusted = int((labels >= 0).sum()), None
    for _ in range(2):  # The second time, the labels that were doubted mislead no more.
        fit = pool.fit(labels, groups=groups, distrusted=distrusted)
        given, present = labels[fit.tested], labels[fit.tested].unique()
        if len(given) < FEWEST_LABELS or len(present) < 2:
            messages.warn(
                f"no label is checked: that takes {FEWEST_LABELS}, in classes that have two or more"
            )
            return given[:0], given[:0], torch.zeros(0)
        logits, numbers = fit.logits[:, present], torch.searchsorted(present, given)
        answers = fit.logits.argmax(1)
        chances = chance_of_wrong_label(logits - logits.amax(1, keepdim=True), numbers) * (answers != given)
        recall = float((numbers.bincount((answers == given).float()) / numbers.bincount()).mean())
        if len(given) >= _ENOUGH_TO_DESPAIR and recall < (1 + _NEAR_CHANCE * (len(present) - 1)) / len(
            present
        ):
            messages.warn(
                "the images barely predict these labels, so wrong ones cannot be told from hard ones. "
                "Every label that the classifier disagrees with is listed"
            )
            return fit.tested[answers != given], answers[answers != given], chances[answers != given]
        distrusted = fit.tested[chances > 0.5]
        left = labels.index_fill(0, distrusted, -1)
        distrusted = distrusted[left[left >= 0].bincount(minlength=pool.classes)[labels[distrusted]] > 1]
        if not len(distrusted):
            break
    if alone := known - len(given):
        messages.warn(f"{alone:,} labels cannot be checked, since no other image or group has their class")
    return fit.tested[chances > _DOUBTFUL], answers[chances > _DOUBTFUL], chances[chances > _DOUBTFUL]


def _wrong_labels(space: FeatureSpace, splits: list[Examples], copies: Copies) -> list[Finding]:
    labels, classes = torch.cat([split.labels for split in splits]), splits[0].classes
    if len(labels[labels >= 0].unique()) < 2:
        messages.note("no label is checked, since fewer than two classes have any")
        return []
    others = scrambled((splits[0].labels < 0).nonzero().squeeze(1), POOL_SIZE - int((labels >= 0).sum()))
    taken = (labels >= 0).index_fill(0, others, True)
    parts = [split.subset(rows) for split, rows in zip(splits, taken.split([*map(len, splits)]), strict=True)]
    pool = Pool(torch.cat([space.of(part.images) for part in parts if len(part)]), len(classes))
    names, groups = [name for part in parts for name in part.images.names], _groups(splits, copies)[taken]
    labels = labels[taken]
    return [
        Finding(
            "label", names[row], score, f"labelled {classes[labels[row]]}, but looks like {classes[other]}"
        )
        for row, other, score in zip(*(each.tolist() for each in doubts(pool, labels, groups)), strict=True)
    ]


def _groups(splits: list[Examples], copies: Copies) -> Tensor:
    """A number for each image, which it shares with its copies and with its group in any split."""
    firsts: dict[str, int] = {}
    pairs, start = [torch.stack([copies.rows, copies.others], 1)], 0
    for split in splits:
        groups, names = split.annotations.groups, split.annotations.group_names
        members = enumerate([] if groups is None else groups.tolist(), start)
        found = [(row, firsts.setdefault(names[group], row)) for row, group in members if group >= 0]
        pairs.append(torch.tensor(found, dtype=torch.long).view(-1, 2))
        start += len(split)
    return linked(start, *torch.cat(pairs).T)


def _duplicates(splits: list[Examples], copies: Copies) -> list[Finding]:
    names, found = [name for split in splits for name in split.images.names], []
    labels = [label for split in splits for label in split.annotations.names()]
    for row, other, difference in zip(*(column.tolist() for column in copies.closest()), strict=True):
        detail = f"copy of {names[other]}"
        if labels[row] and labels[other] and labels[row] != labels[other]:
            detail += f", which is labelled {labels[other]} and not {labels[row]}"
        found.append(Finding("duplicate", names[row], 1 - difference, detail, names[other]))
    return found


def _outliers(networks: Networks, splits: list[Examples]) -> list[Finding]:
    reference, found = Novelty.fit(networks, splits[0].images), []
    for split in splits:
        novelty, causes = reference.by_cause(split.images).max(1)
        for row in (novelty > 1).nonzero().squeeze(1).tolist():
            detail = f"unlike the others in {Novelty.CAUSES[causes[row]]}"
            found.append(Finding("outlier", split.images.names[row], float(novelty[row]), detail))
    return found
