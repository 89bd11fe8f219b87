"""Which of a run's images are trained on, and the batches that its method takes of them."""

from collections.abc import Collection

import torch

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


def make_split(config: Draft, inputs: Inputs, images: ImageSet, learned: Collection[str] = ()) -> LabelSplit:
    return split_labels(
        images,
        config.seed,
        per_class=config.labels.per_class,
        held_out_share=config.labels.held_out,
        monitor_share=config.labels.monitor,
        trains_on_labels=trains_on_labels(config, images.classes),
        stable=config.labels.stable_split,
        has_test_images=inputs.catalog.scored() is not None,
        learned=learned,
    )


def make_feed(config: Draft, images: ImageSet, split: LabelSplit, device: torch.device) -> Feed:
    method, training = method_of(config), config.training
    streams = []
    if method.uses_unlabeled:
        streams.append(Stream(images.subset(split.unlabeled), training.batch_size))
    if method.uses_labels:
        size = training.labeled_batch_size if streams else training.batch_size
        streams.append(Stream(images.subset(split.labeled), size, with_labels=True))
    return Feed(streams, config.seed, device)
