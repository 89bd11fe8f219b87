"""Labels, groups and splits, however they were given, put on the images in place of any that they had."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._support import messages
from ..._support.errors import InputError, reading
from ..class_names import Vouched, spelling_key
from ..listing import Catalog, Listing
from . import sides
from .headers import plain
from .names import NameMatcher, Position, unguarded
from .parse import OFF, Columns, LabelRow, LabelTable, columns_present, read_table
from .rows import Chosen, Found, as_meant, check_spelling, rows_by_image
from .text import Source, frame_text, read_file
from .values import class_name, classes_by_split

_TABLE_FILE = re.compile(r"(?!readme|licen|\.|~\$).*\.([ct]sv|txt|xls[xmb]?|ods)", re.IGNORECASE)


@dataclass(frozen=True)
class Labelling:
    """How to put labels on the images of `catalog`, whose names start at `root`."""

    catalog: Catalog
    root: Path
    columns: Columns
    usual: Columns  # A run's own, which apply to a table that has them.
    vouched: Vouched
    trusting: bool  # Whether to read tables as release 0.1 did, which its runs depend on.

    def apply(self, labels: Any) -> Catalog:
        if isinstance(labels, str | os.PathLike):
            path = Path(os.path.expanduser(labels))
            if path.is_dir():
                title = f"the tables in {path.name}/"
                return self._apply(self._read_folder(path), path, f"the label tables in {path}", title)
            tables = {"": self._read(read_file(path), self.columns)}
            return self._apply(tables, path.parent, f"the label table {path}", path.name)
        if (text := frame_text(labels)) is not None:
            tables = {"": self._read(Source(text, title := "the DataFrame"), self.columns)}
            return self._apply(tables, None, title, title)
        refuse_columns(self.columns)
        if isinstance(labels, Mapping) or (hasattr(labels, "items") and labels.index.dtype.kind not in "iu"):
            rows = [
                LabelRow(f"item {number}", str(key), class_name(label, f"the label of {key}") or "")
                for number, (key, label) in enumerate(labels.items())
            ]
            tables = {"": (Source("", ""), [LabelTable(rows, {"label": [1]}, [])])}
            return self._apply(tables, None, "the mapping of labels", "a mapping")
        return without_blanks(relabelled(self.catalog, classes_by_split(self.catalog, labels)), self.vouched)

    def _read(
        self, source: Source, columns: Columns, labelled_elsewhere: bool = False
    ) -> tuple[Source, list[LabelTable]]:
        columns = columns.over(columns_present(source.text, self.usual))
        if self.trusting:
            columns = columns.over(Columns(group=OFF, split=OFF))
        needs_labels = not (labelled_elsewhere or self.catalog.classes)
        return source, read_table(source.text, source.origin, columns, needs_labels)

    def _read_folder(self, folder: Path) -> dict[str, tuple[Source, list[LabelTable]]]:
        """Tables from several tools may lie side by side, so a column need only be in one of them."""
        with reading(folder, "a folder of label tables"):
            paths = sorted(path for path in folder.iterdir() if _TABLE_FILE.fullmatch(path.name))
        if not paths:
            raise InputError(f"{folder} holds no label table: no .csv, .tsv, .txt or .xlsx file")
        sources = {path: read_file(path) for path in paths}
        present = {path: columns_present(each.text, self.columns) for path, each in sources.items()}
        for role, name in self.columns.named().items():
            if not any(getattr(each, role) for each in present.values()):
                raise InputError(
                    f"{messages.option(f'{role}_column', name)}: no table in {folder} has such a column"
                )
        labels = Columns(label=self.columns.label or "label,class,category,target")
        labelled = any(columns_present(each.text, labels).label for each in sources.values())
        return {f"{path.name}, ": self._read(each, present[path], labelled) for path, each in sources.items()}

    def _apply(
        self,
        readings: dict[str, tuple[Source, list[LabelTable]]],
        folder: Path | None,
        origin: str,
        title: str,
    ) -> Catalog:
        """`readings` has the ways to read each table, by what comes before a line's number in a message."""
        written = (row.image for _, ways in readings.values() for table in ways for row in table.rows)
        matcher, tables, found = NameMatcher(self.catalog, self.root, written), [], Found()
        start = os.path.abspath(folder or "")
        for prefix, (source, ways) in readings.items():
            tables.append(table := _best_reading(ways, lambda name: matcher.match(name, start)))
            rows = [row._replace(where=prefix + row.where) for row in table.rows if row.image or row.label]
            from_root = self.trusting or not folder or "predicted" in table.header
            images = matcher.match_all([row.image for row in rows], start, from_root)
            if not self.trusting:
                rows = [row._replace(group=unguarded(row.group)) for row in rows]
                unknown = [row.image for row, each in zip(rows, images, strict=True) if not each]
                source.check_code_page([*unknown, *(name for row in rows for name in (row.label, row.group))])
                self._refuse_guesses(table, source.origin)
            found += zip(rows, images, strict=True)
        chosen = rows_by_image(as_meant(found, self.vouched), self.vouched, matcher, self.root, origin)
        values = {
            role: {at: getattr(row, role) for image, row in rows.items() for at in matcher.positions[image]}
            for role, rows in chosen.items()
        }
        catalog = self.catalog
        if any(table.places.get("label") for table in tables):
            source_name = f"{tables[0].labels_from if len(tables) == 1 else ''}{title}"
            catalog = self._with_labels(values["label"], chosen, origin, source_name)
        return _with_sides(catalog, tables, values, origin)

    def _refuse_guesses(self, table: LabelTable, origin: str) -> None:
        header = table.header_of("label")
        if plain(header) and plain(header) == plain(self.columns.over(self.usual).label or ""):
            return
        if table.is_prediction or header == "predicted" or (not header and "predicted" in table.header):
            raise InputError(
                f"{origin} holds a model's guesses, which are not labels. Fill in the column 'label' "
                "of a table from suggest. If you have checked every guess, pass "
                + messages.option("label_column", header or "predicted")
            )

    def _with_labels(
        self, labels: Mapping[Position, str], chosen: Chosen, origin: str, title: str
    ) -> Catalog:
        """A table adds to class folders if it labels new images or only corrects. Others replace them."""
        if not labels:
            raise InputError(f"{origin} labels no image")
        catalog, key = self.catalog, str if self.trusting else spelling_key
        by_folder = {name: each.annotations.names() for name, each in catalog.splits.items()}
        new = [by_folder[split][row] is None for split, row in labels]
        shares_names = not set(map(key, set(labels.values()))).isdisjoint(map(key, catalog.classes))
        agreeing = (key(by_folder[split][row] or "") == key(name) for (split, row), name in labels.items())
        adds = bool(catalog.classes) and (all(new) or (shares_names and (any(new) or not any(agreeing))))
        dropped = sum(name is not None for names in by_folder.values() for name in names) - new.count(False)
        if dropped and shares_names and not adds:
            messages.note(
                f"the table replaces the class folders, so {dropped:,} of their images have no label"
            )
        classes = {
            split: [labels.get((split, row), name if adds else None) for row, name in enumerate(names)]
            for split, names in by_folder.items()
        }
        kept = set(catalog.classes).intersection(name for names in classes.values() for name in names)
        check_spelling(chosen["label"].values(), sorted(kept) if adds else (), self.vouched, origin)
        return relabelled(catalog, classes, f", labels from {'their names and ' if adds else ''}{title}")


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


def without_blanks(catalog: Catalog, vouched: Vouched) -> Catalog:
    """With no label for the images of a class such as `no_label`."""
    if not (blanks := vouched.blanks(catalog.counts(*catalog.splits.values()))):
        return catalog
    splits = {
        split: Listing.of(
            each.originals, (None if name in blanks else name for name in each.annotations.names())
        )
        for split, each in catalog.splits.items()
    }
    return Catalog(catalog.description, splits, catalog.remarks)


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
    return table._replace(header=[]) if match(first.image) or looks_like_data else table._replace(rows=rest)


def _with_sides(
    catalog: Catalog, tables: list[LabelTable], values: dict[str, dict[Position, str]], origin: str
) -> Catalog:
    """With the tables' groups and splits, and a record of the columns that were used."""
    used = {"label": next(filter(None, (table.header_of("label") for table in tables)), "")}
    for role, use, put in (
        ("group", "keeps each group on one side of every split", sides.with_groups),
        ("split", "splits the images", sides.with_splits),
    ):
        if not (having := [table for table in tables if role in table.places]):
            continue
        if not values[role]:
            raise InputError(f"the {role} column of {origin} is empty")
        name = having[0].header_of(role) or role
        if all(role in table.recognised for table in having):
            column, flag = f"the column {name!r} of {origin}", f"{role}_column"
            if role == "group" and not sides.divides_a_class(catalog, values[role]):
                messages.warn(
                    f"{column} is not used, since no class has two groups, so a score cannot tell a class "
                    f"from its group. To use it all the same, pass {messages.option(flag, name)}"
                )
                tables = [table._replace(places=table.places | {role: []}) for table in tables]
                continue
            messages.note(f"{column} {use}; {messages.option(flag, OFF)} turns that off")
        catalog, used[role] = put(catalog, values[role]), name
    sides.check_groups(catalog)
    catalog.headers = used
    catalog.places = {place for table in tables for places in table.places.values() for place in places}
    return catalog
