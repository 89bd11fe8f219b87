"""Making a run, and loading its model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from .._support import messages
from .._support.devices import working_on
from .._support.files import as_path
from .._support.user_code import Code, name_of, trusting
from ..config.build import method_of, name_of_method
from ..config.tables import from_keywords, plain, present
from ..inputs.inputs import Given
from ..inputs.tables.parse import Columns
from ..tasks.monitor import describe_measurement, last_measurement, verdicts
from ..tasks.plan.request import Request
from ..tasks.train import train_new, train_on
from .keywords import (
    AnyImages,
    AnyLabels,
    AnyMasks,
    Column,
    Device,
    PathLike,
    Trust,
    as_bands,
    as_list,
    as_names,
)
from .run import Run


def train(
    data: AnyImages,
    out: PathLike,
    *,
    labels: AnyLabels = None,
    masks: AnyMasks = None,
    classes: Sequence[str] = (),
    ignore: int | str | None = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    no_labels: bool = False,
    as_given: bool = False,
    labels_per_class: int | None = None,
    upright: bool | None = None,
    method: Code | None = None,
    backbone: Code | None = None,
    transform: Code | None = None,
    pretrained: bool | None = None,
    frozen: bool = False,
    preset: PathLike | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    start_from: PathLike | Run | None = None,
    teacher: PathLike | Run | None = None,
    size: int | tuple[int, int] | None = None,
    channels: Sequence[int] | None = None,
    seed: int | None = None,
    skip_bad: bool = False,
    tensorboard: bool = False,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
    trust: Trust = (),
) -> Run:
    """Learns from images, with or without labels, and stores the result as a run.

    With no options it fits a head on DINOv2, and trains a network of its own only where that may help.

    Args:
        data: A folder or an array file, a list of paths or Pillow images, an array or a tensor.
        out: The new run's folder. It must be empty or absent.
        labels: A table's path, a sequence in the images' order, or a mapping from path to class. `None`, NaN
            and -1 mark an unlabelled image. By default, class folders give the labels.
        masks: In place of labels, for a run that draws masks: a folder of masks or strokes, a file of shapes,
            or a list in the images' order, with `None` for an image that has none.
        classes: The names of the masks' classes, from 0. By default, those in `classes.txt`.
        ignore: The value or colour in the masks that means "not labelled", or "none". By default it is found.
        path_column: The table's column of paths, by its header or its number from 1.
        label_column: Its column of labels, or its one-hot columns with commas between.
        group_column: A column such as the patient. A group's images stay on one side of every split.
        split_column: A column that says train, val or test.
        no_labels: Do not take folder names as classes.
        as_given: Take every label as a class, even "?" or a measurement, and every picture as an image.
        labels_per_class: Train on only this many labels of each class.
        upright: False for images with no natural orientation, like most from microscopes and satellites.
            By default it tests the images and labels.
        method: A name such as "avt", or your own subclass of `Model`. It trains that from scratch.
        backbone: A name such as "nin" or "timm:resnet18", or your own class or function.
        transform: What "aet", "avt" and "sat" decode: a name such as "affine", or your own class or function.
        pretrained: False downloads nothing. True insists on DINOv2, beside any `method`. With a `backbone`
            it fine-tunes that from its library's weights instead.
        frozen: Train no network. Fit only a head, on the features of DINOv2, `start_from` or both.
        preset: A name such as "cifar10-avt", or a TOML file.
        steps: How many batches to train for. Of `steps`, `epochs` and `minutes`, the shortest counts.
        epochs: How many passes over the images to train for.
        minutes: How long to train. The default is 10 minutes or 200 epochs, whichever is less.
        start_from: A run whose networks to start from.
        teacher: A run to distil. The new run is a small, quick network that learns to answer as it does.
        size: The side, or `(height, width)`, that images are scaled to. By default it suits the machine.
        channels: Which of the images' channels to use, counted from 1, such as `[4, 3, 2]`. By default, all.
        seed: Decides every random choice. The default is 0.
        skip_bad: List unreadable images and go on without them.
        tensorboard: Also write logs to the run's `tensorboard` folder.
        settings: Any other setting, such as `{"training.batch_size": 128}`.
        device: "cpu", "cuda", "cuda:N" or "mps". By default, a CUDA GPU if there is one.
        trust: Code that a preset, `settings`, `start_from` or `teacher` names, as for `Run`.

    Raises:
        InputError: If an image, label or option cannot be used.
        KeyboardInterrupt: After saving a checkpoint, from which `resume` goes on.

    Example:
        >>> run = aet_ext.train("photos", "runs/new", labels="labels.csv")
        >>> low, high = run.evaluate()["interval"]
    """
    size = plain(size, "size")
    keywords = present(
        backbone=present(name=backbone and name_of(backbone)),
        transform=present(name=transform and name_of(transform)),
        images=present(size=(size, size) if isinstance(size, int) else size, bands=as_bands(channels)),
        labels=present(per_class=labels_per_class),
        training=present(steps=steps, epochs=epochs, minutes=minutes),
        seed=seed,
        tensorboard=tensorboard or None,
    )
    parent, tutor = (None if each is None else _as_run(each, ()) for each in (start_from, teacher))
    code = [each for each in (method, backbone, transform) if each is not None] + as_list(trust)
    code += [each for run in (parent, tutor) if run for each in run._trust]
    with working_on(device) as chosen, trusting(code):
        request = Request[Any](
            [keywords, *from_keywords(settings)],
            method=None if method is None else name_of_method(method),
            preset=None if preset is None else os.fspath(preset),
            upright=upright,
            pretrained=pretrained,
            frozen=frozen,
            parent=parent._open.warn_if_unfinished() if parent else None,
            teacher=tutor._open.warn_if_unfinished() if tutor else None,
        )
        columns = Columns.of(path_column, label_column, group_column, split_column)
        given = Given(
            data,
            labels,
            columns,
            skip_bad,
            no_labels,
            as_given=as_given,
            masks=masks,
            classes=as_names(classes),
            ignore=ignore,
        )
        train_new(given, request, as_path(out, "out"), chosen)
    return _announced(Run(out, trust=code))


def resume(
    run: PathLike | Run,
    data: AnyImages = None,
    *,
    labels: AnyLabels = None,
    masks: AnyMasks = None,
    device: Device = None,
    trust: Trust = (),
) -> Run:
    """Goes on with an interrupted run, from its last checkpoint and with its stored settings.

    Args:
        run: The run, or its folder. A finished one is returned as it is.
        data: The images again, if they have moved or were given in memory. They must not have changed.
        labels: The labels again, likewise.
        masks: The masks again, likewise.
        device: As for `train`.
        trust: As for `Run`.

    Example:
        >>> aet_ext.resume("runs/mine").finished
        True
    """
    run = _as_run(run, trust)
    with run._working(device) as chosen:
        train_on(run._open, Given(data, labels, masks=masks), chosen)
    return _announced(run)


def load(run: PathLike | Run, *, trust: Trust = ()) -> Any:
    """A run's model: a plain `nn.Module` on the CPU, in eval mode, with its own preprocessing.

    It takes uint8 images, or floats from 0 to 1. A run of deeper images takes them in the type and units that
    it was trained on, and a run with `channels` picks them itself.
    For masks, its `predict` gives probabilities as `N x K x H x W`.

    Args:
        run: The run, or its folder. Nothing is unpickled or downloaded.
        trust: As for `Run`.

    Example:
        >>> model = aet_ext.load("runs/mine")
        >>> probabilities = model.predict(torch.rand(2, 3, 64, 64))
    """
    run = _as_run(run, trust)
    with trusting(run._trust):
        return run._open.model_for_users()


def _as_run(run: PathLike | Run, trust: Trust) -> Run:
    """A `Run` that was given keeps the networks that it has built, and gains no trust."""
    if not isinstance(run, Run):
        return Run(run, trust=trust)
    return Run(run.path, trust=[*run._trust, *as_list(trust)]) if trust else run


def _announced(run: Run) -> Run:
    config = run._open.config
    messages.result(
        f"{run.path}: {config.method_label}" + (f", {config.steps:,} steps" if config.steps else "")
    )
    if last := last_measurement(run.metrics):
        messages.result(describe_measurement(last))
        with trusting(run._trust):
            for verdict in verdicts(last, method_of(config)):
                messages.result(verdict, is_warning=True)
    return run
