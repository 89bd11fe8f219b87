"""A classifier that follows the labels as they are made, and says which images to look at."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from ...features.space import LinearMap, scrambled
from ...heads.calibration import FEWEST_LABELS
from ...heads.intervals import Count
from ...heads.pool import Pool, best_fit, folds
from ...images.decode import decode, read_header
from ...images.decode.image_format import LEVELS, BadImage, size_inside
from ...inputs.annotations import Annotations, Examples
from ...inputs.inputs import Inputs
from ...inputs.lottery import next_rows
from ...inputs.other_tasks import refuse_other_tasks
from ..image_task import ImageTask
from ..live import Live, Score, Worker
from ..plan import Plan
from ..plan.choose import choose_frozen_reading
from ..plan.images import choose_background
from .audit import doubts
from .class_shares import foreign_share
from .fit import validation_of
from .growing import Encoded, Growing
from .learning_curve import Point, learning_curve, with_twice_the_labels
from .suggest import DRAWN_SHARE, choose_rows

# Images in a fit, which must take well under a second. The final one learns from every label.
_POOL, _MOST_LABELS, _CURVE_POOL = 3000, 5000, 600
_CHOSEN, _CHOSEN_AT_FIRST, _LABELS_FOR_A_TREND = 96, 16, 30


@dataclass(frozen=True, eq=False)
class Guesses:
    """From the labels of `known`, in the rows of `pool`. There is no head until two classes have some."""

    known: Annotations
    encoded: Encoded
    pool: Tensor
    head: LinearMap | None
    chosen: Tensor = field(repr=False)

    def logits(self, rows: Tensor) -> Tensor:
        assert self.head is not None
        return self.head(self.encoded.features[rows])


class LiveClassifier(Live):
    """An image is known by its place among the training images.

    Attributes:
        counts: By class, for the whole folder.
        suspects: For each label that is probably wrong, the class that it looks like. The worst is first.
    """

    def __init__(self, task: ImageTask, inputs: Inputs, pretrained: bool | None, device: torch.device):
        super().__init__(inputs, pretrained, device)
        refuse_other_tasks(inputs)
        plan = Plan({"head": {"frozen": True}}, self.listing, device)
        choose_frozen_reading(plan)
        choose_background(plan)
        self._format = plan.config.images.format()
        self._learner, self._growing = Worker(self, self._learn), Growing(self, task, self._changed)
        self.workers = [self._growing.worker, self._learner]
        self.guesses: Guesses | None = None
        self.counts: dict[str, Count] = {}
        self.suspects: dict[int, str] = {}
        self.cautions: list[str] = []
        self.fits, self._changes, self._guessed, self._judged, self._uses_pool = 0, 0, -1, -1, True

    def relabel(self, labels: np.ndarray, classes: tuple[str, ...]) -> None:
        self._growing.known = replace(self.listing.annotations, labels=torch.tensor(labels), classes=classes)
        self._changes += 1
        self.wake()

    @property
    def is_current(self) -> bool:
        """Whether the guesses know of every label."""
        return self.guesses is not None and self.guesses.known is self._growing.known

    def picture(self, row: int, side: int) -> np.ndarray | None:
        """uint8 C x H x W, at most `side` long, or None for a bad image."""
        image = self.listing.originals.image(self.listing.rows[row])
        try:
            size = read_header(image)[:2]
            height, width = size if max(size) <= side else size_inside(size, (side, side))
            pixels = decode(image, replace(self._format, height=height, width=width, whole=False)).pixels
        except BadImage as error:
            self.found_bad(row, str(error))
            return None
        return pixels if pixels.dtype == np.uint8 else np.rint(pixels * (255 / LEVELS)).astype(np.uint8)

    def guess(self, rows: list[int]) -> list[str | None]:
        if not ((guesses := self.guesses) and guesses.head and rows):
            return [None] * len(rows)
        has, numbers = guesses.encoded.has[rows].tolist(), guesses.logits(torch.tensor(rows)).argmax(1)
        return [guesses.known.classes[n] if known else None for n, known in zip(numbers, has, strict=True)]

    def suggested(self, count: int, without: Collection[int]) -> list[int]:
        """Unlabelled images: the most telling, and a share drawn by lot, on which the estimate rests."""
        growing, guesses = self._growing, self.guesses
        is_labelled = growing.known.labels >= 0
        is_open = (growing.usable() & ~is_labelled).index_fill(0, _rows(without), False)
        drawn = (
            growing.order[:0] if growing.lots is None else next_rows(growing.lots, is_labelled, len(is_open))
        )
        drawn, order = drawn[is_open[drawn]], growing.order[is_open[growing.order]]
        if guesses:
            chosen = guesses.chosen[is_open[guesses.chosen]]
            parts = [drawn[: round(DRAWN_SHARE * count)], chosen, order[guesses.encoded.has[order]], order]
        else:
            parts = [drawn, order]
        return list(dict.fromkeys(row for part in parts for row in part[:count].tolist()))[:count]

    def doubtful(self) -> Tensor:
        """The unlabelled images that have a guess, the least sure first."""
        rows, logits = self._guessed_rows()
        best = logits.topk(2).values
        return rows[(best[:, 0] - best[:, 1]).argsort(stable=True)]

    def like(self, name: str) -> Tensor:
        """The unlabelled images that are guessed to be of that class, the surest first."""
        guesses = self.guesses
        if guesses is None or name not in guesses.known.classes:
            return _rows(())
        rows, logits = self._guessed_rows(guesses)
        chances, numbers = logits.log_softmax(1).max(1)
        order = chances.argsort(descending=True, stable=True)
        return rows[order[numbers[order] == guesses.known.classes.index(name)]]

    def novel(self) -> Tensor:
        """The images that have been looked at, the least like the others first."""
        if (encoded := self._growing.encoded) is None:
            return _rows(())
        rows = encoded.has.nonzero().squeeze(1)
        return rows[encoded.novelties[rows].argsort(descending=True, stable=True)]

    def _guessed_rows(self, guesses: Guesses | None = None) -> tuple[Tensor, Tensor]:
        if not ((guesses := guesses or self.guesses) and guesses.head):
            return _rows(()), torch.zeros(0, 2)
        rows = (guesses.encoded.has & (self._growing.known.labels < 0)).nonzero().squeeze(1)
        return rows, guesses.logits(rows)

    def _changed(self) -> None:
        self._changes += 1
        self._learner.news.set()

    def _learn(self) -> bool:
        changes, encoded = self._changes, self._growing.encoded
        if encoded is None or self._judged == changes:
            return False
        if self._guessed != changes:
            self._learner.say("Learning")
            self.guesses, self._guessed = self._guess(self._growing.known, encoded), changes
            self.fits += 1
        elif self.guesses:
            self._learner.say("Testing itself")
            with self._learner.giving_way():
                self._judge(self.guesses)
            self._judged = changes
        return True

    def _guess(self, known: Annotations, encoded: Encoded) -> Guesses:
        has = encoded.has & self._growing.usable()
        labelled = scrambled((has & (known.labels >= 0)).nonzero().squeeze(1), _MOST_LABELS)
        others = (has & (known.labels < 0)).nonzero().squeeze(1)
        pool = torch.cat([labelled, scrambled(others, max(_POOL - len(labelled), _POOL // 3))])
        head, count = None, _CHOSEN
        if known.subset(labelled).class_count > 1:
            fitted = Pool(encoded.features[pool], len(known.classes))
            head = fitted.head(known.labels[pool], use_pool=self._uses_pool)
        else:
            others, count = pool[len(labelled) :], _CHOSEN_AT_FIRST
        if len(others):
            features, labels = encoded.features[others], known.labels[others]
            others = others[choose_rows(features, labels, head, min(count, len(others)), others[:0])]
        return Guesses(known, encoded, pool, head, others)

    def _judge(self, guesses: Guesses) -> None:
        known, rows, usable = guesses.known, guesses.pool, self._growing.usable()
        if not guesses.head or (known.labels[rows] >= 0).sum() < FEWEST_LABELS or self._growing.lots is None:
            self.score, self.counts, self.suspects, self.cautions = None, {}, {}, []
            return
        folder, rows = Examples(guesses.encoded.images, known), rows[usable[rows]]
        pool, features = folder.subset(rows).with_copies_grouped(), guesses.encoded.features[rows]
        labels, groups, folder = pool.labels, pool.annotations.groups, folder.subset(usable)
        best = best_fit([features], pool.annotations)
        fit, self._uses_pool = best.fit, best.uses_pool
        if len(fit.tested) < FEWEST_LABELS:
            self.score, self.counts, self.suspects, self.cautions = None, {}, {}, []
            return
        self._learner.warnings.clear()
        foreign = foreign_share(features, labels, groups)
        self.cautions = list(self._learner.warnings)
        # The hard images were taken from those looked at, so the others still have their share of such.
        unseen = (usable & ~guesses.encoded.has & (known.labels < 0)).sum() / (folder.labels < 0).sum().clamp(
            1
        )
        answers = fit.logits.softmax(1)
        others = torch.cat([fit.head(features[labels < 0]).softmax(1), answers[: int(unseen * len(answers))]])
        validation = validation_of(folder, pool.subset(fit.tested), answers, others, foreign)
        accuracy, low, high, _ = validation.estimate()
        given = folder.labels[folder.labels >= 0].bincount(minlength=len(known.classes)).tolist()
        rest = validation.counts(validation.believed) if len(others) else [Count(0, 0, 0)] * len(given)
        self.counts = {
            name: Count(*(sure + each for each in count))
            for name, sure, count in zip(known.classes, given, rest, strict=True)
        }
        basis = f"on images with no label, judged from {len(fit.tested):,} labels that it had not learned"
        self.score = Score("Estimated accuracy", accuracy, low, high, basis, self.score and self.score.gain)
        self.version += 1
        wrong, likely, chances = doubts(Pool(features, len(known.classes)), labels, groups)
        self.suspects = {
            int(rows[wrong[at]]): known.classes[likely[at]] for at in chances.argsort(descending=True)
        }
        share = _error_saved(features, labels, groups, len(known.classes))
        self.score = self.score._replace(gain=None if share is None else share * (1 - accuracy))


def _error_saved(features: Tensor, labels: Tensor, groups: Tensor | None, classes: int) -> float | None:
    """The share of the mistakes that twice the labels may spare, by the curves of all folds."""
    if (count := int((labels >= 0).sum())) < _LABELS_FOR_A_TREND:
        return None
    size = count + _CURVE_POOL
    pool, labels, curves = Pool(features[:size], classes), labels[:size], []
    for rows in folds(labels, None if groups is None else groups[:size]):
        rest = labels.index_fill(0, rows, -1)
        if len(rows) and len(rest[rest >= 0].unique()) > 1:
            curves.append(learning_curve(pool, rest, features[rows], labels[rows])[-2:])
    if not (curves := [curve for curve in curves if len(curve) == 2]):
        return None
    points = [Point(0, float(np.mean([curve[at].accuracy for curve in curves]))) for at in range(2)]
    now, doubled = points[1].accuracy, with_twice_the_labels(points) or 0.0
    return (doubled - now) / (1 - now) if now < 1 else 0.0


def _rows(rows: Collection[int]) -> Tensor:
    return torch.tensor(list(rows), dtype=torch.long)
