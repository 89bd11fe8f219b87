"""SVHN's cropped digits."""

import re
from pathlib import Path

from ..._support.errors import reading
from ..listing import Catalog, Listing

FILE = re.compile(r"(train|test)_32x32\.mat")


def read(paths: list[Path]) -> Catalog:
    from scipy.io import loadmat

    splits = {}
    for path in paths:
        with reading(path, "SVHN"), path.open("rb") as file:
            content = loadmat(file)
            images = content["X"].transpose(3, 2, 0, 1).copy()
            labels = content["y"].ravel().astype(int)
            labels[labels == 10] = 0  # MATLAB counts from 1, so the digit 0 comes last.
            splits[path.name.partition("_")[0]] = Listing.numbered(
                path.name, images, labels, list("0123456789")
            )
    extra = paths[0].with_name("extra_32x32.mat")
    return Catalog("SVHN", splits, [f"left out {extra.name}"] if extra.exists() else [])
