"""Splits and classes, read from the names of folders as a person would read them."""

import unicodedata
from collections.abc import Collection
from pathlib import Path

from ..._support.errors import InputError
from ...images.originals import Files
from ..listing import IMAGE_WORDS, SPLITS, Catalog, Listing, split_named

Folder = tuple[str, ...]
_UNLABELLED_FOLDERS = ("unlabeled", "unlabelled")


def read_folders(root: Path, images: dict[Folder, list[str]]) -> Catalog:
    """`images` has the file names in each folder under `root`."""
    wrapper = _wrapper(images)
    inner = {folder: folder[len(wrapper) :] for folder in images if folder[: len(wrapper)] == wrapper}
    level = _split_level(inner.values())
    if level is None:
        _refuse_a_split_among_classes(root, {parts[0] for parts in inner.values() if parts})
    members: dict[str, dict[Folder, Folder]] = {}  # Split to folder to what is left of it to name a class.
    for folder, parts in inner.items():
        if level is None or (parts and parts[0].lower() in _UNLABELLED_FOLDERS):
            members.setdefault("train", {})[folder] = parts
        elif len(parts) > level and (split := split_named(parts[level])):
            members.setdefault(split, {})[folder] = parts[:level] or parts[1:]
    if level == 0:
        members = _without_middles(members)

    classes = {folder: _class_name(parts) for group in members.values() for folder, parts in group.items()}
    labelled = len(set(classes.values()) - {None}) > 1  # One folder name tells no images apart.
    splits = {}
    for split, group in members.items():
        paths = ["/".join((*folder, name)) for folder in group for name in images[folder]]
        labels = (classes[folder] if labelled else None for folder in group for _ in images[folder])
        splits[split] = Listing.of(Files(root, paths, split), labels)

    description = "class folders" if labelled else "images"
    if level is not None:
        names = {parts[level] for parts in inner.values() if len(parts) > level}
        ordered = [f"{name}/" for split in SPLITS for name in sorted(names) if split_named(name) == split]
        description += f" {'each with' if level else 'under'} {' and '.join(ordered)}"
    elif not labelled:
        description = "nested folders" if any(inner.values()) else "a flat folder"
    if wrapper:
        description += f" in {'/'.join(wrapper)}/"
    outside = [
        "/".join((*folder, name)) for folder in images if folder not in classes for name in images[folder]
    ]
    return Catalog(description, splits, left_out(outside, "outside the splits"))


def left_out(paths: list[str], why: str) -> list[str]:
    return [f"left out {len(paths):,} {why}, such as {paths[0]!r}"] if paths else []


def _refuse_a_split_among_classes(root: Path, tops: Collection[str]) -> None:
    # A lone `train` can be a vehicle, and `valid` the opposite of `invalid`.
    for top in sorted(tops):
        if split_named(top) in ("test", "val") and top.lower() != "valid":
            raise InputError(
                f"{root}: {top!r} could be a class or a split. If it is a split, move the class folders into "
                "train/; if it is a class, rename it"
            )


def _wrapper(folders: Collection[Folder]) -> Folder:
    """The levels that only wrap the data, as the top folder of an archive does."""
    level = _split_level(folders)
    parents_of_splits = {folder[0] for folder in folders if len(folder) > 1 and split_named(folder[1])}
    if level == 0 or (level == 1 and len(parents_of_splits) > 1):
        return ()
    below: dict[str, list[Folder]] = {}
    for folder in filter(None, folders):
        below.setdefault(folder[0], []).append(folder[1:])
    # Pictures beside the folder that holds `train` and `test` must not turn both into one class.
    alone = len(below) == 1 and () not in folders
    tops = [top for top, inside in below.items() if alone or _holds_splits(inside)]
    if len(tops) != 1 or split_named(tops[0]):
        return ()
    return (tops[0], *_wrapper(below[tops[0]]))


def _holds_splits(folders: Collection[Folder]) -> bool:
    return len({split_named(part) for folder in folders for part in folder} - {None}) > 1


def _split_level(folders: Collection[Folder]) -> int | None:
    """0 for `train/cat`, 1 for `cat/train`, None where there are no splits."""
    tops = {folder[0] for folder in folders if folder and folder[0].lower() not in _UNLABELLED_FOLDERS}
    named = {top for top in tops if split_named(top)}
    nested = {folder[0] for folder in folders if len(folder) > 1}
    second = [split_named(folder[1]) for folder in folders if len(folder) > 1]
    if len({split_named(top) for top in named}) > 1:
        return 0
    if len(set(second) - {None}) > 1 and (all(second) or not named):
        return 1
    # One `train` beside `bus` and `car` is a vehicle, unless it alone holds folders.
    return 0 if named and named in (tops, nested) else None


def _without_middles(members: dict[str, dict[Folder, Folder]]) -> dict[str, dict[Folder, Folder]]:
    """Drops the middle of `test/images/cat` and `test/test/cat`, unless it is a class among others."""
    tops = {
        split: {parts[0] for parts in group.values() if parts and _class_name(parts)}
        for split, group in members.items()
    }
    classes = {top for names in tops.values() if len(names) > 1 for top in names}
    middles = {
        (split, top)
        for split, names in tops.items()
        for top in names - classes
        if top.lower() in IMAGE_WORDS or split_named(top) == split
    }
    return {
        split: {
            folder: parts[1:] if (split, *parts[:1]) in middles else parts for folder, parts in group.items()
        }
        for split, group in members.items()
    }


def _class_name(parts: Folder) -> str | None:
    if not parts or parts[0].lower() in _UNLABELLED_FOLDERS:
        return None
    readable = parts[0].encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)
