"""Learning rates as a function of how much of training is done."""

import itertools
from typing import Annotated

from msgspec import Meta

from .._settings import Settings

NotNegative = Annotated[float, Meta(ge=0)]


class Phase(Settings, frozen=True):
    """`rate` from `start` on; with `end_rate`, a straight line to that value at the phase's end."""

    start: NotNegative
    rate: NotNegative
    end_rate: NotNegative | None = None


class Schedule(Settings, frozen=True):
    """Phases laid out over `length`, usually the paper's epochs. A run of another length stretches them."""

    phases: tuple[Phase, ...]
    length: Annotated[float, Meta(gt=0)] = 1.0

    def __post_init__(self) -> None:
        edges = [phase.start for phase in self.phases] + [self.length]
        if edges[0] != 0 or any(a >= b for a, b in itertools.pairwise(edges)):
            raise ValueError(f"phases must start at 0, rise, and stay below length; got {edges}")

    def rate(self, step: int, steps: int) -> float:
        """The rate for step number `step`, counted from 0, of `steps`."""
        position = step * self.length / steps
        ends = [phase.start for phase in self.phases[1:]] + [self.length]
        phase, end = next(
            (phase, end) for phase, end in zip(self.phases, ends, strict=True) if position < end
        )
        if phase.end_rate is None:
            return phase.rate
        return phase.rate + (phase.end_rate - phase.rate) * (position - phase.start) / (end - phase.start)
