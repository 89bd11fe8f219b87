"""Images in `.npy` and `.npz` files, paired with their labels by name."""

import re
from pathlib import Path

import numpy as np

from ..._support.errors import InputError, reading
from ...images.decode.deep import channels_first
from ...images.decode.image_format import MOST_CHANNELS
from ...images.originals import Arrays
from ..listing import IMAGE_WORDS, SPLIT_WORDS, Catalog, Listing, words
from ..tables.values import classes_in_order

SUFFIXES = (".npy", ".npz")
_LABEL_WORDS = frozenset(["y", "label", "labels", "target", "targets"])
_ROLE_WORDS = _LABEL_WORDS | IMAGE_WORDS | {"x", *SPLIT_WORDS}
_MOST_ARRAYS = 12  # Past that, shapes need not be looked at.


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
        classes = None
        if split in labels:
            classes = classes_in_order(arrays[labels[split]], len(originals), f"{root / labels[split]}")
        splits[split] = Listing.of(originals, classes)
    used = [each[split] for split in images for each in (images, labels) if split in each]
    unused = [title for title in arrays if title not in used]
    if len(splits) == 1 and len(names) == 1:  # One array, given by name, is all there is, whatever its name.
        splits = {"train": splits.popitem()[1]}
    return Catalog(f"arrays ({', '.join(used)})", splits, [f"left out {', '.join(unused)}"] if unused else [])


def one_an_image(root: Path, names: list[str]) -> list[str]:
    """The `.npy` files among `names`, if each is one image: there are too many for a data set's arrays."""
    pictures = [
        name
        for name in names
        if name.lower().endswith(".npy")
        and not set(re.split("[ _-]", Path(name).stem.lower())) <= _ROLE_WORDS
    ]
    if len(pictures) <= len(set(map(_split_of, pictures))):
        return []
    if len(pictures) > _MOST_ARRAYS:
        return pictures
    shapes = [_load(root, name)[name].shape for name in pictures]
    # Beside `images.npy`, these few are its companions, such as boxes or features.
    beside_a_stack = any(
        set(words(Path(name).stem)) & {"x", *IMAGE_WORDS} for name in set(names) - set(pictures)
    )
    could_be_images = all(
        (len(shape) == 2 and shape[1] > 1) or (len(shape) == 3 and min(shape[::2]) <= MOST_CHANNELS)
        for shape in shapes
    )
    return pictures if could_be_images and not beside_a_stack else []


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
