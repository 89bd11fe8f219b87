"""Images in `.npy` and `.npz` files, paired with their labels by name."""

import re
from pathlib import Path

import numpy as np

from ..._support.errors import InputError, reading
from ..listing import Catalog, Listing
from ..originals import Arrays
from .folders import IMAGE_WORDS, SPLIT_WORDS, words
from .labelling import classes_in_order

SUFFIXES = (".npy", ".npz")
_LABEL_WORDS = frozenset(["y", "label", "labels", "target", "targets"])


def read_arrays(root: Path, names: list[str]) -> Catalog:
    """`names` are files under `root`. An array is called `file.npy` or `file.npz:key`."""
    arrays = {title: array for name in names for title, array in _load(root, name).items()}
    images: dict[str, str] = {}
    labels: dict[str, str] = {}
    for title, array in arrays.items():
        *file, key = re.split(r"(?i)\.npz:", title)
        own_words = set(words(key if file else Path(title).stem))
        # `np.savez(file, images, labels)` names them by position.
        is_label = own_words & _LABEL_WORDS or (key == "arr_1" and array.ndim < 3)
        if is_label and len(arrays) > 1:
            _claim(labels, _split_of(title), title, root, "labels")
        elif array.ndim >= 3 or own_words & (IMAGE_WORDS | {"x"}) or len(arrays) == 1:
            _claim(images, _split_of(title), title, root, "images")
    if not images:
        shapes = ", ".join(f"{title} {array.shape}" for title, array in arrays.items())
        raise InputError(f"no array of images in {root} among: {shapes}")

    splits = {}
    for split, title in images.items():
        originals = Arrays(title, channels_first(arrays[title], f"{root / title}"))
        if split in labels:
            splits[split] = Listing.of(
                originals, classes_in_order(arrays[labels[split]], len(originals), f"{root / labels[split]}")
            )
        else:
            splits[split] = Listing.of(originals)
    used = [each[split] for split in images for each in (images, labels) if split in each]
    unused = [title for title in arrays if title not in used]
    if len(splits) == 1 and len(names) == 1:  # One array, given by name, is all there is, whatever its name.
        splits = {"train": splits.popitem()[1]}
    return Catalog(f"arrays ({', '.join(used)})", splits, [f"left out {', '.join(unused)}"] if unused else [])


def _load(root: Path, name: str) -> dict[str, np.ndarray]:
    with reading(root / name, "NumPy arrays of numbers or text"):
        content = np.load(root / name, mmap_mode="r", allow_pickle=False)
        if isinstance(content, np.ndarray):
            return {name: np.asarray(content)}
        with content:
            return {f"{name}:{key}": content[key] for key in content}


def _split_of(title: str) -> str:
    """The last word that names a split, so that a key outranks its file's name."""
    return next((SPLIT_WORDS[word] for word in reversed(words(title)) if word in SPLIT_WORDS), "train")


def _claim(roles: dict[str, str], split: str, title: str, root: Path, role: str) -> None:
    if roles.setdefault(split, title) != title:
        raise InputError(
            f"both {roles[split]} and {title} in {root} could be the {split} {role}: "
            "keep one, or name them like x_train, y_train, x_test and y_test"
        )


def channels_first(array: np.ndarray, name: str) -> np.ndarray:
    layouts = "N x H x W, N x H x W x C or N x C x H x W, with 1 to 4 channels"
    if array.dtype.kind not in "buif":
        raise InputError(f"{name} holds {array.dtype}, where images need real numbers")
    if array.ndim not in (3, 4) or not array.size:
        raise InputError(f"{name} has the shape {array.shape}; expected {layouts}")
    if array.ndim == 3:
        if array.shape[2] <= 4:
            raise InputError(
                f"{name} has the ambiguous shape {array.shape}: one H x W x C image, or many grey ones? "
                "Give array[None] for the first, array[:, None] for the second"
            )
        return array[:, None]
    first, last = array.shape[1] <= 4, array.shape[3] <= 4
    if first and last:
        raise InputError(
            f"{name} has the ambiguous shape {array.shape}: are the channels second or last? "
            "Save such small images as files"
        )
    if not (first or last):
        raise InputError(f"{name} has the shape {array.shape}; expected {layouts}")
    return array if first else array.transpose(0, 3, 1, 2)


def one_channels_first(array: np.ndarray, name: str) -> np.ndarray:
    """One image as C x H x W."""
    if array.ndim not in (2, 3):
        raise InputError(f"{name} has the shape {array.shape}; expected H x W, H x W x C or C x H x W")
    return channels_first(
        array[None, None] if array.ndim == 2 else array[None], f"{name}, as a batch of one,"
    )[0]
