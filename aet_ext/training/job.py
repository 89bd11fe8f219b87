"""A whole training job: from images and a request to a finished run."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from .. import __version__
from .._support import extras, messages, processes
from .._support.errors import InputError, Interrupted
from .._support.messages import how_to_resume, option
from ..config.schema import Config
from ..config.tables import Table, same
from ..data import ImageSet, say_classes
from ..data.discover.labelling import table_text
from ..data.inputs import Inputs, is_path
from ..data.splits import LabelSplit, labeled_rows
from ..engine import loop
from ..engine.checkpoints import Metrics
from ..engine.feed import Feed
from ..engine.trainer import Trainer
from ..evaluation.baseline import untrained_model
from ..models import Model
from ..runs.build import build_model, pretrained_weights
from ..runs.folder import RunFolder, lock, require_unused
from ..runs.record import Origin, Record, StoredSplit
from .batches import make_feed, make_split
from .image_settings import describe_images
from .monitor import Monitor
from .resolve import resolve

_INHERITED = "(from the parent run) "


@dataclass(frozen=True)
class Job:
    """What a run trains on, and the model at its first step."""

    config: Config
    images: ImageSet
    split: LabelSplit
    inherited: dict[str, str]
    model: Model
    feed: Feed


def start(
    inputs: Inputs, given: Table, out: Path, device: torch.device, parent: RunFolder | None = None
) -> RunFolder:
    require_unused(out)
    job = prepare(inputs, given, device, parent)
    record = Record(
        written_by=f"aet-ext {__version__}, torch {torch.__version__}",
        config=job.config,
        classes=job.images.classes,
        source=_origin(inputs, parent),
        fingerprint=job.images.fingerprint(),
    )
    trainer = Trainer(job.model, job.feed, job.config.training)
    with lock(out):
        run = RunFolder.create(out, record)
        _train(run, job, trainer)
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
        inputs = run.inputs(data, run.own_labels() if labels is None else labels, as_own=True)
        if inputs is None:
            gone = f"{origin.data} is gone" if origin.data else f"{run.path} was given its images in memory"
            raise InputError(f"{gone}; name the images again: {how_to_resume(run.path, with_data=True)}")
        if inputs.train(config.images.format()).fingerprint() != run.record.fingerprint:
            raise InputError(
                f"the images or labels of {inputs.title} have changed since {run.path} began, so it cannot "
                f"resume; start a new run from its weights with {option('start_from', run.path)} "
                f"{option('method', config.model['method'])}"
            )
        if run.checkpoints.step():
            # The checkpoint has the weights, so no parent run or download is needed.
            inherited = {
                name: value for name, value in run.split().labeled.items() if name.startswith(_INHERITED)
            }
            job = _assemble(config, inputs, build_model(config, run.record.classes), inherited, device)
        else:
            job = _first_step(
                config, inputs, device, RunFolder(Path(origin.start_from)) if origin.start_from else None
            )
        _train(run, job, Trainer(job.model, job.feed, config.training))
    return run


def prepare(inputs: Inputs, given: Table, device: torch.device, parent: RunFolder | None = None) -> Job:
    if not len(inputs.catalog.train):
        raise InputError(f"{inputs.title} has no training images; test and val are never trained on")
    say_classes(inputs.catalog)
    return _first_step(resolve(given, inputs, device, parent), inputs, device, parent)


def _first_step(config: Config, inputs: Inputs, device: torch.device, parent: RunFolder | None) -> Job:
    classes = inputs.catalog.classes
    if parent is None:
        return _assemble(config, inputs, build_model(config, classes, pretrained_weights(config)), {}, device)
    # What the parent learned from labels is in these weights too.
    inherited = {_INHERITED + name: digest for name, digest in parent.split().labeled.items()}
    return _assemble(config, inputs, _model_from(parent, config, classes), inherited, device)


def _assemble(
    config: Config, inputs: Inputs, model: Model, inherited: dict[str, str], device: torch.device
) -> Job:
    if config.tensorboard:
        extras.require("tensorboard", "logging to TensorBoard")
    images = inputs.train(config.images.format())
    split = make_split(config, inputs, images, inherited.values())
    return Job(config, images, split, inherited, model.to(device), make_feed(config, images, split, device))


def _origin(inputs: Inputs, parent: RunFolder | None) -> Origin:
    def place(path: Any) -> str:
        return str(Path(os.path.expanduser(path)).absolute())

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
    )


def _model_from(parent: RunFolder, config: Config, classes: tuple[str, ...]) -> Model:
    def shapes(module: nn.Module) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in module.state_dict().items()}

    trained = parent.model_for_use(torch.device("cpu"))
    if config.upright and not parent.config.upright:
        messages.warn(f"{parent.path} was trained with {option('upright', False)}, and this run is not")
    model = build_model(config, classes, trained.backbone.state_dict())
    taken = ["encoder.backbone"]
    same_transform = same(config.transform, parent.config.transform)
    theirs = trained.reusable_parts(same_transform)
    for name, ours in model.reusable_parts(same_transform).items():
        if name in theirs and shapes(ours) == shapes(theirs[name]):
            ours.load_state_dict(theirs[name].state_dict())
            taken.append(name)
    messages.note(f"starting from {parent.path}: {', '.join(taken)}")
    return model


def _train(run: RunFolder, job: Job, trainer: Trainer) -> None:
    config, images, split = run.config, job.images, job.split
    messages.note(_describe(config, job, trainer))
    # With no checkpoint yet, a crash may have come before the split was stored.
    if processes.is_first() and not run.checkpoints.step():
        run.store_split(_stored_split(job))
    seen = images.subset(split.unlabeled)
    untrained = untrained_model(config, images.classes, seen, job.feed.device)
    monitor = Monitor(seen, images.subset(split.labeled), images.subset(split.monitor), untrained)
    with _listeners(run) as listeners:
        try:
            loop.train(trainer, run.checkpoints, lambda: monitor.measure(job.model), listeners)
        except Interrupted as error:
            advice = how_to_resume(run.path, with_data=run.record.source.data is None)
            raise Interrupted(f"{error}; go on with: {advice}", error.signal_number) from None


def _stored_split(job: Job) -> StoredSplit:
    def known(rows: torch.Tensor) -> dict[str, str]:
        images = job.images.subset(rows)
        return dict(zip(images.names, images.digests(), strict=True))

    labeled = known(job.split.labeled) if job.model.uses_labels else {}
    return StoredSplit(
        labeled | job.inherited, known(job.split.held_out), tuple(job.images.subset(job.split.monitor).names)
    )


def _describe(config: Config, job: Job, trainer: Trainer) -> str:
    def options(table: Table) -> str:
        return " ".join(str(value) if key == "name" else f"{key}={value}" for key, value in table.items())

    training, (height, width) = config.training, config.images.size
    batch = " + ".join(str(stream.batch_size) for stream in job.feed.streams)
    lines = [
        f"{config.method_label} on {options(config.backbone)}, "
        f"{config.images.channels}x{height}x{width} images, {training.steps:,} steps of {batch}, "
        f"{training.precision} on {job.feed.device}"
        + (f" in {processes.count()} processes" if processes.count() > 1 else "")
        + (" as a CUDA graph" if trainer.captured else "")
    ]
    lines += describe_images(config)
    if job.model.uses_labels:
        split = job.split
        lines.append(
            f"labels: {len(split.labeled):,} trained on, {len(split.monitor):,} to monitor progress, "
            f"{len(split.held_out):,} held out for evaluation"
        )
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
