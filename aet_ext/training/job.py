"""A whole training job: from a folder and settings to a finished run."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import msgspec
import torch

from .. import __version__
from .._support import messages, processes
from .._support.errors import InputError
from .._support.extras import require
from ..config.schema import Config
from ..config.tables import Table, convert, merge
from ..data import ImageSet, find_images, load_images
from ..data.splits import LabelSplit, split_labels
from ..engine import loop
from ..engine.feed import Feed, Stream
from ..engine.trainer import Trainer, count_steps, estimate_seconds, rehearse
from ..inference.features import untrained_model
from ..models import Model
from ..runs.build import build_model, method_of, pretrained_weights
from ..runs.folder import Record, Run, Source, StoredSplit, lock, require_unused
from .monitor import Monitor
from .resolve import plan, with_pixel_statistics

_INHERITED = "(from the parent run) "


@dataclass(frozen=True)
class Job:
    """What a run trains on, and the model at its first step."""

    config: Config
    source: Source
    images: ImageSet
    split: LabelSplit
    inherited: dict[str, str]
    model: Model
    feed: Feed

    def estimate_seconds(self) -> float:
        return estimate_seconds(self.model, self.feed, self.config.training)


def start(source: Source, given: Table, out: Path, device: torch.device) -> Run:
    require_unused(out)
    job = prepare(source, given, device)
    network = f"{job.config.model['method']} on the backbone {job.config.backbone['name']}"
    rehearse(job.model, job.feed, job.config.training, network)
    training = count_steps(job.model, job.feed, job.config.training)
    record = Record(
        written_by=f"aet-ext {__version__}, torch {torch.__version__}",
        config=msgspec.structs.replace(job.config, training=training),
        classes=job.images.classes,
        source=job.source,
        fingerprint=job.images.fingerprint(),
    )
    trainer = Trainer(job.model, job.feed, training)
    with lock(out):
        if processes.is_first():
            Run.create(out, record)
        processes.from_first("the record is written")
        run = Run(out)
        _train(run, job, trainer)
    return run


def resume(folder: Path, device: torch.device, data: Path | None = None, labels: Path | None = None) -> Run:
    """Goes on from the last checkpoint. `data` and `labels` say where the inputs are, if they have moved."""
    run = Run(folder)
    if run.finished:
        messages.note(f"{folder} is finished already")
        return run
    with lock(folder):
        moved = {name: str(path) for name, path in (("data", data), ("labels", labels)) if path}
        source = msgspec.structs.replace(run.record.source, **moved)
        if not Path(source.data).exists():
            raise InputError(f"{source.data} is gone; name its new place: aet train DATA --resume {folder}")
        job = prepare(
            source, msgspec.to_builtins(run.config), device, run if run.checkpoints.step() else None
        )
        if job.images.fingerprint() != run.record.fingerprint:
            raise InputError(
                f"the images or labels of {source.data} have changed since {folder} began, so it cannot "
                f"resume; start a new run from its weights with --from {folder} "
                f"--method {run.config.model['method']}"
            )
        _train(run, job, Trainer(job.model, job.feed, run.config.training))
    return run


def prepare(source: Source, given: Table, device: torch.device, resumed: Run | None = None) -> Job:
    """A job `resumed` from a checkpoint gets its weights there, so it needs no parent run or download."""
    fresh = resumed is None
    stored = resumed.split().labeled if resumed else {}
    inherited = {name: digest for name, digest in stored.items() if name.startswith(_INHERITED)}
    paths = {
        name: str(Path(p).absolute())
        for name in ("data", "labels", "start_from")
        if (p := getattr(source, name))
    }
    catalog = find_images(Path(source.data), Path(source.labels) if source.labels else None)
    messages.note(f"{source.data}: {catalog.layout}")
    if not len(catalog.train):
        raise InputError(f"{source.data} has no training images; test and val are never trained on")
    parent = Run(Path(source.start_from)) if source.start_from and fresh else None
    config = plan(_inherit(given, parent) if parent else given, catalog.train, device)
    if config.tensorboard:
        require("tensorboard", "logging to TensorBoard")
    images = load_images(catalog.train, config.images.format(), skip_bad=source.skip_bad)
    config = with_pixel_statistics(config, images)

    method = method_of(config)
    if parent:
        # What the parent learned from labels is in these weights too.
        inherited = {_INHERITED + name: digest for name, digest in parent.split().labeled.items()}
    split = split_labels(
        images,
        config.seed,
        per_class=config.labels.per_class,
        held_out_share=config.labels.held_out,
        monitor_share=config.labels.monitor,
        trains_on_labels=method.uses_labels,
        has_test_images=catalog.scored() is not None,
        learned=inherited.values(),
    )
    streams = (
        [Stream(images.subset(split.unlabeled), config.training.batch_size)] if method.uses_unlabeled else []
    )
    if method.uses_labels:
        size = config.training.labeled_batch_size if streams else config.training.batch_size
        streams.append(Stream(images.subset(split.labeled), size, with_labels=True))
    if parent:
        model = _model_from(parent, config, images.classes)
    else:
        model = build_model(config, images.classes, pretrained_weights(config) if fresh else None)
    torch.backends.cudnn.benchmark = True
    source = msgspec.structs.replace(source, **paths)
    return Job(config, source, images, split, inherited, model.to(device), Feed(streams, config.seed, device))


def _inherit(given: Table, parent: Run) -> Table:
    """A parent's weights are of use only in its own network, fed its own kind of input."""
    theirs = msgspec.to_builtins(parent.config)
    fixed = {
        "backbone": theirs["backbone"],
        "images": {"channels": theirs["images"]["channels"]},
        "preprocessing": {key: theirs["preprocessing"][key] for key in ("mean", "std")},
    }
    inherited = {key: theirs[key] for key in ("backbone", "images")} | {
        "preprocessing": theirs["preprocessing"]
    }
    if given.get("model", {}).get("method") == theirs["model"]["method"]:
        inherited["model"] = theirs["model"]
    merged = merge(inherited, given)
    for table, values in fixed.items():
        for key, value in values.items():
            if not _same(convert(merged[table], Table, table).get(key), value):
                raise InputError(
                    f"--from {parent.folder} has {table}.{key} = {value}, which cannot be changed"
                )
    return merged


def _same(ours: object, stored: object) -> bool:
    """Tuples come back from a run's JSON as lists."""
    return msgspec.json.encode(ours, order="sorted") == msgspec.json.encode(stored, order="sorted")


def _model_from(parent: Run, config: Config, classes: tuple[str, ...]) -> Model:
    trained = parent.model_for_use(torch.device("cpu"))
    if config.upright and not parent.config.upright:
        messages.note(f"{parent.folder} was trained with --no-up, and this run is not")
    model = build_model(config, classes, trained.encoder.backbone.state_dict())
    taken = ["encoder.backbone"]
    same_targets = _same(config.transform, parent.config.transform)
    for part in ["encoder.log_var", "projector", "turn_decoder"] + ["decoder"] * same_targets:
        with contextlib.suppress(AttributeError):
            ours, theirs = model.get_submodule(part), trained.get_submodule(part)
            if ours.state_dict().keys() == theirs.state_dict().keys():
                ours.load_state_dict(theirs.state_dict())
                taken.append(part)
    messages.note(f"starting from {parent.folder}: {', '.join(taken)}")
    return model


def _train(run: Run, job: Job, trainer: Trainer) -> None:
    config, images, split = run.config, job.images, job.split
    messages.note(_describe(config, job, trainer))
    # With no checkpoint yet, a crash may have come before the split was stored.
    if processes.is_first() and not run.checkpoints.step():
        run.store_split(_stored_split(job))
    seen = images.subset(split.unlabeled)
    untrained = untrained_model(config, images.classes, seen, job.feed.device)
    monitor = Monitor(seen, images.subset(split.labeled), images.subset(split.monitor), untrained)
    with _listeners(run) as listeners:
        loop.train(trainer, run.checkpoints, lambda: monitor.measure(job.model), listeners)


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
    if job.model.uses_labels:
        split = job.split
        lines.append(
            f"labels: {len(split.labeled):,} trained on, {len(split.monitor):,} to monitor progress, "
            f"{len(split.held_out):,} held out for aet evaluate"
        )
    if config.unconfirmed:
        lines.append(f"not confirmed by the paper or its authors' code: {', '.join(config.unconfirmed)}")
    return "\n".join(lines)


@contextlib.contextmanager
def _listeners(run: Run) -> Iterator[list[Callable[[loop.Row], None]]]:
    if not (run.config.tensorboard and processes.is_first()):
        yield []
        return
    from torch.utils.tensorboard import SummaryWriter

    def write(row: loop.Row) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])

    with SummaryWriter(str(run.folder / "tensorboard"), purge_step=run.checkpoints.step() + 1) as writer:
        yield [write]
