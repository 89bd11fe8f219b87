"""The runs and evaluations behind a table, and how long those that are left will take."""

import functools
from pathlib import Path

import torch

from .._support.errors import InputError
from ..config.build import find_method
from ..config.schema import ImageSettings
from ..config.tables import Table, convert, merge
from ..images import ImageFormat
from ..inputs.annotations import Examples
from ..inputs.inputs import Given, Inputs
from ..predictor import Predictor
from ..protocols.evaluate import make_protocol
from ..protocols.protocol import Protocol
from ..runs.folder import RECORD, RunFolder
from ..tasks.plan.request import Request
from ..tasks.prepare import prepare
from ..tasks.registry import CLASSIFY
from ..training.rehearsal import estimate_seconds
from .budget import Budget
from .measurement import Measurement, digest
from .table import Cell, PaperTable


class Study:
    def __init__(
        self, table: PaperTable, budget: Budget, root: Path, out: Path, device: torch.device
    ) -> None:
        self.table, self.budget, self.out, self.device = table, budget, out, device
        names = {table.train_data, table.test_data}
        self.data = {name: locate(root, name, alone=len(names) == 1) for name in names}
        self.inputs = {name: Inputs(Given(path)) for name, path in self.data.items()}
        self._splits = functools.cache(self._load)
        self._fingerprint = functools.cache(lambda *key: [part.fingerprint() for part in self._splits(*key)])

    def measurements(self, cell: Cell) -> list[Measurement]:
        return [
            self._measurement(cell, seed) for seed in range(min(cell.seeds, self.budget.seeds or cell.seeds))
        ]

    def all_measurements(self) -> list[Measurement]:
        cells = [cell for row in self.table.rows for cell in self.table.cells(row)]
        return list({each.score_folder: each for cell in cells for each in self.measurements(cell)}.values())

    def estimates(self) -> dict[Path, float]:
        """Seconds left for each run and each evaluation, from a few real steps of each kind."""
        seconds: dict[Path, float] = {}
        timed: dict[str, tuple[float, float]] = {}
        for each in self.all_measurements():
            if each.result.exists():
                seconds |= {each.run_folder: 0, each.score_folder: 0}
                continue
            kind = digest(each.settings | {"seed": 0}, each.score_folder.name.partition("-seed")[0])
            if kind not in timed:
                job, _ = prepare(
                    CLASSIFY, self.inputs[self.table.train_data], Request(preset=each.settings), self.device
                )
                train, test = self._splits(self.table.test_data, _format(each.settings, each.protocol))
                timed[kind] = (
                    estimate_seconds(job.network, job.feed, job.config.training),
                    each.protocol.estimate_seconds(Predictor(job.networks), train, test),
                )
            run = RunFolder(each.run_folder) if (each.run_folder / RECORD).exists() else None
            done = run.checkpoints.step() / run.config.steps if run else 0
            seconds.setdefault(each.run_folder, timed[kind][0] * (1 - done))
            seconds[each.score_folder] = timed[kind][1]
        return seconds

    def _measurement(self, cell: Cell, seed: int) -> Measurement:
        settings = merge(self.budget.run_settings(cell.preset), {"seed": seed, "calibrate": False})
        options = merge(self.budget.protocol_settings(cell.protocol), {"seed": seed})
        if options["kind"] == "heads":
            options.setdefault("best_epoch", True)
        names = [cell.preset, cell.protocol]
        if cell.labels_per_class and find_method(settings["model"]["method"]).uses_labels:
            settings = merge(settings, {"labels": {"per_class": cell.labels_per_class}})
            names[0] += f"-labels{cell.labels_per_class}"
        elif cell.labels_per_class:
            options["labels_per_class"] = cell.labels_per_class
            names[1] += f"-labels{cell.labels_per_class}"
        protocol = make_protocol(options)
        trained_on = self._fingerprint(self.table.train_data, _format(settings))[0]
        scored_on = self._fingerprint(self.table.test_data, _format(settings, protocol))
        run = f"{names[0]}-seed{seed}-{digest(settings, trained_on)}"
        score = f"{names[1]}-seed{seed}-{digest(options, scored_on)}"
        data = self.data[self.table.train_data], self.data[self.table.test_data]
        return Measurement(
            settings, protocol, *data, self.out / "runs" / run, self.out / "scores" / run / score
        )

    def _load(self, name: str, form: ImageFormat) -> tuple[Examples, Examples]:
        inputs = self.inputs[name]
        scored = inputs.catalog.scored()
        if scored is None and name == self.table.test_data:
            raise InputError(
                f"{self.data[name]} has no test or val split with labels, which the tables score"
            )
        return inputs.train(form), inputs.load(scored[1], form) if scored else inputs.train(form).subset([])


def locate(root: Path, name: str, *, alone: bool) -> Path:
    """`root/name`; or `root` itself, for a table that needs only one data set."""
    if (root / name).is_dir():
        return root / name
    if not alone:
        raise InputError(f"this table needs two data sets, and {root / name} is missing")
    return root


def _format(settings: Table, protocol: Protocol | None = None) -> ImageFormat:
    form = convert(settings["images"], ImageSettings, "images").format()
    return form if protocol is None else protocol.format(form)
