"""What is fitted once the steps are done: a head on frozen features, calibration, and novelty's reference."""

import torch
from torch import Tensor

from .._support import messages, processes
from ..data import ImageSet
from ..data.splits import LabelSplit
from ..inference.calibration import enough_to_calibrate, fit_scale
from ..inference.feature_space import FeatureSpace, choose_head, pool_rows
from ..inference.features import apply
from ..inference.novelty import Reference
from ..inference.pool_head import Head, Pool
from ..inference.sources import Extractor
from ..models import Classifier
from ..models.joined import Joined, JoinedClassifier, join
from ..models.summary import SummaryHead
from ..runs.build import build_pool_head
from ..runs.folder import FITTED, RunFolder
from .class_shares import warn_of_unlabelled_kinds


def finish(
    run: RunFolder, images: ImageSet, split: LabelSplit, learned: Tensor, device: torch.device
) -> None:
    """`learned` marks the images whose labels the run's own network was trained on."""
    model = run.model(fitted=False).to(device)
    extractor, fitted = Extractor(model), {}
    pool = split.unlabeled

    def labels_of(rows: Tensor) -> Tensor:
        return images.labels[rows].masked_fill(~torch.isin(rows, split.labeled), -1)

    if isinstance(model, Joined):
        assert run.config.head is not None
        pool = pool_rows(split.labeled, pool, run.config.head.pool_size)
        _fit_head(model, extractor, images.subset(pool), labels_of(pool), ~learned[pool])
        apart = model.network_state()
        fitted = {f"model/{name}": value for name, value in model.state_dict().items() if name not in apart}
    elif isinstance(model, Classifier):
        if run.config.pool_head:
            pool = pool_rows(split.labeled, pool)
            head = build_pool_head(run.config, model)
            _fit_pool_head(head, extractor, images.subset(pool), labels_of(pool))
            model.pool_head = head.to(device)
            fitted = {f"pool_head/{name}": value for name, value in head.state_dict().items()}
        fitted |= {"scale": torch.tensor(_calibrate(model, images.subset(split.monitor), device))}
    reference = Reference.of_images(extractor, images.subset(pool))
    if processes.is_first():
        run.checkpoints.store(
            FITTED, fitted | {f"novelty/{name}": value for name, value in reference.tensors().items()}
        )
    processes.from_first("the run is finished")


def _fit_head(model: Joined, extractor: Extractor, pool: ImageSet, labels: Tensor, testable: Tensor) -> None:
    def store(layer: torch.nn.Module, head: Head) -> None:
        layer.load_state_dict(vars(head))

    space = FeatureSpace.fitted(extractor, pool)
    for layer, whiten in zip(model.sources.whitenings, space.whitenings, strict=True):
        store(layer, whiten)
    model.sources.shares.copy_(torch.tensor(space.shares))
    if not isinstance(model, JoinedClassifier):
        return
    parts = space.whitened(pool)
    choice = choose_head(parts, labels, len(pool.classes), pool.groups, testable)
    model.sources.shares.copy_(torch.tensor(choice.shares))
    store(model.classifier.get_submodule("1"), choice.fit.head)
    store(model.labels_only, choice.labels_only)

    used = [name for name, share in zip(model.sources.networks, choice.shares, strict=True) if share]
    known, fit = int((labels >= 0).sum()), choice.fit
    unlabelled = (
        f"and {len(labels) - known:,} unlabelled images" if choice.uses_pool else "alone, which did better"
    )
    messages.note(f"head on the {' and '.join(used)} features, from {known:,} labels {unlabelled}")
    if enough_to_calibrate(len(fit.tested)):
        accuracy = (fit.logits.argmax(1) == labels[fit.tested]).float().mean()
        messages.result(f"cross-validated accuracy {accuracy:.1%} on {len(fit.tested):,} labels")
    warn_of_unlabelled_kinds(join(parts, choice.shares), labels)


def _fit_pool_head(head: SummaryHead, extractor: Extractor, pool: ImageSet, labels: Tensor) -> None:
    """The labels have shaped these features, so they cannot cross-validate it."""
    space = FeatureSpace.fitted(extractor, pool)
    head.whitening.load_state_dict(vars(space.whitenings[0]))
    head.linear.load_state_dict(vars(Pool(space.features(pool), len(pool.classes)).head(labels)))
    known = int((labels >= 0).sum())
    messages.note(f"head on the network's features, from {known:,} labels among {len(labels):,} images")


def _calibrate(model: Classifier, unseen: ImageSet, device: torch.device) -> float:
    # A student's classes are its teacher's, and need not be those of its images.
    if unseen.classes != model.classes or not enough_to_calibrate(len(unseen)):
        return 1.0
    logits = torch.cat(list(apply(model._logits, unseen, device)))
    return fit_scale(logits.cpu(), unseen.labels)
