"""A label table as text: from a file, a workbook or a DataFrame."""

import csv
import io
import json
import numbers
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ..._support import messages
from ..._support.errors import InputError, reading
from .headers import IMAGE_COLUMNS, plain
from .values import class_name

# What western languages do not write: stray symbols, and words made of accented letters alone.
_GARBLED = re.compile(
    r"[^\0-\x7fÀ-ÿŒœŠšŽžŸªºµ²°±«»€\xa0\u2013\u2014\u2018\u2019\u201c-\u201e]|[^\0-\x7f]{3}|\b[À-ÿ]{2}\b",
)
_MERGED_DOWN = re.compile(rb'number-rows-spanned="(?!1")')


class Source(NamedTuple):
    text: str
    origin: str  # For people.
    is_unicode: bool = True  # If not, it was read as Windows-1252.

    def check_code_page(self, names: Collection[str]) -> None:
        """Nothing in a file says which code page it is in, so only a person can confirm the names."""
        shown = [] if self.is_unicode else [name for name in names if not name.isascii()]
        advice = 'save it as CSV UTF-8, which Excel lists under "Save as"'
        for name in filter(_GARBLED.search, shown):
            raise InputError(f"{self.origin} is not Unicode, and a name in it reads as {name!r}: {advice}")
        if shown:
            messages.warn(
                f"{self.origin} is not Unicode, and a name in it reads as {shown[0]!r}. "
                f"If that is wrong, {advice}"
            )


def read_file(path: Path) -> Source:
    from bs4 import UnicodeDammit

    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the label table {path}: {error.strerror}") from error
    if not content:
        raise InputError(f"{path} is empty")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return Source(unicodedata.normalize("NFC", _one_sheet(content, path)), str(path))
    decoded = UnicodeDammit(content, user_encodings=[json.detect_encoding(content), "windows-1252"])
    text = unicodedata.normalize("NFC", decoded.unicode_markup or "")
    if "\0" in text:
        raise InputError(f"{path} is not text: save it as CSV UTF-8")
    is_unicode = str(decoded.original_encoding).startswith("utf")
    return Source(text, str(path), is_unicode and not decoded.contains_replacement_characters)


def frame_text(labels: Any, places: Collection[int] | None = None) -> str | None:
    """A DataFrame as CSV, with only the columns at `places` filled in. None for other labels.

    A run stores that, and gives it back in a `StringIO`.
    """
    if not hasattr(labels, "columns"):
        return labels.getvalue() if isinstance(labels, io.StringIO) else None
    has_header = not all(isinstance(name, numbers.Integral) for name in labels.columns)
    rows = [*[labels.columns] * has_header, *(map(_cell, row) for row in labels.to_numpy(object))]
    return _as_csv(
        [cell if places is None or place in places else "" for place, cell in enumerate(row)] for row in rows
    )


def _sheets(content: bytes, path: Path) -> dict[str, list[list[str]]]:
    from python_calamine import CalamineWorkbook, MergedCellsNotSupported

    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    try:
        sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in book.sheet_names]
        return {sheet.name: _sheet_rows(sheet, sheet.merged_cell_ranges) for sheet in sheets}
    except MergedCellsNotSupported:  # In ODS, where every row of a merged label but the first would lose it.
        if _MERGED_DOWN.search(zipfile.ZipFile(io.BytesIO(content)).read("content.xml")):
            raise InputError(
                f"{path} has cells that are merged down several rows, which cannot be read from ODS: "
                "save it as XLSX"
            ) from None
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in book.sheet_names]
        return {sheet.name: _sheet_rows(sheet, []) for sheet in sheets}


def _one_sheet(content: bytes, path: Path) -> str:
    with reading(path, "a spreadsheet"):
        sheets = _sheets(content, path)
    tables = [rows for rows in sheets.values() if any(sum(map(bool, row)) > 1 for row in rows)]
    if len(tables) > 1:  # Notes and keys to the classes name no images.
        tables = [
            rows
            for rows in tables
            if any(
                re.search(r"\.[A-Za-z]\w{2,3}$", cell) or any(c.fullmatch(plain(cell)) for c in IMAGE_COLUMNS)
                for row in rows[:20]
                for cell in row
            )
        ]
    if len(tables) != 1:
        raise InputError(
            f"{path} has the sheets {', '.join(map(repr, sheets))}, and not just one table of images: "
            "save the sheet with the labels as a file of its own"
        )
    return _as_csv(tables[0])


def _sheet_rows(sheet: Any, merged: list[tuple[tuple[int, int], tuple[int, int]]]) -> list[list[str]]:
    """From the sheet's first row, so that a line's number is the row's, and from its first used column."""
    top, left = sheet.start or (0, 0)
    rows: list[list[str]] = [[] for _ in range(top)] + [
        [" ".join(_cell(value, literal=True).splitlines()) for value in row] for row in sheet.to_python()
    ]
    # A cell that is merged down several rows belongs to each.
    for (first, column), (last, _) in merged:
        if top <= first < len(rows) and 0 <= column - left < len(rows[first]):
            for row in rows[first + 1 : last + 1]:
                row[column - left] = rows[first][column - left]
    return rows


def _cell(value: Any, *, literal: bool = False) -> str:
    """A cell may hold anything. In a file, unlike in memory, -1 can be a class."""
    if literal:
        return str(int(value) if isinstance(value, float) and value.is_integer() else value)
    try:
        return class_name(value, "") or ""
    except InputError:
        return str(value)


def _as_csv(rows: Iterable[Iterable[Any]]) -> str:
    csv.writer(text := io.StringIO()).writerows(rows)
    return text.getvalue()
