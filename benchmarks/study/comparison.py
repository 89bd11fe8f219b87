"""From a plan to its runs and evaluations."""

from dataclasses import dataclass
from pathlib import Path

from aet_ext._support.errors import InputError
from aet_ext.config.build import METHODS
from aet_ext.config.tables import Table, merge, read_preset
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.paper.measurement import Measurement, digest
from aet_ext.protocols.evaluate import PRESETS, make_protocol
from aet_ext.tasks.plan import Plan as RunPlan
from aet_ext.tasks.plan.choose import choose_inputs, choose_training
from aet_ext.tasks.registry import CLASSIFY

from .fixmatch import FixMatch
from .pace import CPU, Pace
from .plan import Plan
from .simclr import SimCLR
from .variants import write_variant


@dataclass(frozen=True)
class Trial:
    """One method with one seed: a run, and a task for each of the plan's protocols."""

    method: str
    tasks: tuple[Measurement, ...]


class Comparison:
    def __init__(self, plan: Plan, data: Path, out: Path) -> None:
        add_peers()
        self.plan, self.out = plan, out
        self.data = write_variant(data, out / "data", validation=plan.validation, turned=plan.turned)
        pace = Pace(self.data, out / "seconds-a-step.json")
        inputs = Inputs(Given(self.data))
        self.settings = {
            name: _as_resolved(plan.settings(name), inputs, plan.minutes) for name in plan.methods
        }
        self.steps = {method: pace.steps(self.settings[method], plan.minutes) for method in plan.methods}
        self.entries = [self._entry(method, seed) for seed in plan.seeds for method in plan.methods]

    def _entry(self, method: str, seed: int) -> Trial:
        settings = merge(self.settings[method], {"seed": seed, "training": {"steps": self.steps[method]}})
        run = f"{settings['model']['method']}-seed{seed}-{digest(settings, self.data.stem)}"
        # A seed gives every method the same first weights, so one of them scores the untrained network.
        untrained = method == next(iter(self.plan.methods))
        tasks = []
        for name in self.plan.protocols:
            options = merge(read_preset(name, PRESETS), {"seed": seed})
            kind = make_protocol(options)
            if not kind.needs_labels:
                raise InputError(f"the protocol {name} gives no accuracy to compare")
            if kind.needs_bank and self.plan.labels_per_class:
                options["labels_per_class"] = self.plan.labels_per_class
            scores = self.out / "scores" / run / f"{Path(name).stem}-{digest(options, untrained)}"
            protocol = make_protocol(options)
            tasks.append(
                Measurement(
                    settings, protocol, self.data, self.data, self.out / "runs" / run, scores, untrained
                )
            )
        return Trial(method, tuple(tasks))


def _as_resolved(settings: Table, inputs: Inputs, minutes: float) -> Table:
    """With what `aet train --minutes` would choose. Runs are named by it, so a changed default shows."""
    plan = RunPlan(merge(settings, {"training": {"minutes": minutes}}), inputs.catalog.train, CPU)
    choose_inputs(plan, CLASSIFY, inputs)
    choose_training(plan, CLASSIFY)
    return merge(settings, {"model": plan.config.model, "backbone": plan.config.backbone})


def add_peers() -> None:
    """Lets the package's own loop train the peers that it does not ship."""
    METHODS.update(simclr=SimCLR, fixmatch=FixMatch)
