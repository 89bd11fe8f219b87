"""Training a run and scoring it, each once.

A result's folder is named by a hash of its settings and its data. So comparisons share what they have in
common, an interrupted command finds its work again, and a change to either starts afresh.
"""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

import torch

from .._support import messages, processes
from .._support.errors import InputError
from .._support.files import write_atomically
from ..config.tables import Table
from ..inputs.inputs import Given, Inputs
from ..protocols.evaluate import evaluate
from ..protocols.protocol import Protocol, Scores
from ..runs.folder import RECORD, RunFolder, lock
from ..tasks.open_run import OpenRun
from ..tasks.plan.request import Request
from ..tasks.registry import CLASSIFY, open_run
from ..tasks.train import train_new, train_on


@dataclass(frozen=True)
class Measurement:
    """One evaluation of one run."""

    settings: Table
    protocol: Protocol
    train_data: Path
    test_data: Path
    run_folder: Path
    score_folder: Path
    with_untrained: bool = False

    @property
    def result(self) -> Path:
        return self.score_folder / "result.json"

    def scores(self, device: torch.device) -> Scores:
        """Trains and evaluates as much as has not been done yet."""
        if processes.from_first(self.result.exists()):
            return self._stored()
        messages.note(f"== {self.run_folder.name}, {self.score_folder.name}")
        run = self.finished_run(device)
        with lock(self.score_folder):
            scores = evaluate(
                run.folder,
                run.predictor(device),
                self.protocol,
                Inputs(Given(self.test_data)),
                with_untrained=self.with_untrained,
                workspace=self.score_folder,
            )
            if processes.is_first():
                write_atomically(self.result, json.dumps(scores, indent=2).encode())
        return scores

    def finished_run(self, device: torch.device) -> OpenRun:
        if processes.from_first((self.run_folder / RECORD).exists()):
            train_on(open_run(self.run_folder), Given(self.train_data), device)
        else:
            train_new(Given(self.train_data), Request(preset=self.settings), self.run_folder, device)
        return CLASSIFY.open(RunFolder(self.run_folder))

    def _stored(self) -> Scores:
        try:
            return json.loads(self.result.read_bytes())
        except ValueError as error:
            raise InputError(
                f"{self.result} is damaged ({error}); delete it to score that run again"
            ) from None


def digest(settings: Table, data: object) -> str:
    """A short hash of what decides a result."""
    essence = {key: value for key, value in settings.items() if key not in ("description", "unconfirmed")}
    return hashlib.sha256(json.dumps([essence, data], sort_keys=True).encode()).hexdigest()[:8]
