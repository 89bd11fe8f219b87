"""How many steps of a method fit in a minute.

A shared machine's speed drifts by more than methods differ. So each method is timed in turn with one
reference step, and only that ratio counts. The reference's own time is measured once for a folder.
"""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

from aet_ext._support import messages
from aet_ext._support.files import write_atomically
from aet_ext.config.tables import Table, merge, read_preset
from aet_ext.images import survey
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.paper.measurement import digest
from aet_ext.tasks.plan.request import Request
from aet_ext.tasks.prepare import prepare
from aet_ext.tasks.registry import CLASSIFY
from aet_ext.training import PRESETS
from aet_ext.training.trainer import Trainer

CPU = torch.device("cpu")
_REFERENCE = "quick-aet"
_WARM_UP, _ROUNDS = 3, 30


class Pace:
    def __init__(self, data: Path, stored: Path) -> None:
        self.data, self.stored = data, stored
        typical = survey(find_images(data).train)
        self.shape = f"{typical.channels}x{typical.height}x{typical.width}"

    def steps(self, settings: Table, minutes: float) -> int:
        known = json.loads(self.stored.read_bytes()) if self.stored.exists() else {}
        key = digest(settings, self.shape)
        if key not in known:
            messages.note(f"timing {settings['model']['method']} on {torch.get_num_threads()} threads")
            reference = self._timer(read_preset(_REFERENCE, PRESETS))
            seconds, ratio = compare(reference, self._timer(settings))
            known[key] = known.setdefault(f"reference {self.shape}", seconds) * ratio
            write_atomically(self.stored, json.dumps(known, indent=2).encode())
        return max(1, round(60 * minutes / known[key]))

    def _timer(self, settings: Table) -> Callable[[], float]:
        length = {"training": {"steps": _WARM_UP + _ROUNDS}}
        job, _ = prepare(CLASSIFY, Inputs(Given(self.data)), Request(preset=merge(settings, length)), CPU)
        trainer = Trainer(job.network, job.feed, job.config.training)
        steps = trainer.run(range(trainer.steps))

        def timed() -> float:
            start = time.perf_counter()
            next(steps)
            return time.perf_counter() - start

        return timed


def compare(reference: Callable[[], float], method: Callable[[], float]) -> tuple[float, float]:
    """The reference's seconds, and the method's as a multiple of them. Each call takes and times a step."""
    rounds = [(reference(), method()) for _ in range(_WARM_UP + _ROUNDS)][_WARM_UP:]
    return statistics.median(a for a, _ in rounds), statistics.median(b / a for a, b in rounds)
