"""Splits and classes, read from the names of folders as a person would read them."""

import unicodedata
from collections.abc import Collection, Iterable
from pathlib import Path

from aet_ext.data.listing import Found, Split
from aet_ext.data.sources import FileSource
from aet_ext.data.split_names import IMAGE_WORDS, split_named
from aet_ext.data.walk import Tree

Folder = tuple[str, ...]
_UNLABELLED_FOLDERS = ("unlabeled", "unlabelled")


def read_folders(root: Path, tree: Tree) -> Found:
    depth = _wrapper_depth(tree.images)
    inner = {folder: folder[depth:] for folder in tree.images}
    level = _split_level(inner.values())
    members: dict[str, dict[Folder, Folder]] = {}  # Split to folder to what is left of it to name a class.
    left_out = []
    for folder, parts in inner.items():
        if level is None or (parts and parts[0].lower() in _UNLABELLED_FOLDERS):
            members.setdefault("train", {})[folder] = parts
        elif len(parts) > level and (split := split_named(parts[level])):
            members.setdefault(split, {})[folder] = parts[:level] or _below_split(parts[1:], split, inner)
        else:
            left_out.append(folder)

    classes = {folder: _class_name(parts) for group in members.values() for folder, parts in group.items()}
    labelled = len(set(classes.values()) - {None}) > 1  # One folder name tells no images apart.
    splits = {}
    for split, group in members.items():
        paths = ["/".join((*folder, name)) for folder in group for name in tree.images[folder]]
        labels = (classes[folder] if labelled else None for folder in group for _ in tree.images[folder])
        splits[split] = Split.named(FileSource(root, paths, split), labels)

    description = "class folders" if labelled else "images"
    if level is not None:
        names = {parts[level] for parts in inner.values() if len(parts) > level and split_named(parts[level])}
        description += f" {'each with' if level else 'under'} {' and '.join(f'{n}/' for n in sorted(names))}"
    elif not labelled:
        description = "nested folders" if any(inner.values()) else "a flat folder"
    if depth:
        description += f" in {'/'.join(next(iter(tree.images))[:depth])}/"
    return Found(description, splits, _remarks(tree, left_out))


def _wrapper_depth(folders: Collection[Folder]) -> int:
    """How many levels only wrap the data, as the top folder of an archive does."""
    # A picture or two beside the wrapper must not turn `train` and `test` below it into one class.
    depth = 0
    while True:
        names = {folder[depth] if len(folder) > depth else None for folder in folders}
        if None in names and _split_level([folder[depth + 1 :] for folder in folders]) == 0:
            names.discard(None)
        name = names.pop() if len(names) == 1 else None
        if name is None or split_named(name):
            return depth
        depth += 1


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


def _below_split(parts: Folder, split: str, inner: dict[Folder, Folder]) -> Folder:
    """Drops the middle of `test/images/cat` and `test/test/cat`, but not the class of `train/train/1.jpg`."""
    while parts and parts[0].lower() in IMAGE_WORDS:
        parts = parts[1:]
    if parts and split_named(parts[0]) == split:
        siblings = (each[1] for each in inner.values() if len(each) > 1 and split_named(each[0]) == split)
        if all(sibling == parts[0] for sibling in siblings):
            return parts[1:]
    return parts


def _class_name(parts: Folder) -> str | None:
    if not parts or parts[0].lower() in _UNLABELLED_FOLDERS:
        return None
    readable = parts[0].encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", readable)


def _remarks(tree: Tree, left_out: Iterable[Folder]) -> tuple[str, ...]:
    outside = ["/".join((*folder, name)) for folder in left_out for name in tree.images[folder]]
    groups = {"outside the splits": outside, "not in an image format": tree.others}
    return tuple(
        f"left out {len(paths):,} {why}, such as {paths[0]!r}" for why, paths in groups.items() if paths
    )
