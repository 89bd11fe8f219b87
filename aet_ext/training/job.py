"""A whole training job: from images and a request to a finished run."""

import contextlib
import math
import signal
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from .._support import extras, messages, processes
from .._support.errors import InputError, Interrupted
from .._support.files import as_path
from .._support.messages import how_to_resume, option
from ..config.schema import Config
from ..config.tables import Table
from ..data import ImageSet, say_classes
from ..data.discover.labelling import table_text
from ..data.inputs import Inputs, is_path
from ..data.splits import LabelSplit, labeled_rows
from ..engine import loop
from ..engine.checkpoints import Metrics
from ..engine.devices import bfloat16_is_faster
from ..engine.feed import Feed
from ..engine.trainer import Trainer
from ..evaluation.baseline import untrained_network
from ..models import Model
from ..runs.build import build_model
from ..runs.finding import given_or_own, own_labels
from ..runs.folder import RunFolder, lock, require_unused
from ..runs.record import Origin, Record
from .batches import is_student, make_feed, make_split, trains_on_labels
from .beginning import Beginning
from .finishing import finish
from .image_settings import describe_images
from .monitor import Monitor
from .resolve import resolve
from .teaching import student_classes


@dataclass(frozen=True)
class Job:
    """A run's own network at its first step, and what it trains on."""

    config: Config
    images: ImageSet
    split: LabelSplit
    model: Model
    feed: Feed


def start(
    inputs: Inputs,
    given: Table,
    out: Path,
    device: torch.device,
    parent: RunFolder | None = None,
    teacher: RunFolder | None = None,
) -> RunFolder:
    require_unused(out)
    config = _settle(inputs, given, device, parent, teacher)
    images = inputs.train(config.images.format())
    record = Record(
        written_by=f"aet-ext {__version__}, torch {torch.__version__}",
        config=config,
        classes=student_classes(teacher, images.classes) if teacher else images.classes,
        network_classes=parent.network_classes if parent and config.frozen else (),
        source=_origin(inputs, parent, teacher),
        fingerprint=images.fingerprint(),
    )
    beginning = Beginning.of(record, inputs, parent, teacher, device)
    processes.wait_for_all()  # Each must have found the folder unused before the first one fills it.
    with lock(out):
        run = RunFolder.create(out, record)
        beginning.store(run)
        _carry_on(run, inputs, beginning.network, device)
    return run


def resume(run: RunFolder, device: torch.device, data: Any = None, labels: Any = None) -> RunFolder:
    """Goes on from the last checkpoint. `data` and `labels` give the inputs again, if they have moved."""
    if processes.from_first(run.checkpoints.weights_are_damaged()):
        with lock(run.path):
            step = processes.from_first(run.checkpoints.repair_weights() if processes.is_first() else None)
        messages.warn(
            f"the weights of {run.path} were damaged; they are repaired from the checkpoint of step {step:,}"
        )
    if run.finished:
        messages.note(f"{run.path} is finished already")
        return run
    config, origin = run.config, run.record.source
    with lock(run.path):
        inputs = given_or_own(run, data, own_labels(run) if labels is None else labels, as_own=True)
        if inputs is None:
            gone = f"{origin.data} is gone" if origin.data else f"{run.path} was given its images in memory"
            raise InputError(f"{gone}; name the images again: {how_to_resume(run.path, with_data=True)}")
        if inputs.train(config.images.format()).fingerprint() != run.record.fingerprint:
            same_method = f" {option('method', config.model['method'])}" if config.has_network else ""
            raise InputError(
                f"the images or labels of {inputs.title} have changed since {run.path} began, so it cannot "
                f"resume; start a new run from its weights with {option('start_from', run.path)}{same_method}"
            )
        # With a checkpoint, the run has all that it takes from a parent or a download.
        if processes.from_first(run.has_split and (run.trained or run.checkpoints.step() > 0)):
            network = None if run.trained else build_model(config, run.record.classes)
        else:
            parent, teacher = (
                RunFolder(Path(path)) if path else None for path in (origin.start_from, origin.teacher)
            )
            beginning = Beginning.of(run.record, inputs, parent, teacher, device)
            beginning.store(run)
            network = beginning.network
        _carry_on(run, inputs, network, device)
    return run


def prepare(inputs: Inputs, given: Table, device: torch.device) -> Job:
    """A job with no folder, to time."""
    config = _settle(inputs, given, device, None, None)
    images = inputs.train(config.network_images.format())
    split = make_split(config, inputs, images)
    model = build_model(config, inputs.catalog.classes).to(device)
    return Job(config, images, split, model, make_feed(config, images, split, device))


def _settle(
    inputs: Inputs, given: Table, device: torch.device, parent: RunFolder | None, teacher: RunFolder | None
) -> Config:
    if not len(inputs.catalog.train):
        raise InputError(f"{inputs.title} has no training images; test and val are never trained on")
    say_classes(inputs.catalog)
    config = resolve(given, inputs, device, parent, teacher)
    if config.tensorboard:
        extras.require("tensorboard", "logging to TensorBoard")
    return config


def _carry_on(run: RunFolder, inputs: Inputs, network: Model | None, device: torch.device) -> None:
    """Takes the steps that are left, and fits what comes after them."""
    config, stored = run.config, run.split()
    known = stored.inherited().values(), stored.held_out.values()
    images = inputs.train(config.images.format())
    split = make_split(config, inputs, images, *known)
    try:
        if trains_on_labels(config, images.classes):
            _say_labels(images, split)
        if network is not None and not run.trained:
            own = inputs.train(config.network_images.format())
            rows = split if own is images else make_split(config, inputs, own, *known)
            feed = make_feed(config, own, rows, device, run.teacher_answers() if is_student(config) else None)
            _train(run, Job(config, own, rows, network.to(device), feed))
        if not processes.from_first(run.finished):
            learned = run.learned_by_network().values()
            seen = (
                images.among(learned)
                if learned and config.head
                else torch.zeros(len(images), dtype=torch.bool)
            )
            finish(run, images, split, seen, device)
    except KeyboardInterrupt as error:
        advice = how_to_resume(run.path, with_data=run.record.source.data is None)
        number = error.signal_number if isinstance(error, Interrupted) else signal.SIGINT
        raise Interrupted(f"{str(error) or 'interrupted'}; go on with: {advice}", number) from None


def _say_labels(images: ImageSet, split: LabelSplit) -> None:
    messages.note(
        f"labels: {len(split.labeled):,} trained on, {len(split.monitor):,} to monitor progress, "
        f"{len(split.held_out):,} held out for evaluation"
    )
    labels = images.labels
    if images.groups is not None and (loose := int((images.groups[labels >= 0] < 0).sum())):
        messages.warn(
            f"{loose:,} labelled images have no group, so each is split on its own and may share a group "
            "with the other side; fill in the group column"
        )
    counts = labels[labels >= 0].bincount(minlength=len(images.classes)).tolist()
    for count, meaning in (
        (1, "one label, so it is learned poorly and no score covers it"),
        (0, "no training label, so it is never learned"),
    ):
        if names := [name for name, found in zip(images.classes, counts, strict=True) if found == count]:
            messages.warn(f"{'each of ' if len(names) > 1 else ''}{', '.join(names[:20])} has {meaning}")


def _origin(inputs: Inputs, parent: RunFolder | None, teacher: RunFolder | None) -> Origin:
    def place(path: Any) -> str:
        return str(as_path(path, "data").absolute())

    labels: str | dict[str, str] | None = None
    table = table_text(inputs.labels)
    if is_path(inputs.labels):
        labels = place(inputs.labels)
    elif inputs.labels is not None and table is None and is_path(inputs.images):
        labelled = [listing.subset(labeled_rows(listing)) for listing in inputs.listings()]
        labels = {
            name: listing.classes[label]
            for listing in labelled
            for name, label in zip(listing.names, listing.labels.tolist(), strict=True)
        }
    data = place(inputs.images) if is_path(inputs.images) else None
    return Origin(
        data,
        labels,
        place(parent.path) if parent else None,
        inputs.skip_bad,
        inputs.columns,
        inputs.no_labels,
        table,
        place(teacher.path) if teacher else None,
    )


def _train(run: RunFolder, job: Job) -> None:
    config, images, split = run.config, job.images, job.split
    trainer = Trainer(job.model, job.feed, config.training)
    messages.note(_describe(config, job, trainer))
    seen = images.subset(split.unlabeled)
    untrained = untrained_network(config, run.record.classes, seen, job.feed.device)
    work = trainer.steps * sum(stream.batch_size for stream in job.feed.streams)
    monitor = Monitor(seen, images.subset(split.labeled), images.subset(split.monitor), untrained, work)
    every = max(loop.LOG_STEPS, math.ceil(trainer.steps / monitor.times))
    with _listeners(run) as listeners:
        loop.train(trainer, run.checkpoints, lambda: monitor.measure(job.model), listeners, every)
    processes.from_first("the weights are written")


def _describe(config: Config, job: Job, trainer: Trainer) -> str:
    def options(table: Table) -> str:
        return " ".join(str(value) if key == "name" else f"{key}={value}" for key, value in table.items())

    training, (height, width) = config.training, config.network_images.size
    batch = " + ".join(str(stream.batch_size) for stream in job.feed.streams)
    lines = [
        f"{config.method_label} on {options(config.backbone)}, "
        f"{config.images.channels}x{height}x{width} images, {training.steps:,} steps of {batch}, "
        f"{training.precision} on {job.feed.device}"
        + (f" in {processes.count()} processes" if processes.count() > 1 else "")
        + (" as a CUDA graph" if trainer.captured else "")
    ]
    lines += describe_images(config)
    if training.precision == "bfloat16" and not bfloat16_is_faster(job.feed.device):
        lines.append("this machine has no instructions for bfloat16, so it is many times slower than float32")
    if config.unconfirmed:
        lines.append(f"not confirmed by the paper or its authors' code: {', '.join(config.unconfirmed)}")
    return "\n".join(lines)


@contextlib.contextmanager
def _listeners(run: RunFolder) -> Iterator[list[Callable[[Metrics], None]]]:
    if not (run.config.tensorboard and processes.is_first()):
        yield []
        return
    from torch.utils.tensorboard import SummaryWriter

    def write(row: Metrics) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])

    with SummaryWriter(str(run.path / "tensorboard"), purge_step=run.checkpoints.step() + 1) as writer:
        yield [write]
