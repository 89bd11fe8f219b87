"""A table of the paper: its figures, and which run and protocol give each of ours."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from .._support.errors import choose
from ..config.tables import Settings, convert, read_preset

NUMERALS = ("I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI")
_TABLES = Path(__file__).parent / "tables"


@dataclass(frozen=True)
class Cell:
    """One of our figures: a score of a protocol, on the runs of a preset with seeds 0 to `seeds - 1`."""

    preset: str
    protocol: str
    score: str | None
    labels_per_class: int | None
    seeds: int


class Column(Settings, frozen=True):
    name: str
    score: str | None = None
    labels_per_class: int | None = None
    seeds: int = 1


class PaperRow(Settings, frozen=True):
    """A row without a preset is quoted from the paper. In `score`, `{}` stands for the column's."""

    name: str
    paper: tuple[str, ...]
    preset: str | None = None
    protocol: str | None = None
    preset_with_all_labels: str | None = None
    protocol_with_all_labels: str | None = None
    protocol_by_score: dict[str, str] = {}
    score: str = "{}"


class PaperTable(Settings, frozen=True, kw_only=True):
    numeral: str
    title: str
    measure: Literal["error", "accuracy"]
    train_data: str
    test_data: str
    protocol: str
    note: str = ""
    columns: tuple[Column, ...]
    rows: tuple[PaperRow, ...]

    def cells(self, row: PaperRow) -> list[Cell]:
        if row.preset is None:
            return []
        protocols = [
            row.protocol_by_score.get(each.score or "", row.protocol or self.protocol)
            for each in self.columns
        ]
        return [
            Cell(
                row.preset if column.labels_per_class else row.preset_with_all_labels or row.preset,
                protocol if column.labels_per_class else row.protocol_with_all_labels or protocol,
                row.score.format(column.score or "") or None,
                column.labels_per_class,
                column.seeds,
            )
            for column, protocol in zip(self.columns, protocols, strict=True)
        ]


def read_table(name: str) -> PaperTable:
    """By its Roman or Arabic number."""
    arabic = {str(number): numeral for number, numeral in enumerate(NUMERALS, 1)}
    numeral = choose(arabic.get(name, name.upper()), NUMERALS, "table")
    return convert(read_preset(numeral, _TABLES) | {"numeral": numeral}, PaperTable)
