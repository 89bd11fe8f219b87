"""A label table applied to the images found, in place of any labels that they had."""

import re
import unicodedata
from pathlib import Path

from .._support.errors import InputError
from .label_table import Row, read_table
from .listing import Found, Split
from .name_matching import Image, NameMatcher

_PLACEHOLDER = re.compile(r"NA|NULL|null|\\N|<NA>|(?i:#?n/a|nan)|#[A-Z/0]+[!?]")
_LISTED = 20


def apply_table(found: Found, root: Path, path: Path) -> Found:
    rows, columns = read_table(path)
    sources = {name: split.source for name, split in found.splits.items()}
    written = [row.image for row in rows] + ([] if columns else [row.label for row in rows])
    matcher = NameMatcher(sources, root, path, written)
    if columns is None:
        rows = _orient(rows, matcher)

    chosen: dict[Image, Row] = {}
    spellings: dict[str, Row] = {}
    problems = []
    for row in rows:
        if not (row.image or row.label):
            continue
        images = matcher.match(row.image)
        problem = _label_problem(row, spellings)
        if not images:
            problem = f"no image {row.image!r} in {root}" if row.image else f"{row.label!r} names no image"
        elif len(images) > 1:
            names = " or ".join(sources[split].name(index) for split, index in images[:3])
            problem = f"{row.image!r} could be {names}: give more of its path"
        elif row.label and (earlier := chosen.setdefault(images[0], row)).label != row.label:
            problem = f"{row.image!r} is labelled {row.label!r}, but {earlier.label!r} on line {earlier.line}"
        if problem:
            problems.append(f"  line {row.line}: {problem}")
    if problems:
        more = [f"  and {len(problems) - _LISTED:,} more"] * (len(problems) > _LISTED)
        raise InputError("\n".join([f"cannot use the label table {path}:", *problems[:_LISTED], *more]))
    if not chosen:
        raise InputError(f"{path} labels no image")

    labels = {image: row.label for image, row in chosen.items()}
    splits = {
        name: Split.named(source, (labels.get((name, row)) for row in range(len(source))))
        for name, source in sources.items()
    }
    origin = f"column {columns[1]!r} of {path.name}" if columns else path.name
    description = found.description.replace("class folders", "folders")
    return Found(f"{description}, labels from {origin}", splits, found.remarks)


def _orient(rows: list[Row], matcher: NameMatcher) -> list[Row]:
    """For two columns with no known headers: puts the images first, and drops any header."""
    swapped = [Row(row.line, row.label, row.image) for row in rows]
    rows = max(rows, swapped, key=lambda reading: sum(bool(matcher.match(row.image)) for row in reading))
    first, rest = rows[0], rows[1:]
    # A first row whose image is merely missing has a number or a suffix in its name, or a label seen again.
    looks_like_data = re.search(r"[\d./\\]", first.image) or any(row.label == first.label for row in rest)
    return rows if matcher.match(first.image) or looks_like_data else rest


def _label_problem(row: Row, spellings: dict[str, Row]) -> str | None:
    """Catches what would become a class of its own by accident."""
    if _PLACEHOLDER.fullmatch(row.label):
        return f"{row.label!r} usually means no label: empty the cell, or give the class another name"
    # `a` and `A` are two classes in a set of letters; `cat` and `Cat.`, or `1` and `1.0`, are one.
    key = " ".join(unicodedata.normalize("NFKC", row.label).rstrip(".").split())
    key = key.casefold() if len(key) > 1 else key
    earlier = spellings.setdefault(re.sub(r"^(\d+)[.,]0+$", r"\1", key), row)
    if earlier.label != row.label:
        return f"{row.label!r} is spelt {earlier.label!r} on line {earlier.line}"
    return None
