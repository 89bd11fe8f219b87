"""The names of the classes, from the caller or from a file beside the masks."""

import re
from pathlib import Path
from typing import NamedTuple

from ..._support import messages
from ..._support.errors import InputError, reading
from ..class_names import spelling_key
from ..tables.text import read_file
from .legend import packed, parsed

_FILES = ("classes.txt", "class_names.txt", "label_names.txt", "labelmap.txt")  # Ours, LabelMe's and CVAT's.
_RGB = r"\(?\d{1,3}(?:[,;\s]+\d{1,3}){2}\)?"
_COLOUR = rf"#[0-9a-fA-F]{{6}}|{_RGB}"
_STATED = (
    re.compile(rf"(?P<value>{_COLOUR})[\s,;:=]+(?P<name>.+)"),
    re.compile(rf"(?:\d+[\s,;:=]+)?(?P<name>.+?)[\s,;:=]+(?P<value>{_COLOUR}):*"),
    re.compile(r"(?P<value>\d+)(?:\s*[,;:=]\s*|[.)]?\s+(?:- )?)(?P<name>\D.*)"),
    re.compile(r"(?P<name>.+?)\s*[,;:=\t]\s*(?P<value>\d+)"),
)


class Names(NamedTuple):
    classes: tuple[str, ...] = ()
    origin: str = ""  # For people.
    values: tuple[int, ...] = ()  # Where each name came with its number or colour.
    typed: bool = False  # Whether the caller gave them.


def find_names(typed: tuple[str, ...], folders: list[Path]) -> Names:
    """The caller's, or those of the first of `folders` that has a file of them."""
    if typed:
        return _from_lines(list(map(str, typed)), messages.option("classes"))._replace(typed=True)
    for folder in folders:
        with reading(folder, "a folder"):
            present = {path.name.lower(): path for path in folder.glob("*.[tT][xX][tT]")}
        for path in (present[name] for name in _FILES if name in present):
            source = read_file(path)
            lines = [line for line in source.text.splitlines() if not re.match(r"\s*(#\s|#?$)", line)]
            names = _from_lines(re.split("[,;\t]", lines[0]) if len(lines) == 1 else lines, str(path))
            source.check_code_page(names.classes)
            return names
    return Names()


def _from_lines(lines: list[str], origin: str) -> Names:
    lines = [re.sub(r"^[\s\ufeff\u200b]+|[\s,;\x1a\u200b]+$", "", line) for line in lines]
    lines = [line for line in lines if line not in ("", "__ignore__")]  # LabelMe numbers that one -1.
    values: tuple[int, ...] = ()
    for form in _STATED:
        stated = {match["name"]: _value(match["value"]) for match in map(form.fullmatch, lines) if match}
        if len(set(stated.values())) == len(lines):
            lines, values = list(stated), tuple(stated.values())
            break
    classes = tuple(re.sub(r"""^(['"])(.+)\1$""", r"\2", line) for line in lines)
    if not classes:
        raise InputError(f"{origin} names no classes")
    keys = list(map(spelling_key, classes))
    if twice := [name for name, key in zip(classes, keys, strict=True) if keys.count(key) > 1]:
        raise InputError(f"{origin} names {twice[0]!r} twice: give each class a name of its own")
    return Names(classes, origin, values)


def _value(text: str) -> int:
    value = parsed(text)
    return packed(*map(int, re.findall(r"\d+", text))) if value is None else value
