"""Labels, groups and splits, however they were given, put on the images in place of any that they had."""

import csv
import io
import numbers
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..._support import messages
from ..._support.errors import InputError, reading
from ...images.originals import Files
from ..annotations import UNLABELLED
from ..listing import SPLITS, Catalog, Listing, split_named
from .names import NameMatcher, Position
from .parse import Columns, LabelRow, LabelTable, columns_present, read_table, read_text

_PLACEHOLDER = re.compile(r"NA|NULL|null|\\N|<NA>|(?i:#?n/a|nan)|#[A-Z/0]+[!?]")
_TABLE_FILE = re.compile(r"(?!readme|licen|\.|~\$).*\.([ct]sv|txt|xlsx?|ods)", re.IGNORECASE)
_VERBS = {"label": "is labelled", "group": "is in the group", "split": "is in the split"}
_LISTED = 20


def apply_labels(catalog: Catalog, root: Path, labels: Any, columns: Columns, usual: Columns) -> Catalog:
    """`root` is where the images' names start. `usual` columns apply to a table that has them."""
    if isinstance(labels, str | os.PathLike):
        path = Path(os.path.expanduser(labels))
        if path.is_dir():
            readings = _read_folder(path, columns, usual)
            return _apply_tables(
                catalog, root, readings, path, f"the label tables in {path}", f"the tables in {path.name}/"
            )
        readings = {"": _read(read_text(path), str(path), columns, usual)}
        return _apply_tables(catalog, root, readings, path.parent, f"the label table {path}", path.name)
    if (text := table_text(labels)) is not None:
        readings = {"": _read(text, "the DataFrame", columns, usual)}
        return _apply_tables(catalog, root, readings, Path(), "the DataFrame", "the DataFrame")
    refuse_columns(columns)
    if isinstance(labels, Mapping) or (hasattr(labels, "items") and labels.index.dtype.kind not in "iu"):
        rows = [
            LabelRow(f"item {number}", str(key), _class_name(label, f"the label of {key}") or "")
            for number, (key, label) in enumerate(labels.items())
        ]
        return _apply_tables(
            catalog, root, {"": [LabelTable(rows, "")]}, Path(), "the mapping of labels", "a mapping"
        )
    in_order = iter(
        classes_in_order(labels, sum(map(len, catalog.splits.values())), "the sequence of labels")
    )
    return relabelled(
        catalog, {name: [next(in_order) for _ in each.rows] for name, each in catalog.splits.items()}
    )


def table_text(labels: Any) -> str | None:
    """A DataFrame as CSV, which a run can store, and give back in a `StringIO`. None for other labels."""
    if hasattr(labels, "columns"):
        rows = [labels.columns, *(map(_cell, row) for row in labels.to_numpy(object))]
        csv.writer(labels := io.StringIO()).writerows(rows)
    return labels.getvalue() if isinstance(labels, io.StringIO) else None


def refuse_columns(columns: Columns) -> None:
    for role in columns.named():
        raise InputError(
            f"{messages.option(f'{role}_column')} needs a table: "
            f"give one with {messages.option('labels', ...)}"
        )


def relabelled(catalog: Catalog, classes: Mapping[str, list[str | None]], origin: str = "") -> Catalog:
    """A split that `classes` lacks has no labels."""
    splits = {
        name: Listing.of(listing.originals, classes.get(name)) for name, listing in catalog.splits.items()
    }
    return Catalog(catalog.description.replace("class folders", "folders") + origin, splits, catalog.remarks)


def classes_in_order(labels: Any, count: int, name: str) -> list[str | None]:
    if isinstance(labels, set | frozenset | bytes) or not isinstance(labels, Iterable):
        raise InputError(
            f"the labels must be a table's path, a sequence or a mapping, not {type(labels).__name__}"
        )
    array = np.array(labels.tolist() if hasattr(labels, "tolist") else list(labels), object)
    if array.shape not in ((count,), (count, 1)):
        raise InputError(
            f"{name} has the shape {array.shape}; expected one label for each of {count:,} images"
        )
    return [_class_name(label, name) for label in array.ravel()]


def _class_name(label: Any, owner: str) -> str | None:
    if isinstance(label, np.generic | np.ndarray | torch.Tensor) and label.ndim == 0:
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, str):
        return unicodedata.normalize("NFC", label).strip() or None
    if label is None or type(label).__name__ == "NAType":
        return None
    if isinstance(label, numbers.Real):
        if label != label or label == UNLABELLED:
            return None
        if label % 1 == 0:
            return str(int(label))  # type: ignore[call-overload]
    raise InputError(f"{owner} holds {label!r}; a label is text or a whole number, with -1 for none")


def _cell(value: Any) -> str:
    """A DataFrame's other columns may hold anything."""
    try:
        return _class_name(value, "") or ""
    except InputError:
        return str(value)


def _read(text: str, origin: str, columns: Columns, usual: Columns) -> list[LabelTable]:
    return read_table(
        text, origin, replace(columns_present(text, usual) if usual.named() else usual, **columns.named())
    )


def _read_folder(folder: Path, columns: Columns, usual: Columns) -> dict[str, list[LabelTable]]:
    """Tables from several tools may lie side by side, so a column need only be in one of them."""
    with reading(folder, "a folder of label tables"):
        paths = sorted(path for path in folder.iterdir() if _TABLE_FILE.fullmatch(path.name))
    if not paths:
        raise InputError(f"{folder} holds no label table: no .csv, .tsv or .txt file")
    texts = {path: read_text(path) for path in paths}
    present = {path: columns_present(text, columns) for path, text in texts.items()}
    for role, name in columns.named().items():
        if not any(getattr(each, role) for each in present.values()):
            raise InputError(
                f"{messages.option(f'{role}_column', name)}: no table in {folder} has such a column"
            )
    return {f"{path.name}, ": _read(text, str(path), present[path], usual) for path, text in texts.items()}


def _apply_tables(
    catalog: Catalog, root: Path, readings: dict[str, list[LabelTable]], folder: Path, origin: str, title: str
) -> Catalog:
    """`readings` has the ways to read each table, by what comes before a line's number in a message."""
    matcher = NameMatcher(
        catalog, root, (row.image for each in readings.values() for table in each for row in table.rows)
    )
    match = partial(matcher.match, table_folder=os.path.abspath(folder))
    tables = {prefix: _best_reading(each, match) for prefix, each in readings.items()}
    rows = [row._replace(where=prefix + row.where) for prefix, table in tables.items() for row in table.rows]
    chosen = _rows_by_image(rows, match, matcher.root, root, origin)

    def by_position(role: str) -> dict[Position, str]:
        return {
            at: getattr(row, role) for image, row in chosen[role].items() for at in matcher.positions[image]
        }

    if sources := [table.labels_from for table in tables.values() if table.labels_from is not None]:
        if not (labels := by_position("label")):
            raise InputError(f"{origin} labels no image")
        catalog = _with_labels(catalog, labels, f"{sources[0] if len(tables) == 1 else ''}{title}")
    for role in ("group", "split"):
        if not chosen[role] and any(role in table.roles for table in tables.values()):
            raise InputError(f"the {role} column of {origin} is empty")
    if chosen["group"]:
        catalog = _with_groups(catalog, by_position("group"))
    if chosen["split"]:
        catalog = _with_splits(catalog, by_position("split"))
    _check_groups(catalog)
    return catalog


def _with_labels(catalog: Catalog, labels: Mapping[Position, str], source: str) -> Catalog:
    """A table that labels images which class folders leave unlabelled adds to those. Any other replaces."""
    by_folder = {name: each.annotations.names() for name, each in catalog.splits.items()}
    new = [by_folder[split][row] is None for split, row in labels]
    shares_names = not set(labels.values()).isdisjoint(catalog.classes)
    adds = bool(catalog.classes) and (all(new) or (any(new) and shares_names))
    classes = {
        split: [labels.get((split, row), name if adds else None) for row, name in enumerate(names)]
        for split, names in by_folder.items()
    }
    return relabelled(catalog, classes, f", labels from {'their names and ' if adds else ''}{source}")


def _best_reading(readings: list[LabelTable], match: Callable[[str], list[str]]) -> LabelTable:
    """The one that names the most images, less any header that was not known as one."""
    if readings[0].headed:
        return readings[0]
    table = max(readings, key=lambda reading: sum(bool(match(row.image)) for row in reading.rows))
    first, rest = table.rows[0], table.rows[1:]
    # A first row whose image is merely missing has a number or a suffix in its name, or a label seen again.
    looks_like_data = re.search(r"[\d./\\]", first.image) or any(
        row.label == first.label != "" for row in rest
    )
    return table if match(first.image) or looks_like_data else table._replace(rows=rest)


def _rows_by_image(
    rows: list[LabelRow], match: Callable[[str], list[str]], absolute_root: str, root: Path, origin: str
) -> dict[str, dict[str, LabelRow]]:
    """For label, group and split, the row that gives each image's. An empty cell contradicts nothing."""
    chosen: dict[str, dict[str, LabelRow]] = {role: {} for role in _VERBS}
    spellings: dict[str, LabelRow] = {}
    problems = []
    for row in rows:
        if not (row.image or row.label):
            continue
        images = match(row.image)
        problem = _label_problem(row, spellings)
        if row.split and not split_named(row.split):
            problem = f"the split {row.split!r} is none of train, val and test"
        elif not images:
            problem = f"no image {row.image!r} in {root}" if row.image else f"{row.label!r} names no image"
        elif len(images) > 1:
            names = " or ".join(image.removeprefix(absolute_root + "/") for image in images[:3])
            problem = f"{row.image!r} could be {names}: give more of its path"
        else:
            row = row._replace(split=split_named(row.split) or "") if row.split else row
            for role, verb in _VERBS.items():
                if not (value := getattr(row, role)):
                    continue
                earlier = chosen[role].setdefault(images[0], row)
                if (other := getattr(earlier, role)) != value:
                    problem = f"{row.image!r} {verb} {value!r}, but {other!r} on {earlier.where}"
        if problem:
            problems.append(f"  {row.where}: {problem}")
    if len(problems) > _LISTED:
        problems[_LISTED:] = [f"  and {len(problems) - _LISTED:,} more"]
    if problems and not any(chosen.values()):
        flags = f"{messages.option('path_column', ...)} and {messages.option('label_column', ...)}"
        problems.append(f"If the wrong columns were read, name them with {flags}")
    if problems:
        raise InputError("\n".join([f"cannot use {origin}:", *problems]))
    return chosen


def _label_problem(row: LabelRow, spellings: dict[str, LabelRow]) -> str | None:
    """Catches what would become a class of its own by accident."""
    if _PLACEHOLDER.fullmatch(row.label):
        return f"{row.label!r} usually means no label: empty the cell, or give the class another name"
    # `a` and `A` are two classes in a set of letters; `cat` and `Cat.`, or `1` and `1.0`, are one.
    key = " ".join(unicodedata.normalize("NFKC", row.label).rstrip(".").split())
    key = key.casefold() if len(key) > 1 else key
    earlier = spellings.setdefault(re.sub(r"^(\d+)[.,]0+$", r"\1", key), row)
    if earlier.label != row.label:
        return f"{row.label!r} is spelt {earlier.label!r} on {earlier.where}"
    return None


def _with_groups(catalog: Catalog, groups: Mapping[Position, str]) -> Catalog:
    names = tuple(sorted(set(groups.values())))
    numbers = {name: number for number, name in enumerate(names)}
    splits = {}
    for split, listing in catalog.splits.items():
        codes = [numbers.get(groups.get((split, row), ""), -1) for row in range(len(listing))]
        splits[split] = listing.with_annotations(
            groups=torch.tensor(codes, dtype=torch.int64), group_names=names
        )
    return Catalog(f"{catalog.description}, {len(names):,} groups", splits, catalog.remarks)


def _with_splits(catalog: Catalog, marks: Mapping[Position, str]) -> Catalog:
    """An image with no mark stays where it is."""
    parts: dict[str, list[Listing]] = {}
    for split, listing in catalog.splits.items():
        wanted = np.array([marks.get((split, row), split) for row in range(len(listing))])
        for name in SPLITS:
            if (wanted == name).any():
                parts.setdefault(name, []).append(listing.subset(wanted == name))
    splits = {name: _joined(listings, name) for name, listings in parts.items()}
    return Catalog(f"{catalog.description}, split as the table says", splits, catalog.remarks)


def _check_groups(catalog: Catalog) -> None:
    seen: dict[str, str] = {}
    for split, listing in catalog.splits.items():
        for group in sorted(listing.annotations.present_groups()):
            if seen.setdefault(group, split) != split:
                raise InputError(
                    f"the group {group!r} has images in both {seen[group]} and {split}: "
                    f"move them to one side, or leave out {messages.option('group_column')}"
                )


def _joined(parts: list[Listing], split: str) -> Listing:
    first = parts[0]
    if len(parts) == 1:
        return first
    if not isinstance(first.originals, Files):
        raise InputError(f"{messages.option('split_column')} cannot join rows of several arrays into {split}")
    paths = [
        part.originals.relative(row)
        for part in parts
        if isinstance(part.originals, Files)
        for row in part.rows
    ]
    tensors = [part.annotations.tensors() for part in parts]
    joined = {name: torch.cat([each[name] for each in tensors]) for name in tensors[0]}
    files = Files(first.originals.root, paths, f"marked {split}")
    return Listing(files, np.arange(len(paths)), first.annotations).with_annotations(**joined)
