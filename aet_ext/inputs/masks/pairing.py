"""Which image a mask belongs to, by their names and folders."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import NamedTuple

from ..._support.errors import InputError
from ..listing import IMAGE_WORDS, SPLIT_WORDS, words

MASK_WORD = re.compile(
    r"masks?|labels?(tr|ts)?|lbls?|seg(mentation)?s?|gt|truth|groundtruth|ann(otation)?s?|trimaps?|roi(s|set)?"
)
_FILLER = IMAGE_WORDS | {"imagestr", "imagests", "raw", "sat", "ground", "cp", "ome"}
_EXTENSION = re.compile(r"(\.(jpe?g|png|bmp|tiff?|gif|webp|npy))+(?![a-z])")
Key = tuple[str, ...]


class Place(NamedTuple):
    """A file, or an image as an annotation file names it."""

    name: str  # For people.
    stem: str
    folders: Key  # Those that tell it from others under the folder that was given.
    above: frozenset[str]  # All that it lies in.

    @staticmethod
    def of(path: PurePath, root: PurePath, name: str) -> "Place":
        own = path.parent.relative_to(root).parts if path.is_relative_to(root) else ()
        return Place(name, _folded(path.stem), _telling(own), frozenset(_telling(path.parent.parts)))


def tokens(stem: str) -> Key:
    return tuple(re.findall(r"[^\W\d_]+|\d+", _EXTENSION.sub("", stem)))


def bare(stem: str) -> Key:
    """Without the words that only say whether it is the image or the mask."""
    return tuple(word for word in tokens(stem) if not (word in _FILLER or MASK_WORD.fullmatch(word)))


def says_mask(name: str) -> bool:
    return any(map(MASK_WORD.fullmatch, words(name)))


def stem_of(name: str) -> str:
    return _folded(os.path.splitext(name)[0])


class Finder:
    def __init__(self, images: Sequence[Place]) -> None:
        self.images = images
        self._indexes: list[tuple[Callable[[str], object], dict[object, list[int]]]] = []
        for key in (str, tokens, bare):
            self._indexes.append((key, self._index(key)))

    def rows(self, mask: Place) -> list[int]:
        """The images that fit it best."""
        for key, index in self._indexes:
            if rows := self._nearest(mask, index.get(key(mask.stem), [])):
                return rows
        return [] if bare(mask.stem) else self._nearest(mask, range(len(self.images)))

    def pair(self, masks: Sequence[Place]) -> list[int]:
        """The row of each mask's image."""
        found = [self.rows(mask) for mask in masks]
        if not any(found):
            found = self._without_endings(masks) or found
        if orphans := [mask.name for mask, rows in zip(masks, found, strict=True) if not rows]:
            more = f", nor have {len(orphans) - 1:,} more" if len(orphans) > 1 else ""
            raise InputError(
                f"the mask {orphans[0]} has no image{more}. A mask is named as its image is, such as "
                f"{self.images[0].stem}_mask.png for {self.images[0].name}: rename or remove it"
            )
        owners: dict[int, Place] = {}
        for mask, (row, *others) in zip(masks, found, strict=True):
            if others:
                raise InputError(
                    f"the mask {mask.name} fits both {self.images[row].name} and "
                    f"{self.images[others[0]].name}: name it as its image is named, in the same subfolders"
                )
            if owners.setdefault(row, mask) is not mask:
                raise InputError(
                    f"{self.images[row].name} has two masks, {owners[row].name} and {mask.name}: keep one, "
                    "with a value for each class"
                )
        return list(owners)

    def _index(self, key: Callable[[str], object]) -> dict[object, list[int]]:
        index = defaultdict(list)
        for row, image in enumerate(self.images):
            index[key(image.stem)].append(row)
        return index

    def _nearest(self, mask: Place, rows: Sequence[int]) -> list[int]:
        scores = {
            row: (len(image.above & mask.above), image.folders == mask.folders, -len(image.folders))
            for row in rows
            # `p1/a` is not the mask of `p2/a`.
            if set(mask.folders) <= (image := self.images[row]).above or set(image.folders) <= mask.above
        }
        best = max(scores.values(), default=None)
        return [row for row, score in scores.items() if score == best]

    def _without_endings(self, masks: Sequence[Place]) -> list[list[int]]:
        """All masks may end alike, as in `21_manual1`, and all images, as in `21_training` or `a_0000`."""
        best: list[list[int]] = []
        for cut in range(_shared_ending(self.images) + 1):
            index = self._index(lambda stem: _parts(stem)[: -cut or None])  # noqa: B023
            for own in range(_shared_ending(masks) + 1):
                found = [self._nearest(m, index.get(_parts(m.stem)[: -own or None], [])) for m in masks]
                best = max(best, found, key=lambda each: sum(map(bool, each)))
        return best


def _parts(stem: str) -> Key:
    return tuple(re.findall(r"[^\W_]+", stem))


def _shared_ending(places: Sequence[Place]) -> int:
    """How many last words all have in common. A number is part of a name, but for nnU-Net's 0000."""
    count = 0
    for column in zip(*(_parts(place.stem)[:0:-1] for place in places), strict=False):
        if len(set(column)) > 1 or (column[0].isdecimal() and column[0] != "0000"):
            break
        count += 1
    return count


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _telling(folders: Sequence[str]) -> Key:
    """`train_images` and `Training masks` are both `train`, and `images` alone says nothing."""
    keys = []
    for folder in folders:
        parts = [SPLIT_WORDS.get(word, word) for word in bare(_folded(folder))]
        if says_mask(folder) or IMAGE_WORDS & set(words(folder)):
            parts = [word for word in parts if word in SPLIT_WORDS or word.isdecimal()]
        keys.append(" ".join(parts))
    return tuple(filter(None, keys))
