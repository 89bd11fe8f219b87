"""A run in the making: its images, their split and its networks, each made once."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .._support import messages, processes
from .._support.devices import bfloat16_is_faster
from .._support.errors import InputError
from ..config.build import method_of
from ..config.schema import POOL_SIZE, Config, ImageSettings
from ..features.networks import Networks
from ..heads.pool import pool_of
from ..inputs.annotations import Examples
from ..inputs.inputs import Inputs
from ..inputs.splits import Split
from ..models import Model
from ..predictor import Predictor
from ..runs.record import StoredSplit
from ..training import loop
from ..training.checkpoints import Checkpoints, Metrics
from ..training.feed import Feed, Stream
from ..training.trainer import Trainer
from .monitor import describe_measurement
from .plan.images import describe_images

if TYPE_CHECKING:
    from .image_task import ImageTask


@dataclass
class Job:
    """What a task fits on. It needs no folder.

    Attributes:
        classes: The run's, which for a student are its teacher's.
        examples: The training images, as the run reads them.
        stored: `split` by name and content, with the labels that a parent or a teacher has learned.
        answers: For a student, its teacher's row for each image.
        first: What the pretrained network alone gives, if that has been fitted already.
    """

    task: "ImageTask"
    inputs: Inputs
    classes: tuple[str, ...]
    examples: Examples
    split: Split
    stored: StoredSplit
    networks: Networks
    device: torch.device
    answers: Tensor | None = None
    first: Predictor | None = None

    @property
    def config(self) -> Config:
        return self.networks.config

    @property
    def network(self) -> Model:
        assert self.networks.own is not None
        return self.networks.own

    @cached_property
    def pool(self) -> Examples:
        """What a head may learn from: the annotations that are trained on, and some other images."""
        known = Examples(self.examples.images, self.examples.annotations.only(self.split.labeled))
        size = self.config.head.pool_size if self.config.head else POOL_SIZE
        return known.subset(pool_of(known, size, among=self.split.seen))

    @cached_property
    def network_examples(self) -> Examples:
        """`examples` at the size that the run's own network takes."""
        return self.read_as(self.config.network_images)

    def read_as(self, images: ImageSettings) -> Examples:
        if len(found := self.inputs.train(images.format())) != len(self.examples):
            raise InputError(
                f"some images can be read at only one of {images.size} and {self.config.images.size}"
            )
        return found

    @cached_property
    def feed(self) -> Feed:
        method, training, streams = method_of(self.config), self.config.training, []
        if method.uses_unlabeled:
            taught = None if self.answers is None else self.answers[self.split.seen]
            streams.append(
                Stream(self.network_examples.images.subset(self.split.seen), training.batch_size, taught)
            )
        if method.uses_labels:
            known = self.network_examples.subset(self.split.labeled)
            streams.append(
                Stream(
                    known.images,
                    training.labeled_batch_size if streams else training.batch_size,
                    known.labels,
                )
            )
        return Feed(streams, self.config.seed, self.device)

    def take_steps(self, checkpoints: Checkpoints) -> None:
        """Those that are left."""
        trainer = Trainer(self.network, self.feed, self.config.training)
        messages.note(self._describe(trainer))
        work = trainer.steps * sum(stream.batch_size for stream in self.feed.streams)
        monitor = self.task.monitor(self.networks, self.network_examples, self.split, work)

        def measure() -> Metrics:
            row = monitor.measure(self.network)
            messages.note(describe_measurement(row))
            return row

        every = max(loop.LOG_STEPS, math.ceil(trainer.steps / monitor.times))
        with loop.to_tensorboard(checkpoints, self.config.tensorboard) as listeners:
            loop.train(trainer, checkpoints, measure, listeners, every)
        processes.from_first("the weights are written")

    def _describe(self, trainer: Trainer) -> str:
        config, training, (height, width) = self.config, self.config.training, self.config.network_images.size
        options = (
            str(value) if key == "name" else f"{key}={value}" for key, value in config.backbone.items()
        )
        batch = " + ".join(str(stream.batch_size) for stream in self.feed.streams)
        lines = [
            f"{config.method_label} on {' '.join(options)}, "
            f"{config.images.channels}x{height}x{width} images, {training.steps:,} steps of {batch}, "
            f"{training.precision} on {self.device}"
            + (f" in {processes.count()} processes" if processes.count() > 1 else "")
            + (" as a CUDA graph" if trainer.captured else ""),
            *describe_images(config),
        ]
        if training.precision == "bfloat16" and not bfloat16_is_faster(self.device):
            lines.append(
                "this machine has no instructions for bfloat16, so it is many times slower than float32"
            )
        if config.unconfirmed:
            lines.append(f"not confirmed by the paper or its authors' code: {', '.join(config.unconfirmed)}")
        return "\n".join(lines)
