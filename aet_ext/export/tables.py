"""CSV files whose cells a spreadsheet shows as they are."""

import codecs
import csv
import re
from collections.abc import Iterable, Sequence
from typing import BinaryIO

# What a spreadsheet would evaluate, or reading would take for guarded. A signed number is harmless.
_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)'*[=+\-@\t\r]")
_LOSES_SPACES = re.compile(r"(?!/|\./)(\s|.*\s\Z|.*[\r\n])")  # A path that reading would change.


def write_table(file: BinaryIO | None, header: Sequence[str], rows: Iterable[Sequence[str | float]]) -> None:
    """Numbers get four decimals. For any other form, give text."""
    if file is None:
        return
    # With "./" before it, a path is text to a spreadsheet and still opens the same file.
    guards = ["./" if column == "path" else "'" for column in header]
    table = csv.writer(codecs.getwriter("utf-8")(file))
    table.writerow(_cell(column, "'") for column in header)
    table.writerows(map(_cell, row, guards) for row in rows)


def _cell(value: str | float, guard: str) -> str:
    if not isinstance(value, str):
        return f"{value:.4f}"
    return guard + value if _FORMULA.match(value) or (guard == "./" and _LOSES_SPACES.match(value)) else value
