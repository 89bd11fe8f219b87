"""Which labels name a class, and which name the same one."""

import re
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from .._support import messages
from .listing import Catalog

_NO_LABEL = re.compile(r"-1([.,]0+)?|\?+|un.?labell?ed|(no|not).?label(l?ed|s)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"\+?(-?)0*(\d+)(?:[.,](\d*?)0*)?")


@dataclass(frozen=True)
class Vouched:
    """The labels that are classes whatever they look like: a run's own, or all on the caller's word."""

    classes: tuple[str, ...] = ()
    everything: bool = False

    def __contains__(self, label: str) -> bool:
        return self.everything or label in self.classes

    def blanks(self, counts: dict[str, int]) -> set[str]:
        """Which of the labels stand for none, which it says."""
        found = {label for label in counts if is_no_label(label) and label not in self}
        if {spelling_key(label) for label in counts.keys() - found} == {"1"}:
            found = {label for label in found if spelling_key(label) != "-1"}  # Two classes, -1 and 1.
        if found:
            listed = " and ".join(f"{label!r} ({counts[label]:,})" for label in sorted(found))
            messages.warn(f"images marked {listed} are taken as unlabelled. {way_through('that is a class')}")
        return found

    def twins(self, labels: Collection[str]) -> tuple[str, str] | None:
        """Two of the labels that seem to be one class, in their order."""
        seen: dict[str, str] = {}
        for label in labels:
            first = seen.setdefault(spelling_key(label), label)
            if first != label and not (first in self and label in self):
                return first, label
        return None


def is_no_label(label: str) -> bool:
    return bool(_NO_LABEL.fullmatch(label))


def spelling_key(label: str) -> str:
    """What is left once people and tools have had their way with case, spacing, quotes and numbers."""
    with suppress(UnicodeError):  # Excel opens UTF-8 as Windows-1252, and saves what it showed.
        label = label.encode("cp1252").decode()
    key = re.sub(r"[\u00ad\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", label))
    key = key.replace("\u2019", "'").replace("\u2013", "-").strip().rstrip(".")
    key = re.sub(r"""^\[?(['"])(.+)\1\]?$""", r"\2", key)
    if number := _PLAIN_NUMBER.fullmatch(key):
        return f"{number[1]}{number[2]}.{number[3] or ''}".rstrip(".")
    key = re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", key)
    return key.casefold() if len(key) > 1 else key or label  # In a set of letters, `a` is not `A`.


def respelt(catalog: Catalog, classes: tuple[str, ...]) -> Catalog:
    """With a run's spelling of its `classes`, such as 1 where another tool wrote 1.0."""
    absent = {spelling_key(name): name for name in classes if name not in catalog.classes}
    names = tuple(
        name if name in classes else absent.get(spelling_key(name), name) for name in catalog.classes
    )
    if not (changes := [pair for pair in zip(catalog.classes, names, strict=True) if pair[0] != pair[1]]):
        return catalog
    splits = {split: listing.with_annotations(classes=names) for split, listing in catalog.splits.items()}
    remark = f"classes are spelt as in the run, such as {changes[0][1]!r} for {changes[0][0]!r}"
    return Catalog(catalog.description, splits, (*catalog.remarks, remark))


def way_through(unless: str) -> str:
    return f"If {unless}, train with {messages.option('as_given', True)}"
