"""Doing the runs and evaluations behind a table, each of them once.

A result's folder is named by a hash of its settings and its data. So tables share what they have in common,
an interrupted command finds its work again, and a change to either starts afresh.
"""

import functools
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import torch

from .. import _console, _processes
from .._errors import InputError
from .._files import write_atomically
from .._settings import Table, convert, merge
from ..data import Catalog, ImageFormat, ImageSet, find_images, load_images
from ..evaluation.evaluate import evaluate, make_protocol
from ..evaluation.protocol import Protocol, Scores
from ..training import job
from ..training.build import METHODS
from ..training.config import Images
from ..training.run import RECORD, Run, Source, lock
from .budget import Budget
from .table import Cell, PaperTable


@dataclass(frozen=True)
class Task:
    """One evaluation of one run."""

    settings: Table
    protocol: Protocol
    run_folder: Path
    score_folder: Path

    @property
    def result(self) -> Path:
        return self.score_folder / "result.json"


class Study:
    def __init__(
        self, table: PaperTable, budget: Budget, root: Path, out: Path, device: torch.device
    ) -> None:
        self.table, self.budget, self.out, self.device = table, budget, out, device
        names = {table.train_data, table.test_data}
        self.data = {name: locate(root, name, alone=len(names) == 1) for name in names}
        self.catalogs: dict[str, Catalog] = {name: find_images(path) for name, path in self.data.items()}
        self._splits = functools.cache(self._load)
        self._fingerprint = functools.cache(lambda *key: [part.fingerprint() for part in self._splits(*key)])

    def tasks(self, cell: Cell) -> list[Task]:
        return [self._task(cell, seed) for seed in range(min(cell.seeds, self.budget.seeds or cell.seeds))]

    def all_tasks(self) -> list[Task]:
        cells = [cell for row in self.table.rows for cell in self.table.cells(row)]
        return list({task.score_folder: task for cell in cells for task in self.tasks(cell)}.values())

    def scores(self, task: Task) -> Scores:
        """Trains and evaluates as much as has not been done yet."""
        if not _processes.from_first(task.result.exists()):
            _console.note(f"== {task.score_folder.relative_to(self.out)}")
            run = self._finished_run(task)
            with lock(task.score_folder):
                data = self.data[self.table.test_data]
                scores = evaluate(
                    run, task.protocol, data, self.device, with_untrained=False, workspace=task.score_folder
                )
                if _processes.is_first():
                    write_atomically(task.result, json.dumps(scores, indent=2).encode())
            return scores
        try:
            return json.loads(task.result.read_bytes())
        except ValueError as error:
            raise InputError(
                f"{task.result} is damaged ({error}); delete it to score that run again"
            ) from None

    def estimates(self) -> dict[Path, float]:
        """Seconds left for each run and each evaluation, from a few real steps of each kind."""
        seconds: dict[Path, float] = {}
        timed: dict[str, tuple[float, float]] = {}
        for task in self.all_tasks():
            if task.result.exists():
                seconds |= {task.run_folder: 0, task.score_folder: 0}
                continue
            kind = _hash([task.settings | {"seed": 0}, task.score_folder.name.partition("-seed")[0]])
            if kind not in timed:
                prepared = job.prepare(self._source(), task.settings, self.device)
                train, test = self._splits(self.table.test_data, _format(task.settings, task.protocol))
                timed[kind] = (
                    prepared.estimate_seconds(),
                    task.protocol.estimate_seconds(prepared.model.eval(), train, test),
                )
            run = Run(task.run_folder) if (task.run_folder / RECORD).exists() else None
            done = run.checkpoints.step() / (run.config.training.steps or 1) if run else 0
            seconds.setdefault(task.run_folder, timed[kind][0] * (1 - done))
            seconds[task.score_folder] = timed[kind][1]
        return seconds

    def _task(self, cell: Cell, seed: int) -> Task:
        settings = merge(self.budget.run_settings(cell.preset), {"seed": seed})
        options = merge(self.budget.protocol_settings(cell.protocol), {"seed": seed})
        names = [cell.preset, cell.protocol]
        if cell.labels_per_class and METHODS[settings["model"]["method"]].uses_labels:
            settings = merge(settings, {"labels": {"per_class": cell.labels_per_class}})
            names[0] += f"-labels{cell.labels_per_class}"
        elif cell.labels_per_class:
            options["labels_per_class"] = cell.labels_per_class
            names[1] += f"-labels{cell.labels_per_class}"
        protocol = make_protocol(options)
        trained_on = self._fingerprint(self.table.train_data, _format(settings))[0]
        scored_on = self._fingerprint(self.table.test_data, _format(settings, protocol))
        run = f"{names[0]}-seed{seed}-{_hash([_essence(settings), trained_on])}"
        score = f"{names[1]}-seed{seed}-{_hash([_essence(options), scored_on])}"
        return Task(settings, protocol, self.out / "runs" / run, self.out / "scores" / run / score)

    def _finished_run(self, task: Task) -> Run:
        if _processes.from_first((task.run_folder / RECORD).exists()):
            return job.resume(task.run_folder, self.device, self.data[self.table.train_data])
        return job.start(self._source(), task.settings, task.run_folder, self.device)

    def _source(self) -> Source:
        return Source(str(self.data[self.table.train_data]))

    def _load(self, name: str, form: ImageFormat) -> tuple[ImageSet, ImageSet]:
        catalog = self.catalogs[name]
        scored = catalog.scored()
        if scored is None and name == self.table.test_data:
            raise InputError(
                f"{self.data[name]} has no test or val split with labels, which the tables score"
            )
        return load_images(catalog.train, form), load_images(
            scored[1] if scored else catalog.train.subset([]), form
        )


def locate(root: Path, name: str, *, alone: bool) -> Path:
    """`root/name`; or `root` itself, for a table that needs only one data set."""
    if (root / name).is_dir():
        return root / name
    if not alone:
        raise InputError(f"this table needs two data sets, and {root / name} is missing")
    return root


def _format(settings: Table, protocol: Protocol | None = None) -> ImageFormat:
    form = convert(settings["images"], Images, "images").format()
    return form if protocol is None else protocol.format(form)


def _essence(settings: Table) -> Table:
    return {key: value for key, value in settings.items() if key not in ("description", "unconfirmed")}


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]
