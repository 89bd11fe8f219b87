"""Labels that were given as Python values, as the names of classes."""

import numbers
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from ..._support import messages
from ..._support.errors import InputError
from ...images.originals import Files
from ..annotations import UNLABELLED
from ..listing import Catalog


def classes_by_split(catalog: Catalog, labels: Any) -> dict[str, list[str | None]]:
    """From one sequence for all the images."""
    count = sum(map(len, catalog.splits.values()))
    in_order = iter(classes_in_order(labels, count, "the sequence of labels"))
    classes = {name: [next(in_order) for _ in each.rows] for name, each in catalog.splits.items()}
    for split, listing in catalog.splits.items():
        if isinstance(listing.originals, Files) and not listing.originals.is_listed:
            _say_if_order_matters(list(listing.names), classes[split])
    return classes


def _say_if_order_matters(names: list[str], classes: list[str | None]) -> None:
    """A list may follow `sorted` or a file manager, and nothing tells which."""

    def as_people_sort(row: int) -> list[str | int]:
        parts = re.split(r"(\d+)", names[row].casefold())
        return [int(part) if place % 2 else part for place, part in enumerate(parts)]

    for row, other in enumerate(sorted(range(len(names)), key=as_people_sort)):
        if classes[row] != classes[other]:
            return messages.warn(
                f"the labels go to the files in their order by name, which is not their numeric order: "
                f"{names[other]!r} is image {other + 1:,} and not {row + 1:,}, so it is labelled "
                f"{classes[other]!r} and not {classes[row]!r}. To be sure, give the images as a list of "
                "paths, or the labels as a mapping from path to class"
            )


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
    return [class_name(label, name) for label in array.ravel()]


def class_name(label: Any, owner: str) -> str | None:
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
    raise InputError(
        f"{owner} holds {label!r}; a label is a class and not a measurement: "
        "text or a whole number, with -1 for none"
    )
