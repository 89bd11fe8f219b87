"""Some rows and columns of one of the paper's tables, for a machine that has no time for the whole."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from aet_ext._support.devices import working_on
from aet_ext._support.errors import choose
from aet_ext.paper.budget import Budget
from aet_ext.paper.results import collect, markdown
from aet_ext.paper.study import Study
from aet_ext.paper.table import read_table


def measure(
    numeral: str,
    rows: Sequence[str],
    columns: Sequence[str],
    budget: Budget,
    data: Path,
    out: Path,
    device: str,
) -> str:
    """As `aet reproduce` prints them, and with its runs in `out`. No `columns` stands for all."""
    table = read_table(numeral)
    names, by_name = [column.name for column in table.columns], {row.name: row for row in table.rows}
    kept = [names.index(choose(name, names, "column")) for name in columns or names]
    chosen = [by_name[choose(name, by_name, "row")] for name in rows]
    table = replace(
        table,
        columns=tuple(table.columns[index] for index in kept),
        rows=tuple(replace(row, paper=tuple(row.paper[index] for index in kept)) for row in chosen),
    )
    with working_on(device) as place:
        return markdown(collect(Study(table, budget, data, out, place)))
