"""From trained or frozen networks to a classifier: a head, its calibration, and what novelty needs."""

from torch import Tensor

from ..._support import messages
from ...features.networks import Networks
from ...features.novelty import Novelty
from ...features.space import FeatureSpace, mix
from ...heads.calibration import enough_to_calibrate, fit_scale
from ...heads.pool import BestFit, Pool, best_fit
from ...inputs.annotations import Examples
from ..job import Job
from .class_shares import warn_of_unlabelled_kinds
from .predictor import ClassPredictor
from .validation import Validation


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
        predictor.scale = _calibration(predictor, job.examples.subset(job.split.monitor))
        predictor.novelty = Novelty.fit(job.networks, seen)
    return predictor


def _fit_head(job: Job) -> ClassPredictor:
    networks, pool = job.networks, job.pool
    space = FeatureSpace.fit(networks, pool.images, len(pool.annotations.rows), len(job.classes))
    novelty = Novelty.fit(networks, pool.images)
    if len(job.classes) < 2:
        return ClassPredictor(networks, job.classes, space=space, novelty=novelty)
    # Labels that have shaped the features cannot test a head on them.
    testable = ~pool.images.among(job.stored.learned_by_network(job.config).values())
    return with_pool_head(networks, space, pool, novelty, testable)


def with_pool_head(
    networks: Networks,
    space: FeatureSpace,
    pool: Examples,
    novelty: Novelty | None,
    testable: Tensor | None = None,
) -> ClassPredictor:
    parts = space.unmixed(pool.images)
    best = best_fit(parts, pool.with_copies_grouped(), testable)
    _say(best, list(space.sources), pool.labels)
    warn_of_unlabelled_kinds(mix(parts[: len(best.shares)], best.shares), pool.labels)
    tested = pool.subset(best.fit.tested)
    return ClassPredictor(
        networks,
        pool.classes,
        space=space.with_shares(best.shares),
        head=best.fit.head,
        labels_only=best.labels_only.head,
        novelty=novelty,
        validation=Validation.of(
            tested.images.digests(), tested.labels, best.fit.logits, best.labels_only.logits
        ),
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
    # A student's classes are its teacher's, and need not be those of its images.
    if predictor.head is None or unseen.classes != predictor.classes or not enough_to_calibrate(len(unseen)):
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
