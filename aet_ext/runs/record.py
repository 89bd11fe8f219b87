"""What `run.json` and `split.json` hold."""

from typing import Any

import msgspec

from ..config.build import trains_on_labels
from ..config.schema import Config
from ..config.tables import Settings
from ..features.pretrained import Recipe
from ..inputs.masks import Legend
from ..inputs.tables.parse import NO_COLUMNS, Columns

FORMAT_VERSION = 3
INHERITED = "(from the parent run) "
TAUGHT = f"{INHERITED}teacher: "


class Origin(Settings, frozen=True):
    """Where a run's inputs were, for resuming and reports. Images given in memory leave `data` empty."""

    data: str | None
    labels: str | dict[str, str] | None = None
    start_from: str | None = None
    skip_bad: bool = False
    columns: Columns = NO_COLUMNS
    no_labels: bool = False
    table: str | None = None  # In place of `labels`, a DataFrame as CSV.
    teacher: str | None = None
    masks: str | None = None
    classes: tuple[str, ...] = ()  # Of the masks, as they were typed.


class Choice(Settings, frozen=True):
    """Settings that were chosen for the user, by their keys, and why."""

    settings: dict[str, Any]
    reason: str

    def __str__(self) -> str:
        pairs = (f"{key}={msgspec.json.encode(value).decode()}" for key, value in self.settings.items())
        return f"{' '.join(pairs)}: {self.reason}"


class Record(Settings, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    written_by: str
    config: Config
    classes: tuple[str, ...]
    # Those of a frozen network that was trained with a classifier of its own.
    network_classes: tuple[str, ...] = ()
    source: Origin
    fingerprint: str
    plan: tuple[Choice, ...] = ()
    recipe: Recipe | None = None
    legend: Legend | None = None

    def __post_init__(self) -> None:
        if self.config.training.steps is None and not self.config.frozen:
            raise ValueError("final settings give their length in steps")


class StoredSplit(Settings, frozen=True):
    """Image names, each with a digest of its content, by which it is known again wherever it has moved."""

    labeled: dict[str, str] = {}
    held_out: dict[str, str] = {}
    monitor: tuple[str, ...] = ()
    # The groups that `labeled` has images of.
    groups: tuple[str, ...] = ()
    # Those among them that a parent's network has learned.
    inherited_groups: tuple[str, ...] = ()

    def inherited(self) -> dict[str, str]:
        return {name: digest for name, digest in self.labeled.items() if name.startswith(INHERITED)}

    def learned_by_network(self, config: Config) -> dict[str, str]:
        """The images whose labels have shaped the run's own network, and not only a head."""
        return self.labeled if config.head is None or trains_on_labels(config) else self.inherited()

    def groups_of_network(self, config: Config) -> tuple[str, ...]:
        return self.groups if config.head is None or trains_on_labels(config) else self.inherited_groups
