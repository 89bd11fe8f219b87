"""Changes to the paper's presets that make a table cheaper, and the words that say so."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from .._support.errors import InputError
from .._support.messages import option
from ..config.schema import Count
from ..config.tables import Settings, Table, convert, merge, preset_names, read_preset
from ..protocols.evaluate import PRESETS as PROTOCOL_PRESETS
from ..training import PRESETS

_BUDGETS = Path(__file__).parent / "budgets"


class Change(Settings, frozen=True):
    """Settings laid over each preset whose name matches one of the patterns, or over one used `instead`."""

    presets: tuple[str, ...]
    settings: dict[str, Any] = {}
    instead: str | None = None


class Budget(Settings, frozen=True):
    description: str = ""
    seeds: Count | None = None
    runs: tuple[Change, ...] = ()
    protocols: tuple[Change, ...] = ()

    @property
    def reduced(self) -> bool:
        return bool(self.seeds or self.runs or self.protocols)

    def run_settings(self, preset: str) -> Table:
        settings = _changed(preset, PRESETS, self.runs)
        if "seed" in settings:
            raise InputError(
                f"a table's runs take the seeds 0, 1, 2 and so on; {option('seeds')} says how many"
            )
        return settings

    def protocol_settings(self, preset: str) -> Table:
        settings = _changed(preset, PROTOCOL_PRESETS, self.protocols)
        if "minutes" in settings.get("training", {}):
            raise InputError(f"give the protocol {preset} steps or epochs: minutes would change on resuming")
        return settings

    def further(self, words: list[str], seeds: int | None, runs: Table, heads: Table) -> "Budget":
        """This budget with `runs` laid over every run, and `heads` over every protocol that trains."""
        training = [
            name
            for name in preset_names(PROTOCOL_PRESETS)
            if "training" in read_preset(name, PROTOCOL_PRESETS)
        ]
        return msgspec.structs.replace(
            self,
            description="; ".join(filter(None, [self.description, *words])),
            seeds=seeds or self.seeds,
            runs=(*self.runs, Change(("*",), runs)) if runs else self.runs,
            protocols=(*self.protocols, Change(tuple(training), heads)) if heads else self.protocols,
        )


def read_budget(name: str | None) -> Budget:
    if name is None:
        return Budget()
    budget = convert({"description": name} | read_preset(name, _BUDGETS), Budget)
    for changes, folder in ((budget.runs, PRESETS), (budget.protocols, PROTOCOL_PRESETS)):
        for pattern in (pattern for change in changes for pattern in change.presets):
            if not any(fnmatchcase(preset, pattern) for preset in preset_names(folder)):
                raise InputError(
                    f"{option('budget', name)}: {pattern!r} matches none of {', '.join(preset_names(folder))}"
                )
    return budget


def _changed(preset: str, folder: Path, changes: tuple[Change, ...]) -> Table:
    matching = [c for c in changes if any(fnmatchcase(preset, pattern) for pattern in c.presets)]
    start = next((change.instead for change in reversed(matching) if change.instead), preset)
    return merge(read_preset(start, folder), *(change.settings for change in matching))
