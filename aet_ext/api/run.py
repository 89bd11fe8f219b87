"""Using a run."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

import torch

from .._support import messages, processes
from .._support.devices import working_on
from .._support.files import as_path, write_atomically
from .._support.user_code import trusting
from ..config.tables import from_keywords, plain, present
from ..export.arrays import Embedding
from ..export.output import new_file
from ..export.tables import write_table
from ..inputs.inputs import Given
from ..inputs.tables.parse import Columns
from ..tasks.base import Finding, PredictRequest, Suggestion
from ..tasks.registry import open_run
from ..tasks.stored_run import StoredRun
from .keywords import (
    AnyImages,
    AnyLabels,
    AnyMasks,
    Column,
    Device,
    PathLike,
    Trust,
    as_count,
    as_list,
    as_rate,
)


class Run:
    """A stored run, finished or not, and all that can be done with it.

    Its methods take images, labels, masks, `ignore`, a table's columns, `skip_bad` and `device` as
    `train` does. The columns that the run was trained with apply to any table that has them.

    Args:
        path: The run's folder.
        trust: For a run of your own method, backbone or transformation: those classes or functions, or the
            `python:FILE.py:NAME` names that it may import. A run never imports code on its own word.

    Example:
        >>> run = aet_ext.Run("runs/mine")
        >>> labels = run.predict("photos").labels
    """

    def __init__(self, path: PathLike, *, trust: Trust = ()) -> None:
        self._open, self._trust = open_run(as_path(path, "the run")), as_list(trust)
        self._folder = self._open.folder

    def __reduce__(self) -> tuple[Any, ...]:
        """scikit-learn copies an estimator's arguments, and a run may be one. Its networks stay behind."""
        return partial(Run, trust=self._trust), (self.path,)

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
        data: AnyImages = None,
        *,
        labels: AnyLabels = None,
        masks: AnyMasks = None,
        ignore: int | str | None = None,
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
            data: By default it gives the run's own estimate, for the folder that it learned from.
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
        columns = Columns.of(path_column, label_column, group_column, split_column)
        length = present(steps=steps, epochs=epochs, minutes=minutes)
        changes = [present(training=length, labels_per_class=labels_per_class), *from_keywords(settings)]
        name = None if protocol is None else os.fspath(protocol)
        with self._using(device) as (run, chosen):
            return run.task.evaluate(
                run, Given(data, labels, columns, skip_bad, masks=masks, ignore=ignore), chosen, name, changes
            )

    def embed(
        self,
        images: AnyImages,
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
            pool: The side that the feature map is averaged down to. The default is 4, but a run with
                a head gives the head's own whitened vectors unless a side is named.
            overwrite: Replace `out` if it exists.

        Returns:
            An object with `paths`, and `features`, an `N x D` array.

        Example:
            >>> embedded = run.embed("photos", pool=1)
            >>> len(embedded.paths) == len(embedded.features)
            True
        """
        out = None if out is None else as_path(out, "out", ".npz")
        side = None if pool is None else as_count(pool, "pool")
        with self._using(device) as (run, chosen):
            return run.embed(Given(images, skip_bad=skip_bad), side, chosen, out, overwrite)

    def predict(
        self,
        images: AnyImages,
        *,
        out: PathLike | None = None,
        details: bool = False,
        unknown: float | None = None,
        sort_into: PathLike | None = None,
        heatmaps: PathLike | None = None,
        objects: bool = False,
        examples: AnyImages = None,
        labels: AnyLabels = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> Any:
        """A label or a mask for each image, from the run or from a head fitted on some examples.

        Args:
            out: A `.csv` file to write the paths, labels and confidence to. For masks, a folder.
            details: Also measure `novelty`, and write it, the runner-up and each class's probability.
                For masks, also give each pixel's confidence.
            unknown: Leave the label of an unfamiliar image empty, at this rate of false alarms, such as 0.02.
            sort_into: A new folder, in which each image is copied into a folder for its class.
            heatmaps: A new folder, for a picture of where in each image the evidence for its label lies.
            objects: For masks, also find each object, with touching ones split.
            examples: Labelled images to fit a linear head on. A run with no classifier needs some.
            labels: The labels of `examples` or, without those, of some of `images`.
            overwrite: Replace `out` if it exists.

        Returns:
            An object with `paths`, `labels`, `confidence`, `runners_up`, `novelty`, and `probabilities`,
            which has a column for each of its `classes`. `given` has the labels that you gave, and `counts`
            has each class's `estimate`, `low` and `high`. For masks it has `paths`, `masks` and `areas`,
            and if they were asked for, `objects`, `object_masks` and `confidence`.

        Example:
            >>> predicted = run.predict("photos")
            >>> doubtful = [predicted.paths[row] for row in predicted.confidence.argsort()[:10]]
        """
        columns = Columns.of(path_column, label_column, group_column, split_column)
        known = None
        if examples is not None or labels is not None or columns.named():
            known = Given(images if examples is None else examples, labels, columns, skip_bad)
        out = None if out is None else as_path(out, "out")
        with self._using(device) as (run, chosen):
            given, rate = Given(images, skip_bad=skip_bad), as_rate(unknown, "unknown")
            folder = None if sort_into is None else as_path(sort_into, "sort_into")
            maps = None if heatmaps is None else as_path(heatmaps, "heatmaps")
            request = PredictRequest(given, known, out, overwrite, details, rate, folder, maps, objects)
            return run.task.predict(run, request, chosen)

    def suggest(
        self,
        data: AnyImages,
        *,
        count: int = 50,
        labels: AnyLabels = None,
        masks: AnyMasks = None,
        ignore: int | str | None = None,
        path_column: Column = None,
        label_column: Column = None,
        group_column: Column = None,
        split_column: Column = None,
        no_labels: bool = False,
        out: PathLike | None = None,
        overwrite: bool = False,
        skip_bad: bool = False,
        device: Device = None,
    ) -> list[Suggestion]:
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
        out, count = None if out is None else as_path(out, "out", ".csv"), as_count(count, "count")
        columns = Columns.of(path_column, label_column, group_column, split_column)
        with self._using(device) as (run, chosen), new_file(out, overwrite) as file:
            return run.suggest(
                Given(data, labels, columns, skip_bad, no_labels, masks=masks, ignore=ignore),
                count,
                chosen,
                file,
            )

    def audit(
        self,
        data: AnyImages,
        *,
        labels: AnyLabels = None,
        masks: AnyMasks = None,
        ignore: int | str | None = None,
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
        with self._using(device) as (run, chosen), new_file(out, overwrite) as file:
            found = run.audit(
                Given(data, labels, columns, skip_bad, no_labels, masks=masks, ignore=ignore), chosen
            )
            rows = ((each.finding, each.path, each.score, each.detail) for each in found)
            write_table(file, ["finding", "path", "score", "detail"], rows)
        return found

    def export(
        self,
        out: PathLike,
        *,
        format: Literal["onnx", "state-dict"] = "onnx",
        pool: int | None = None,
        unknown: float | None = None,
        overwrite: bool = False,
    ) -> Path:
        """Writes the model as ONNX, which runs without this package, or its backbone as a state dict.

        Args:
            out: The file, whose path is returned. A state dict is in safetensors if the name ends so.
            format: "onnx" needs the `onnx` extra.
            pool: As for `embed`, for the ONNX file's features.
            unknown: As for `predict`. It gives the ONNX file an output of that name.
            overwrite: Replace `out` if it exists.

        Example:
            >>> run.export("backbone.pt", format="state-dict").name
            'backbone.pt'
        """
        out, pool = as_path(out, "out"), None if pool is None else as_count(pool, "pool")
        with self._using("cpu") as (run, _):
            lines = run.export(out, format, pool, as_rate(unknown, "unknown"), overwrite)
            messages.result("\n  ".join(lines))
        return out

    def report(
        self,
        data: AnyImages = None,
        *,
        labels: AnyLabels = None,
        masks: AnyMasks = None,
        ignore: int | str | None = None,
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
        columns = Columns.of(path_column, label_column, group_column, split_column)
        out = self.path / "report.html"
        with self._working(device) as chosen:
            html = self._open.report(
                Given(data, labels, columns, skip_bad, masks=masks, ignore=ignore), chosen
            )
            if processes.is_first():
                write_atomically(out, html.encode(errors="backslashreplace"))
        return out

    @contextmanager
    def _working(self, device: Device) -> Iterator[torch.device]:
        with working_on(device) as chosen, trusting(self._trust):
            yield chosen

    @contextmanager
    def _using(self, device: Device) -> Iterator[tuple[StoredRun, torch.device]]:
        with self._working(device) as chosen:
            yield self._open.warn_if_unfinished(), chosen
