"""A label table's text, as rows of an image's name, its label, its group and its split."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..._support import messages
from ..._support.errors import InputError
from .headers import IMAGE_COLUMNS, LABEL_COLUMNS, group_column, is_group_or_split, plain, split_column

_DELIMITERS = ",;\t|"
_HEADER_REACH = 100_000  # Characters in which the header must lie.
OFF = "none"  # In place of a column of groups or splits: use none, even if one is recognised.
_ONE, _ZERO = (
    re.compile(r"1([.,]0*)?(e[+-]?0+)?|true", re.IGNORECASE),
    re.compile(r"0([.,]0*)?(e[+-]?0+)?|false|", re.IGNORECASE),
)
Lines = list[tuple[int, list[str]]]  # Cells, with the number of the line on which they start.


@dataclass(frozen=True)
class Columns:
    """Each is a header, or a number counted from 1. `label` may list one-hot columns, with commas between."""

    path: str | None = None
    label: str | None = None
    group: str | None = None
    split: str | None = None

    @staticmethod
    def of(path: object, label: object, group: object, split: object) -> "Columns":
        """From a caller's keywords."""
        given = {"path": path, "label": label, "group": group, "split": split}
        for role, name in given.items():
            if isinstance(name, bool) or not isinstance(name, str | int | None) or name == "":
                raise InputError(
                    f"{messages.option(f'{role}_column')} must be a header or a number, not {name!r}"
                )
        return Columns(**{role: str(name) for role, name in given.items() if name is not None})

    def named(self) -> dict[str, str]:
        return {role: name for role, name in vars(self).items() if name not in (None, OFF)}

    def over(self, others: "Columns") -> "Columns":
        """With theirs where these have none."""
        return Columns(**{role: name or getattr(others, role) for role, name in vars(self).items()})


NO_COLUMNS = Columns()


class LabelRow(NamedTuple):
    where: str  # Such as "line 3", for messages.
    image: str
    label: str
    group: str = ""
    split: str = ""


class LabelTable(NamedTuple):
    rows: list[LabelRow]
    places: dict[str, list[int]]  # Of the columns that are used, by role.
    header: list[str]
    headed: bool = True  # If not, `header` is the first of `rows`, and may be data.
    recognised: tuple[str, ...] = ()  # Whether the groups and splits were found, and not named.
    is_prediction: bool = False  # Whether it is as `aet predict` writes it.

    def header_of(self, role: str) -> str:
        return ",".join(self.header[place] for place in self.places.get(role, ()) if place < len(self.header))

    @property
    def labels_from(self) -> str:
        if len(self.places["label"]) > 1:
            return "the one-hot columns of "
        return f"column {name!r} of " if (name := self.header_of("label")) else ""


def columns_present(text: str, columns: Columns) -> Columns:
    """Those of `columns` that this table has. Numbers do not apply to a table as `aet suggest` writes it."""
    if not columns.named():
        return columns
    as_suggested = re.match(r"\W*path\W+(label|predicted)\b.*", text)
    # Below that header, a class's name is a label, and not a one-hot column.
    start = as_suggested[0] if as_suggested else text[:_HEADER_REACH]
    cells = {plain(cell) for each in _DELIMITERS + " " for _, row in _lines(start, each) for cell in row}

    def is_present(name: str) -> bool:
        if name.isdecimal():
            return not as_suggested
        return not cells.isdisjoint(map(plain, (name, *name.split(","))))

    return replace(columns, **{role: None for role, name in columns.named().items() if not is_present(name)})


def read_table(text: str, origin: str, columns: Columns, alone: bool) -> list[LabelTable]:
    """One table; or, with no header to go by, each way to read it, for the images' names to decide.

    It is `alone` if nothing else gives labels.
    """
    named = columns.named()
    delimiters = _DELIMITERS + " " if named else _DELIMITERS
    for needs_label in (True, False):
        found = [
            head for each in delimiters if (head := _find_header(text, each, origin, columns, needs_label))
        ]
        if found:
            start, _, delimiter, header, places = min(found, key=lambda each: each[:2])
            lines = [
                each for each in _lines(text, delimiter, origin) if each[0] > start and each[1] != header
            ]
            if table := _under_header(lines, header, places, origin, columns, alone):
                return [table]
    if all(name.isdecimal() and int(name) > 0 for name in named.values()):
        places = {role: [int(name) - 1] for role, name in named.items()}
        if tables := _without_header(text, origin, places):
            return tables
    first = text.strip().partition("\n")[0].strip()[:200]
    flags = f"{messages.option('path_column', ...)} and {messages.option('label_column', ...)}"
    present = columns_present(text, columns).named()
    if absent := [role for role, name in named.items() if role not in present and not name.isdecimal()]:
        raise InputError(
            f"{messages.option(f'{absent[0]}_column', named[absent[0]])}: "
            f"{origin} has no such column; it starts {first!r}"
        )
    raise InputError(
        f"cannot tell the columns of {origin}, which starts {first!r}: name them with {flags}, "
        "by header or by number from 1. One-hot columns are named as a list, such as cat,dog"
    )


def _lines(text: str, delimiter: str, origin: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, less any empty cells at the end. Without `origin`, damage ends them."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for record in reader:
            # Our own tables put "./" before a name that has spaces at its ends.
            cells = [cell if cell.startswith("./") else cell.strip() for cell in record]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if origin:
            raise InputError(f"{origin}, line {line}: {error}. Is a quotation mark left open?") from error


def _find_header(
    text: str, delimiter: str, origin: str, columns: Columns, needs_label: bool
) -> tuple[int, int, str, list[str], dict[str, list[int]]] | None:
    """Its line, the delimiter's rank, the delimiter, its cells, and the places of the columns by role."""
    named = columns.named()
    for line, cells in _lines(text[:_HEADER_REACH], delimiter):
        keys = list(map(plain, cells))
        places = {role: _places_named(name, cells, keys) for role, name in named.items()}
        if len(cells) < 2 or not all(places.values()):
            continue
        by_header = not all(name.isdecimal() for name in named.values())
        for role, patterns in (("path", IMAGE_COLUMNS), ("label", LABEL_COLUMNS)):
            if role not in places:
                taken = {place for each in places.values() for place in each}
                free = [place for place in range(len(cells)) if place not in taken]
                ranks = ([place for place in free if pattern.fullmatch(keys[place])] for pattern in patterns)
                places[role] = next(filter(None, ranks), [])
                by_header |= bool(places[role])
                if not places[role] and named and len(cells) == 2:
                    places[role] = free if len(free) == 1 else []
        if places["path"] and not re.search(r"[\d./\\]", cells[places["path"][0]]):
            by_header |= any(
                is_group_or_split(cell) for at, cell in enumerate(cells) if [at] != places["label"]
            )
        if not (by_header and places["path"] and (places["label"] or not needs_label)):
            continue
        for role, found in places.items():
            if not (role == "label" and "," in named.get(role, "")):
                _refuse_rivals(cells, found, role, f"{origin}, line {line}")
        return line, (_DELIMITERS + " ").index(delimiter), delimiter, cells, places
    return None


def _refuse_rivals(header: list[str], places: list[int], role: str, where: str) -> None:
    if len(places) > 1:
        raise InputError(
            f"{where}: {' and '.join(repr(header[place]) for place in places)} could each be the {role}: "
            f"choose with {messages.option(f'{role}_column', ...)}, by header or by number from 1"
        )


def _places_named(name: str, cells: list[str], keys: list[str]) -> list[int]:
    if name.isdecimal() and 1 <= int(name) <= len(cells):
        return [int(name) - 1]
    found = [place for place, cell in enumerate(cells) if cell == name]
    if not found and "," in name:
        parts = [_places_named(part.strip(), cells, keys) for part in name.split(",")]
        return [place for part in parts for place in part] if all(parts) else []
    return found or [place for place, cell in enumerate(keys) if cell and cell == plain(name)]


def _under_header(
    lines: Lines, header: list[str], places: dict[str, list[int]], origin: str, columns: Columns, alone: bool
) -> LabelTable | None:
    """None if it has neither labels nor anything else that was asked for."""
    taken = {place for each in places.values() for place in each}
    unused = {
        place: {cells[place] for _, cells in lines if place < len(cells)} - {""}
        for place, name in enumerate(header)
        if name and place not in taken
    }
    is_prediction = header[:3] == ["path", "label", "confidence"] and any(
        re.fullmatch(r"[01][.,]\d{4}", cell) for cell in unused.get(2, ())
    )
    recognised = {}
    for role, find in (("group", group_column), ("split", split_column)):
        if getattr(columns, role) is None and (place := find(header, unused)) is not None:
            recognised[role] = [at for at in unused if header[at] == header[place]]
            _refuse_rivals(header, recognised[role], role, origin)
            del unused[place]
    marks = (_ONE.fullmatch(cell) or _ZERO.fullmatch(cell) for cells in unused.values() for cell in cells)
    if not places["label"] and len(unused) > 1 and lines and all(marks):
        places, unused = places | {"label": list(unused)}, {}
    # Where nothing else gives labels, the other column of two is the labels, even if it is called `subject`.
    needs_no_labels = recognised and (not alone or ("split" in recognised and not unused))
    if not (places["label"] or "group" in places or "split" in places or needs_no_labels):
        return None
    if unused and not places["label"]:
        messages.warn(
            f"no labels are taken from {origin}; {messages.option('label_column', ...)} would name them"
        )
    places = places | recognised
    rows = [_row(line, cells, header, places, origin) for line, cells in lines]
    return LabelTable(rows, places, header, True, tuple(recognised), is_prediction)


def _without_header(text: str, origin: str, places: dict[str, list[int]]) -> list[LabelTable]:
    """Only a table of two columns says which is which, unless `places` does."""
    tables = []
    for delimiter in _DELIMITERS + " ":
        lines = _spaced_lines(text) if delimiter == " " and len(places) < 2 else list(_lines(text, delimiter))
        while lines and len(lines[0][1]) == 1 and not re.search(r"\.\w{3,4}$", lines[0][1][0]):
            del lines[0]  # A title.
        width = max((len(cells) for _, cells in lines), default=0)
        orders = [{"path": [0], "label": [1]}, {"path": [1], "label": [0]}] if width == 2 else []
        orders = [order for order in orders if places.items() <= order.items()]
        if "path" in places and len(places) > 1 and max(places.values())[0] < width:
            orders = [places]
        if orders and delimiter != " ":
            list(_lines(text, delimiter, origin))  # Damage must not cut it short unsaid.
        for order in orders:
            rows = [_row(line, cells, [""] * width, order, origin) for line, cells in lines]
            tables.append(LabelTable(rows, order, lines[0][1], headed=False))
    return tables


def _spaced_lines(text: str) -> Lines:
    """`path label` lines. Either may hold spaces, so the path ends with its extension, if it has one."""
    lines = []
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line := line.strip():
            end = re.search(r"\.[A-Za-z]\w{2,3}(?=\s|$)", line)
            cells = [line[: end.end()], line[end.end() :].strip()] if end else line.rsplit(maxsplit=1)
            lines.append((number, [cell for cell in cells if cell]))
    # A table with separators, such as `a.png,cat,my home`, is not one of these.
    return [] if any(re.search(r"[,;\t|]", cells[0]) for _, cells in lines[-3:]) else lines


def _row(
    line: int, cells: list[str], header: list[str], places: dict[str, list[int]], origin: str
) -> LabelRow:
    if len(cells) > len(header):
        raise InputError(
            f"{origin}, line {line}, has {len(cells)} cells under {len(header)} headers: "
            "quote any value that holds the separator"
        )
    cells = cells + [""] * (len(header) - len(cells))
    values = {role: cells[found[0]] for role, found in places.items() if found}
    if len(one_hot := places.get("label", [])) > 1:
        marked = [place for place in one_hot if not _ZERO.fullmatch(cells[place])]
        if len(marked) > 1 or not all(_ONE.fullmatch(cells[place]) for place in marked):
            marks = " and ".join(f"{cells[place]} under {header[place]!r}" for place in marked)
            raise InputError(f"{origin}, line {line}, has {marks}: an image has one label, marked by one 1")
        values["label"] = header[marked[0]] if marked else ""
    if any("\n" in value and not value.startswith("./") for value in values.values()):
        raise InputError(
            f"{origin}, line {line}: a name or label runs over lines. Is a quotation mark left open?"
        )
    return LabelRow(f"line {line}", *(values.get(role, "") for role in ("path", "label", "group", "split")))
