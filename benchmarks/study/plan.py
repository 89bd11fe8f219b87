"""What one comparison runs: some methods, on one form of the data, for some seeds and minutes."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from aet_ext._support.errors import InputError, choose
from aet_ext.config.schema import Count, Positive, Seed
from aet_ext.config.tables import Settings, Table, convert, merge, preset_names, read_preset
from aet_ext.training import PRESETS

PLANS = Path(__file__).parent / "plans"
_PEER_PRESETS = Path(__file__).parent / "presets"


class Plan(Settings, frozen=True, kw_only=True):
    description: str
    minutes: Positive
    seeds: Annotated[tuple[Seed, ...], Meta(min_length=1)]
    # Scores a tenth of the training images in place of the test images. Tuning must use it.
    validation: bool
    turned: bool = False
    labels_per_class: Count | None = None
    protocols: Annotated[tuple[str, ...], Meta(min_length=1)]
    # Each has a `preset`, and any settings to lay over it.
    methods: Annotated[dict[str, dict[str, Any]], Meta(min_length=1)]

    def settings(self, method: str) -> Table:
        """All but the seed and the length."""
        changes = dict(self.methods[method])
        own = preset_names(_PEER_PRESETS)
        preset = choose(changes.pop("preset", None), own + preset_names(PRESETS), f"preset for {method}")
        if "seed" in changes or {"steps", "epochs", "minutes"} & set(changes.get("training", ())):
            raise InputError(f"{method}: the plan's seeds and minutes hold for every method")
        base = read_preset(str(_PEER_PRESETS / f"{preset}.toml") if preset in own else preset, PRESETS)
        labels = {"labels": {"per_class": self.labels_per_class}} if self.labels_per_class else {}
        return merge(base, changes, labels)


def read_plan(name: str) -> Plan:
    return convert(read_preset(name, PLANS), Plan)
