"""`Plan`: every automatic choice of a new run, with its reason. Resuming and loading never choose.

From weakest to strongest, a setting comes from the choices, a parent run, the preset, and the caller.
`request.py` gathers the last two, and `tasks/prepare.py` has the order in which the rest are made.
"""

from typing import Any

import msgspec
import torch

from ...config.build import spell_out
from ...config.schema import Config
from ...config.tables import Table, convert, leaves, merge, same
from ...images import survey
from ...inputs.listing import Listing
from ...runs.record import Choice


class Plan:
    """The settings `given`, and what has been chosen so far for the images of `listing` on `device`."""

    def __init__(self, given: Table, listing: Listing, device: torch.device) -> None:
        self.given, self.listing, self.device, self.typical = given, listing, device, survey(listing)
        self.size_is_open = False  # Whether evidence may still enlarge what a pretrained network is fed.
        self._chosen: Table = {"backbone": {}}
        self._reasons: dict[tuple[str, ...], str] = {}

    @property
    def config(self) -> Config:
        return convert(merge(self._chosen, self.given), Config)

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def named(self, table: str) -> Table:
        """What was given of one table."""
        return convert(self.given.get(table) or {}, Table, table)

    def choose(self, reason: str, **settings: Any) -> None:
        """For those of `settings` that were not given. A later choice replaces an earlier one."""
        self._chosen = merge(self._chosen, settings := msgspec.to_builtins(settings))
        self._reasons |= dict.fromkeys(
            (key for key in leaves(settings) if key not in leaves(self.given)), reason
        )

    def overrule(self, reason: str, **settings: Any) -> None:
        """For what a given setting leaves blank, or cannot be."""
        before = leaves(merge(self._chosen, self.given))
        self.given = merge(self.given, settings := msgspec.to_builtins(settings))
        changed = (key for key, value in leaves(settings).items() if not same(value, before.get(key)))
        self._reasons |= dict.fromkeys(changed, reason)

    def record(self, reason: str, *key: str) -> None:
        """For a setting that the route has decided."""
        self._reasons[key] = reason

    def spell_out(self) -> None:
        """Checks the settings, and writes every default in. From then on only `overrule` changes them."""
        self.given = msgspec.to_builtins(spell_out(self.config))

    def choices(self) -> tuple[Choice, ...]:
        values, by_reason = leaves(merge(self._chosen, self.given)), dict[str, Table]()
        for key, reason in self._reasons.items():
            by_reason.setdefault(reason, {})[".".join(key)] = values.get(key)
        return tuple(Choice(settings, reason) for reason, settings in by_reason.items())
