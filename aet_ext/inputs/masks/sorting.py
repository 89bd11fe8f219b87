"""Tells the masks under a folder from its images."""

import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...images import spread
from ...images.decode.image_format import BadImage
from ..discover import Given
from ..discover.walk import FolderRules, walk
from ..listing import IMAGE_WORDS, words
from ..other_tasks import look
from .pairing import MASK_WORD, bare, says_mask, stem_of, tokens

DRAWINGS = (".json", ".geojson", ".roi", ".zip", ".txt")
_SECONDARY = {"objects", "object", "instances", "instance", "visualization", "npy", "confidence"}


class Sorted(NamedTuple):
    """Paths below one folder."""

    pictures: list[str]  # Those that may be images.
    masks: list[str]  # Pictures that are masks by their name or folder.
    extras: list[str]  # Other views of the masks, such as `objects/` beside `masks/`.
    drawings: list[str]  # Files that may hold shapes.
    others: list[str]


def sort_files(root: Path, rules: FolderRules, all_masks: bool = False) -> Sorted:
    """With `all_masks`, the folder is known to hold masks."""
    tree = walk(root, rules)
    pictures = ["/".join((*folder, name)) for folder, names in tree.images.items() for name in names]
    pictures += [path for path in tree.others if path.lower().endswith(".npy")]
    drawings = [path for path in (*tree.others, *tree.texts) if path.lower().endswith(DRAWINGS)]
    others = sorted(set(tree.others) - {*pictures, *drawings})
    masks = set(pictures) if all_masks else _in_folders(pictures)
    if not all_masks:
        masks |= _beside(root, [path for path in pictures if path not in masks])
    extras = {path for path in masks if _SECONDARY & set(words(path.rpartition("/")[0]))}
    if not masks - extras:
        extras = {path for path in extras if "visualization" in words(path.rpartition("/")[0])}
    images = [path for path in pictures if path not in masks]
    return Sorted(images, sorted(masks - extras), sorted(extras), drawings, others)


def has_masks_beside(given: Given) -> Path | None:
    """What to give as the masks, if the folder of images plainly has a folder of them, in it or beside it."""
    if not isinstance(given.images, str | os.PathLike):
        return None
    if not (root := Path(os.path.expanduser(given.images))).is_dir():
        return None
    if set(words(root.name)) & (IMAGE_WORDS - {"data"}):
        with suppress(OSError):
            for other in sorted(root.parent.iterdir()):
                if MASK_WORD.fullmatch(other.name.lower()) and other.is_dir() and any(other.iterdir()):
                    return other
    rules = given.rules or FolderRules()
    folders = {
        next(folder for folder in reversed(PurePosixPath(path).parents) if says_mask(folder.name))
        for path in rules.take_out_masks(walk(root, rules).images)
        if says_mask(path.rpartition("/")[0])
    }
    return None if not folders else root / folders.pop() if len(folders) == 1 else root


def _in_folders(paths: list[str]) -> set[str]:
    """Those in a folder that is named as masks are, and has a namesake of an image outside such folders."""
    by_folder = defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        by_folder[folder].append(name)
    # A wrapper such as `cell_seg/` holds the images too.
    shared = len(Path(os.path.commonpath([*by_folder] or [""])).parts)
    named = {
        folder
        for folder in by_folder
        if any(says_mask(part) or part.lower() in _SECONDARY for part in folder.split("/")[shared:])
    }
    if not named:
        return set()
    outside = {bare(stem_of(name)) for folder in by_folder.keys() - named for name in by_folder[folder]}
    has_images = any(set(words(folder)) & (IMAGE_WORDS - {"data"}) for folder in by_folder.keys() - named)
    return {
        f"{folder}/{name}"
        for folder in named
        if has_images or any(bare(stem_of(name)) in outside for name in by_folder[folder])
        for name in by_folder[folder]
    }


def _beside(root: Path, paths: list[str]) -> set[str]:
    """`a_mask.png` beside `a.png`; or `a.png` beside `a.jpg`, and `a_cells.png`, if such files look it."""
    groups, stems = defaultdict(list), {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        groups[folder, bare(stem_of(name))].append(path)
        stems[path] = folder, stem_of(name)
    says = {path: sum(bool(MASK_WORD.fullmatch(word)) for word in tokens(stems[path][1])) for path in paths}
    masks = {
        path for group in groups.values() for path in group if says[path] > min(map(says.__getitem__, group))
    }
    owners: dict[tuple[str, str], list[str]] = defaultdict(list)
    for path in paths:
        owners[stems[path]] += [] if path in masks else [path]
    # What each kind of file adds to its image's name, with its suffix.
    kinds = defaultdict(list)
    for path in (path for path in paths if path not in masks):
        folder, stem = stems[path]
        for end in (n for n in range(1, len(stem) + 1) if stem[n : n + 1] in ("", "_", "-", " ", ".")):
            if not stem[end + 1 : end + 2].isdecimal():
                for image in set(owners.get((folder, stem[:end]), ())) - {path}:
                    kinds[stem[end:], os.path.splitext(path)[1].lower()].append((path, image))
    for pairs in kinds.values():
        with suppress(BadImage):
            looks = [[look(str(root / path)) for path in pairs[n]] for n in spread(len(pairs), 3)]
            if all(flat < min(0.2, busy / 4) for (flat, _), (busy, _) in looks):
                masks |= {path for path, _ in pairs}
    return masks
