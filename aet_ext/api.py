"""The product from Python. Each command is one call here, with its flags as keywords."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from ._support import messages, processes
from ._support.errors import InputError
from ._support.files import as_path, write_atomically
from ._support.user_code import Code, name_of, trusting
from .config.schema import Count
from .config.tables import convert, from_keywords, plain, present
from .curation.audit import Finding, audit
from .data import Columns, ImageSet
from .data.inputs import Inputs
from .engine.devices import working_on
from .evaluation import evaluate as evaluation
from .evaluation.metrics import cautions, omissions
from .export.arrays import write_features
from .export.model_file import export
from .export.output import new_file
from .export.predictions import predict, write_predictions
from .export.tables import write_table
from .inference.feature_space import FeatureSpace
from .inference.features import POOL, pooled_features
from .inference.results import Embedding, Prediction, gather
from .inference.sources import Extractor
from .models import Model
from .runs import finding
from .runs.build import method_of, name_of_method
from .runs.folder import RunFolder, require_unused
from .training import job
from .training.monitor import describe, last_measurement, warnings
from .training.resolve import request

if TYPE_CHECKING:
    from .curation.suggest import Suggestion

PathLike = str | os.PathLike[str]
Device = str | torch.device | None
Trust = Code | Sequence[Code]
# A path, a list of paths or Pillow images, an array or a tensor.
Images = Any
# A table's path, a sequence in the images' order, or a mapping from path to class.
Labels = Any
# A table's header, or a column's number from 1.
Column = str | int | None


def train(
    data: Images,
    out: PathLike,
    *,
    labels: Labels = None,
    path_column: Column = None,
    label_column: Column = None,
    group_column: Column = None,
    split_column: Column = None,
    no_labels: bool = False,
    labels_per_class: int | None = None,
    upright: bool = True,
    method: Code | None = None,
    backbone: Code | None = None,
    transform: Code | None = None,
    pretrained: bool = False,
    frozen: bool = False,
    preset: PathLike | None = None,
    steps: int | None = None,
    epochs: float | None = None,
    minutes: float | None = None,
    start_from: "PathLike | Run | None" = None,
    teacher: "PathLike | Run | None" = None,
    size: int | tuple[int, int] | None = None,
    channels: Sequence[int] | None = None,
    seed: int | None = None,
    skip_bad: bool = False,
    tensorboard: bool = False,
    settings: Mapping[str, Any] | None = None,
    device: Device = None,
    trust: Trust = (),
) -> "Run":
    """Trains on images, with or without labels, and stores the result as a run.

    Args:
        data: A folder or an array file, a list of paths or Pillow images, an array or a tensor.
        out: The new run's folder. It must be empty or absent.
        labels: A table's path, a sequence in the images' order, or a mapping from path to class. `None`, NaN
            and -1 mark an unlabelled image. By default, class folders give the labels.
        path_column: The table's column of paths, by its header or its number from 1.
        label_column: Its column of labels, or its one-hot columns with commas between.
        group_column: A column such as the patient. A group's images stay on one side of every split.
        split_column: A column that says train, val or test.
        no_labels: Do not take folder names as classes.
        labels_per_class: Train on only this many labels of each class.
        upright: False for images with no natural orientation, like most from microscopes and satellites.
        method: A name such as "avt", or your own subclass of `Model`. By default it is the preset's, or else
            "pseudo-label-sat" with `labels` or `labels_per_class` and "contrastive-aet" without.
        backbone: A name such as "nin" or "timm:resnet18", or your own class or function.
        transform: What "aet", "avt" and "sat" decode: a name such as "affine", or your own class or function.
        pretrained: Download DINOv2, and fit a head on its features and those learned here. With a `backbone`,
            fine-tune that from its library's weights instead.
        frozen: Train no network. Fit only a head, on the features of `pretrained`, `start_from` or both.
        preset: A name such as "cifar10-avt", or a TOML file.
        steps: How many batches to train for. Of `steps`, `epochs` and `minutes`, the shortest counts.
        epochs: How many passes over the images to train for.
        minutes: How long to train. The default is 10 minutes or 200 epochs, whichever is less.
        start_from: A run whose encoder to start from.
        teacher: A run to distil. The new run is a small, quick network that learns to answer as it does.
        size: The side, or `(height, width)`, that images are scaled to. By default it suits the machine.
        channels: Which of the images' channels to use, counted from 1, such as `[4, 3, 2]`. By default, all.
        seed: Decides every random choice. The default is 0.
        skip_bad: List unreadable images and go on without them.
        tensorboard: Also write logs to the run's `tensorboard` folder.
        settings: Any other setting, such as `{"training.batch_size": 128}`.
        device: "cpu", "cuda" or "cuda:N". By default, a GPU if there is one.
        trust: Code that a preset, `settings`, `start_from` or `teacher` names, as for `Run`.

    Raises:
        InputError: If an image, label or option cannot be used.
        KeyboardInterrupt: After saving a checkpoint, from which `resume` goes on.

    Example:
        >>> run = aet_ext.train("photos", "runs/new", labels="labels.csv", minutes=5)
        >>> accuracy = run.evaluate("photos", labels="labels.csv")["accuracy"]
    """
    out = as_path(out, "out")
    require_unused(out)
    code = [each for each in (method, backbone, transform) if each is not None]
    size = plain(size, "size")
    keywords = present(
        backbone=present(name=backbone and name_of(backbone)),
        transform=present(name=transform and name_of(transform)),
        images=present(size=(size, size) if isinstance(size, int) else size, bands=_bands(channels)),
        labels=present(per_class=labels_per_class),
        training=present(steps=steps, epochs=epochs, minutes=minutes),
        seed=seed,
        tensorboard=tensorboard or None,
    )
    if isinstance(start_from, Run):
        code, start_from = [*code, *start_from._trust], start_from.path
    if isinstance(teacher, Run):
        code, teacher = [*code, *teacher._trust], teacher.path
    code += _as_list(trust)
    with working_on(device) as chosen, trusting(code):
        columns = Columns.of(path_column, label_column, group_column, split_column)
        inputs = Inputs(data, labels, skip_bad=skip_bad, columns=columns, no_labels=no_labels)
        # A table may give only groups or splits.
        has_labels = labels is not None and bool(inputs.catalog.classes or not columns.named())
        parent = None if start_from is None else RunFolder(as_path(start_from, "start_from"))
        tutor = None if teacher is None else RunFolder(as_path(teacher, "teacher"))
        given = request(
            [keywords, *from_keywords(settings)],
            method=None if method is None else name_of_method(method),
            preset=None if preset is None else os.fspath(preset),
            labelled=has_labels or labels_per_class is not None,
            upright=upright,
            pretrained=pretrained,
            frozen=frozen,
            parent=parent,
            teacher=tutor,
        )
        job.start(inputs, given, out, chosen, parent, tutor)
    return Run(out, trust=code)._announced()


def resume(
    run: "PathLike | Run",
    data: Images = None,
    *,
    labels: Labels = None,
    device: Device = None,
    trust: Trust = (),
) -> "Run":
    """Goes on with an interrupted run, from its last checkpoint and with its stored settings.

    Args:
        run: The run, or its folder. A finished one is returned as it is.
        data: The images again, if they have moved or were given in memory. They must not have changed.
        labels: The labels again, likewise.
        device: As for `train`.
        trust: As for `Run`.

    Example:
        >>> aet_ext.resume("runs/mine").finished
        True
    """
    run = (
        Run(run.path, trust=[*run._trust, *_as_list(trust)])
        if isinstance(run, Run)
        else Run(run, trust=trust)
    )
    with run._working(device) as chosen:
        job.resume(run._folder, chosen, data, labels)
    return run._announced()


def load(run: "PathLike | Run", *, trust: Trust = ()) -> Model:
    """A run's model: a plain `nn.Module` on the CPU, in eval mode, with its own preprocessing.

    It takes uint8 images, or floats from 0 to 1. A run of deeper images takes them in the type and units that
    it was trained on, and a run with `channels` picks them itself.

    Args:
        run: The run, or its folder. Nothing is unpickled or downloaded.
        trust: As for `Run`.

    Example:
        >>> model = aet_ext.load("runs/mine")
        >>> probabilities = model.predict(torch.rand(2, 3, 64, 64))
    """
    run = run if isinstance(run, Run) else Run(run)
    with trusting([*run._trust, *_as_list(trust)]):
        return run._folder.model(in_own_units=True)


class Run:
    """A stored run, finished or not, and all that can be done with it.

    Its methods take images, labels, a table's columns, `skip_bad` and `device` as `train` does. The columns
    that the run was trained with apply to any table that has them.

    Args:
        path: The run's folder.
        trust: For a run of your own method, backbone or transformation: those classes or functions, or the
            `python:FILE.py:NAME` names that it may import. A run never imports code on its own word.

    Example:
        >>> run = aet_ext.Run("runs/mine")
        >>> labels = run.predict("photos").labels
    """

    def __init__(self, path: PathLike, *, trust: Trust = ()) -> None:
        self._folder, self._trust = RunFolder(as_path(path, "the run")), _as_list(trust)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder."""
        return self._folder.path

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the classes, in the order of the columns of `predict`'s probabilities."""
        return self._folder.record.classes

    @property
    def finished(self) -> bool:
        """Whether training has taken all its steps."""
        return self._folder.finished

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting that the run was trained with, the automatic ones included."""
        return plain(self._folder.config, "settings")

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The training log: losses and validation scores by step, as `pandas.DataFrame` takes them."""
        return self._folder.checkpoints.metrics()

    def evaluate(
        self,
        data: Images,
        *,
        labels: Labels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        protocol: PathLike | None = None,
        labels_per_class: int | None = None,
        steps: int | None = None,
        epochs: float | None = None,
        minutes: float | None = None,
        settings: Mapping[str, Any] | None = None,
        skip_bad: bool = False,
        device: Device = None,
    ) -> dict[str, Any]:
        """Scores the run on labelled images whose labels it was not trained on, beside a baseline.

        Args:
            protocol: "classifier", "knn", "linear", "decoding", one of the paper's, or a TOML file. By
                default, the run's classifier if it has one, and otherwise "knn".
            labels_per_class: Fit the protocol's head on only this many labels of each class.
            steps: How long a protocol that trains heads does so. `epochs` and `minutes` say the same.
            settings: Changes to the protocol, such as `{"k": [1, 5, 20]}`.

        Returns:
            The keys of `aet evaluate --json`.

        Example:
            >>> scores = run.evaluate("photos", labels="labels.csv", protocol="knn")
            >>> gain = scores["accuracy"] - scores["untrained_accuracy"]
        """
        with self._working(device) as chosen:
            if protocol is None:
                protocol = "classifier" if self._folder.has_classifier else "knn"
            scoring = evaluation.choose_protocol(
                os.fspath(protocol),
                present(steps=steps, epochs=epochs, minutes=minutes),
                [present(labels_per_class=labels_per_class), *from_keywords(settings)],
            )
            columns = Columns.of(path_column, label_column, group_column, split_column)
            inputs = finding.find_to_score(self._folder, data, labels, skip_bad=skip_bad, columns=columns)
            scores = evaluation.evaluate(self._folder, scoring, inputs, chosen)
        for caution in omissions(scores) + cautions(scores):
            messages.warn(caution)
        return {"protocol": os.fspath(protocol)} | scores

    def embed(
        self,
        images: Images,
        *,
        out: PathLike | None = None,
        pool: int | None = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> Embedding:
        """A feature vector for each image, for search, clustering or a classifier of your own.

        Args:
            out: An `.npz` file to write them to. The result then maps that file, and takes no memory.
            pool: The side that the feature map is averaged down to. The default is 4.
            overwrite: Replace `out` if it exists.

        Returns:
            An object with `paths`, and `features`, an `N x D` array.

        Example:
            >>> embedded = run.embed("photos", pool=1)
            >>> len(embedded.paths) == len(embedded.features)
            True
        """
        out = None if out is None else as_path(out, "out", ".npz")
        side = POOL if pool is None else _count(pool, "pool")
        with self._working(device) as chosen:
            with new_file(out, overwrite) as file:
                model = self._folder.model_for_use(chosen)
                parts = finding.find(self._folder, images, skip_bad=skip_bad).every_split(
                    self._folder.config.images.format()
                )

                def names() -> Iterator[str]:
                    return (name for part in parts for name in part.names)

                batches = (batch for part in parts for batch in pooled_features(model, part, pool=side))
                if out is None:
                    return Embedding(list(names()), gather(batches, sum(map(len, parts))))
                placed = write_features(file, names, (batch.cpu().numpy() for batch in batches))
            paths, features = (
                np.memmap(out, mode="r", **each._asdict()) for each in processes.from_first(placed)
            )
        return Embedding(paths, features)  # type: ignore[arg-type]

    def predict(
        self,
        images: Images,
        *,
        out: PathLike | None = None,
        details: bool = False,
        examples: Images = None,
        labels: Labels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> Prediction:
        """A label for each image, from the run's classifier or from a head fitted on some examples.

        Args:
            out: A `.csv` file to write the paths, labels and confidence to.
            details: Also measure `novelty`, and write it, the runner-up and each class's probability.
            examples: Labelled images to fit a linear head on. A run with no classifier needs some.
            labels: The labels of `examples` or, without those, of some of `images`.
            overwrite: Replace `out` if it exists.

        Returns:
            An object with `paths`, `labels`, `confidence`, `runners_up`, `novelty`, and `probabilities`,
            which has a column for each of its `classes`.

        Example:
            >>> predicted = run.predict("photos")
            >>> doubtful = [predicted.paths[row] for row in predicted.confidence.argsort()[:10]]
        """
        out = None if out is None else as_path(out, "out", ".csv")
        columns = Columns.of(path_column, label_column, group_column, split_column)
        with self._working(device) as chosen, new_file(out, overwrite) as file:
            known = None
            if examples is not None or labels is not None or columns.named():
                known = finding.find(
                    self._folder,
                    images if examples is None else examples,
                    labels,
                    skip_bad=skip_bad,
                    columns=columns,
                )
            found = predict(
                self._folder,
                finding.find(self._folder, images, skip_bad=skip_bad),
                known,
                chosen,
                details=details,
            )
            write_predictions(file, found)
        return found

    def suggest(
        self,
        data: Images,
        *,
        count: int = 50,
        labels: Labels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        no_labels: bool = False,
        out: PathLike | None = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> "list[Suggestion]":
        """Says which images to label next: typical ones at first, and later those in most doubt.

        Args:
            count: How many.
            labels: The labels so far. By default, those that the run was trained with.
            no_labels: Take no labels from the run, nor from folder names.
            out: A `.csv` file to write them to, with an empty `label` column to fill in.
            overwrite: Replace `out` if it exists.

        Returns:
            For each image its `path`, and the class `predicted` for it once two classes have labels.

        Example:
            >>> len(run.suggest("photos", count=5))
            5
        """
        from .curation.suggest import suggest  # Here, since it imports scikit-learn.

        out, count = None if out is None else as_path(out, "out", ".csv"), _count(count, "count")
        columns = Columns.of(path_column, label_column, group_column, split_column)
        with self._working(device) as chosen, new_file(out, overwrite) as file:
            inputs = finding.find_to_curate(
                self._folder, data, labels, skip_bad=skip_bad, columns=columns, no_labels=no_labels
            )
            images = inputs.train(self._folder.config.images.format())
            found = suggest(self._feature_space(images, chosen), images, count)
            if inputs.labels is None and inputs.catalog.classes:
                messages.warn(
                    "the labels are folder names, which a table would replace: move these images there"
                )
            origin = self._folder.record.source
            # A new label needs its group too, or it could land on the other side from the rest of the group.
            group = [] if images.groups is None else [inputs.columns.group or origin.columns.group or ""]
            rows = ([each.path, "", each.predicted, *(each.group for _ in group)] for each in found)
            write_table(file, ["path", "label", "predicted", *group], rows)
        return found

    def audit(
        self,
        data: Images,
        *,
        labels: Labels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        no_labels: bool = False,
        out: PathLike | None = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> list[Finding]:
        """Lists labels that are probably wrong, near-copies, and images unlike the rest.

        Args:
            labels: By default, those that the run was trained with.
            no_labels: Take no labels from the run, nor from folder names.
            out: A `.csv` file to write the findings to.
            overwrite: Replace `out` if it exists.

        Returns:
            For each suspect its `finding` ("label", "duplicate" or "outlier"), `path`, `score` and `detail`.
            Within a kind, the most suspect comes first. `pandas.DataFrame` takes the list as it is.

        Example:
            >>> wrong = [each.path for each in run.audit("photos") if each.finding == "label"]
        """
        out = None if out is None else as_path(out, "out", ".csv")
        columns = Columns.of(path_column, label_column, group_column, split_column)
        with self._working(device) as chosen, new_file(out, overwrite) as file:
            inputs = finding.find_to_curate(
                self._folder, data, labels, skip_bad=skip_bad, columns=columns, no_labels=no_labels
            )
            splits = inputs.every_split(self._folder.config.images.format())
            found = audit(self._feature_space(splits[0], chosen), splits)
            rows = ((each.finding, each.path, each.score, each.detail) for each in found)
            write_table(file, ["finding", "path", "score", "detail"], rows)
        return found

    def export(
        self,
        out: PathLike,
        *,
        format: Literal["onnx", "state-dict"] = "onnx",
        pool: int | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes the model as ONNX, which runs without this package, or its backbone as a state dict.

        Args:
            out: The file, whose path is returned. A state dict is in safetensors if the name ends so.
            format: "onnx" needs the `onnx` extra.
            pool: As for `embed`, for the ONNX file's features.
            overwrite: Replace `out` if it exists.

        Example:
            >>> run.export("backbone.pt", format="state-dict").name
            'backbone.pt'
        """
        out = as_path(out, "out")
        with self._working("cpu"):
            messages.result(
                "\n  ".join(
                    export(
                        self._folder, out, format, None if pool is None else _count(pool, "pool"), overwrite
                    )
                )
            )
        return out

    def report(
        self,
        data: Images = None,
        *,
        labels: Labels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        skip_bad: bool = False,
        device: Device = None,
    ) -> Path:
        """Writes one self-contained page of scores, curves, neighbours and mistakes, and returns its path.

        Args:
            data: By default, the images and labels that the run was trained on.

        Example:
            >>> run.report().name
            'report.html'
        """
        from .report.page import page  # Here, since it imports scikit-learn.

        out = self.path / "report.html"
        with self._working(device) as chosen:
            columns = Columns.of(path_column, label_column, group_column, split_column)
            html = page(
                self._folder,
                chosen,
                finding.given_or_own(self._folder, data, labels, skip_bad=skip_bad, columns=columns),
            )
            if processes.is_first():
                write_atomically(out, html.encode(errors="backslashreplace"))
        return out

    @contextmanager
    def _working(self, device: Device) -> Iterator[torch.device]:
        with working_on(device) as chosen, trusting(self._trust):
            yield chosen

    def _feature_space(self, images: ImageSet, device: torch.device) -> FeatureSpace:
        return FeatureSpace.of(Extractor(self._folder.model_for_use(device)), images)

    def _announced(self) -> "Run":
        config = self._folder.config
        messages.result(
            f"{self.path}: {config.method_label}" + (f", {config.steps:,} steps" if config.steps else "")
        )
        if last := last_measurement(self.metrics):
            messages.result(describe(last))
            with trusting(self._trust):
                for warning in warnings(last, method_of(config)):
                    messages.result(warning, is_warning=True)
        return self


def _as_list(trust: Trust) -> list[Code]:
    return [trust] if isinstance(trust, str) or callable(trust) else list(trust)


def _bands(channels: Sequence[int] | None) -> tuple[int, ...] | None:
    if channels is None:
        return None
    numbers = plain(list(channels) if isinstance(channels, range) else channels, "channels")
    if not (
        isinstance(numbers, list | tuple)
        and numbers
        and all(type(each) is int and each > 0 for each in numbers)
    ):
        raise InputError(f"channels: expected a list of numbers from 1, such as [4, 3, 2], got {channels!r}")
    return tuple(numbers)


def _count(number: int, keyword: str) -> int:
    return convert(plain(number, keyword), Count, keyword)  # type: ignore[arg-type]
