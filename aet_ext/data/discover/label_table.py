"""A label table's text, as rows of an image's name and its label."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ..._support.errors import InputError

_DELIMITERS = ",;\t|"
# In order of preference, without case, spaces or punctuation.
_IMAGE_COLUMNS = (
    re.compile("(image|img|file|relative|rel|full)?path"),
    re.compile("(image|img|photo)?file(name)?s?|fname|(image|img|photo|picture)(name)?s?"),
    re.compile("(image|img|file|photo)id"),
    re.compile("name"),
    re.compile("id"),
)
_LABEL_COLUMNS = (
    re.compile("label(s|name)?"),
    re.compile("class(es|name|label)?"),
    re.compile("(label|class|category)(id|index|idx)|category|target"),
)


class Label(NamedTuple):
    where: str  # Such as "line 3", for messages.
    image: str
    label: str


def read_table(path: Path | str, text: str | None = None) -> tuple[list[Label], str | None]:
    """The rows, and the label column's header. If that is None, the first row may still be a header."""
    text = _text(Path(path)) if text is None else text
    headed = [found for delimiter in _DELIMITERS if (found := _find_header(text, delimiter, path))]
    if headed:
        start, delimiter, header, image, label = min(headed)
        rows = [
            _row(line, cells, len(header), image, label, path)
            for line, cells in _records(text, delimiter, path)
            if line > start and cells != header
        ]
        return rows, header[label]

    # Without known headers, only a table of two columns says which is which.
    for delimiter in _DELIMITERS:
        records = list(_records(text, delimiter, path, strict=False))
        while records and len(records[0][1]) == 1 and not re.search(r"\.\w{3,4}$", records[0][1][0]):
            del records[0]  # A title.
        if records and max(len(cells) for _, cells in records) == 2:
            start = records[0][0]
            lines = _records(text, delimiter, path)
            return [_row(line, cells, 2, 0, 1, path) for line, cells in lines if line >= start], None
    first = text.strip().partition("\n")[0].strip()[:80]
    raise InputError(
        f"cannot tell the columns of {path}, which starts {first!r}: call one 'path' and one 'label', "
        "and separate them with commas, semicolons or tabs"
    )


def _text(path: Path) -> str:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the label table {path}: {error.strerror}") from error
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path} is a spreadsheet or an archive: save it as CSV UTF-8")
    try:
        return unicodedata.normalize("NFC", content.decode(json.detect_encoding(content)))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}, is neither UTF-8 nor UTF-16: save it as CSV UTF-8") from error


def _records(
    text: str, delimiter: str, path: Path | str, strict: bool = True
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, with their line numbers, less any empty cells at the end."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            cells = [cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"{path}, line {line}: {error}. Is a quotation mark left open?") from error


def _find_header(text: str, delimiter: str, path: Path | str) -> tuple[int, str, list[str], int, int] | None:
    for line, cells in _records(text[:100_000], delimiter, path, strict=False):
        names = [re.sub(r"[\W_]", "", cell).casefold() for cell in cells]
        images, labels = _best_columns(names, _IMAGE_COLUMNS), _best_columns(names, _LABEL_COLUMNS)
        if images and labels:
            for columns, wanted in ((images, "path"), (labels, "label")):
                if len(columns) > 1:
                    rivals = " and ".join(repr(cells[column]) for column in columns)
                    raise InputError(f"{path}, line {line}: {rivals} could each be the {wanted}: rename one")
            return line, delimiter, cells, images[0], labels[0]
    return None


def _best_columns(names: list[str], patterns: tuple[re.Pattern[str], ...]) -> list[int]:
    ranks = ([column for column, name in enumerate(names) if pattern.fullmatch(name)] for pattern in patterns)
    return next(filter(None, ranks), [])


def _row(line: int, cells: list[str], width: int, image: int, label: int, path: Path | str) -> Label:
    if len(cells) > width:
        raise InputError(
            f"{path}, line {line}, has {len(cells)} cells under {width} headers: "
            "quote any value that holds the separator"
        )
    cells = cells + [""] * (width - len(cells))
    if "\n" in cells[image] + cells[label]:
        raise InputError(
            f"{path}, line {line}: a name or label runs over lines. Is a quotation mark left open?"
        )
    return Label(f"line {line}", cells[image], cells[label])
