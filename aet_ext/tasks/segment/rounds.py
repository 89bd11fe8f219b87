"""What the network learns from in each round, and how the held-out marks judge it."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ...images.windows import NOT_MARKED
from .crops import Crops
from .holdout import units
from .job import Job, round_ends
from .patches import Patch
from .scores import iou, mean_iou, tally
from .segmenter import Segmenter, settings_of

# A class is being lost if the network finds less than this share of what the quick classifier does.
_KEPT = 0.25
_CLEAR_LEAD = 0.01


class Rounds:
    """Guesses come from the quick classifier first, and then from the network as the last round left it.

    Neither has seen the held-out marks, which only the last round learns.
    """

    def __init__(self, job: Job, quick: Segmenter, teacher: Segmenter) -> None:
        self._job, self._patches, self._teacher = job, job.marked + job.others, teacher
        self._quick = [quick.guess(patch)[0] for patch in self._patches]
        self._round, self._crops = -1, list[Crops]()

    def crops_at(self, step: int) -> list[Crops]:
        job, ends = self._job, round_ends(self._job.config)
        if (number := sum(step >= end for end in ends)) != self._round:
            self._crops, is_last = [], number == len(ends)
            marks = [
                each.marks if is_last else each.marks.masked_fill(each.held_out, NOT_MARKED)
                for each in self._patches
            ]
            self._crops = [Crops(job.marked, marks[: len(job.marked)], job.config, job.device)] * 2
            # On filters alone its guesses are worse than none, unless the marks are strokes.
            if number or job.config.pretrained or settings_of(job.config).strokes:
                guesses = self._guesses() if number else self._quick
                self._crops[1] = Crops(
                    self._patches, list(map(overlaid, marks, guesses)), job.config, job.device
                )
            self._round = number
        return self._crops

    def _guesses(self) -> list[Tensor]:
        """Learning from its own guesses can erase a rare class, so one that dwindles gets its pixels back."""
        self._teacher.eval()
        guesses = [self._teacher.guess(patch)[0] for patch in self._patches]
        ours, quick = (
            torch.stack([each[0].flatten().bincount(minlength=NOT_MARKED + 1) for each in planes]).sum(0)
            for planes in (guesses, self._quick)
        )
        dwindles = ours < _KEPT * quick
        for guess, first in zip(guesses, self._quick, strict=True):
            guess[0], guess[1] = torch.where(dwindles[first[0].long()], first[0], guess[0]), NOT_MARKED
        return guesses


def overlaid(marks: Tensor, guesses: Tensor) -> Tensor:
    return torch.where(marks == NOT_MARKED, guesses, marks)


def is_tested(patch: Patch) -> bool:
    return bool((patch.held_out & (patch.marks[0] != NOT_MARKED))[patch.core].any())


def held_out_tallies(segmenter: Segmenter, patches: Sequence[Patch], side: int) -> Tensor:
    """`units x 3 x classes`, for the held-out images or regions that have marks."""
    count, found = len(segmenter.numbers), dict[Hashable, Tensor]()
    for patch in patches:
        if is_tested(patch):
            truth = patch.marks[0].masked_fill(~patch.held_out, NOT_MARKED)
            answers = segmenter.guess(patch)[0][0]
            for unit, part in units(patch, side, patch.tile.core):
                if (own := tally(truth[part], answers[part], count)).any():
                    found[unit] = found.get(unit, 0) + own
    return torch.stack(list(found.values())) if found else torch.zeros(0, 3, count, dtype=torch.float64)


def network_wins(ours: Tensor, quick: Tensor) -> bool:
    """It has more to learn after this test, so the quick classifier needs a clear lead."""
    ours, quick = ours.sum(0), quick.sum(0)
    loses_a_class = (iou(ours) < iou(quick) / 2 - _CLEAR_LEAD).any()
    return not (loses_a_class or mean_iou(ours) < mean_iou(quick) - _CLEAR_LEAD)


def for_a_student(job: Job, answers: Sequence[Tensor]) -> tuple[list[Patch], list[Patch]]:
    """With its teacher's answers as marks and no features: those to learn, and a tenth to be compared on."""
    patches = [
        replace(
            patch,
            marks=marks,
            features=patch.features[:0],
            held_out=torch.ones_like(patch.has_data),
            group=number,
        )
        for number, (patch, marks) in enumerate(zip(job.marked + job.others, answers, strict=True))
    ]
    tested = patches[len(job.marked) + 2 :: 10]
    return [patch for patch in patches if patch not in tested], tested
