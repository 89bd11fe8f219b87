"""From trained or frozen networks to a classifier: a head, its calibration, and the evidence for it."""

import torch
from torch import Tensor

from ..._support import messages
from ...config.schema import Config
from ...features.networks import Networks
from ...features.novelty import Novelty
from ...features.space import FeatureSpace, mix, scrambled
from ...heads.calibration import enough_to_calibrate, fit_scale
from ...heads.pool import BestFit, Fit, Pool, best_fit
from ...inputs.annotations import Examples
from ...inputs.lottery import drawn_images
from ...runs.record import TAUGHT, StoredSplit
from ..job import Job
from .class_shares import foreign_share
from .given import GivenLabels, packed_digests
from .predictor import ClassPredictor
from .validation import Validation, beliefs

_MOST_SCORED = 2000


def fit(job: Job) -> ClassPredictor:
    if job.config.head:
        return _fit_head(job)
    if job.config.pool_head:
        predictor, seen = _replace_classifier(job), job.pool.images
    else:
        predictor, seen = (
            ClassPredictor(job.networks, job.classes),
            job.examples.images.subset(job.split.seen),
        )
    if job.config.calibrate or job.config.pool_head:
        predictor.novelty = Novelty.fit(job.networks, seen)
        # A student's classes are its teacher's, and need not be those of its images.
        if predictor.head and job.examples.classes == predictor.classes:
            predictor.scale = _calibration(predictor, job.examples.subset(job.split.monitor))
            predictor.validation, predictor.given = _held_out(predictor, job), GivenLabels.of(job.examples)
    return predictor


def _fit_head(job: Job) -> ClassPredictor:
    networks, pool = job.networks, job.pool
    space = FeatureSpace.fit(networks, pool.images, len(pool.annotations.rows), len(job.classes))
    novelty = Novelty.fit(networks, pool.images)
    if pool.annotations.class_count < 2:
        return ClassPredictor(networks, job.classes, space=space, novelty=novelty)
    testable = can_test(pool, job.stored, job.config)
    predictor = with_pool_head(networks, space, job.examples, pool, novelty, testable)
    if not testable[pool.annotations.rows].any():
        predictor.validation, predictor.validation_alone = _held_out(predictor, job), None
    return predictor


def can_test(pool: Examples, stored: StoredSplit, config: Config) -> Tensor:
    """Labels that have shaped the features cannot test a head on them, nor can their copies and groups."""
    return ~pool.related_to(stored.learned_by_network(config).values(), stored.groups_of_network(config))


def with_pool_head(
    networks: Networks,
    space: FeatureSpace,
    folder: Examples,
    pool: Examples,
    novelty: Novelty | None,
    testable: Tensor | None = None,
) -> ClassPredictor:
    """`pool` is the part of `folder` that the head learns from."""
    parts, pool = space.unmixed(pool.images), pool.with_copies_grouped()
    best = best_fit(parts, pool.annotations, testable)
    _say(best, list(space.sources), pool.labels)
    features = mix(parts[: len(best.shares)], best.shares)
    foreign = foreign_share(features, pool.labels, pool.annotations.groups)
    tested = pool.subset(best.fit.tested)

    def validation(found: Fit) -> Validation:
        others = found.head(features[pool.labels < 0]).softmax(1)
        return validation_of(folder, tested, found.logits.softmax(1), others, foreign)

    return ClassPredictor(
        networks,
        pool.classes,
        space=space.with_shares(best.shares),
        head=best.fit.head,
        labels_only=best.labels_only.head,
        novelty=novelty,
        validation=validation(best.fit),
        validation_alone=validation(best.labels_only),
        given=GivenLabels.of(folder),
    )


def _held_out(predictor: ClassPredictor, job: Job) -> Validation:
    """For a network that has learned the other labels."""
    folder, split = job.examples, job.split
    rows = split.held_out if len(split.held_out) else split.monitor
    learned = [digest for name, digest in job.stored.inherited().items() if not name.startswith(TAUGHT)]
    unseen = (folder.labels >= 0) & ~folder.related_to(learned, job.stored.inherited_groups)
    rows = scrambled(rows[unseen[rows]], _MOST_SCORED)
    tested = folder.subset(rows).with_copies_grouped()
    others = folder.subset(scrambled((folder.labels < 0).nonzero().squeeze(1), _MOST_SCORED))
    none = torch.zeros(0, len(predictor.classes))
    ours, theirs = (
        torch.cat([none, *(predictor.answers(each.images) if each else ())]) for each in (tested, others)
    )
    if job.answers is not None and len(rows):
        # A student gets no credit where its teacher is wrong without the label that it went on to learn.
        taught = job.answers[rows, -ours.shape[1] :]
        needed = tested.images.among(job.stored.inherited().values()) & (taught.argmax(1) != tested.labels)
        ours[needed] = taught[needed]
    return validation_of(folder, tested, ours, theirs)


def validation_of(
    folder: Examples, tested: Examples, answers: Tensor, others: Tensor, foreign: float = 0.0
) -> Validation:
    """`others` has the answers for a sample of the folder's unlabelled images."""
    groups, known = tested.annotations.groups, folder.labels[folder.annotations.rows]
    return Validation(
        digests=packed_digests(tested.images),
        labels=tested.labels,
        groups=torch.full_like(tested.labels, -1) if groups is None else groups,
        drawn=drawn_images(folder, tested.images),
        probabilities=answers,
        believed=beliefs(others) * (len(folder) - len(known)) / max(1, len(others)),
        covered=torch.isin(known, tested.labels).sum() / max(1, len(known)),
        foreign=torch.tensor(foreign),
    )


def _replace_classifier(job: Job) -> ClassPredictor:
    """The labels have shaped these features, so they cannot cross-validate the head."""
    pool = job.pool
    space = FeatureSpace.fit(job.networks, pool.images, len(pool.annotations.rows), len(job.classes))
    head = Pool(space.of(pool.images), len(job.classes)).head(pool.labels)
    known = len(pool.annotations.rows)
    messages.note(f"head on the network's features, from {known:,} labels among {len(pool):,} images")
    return ClassPredictor(job.networks, job.classes, space=space, head=head)


def _calibration(predictor: ClassPredictor, unseen: Examples) -> float:
    if not enough_to_calibrate(len(unseen)):
        return 1.0
    features = predictor.features
    return fit_scale(
        features.of(unseen.images, lambda pixels: predictor.logits(features.compute(pixels))), unseen.labels
    )


def _say(best: BestFit, sources: list[str], labels: Tensor) -> None:
    used = [name for name, share in zip(sources, best.shares, strict=False) if share]
    known, tested = int((labels >= 0).sum()), best.fit.tested
    unlabelled = (
        f"and {len(labels) - known:,} unlabelled images" if best.uses_pool else "alone, which did better"
    )
    if len(best.shares) < len(sources):
        messages.note("the run's own network is left out, since it did not improve cross-validation")
    messages.note(f"head on the {' and '.join(used)} features, from {known:,} labels {unlabelled}")
    enough_to_calibrate(len(tested))
