"""What training says of the labels that it found, with a word on any that may not be what they seem."""

import re
from collections import Counter

from .._support import messages
from .annotations import Annotations
from .listing import Catalog
from .splits import Split

_NO_LABEL = re.compile(r"none|unknown|todo|tbd|[_-]+", re.IGNORECASE)
# Numbered things that images are filed under, dates, a camera's folders, and masks.
_NOT_A_CLASS = re.compile(
    r"(patient|subject|sub|participant|case|slide|well|plate|scan|study|video|batch|session|day|part|fold|p)"
    r"[ _-]?\d+|(19|20)\d\d[-_.]\d\d([-_.]\d\d.*)?|\d{3}[a-z_]{5}|images|masks|annotations",
    re.IGNORECASE,
)


def say_classes(catalog: Catalog) -> None:
    """Counts are of the training images."""
    if not (classes := catalog.counts(catalog.train)):
        return
    messages.note("classes: " + ", ".join(f"{name} ({count:,})" for name, count in classes.items()))

    from_folders = "class folders" in catalog.description
    for name in filter(_NO_LABEL.fullmatch, classes):
        remedy = "rename its folder to unlabeled" if from_folders else "leave those labels empty"
        messages.warn(f"{name!r} is being used as a class. If it means no label, {remedy}")
    odd = list(filter(_NOT_A_CLASS.fullmatch, classes))
    if from_folders and 2 * len(odd) >= len(classes):
        messages.warn(
            f"folders such as {odd[0]!r} are being used as classes. "
            f"If they are not, pass {messages.option('no_labels', True)}"
        )
    known = set(classes)
    if joined := [name for name in classes if _is_several(name, known)]:
        messages.warn(
            f"{joined[0]!r} looks like several labels, and is being used as one class. "
            f"Keep one in each cell, or choose another column with {messages.option('label_column', ...)}"
        )


def _is_several(name: str, classes: set[str]) -> bool:
    parts = re.findall(r"[^,;|]+" if re.search("[,;|]", name) else r"\S+", name)
    known = [part.strip(" []'\"") in classes for part in parts]
    return len(parts) > 1 and (all(known) or bool(re.search(r"[;|]|^[\[{]", name)))


def say_split(annotations: Annotations, split: Split) -> None:
    messages.note(
        f"labels: {len(split.labeled):,} trained on, {len(split.monitor):,} to monitor progress, "
        f"{len(split.held_out):,} held out for evaluation"
    )
    known = annotations.subset(annotations.rows)
    if known.groups is not None and (loose := int((known.groups < 0).sum())):
        messages.warn(
            f"{loose:,} labelled images have no group, so each is split on its own and may share a group "
            "with the other side; fill in the group column"
        )
    counts = Counter(known.labels.tolist())
    for count, meaning in (
        (1, "one label, so it is learned poorly and no score covers it"),
        (0, "no training label, so it is never learned"),
    ):
        if names := [name for label, name in enumerate(known.classes) if counts[label] == count]:
            messages.warn(f"{'each of ' if len(names) > 1 else ''}{', '.join(names[:20])} has {meaning}")
