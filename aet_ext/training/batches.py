"""Which of a run's images are trained on, and the batches that its method takes of them."""

from collections.abc import Collection

import torch
from msgspec.structs import replace
from torch import Tensor

from .._support import messages, processes
from .._support.errors import InputError
from ..config.schema import Draft
from ..data import ImageSet
from ..data.inputs import Inputs
from ..data.splits import LabelSplit, split_labels
from ..engine.feed import Feed, Stream
from ..runs.build import method_of


def trains_on_labels(config: Draft, classes: tuple[str, ...]) -> bool:
    return steps_use_labels(config) or (config.head is not None and len(classes) > 1)


def steps_use_labels(config: Draft) -> bool:
    return not config.frozen and method_of(config).uses_labels


def make_split(
    config: Draft,
    inputs: Inputs,
    images: ImageSet,
    learned: Collection[str] = (),
    unseen: Collection[str] = (),
) -> LabelSplit:
    """Both collections are of digests. `unseen` is what a teacher held out, which its student must too."""
    split = split_labels(
        images,
        config.seed,
        per_class=config.labels.per_class,
        first=config.labels.first,
        held_out_share=config.labels.held_out,
        monitor_share=config.labels.monitor,
        trains_on_labels=trains_on_labels(config, images.classes),
        stable=config.labels.stable_split,
        has_test_images=inputs.catalog.scored() is not None,
        learned=learned,
    )
    if not (unseen and is_student(config)):
        return split
    held_out = images.among(unseen)
    if held_out.all():
        raise InputError(
            f"the teacher held out every image of {inputs.title}, so there is none to learn from"
        )
    kept = (rows[~held_out[rows]] for rows in (split.unlabeled, split.labeled, split.monitor))
    return LabelSplit(*kept, held_out=held_out.nonzero().squeeze(1))  # type: ignore[misc]


def is_student(config: Draft) -> bool:
    return not config.frozen and method_of(config).uses_teacher


def with_fitting_batches(draft: Draft, image_count: int) -> Draft:
    """`draft` with batches that the processes can share, and in which no image is contrasted with itself."""
    method, training = method_of(draft), draft.training
    parts = processes.count() * training.accumulate
    if method.compares_images and 2 * parts <= image_count < training.batch_size:
        training = replace(training, batch_size=image_count // parts * parts)
        messages.note(f"a batch is {training.batch_size} images, since a larger one would repeat some")
    for key in ("batch_size", "labeled_batch_size")[: method.uses_unlabeled + method.uses_labels]:
        if (size := getattr(training, key)) % processes.count():
            shared = size + -size % parts
            training = replace(training, **{key: shared})
            messages.warn(
                f"training.{key} is {shared} and not {size}, for {processes.count()} processes to share"
            )
    return replace(draft, training=training)


def make_feed(
    config: Draft, images: ImageSet, split: LabelSplit, device: torch.device, answers: Tensor | None = None
) -> Feed:
    method, training = method_of(config), config.training
    streams = []
    if method.uses_unlabeled:
        taught = None if answers is None else answers[split.unlabeled]
        streams.append(Stream(images.subset(split.unlabeled), training.batch_size, answers=taught))
    if method.uses_labels:
        size = training.labeled_batch_size if streams else training.batch_size
        streams.append(Stream(images.subset(split.labeled), size, with_labels=True))
    return Feed(streams, config.seed, device)
