"""The runs and evaluations behind a table."""

import functools
from dataclasses import dataclass
from pathlib import Path

import torch

from .._support.errors import InputError
from ..config.build import find_method
from ..config.schema import ImageSettings
from ..config.tables import Table, convert, merge
from ..images import ImageFormat
from ..inputs.annotations import Examples
from ..inputs.inputs import Given, Inputs
from ..inputs.listing import Listing
from ..protocols.evaluate import make_protocol
from ..protocols.protocol import Protocol
from .budget import Budget
from .measurement import Measurement, digest
from .table import Cell, PaperTable


@dataclass(frozen=True)
class Work:
    """What a measurement is before any image is read. `run` and `score` begin the names of its folders."""

    cell: Cell
    settings: Table
    options: Table
    protocol: Protocol
    run: str
    score: str


class Study:
    def __init__(
        self, table: PaperTable, budget: Budget, root: Path, out: Path, device: torch.device
    ) -> None:
        self.table, self.budget, self.out, self.device = table, budget, out, device
        names = {table.train_data, table.test_data}
        self.data = {name: locate(root, name, alone=len(names) == 1) for name in names}
        self.inputs = {name: Inputs(Given(path)) for name, path in self.data.items()}
        self.scored_split()
        self._splits = functools.cache(self._load)
        self._fingerprint = functools.cache(lambda *key: [part.fingerprint() for part in self._splits(*key)])

    def measurements(self, cell: Cell) -> list[Measurement]:
        return [self.measurement(work) for work in self._every_seed(cell)]

    def all_work(self) -> list[Work]:
        cells = [cell for row in self.table.rows for cell in self.table.cells(row)]
        return list(
            {(work.run, work.score): work for cell in cells for work in self._every_seed(cell)}.values()
        )

    def measurement(self, work: Work) -> Measurement:
        trained_on = self._fingerprint(self.table.train_data, _format(work.settings))[0]
        scored_on = self._fingerprint(self.table.test_data, _format(work.settings, work.protocol))
        run = f"{work.run}-{digest(work.settings, trained_on)}"
        score = f"{work.score}-{digest(work.options, scored_on)}"
        data = self.data[self.table.train_data], self.data[self.table.test_data]
        return Measurement(
            work.settings, work.protocol, *data, self.out / "runs" / run, self.out / "scores" / run / score
        )

    def scored_split(self) -> Listing:
        name = self.table.test_data
        if (scored := self.inputs[name].catalog.scored()) is None:
            raise InputError(
                f"{self.data[name]} has no test or val split with labels, which the tables score"
            )
        return scored[1]

    def _every_seed(self, cell: Cell) -> list[Work]:
        return [self.work(cell, seed) for seed in range(min(cell.seeds, self.budget.seeds or cell.seeds))]

    def work(self, cell: Cell, seed: int) -> Work:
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
        return Work(
            cell, settings, options, make_protocol(options), *(f"{name}-seed{seed}" for name in names)
        )

    def _load(self, name: str, form: ImageFormat) -> tuple[Examples, Examples]:
        inputs = self.inputs[name]
        scored = inputs.catalog.scored()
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
