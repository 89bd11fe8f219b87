"""SVHN's cropped digits."""

import re
from pathlib import Path

from ..listing import Found
from ..reading_errors import reading
from .matlab import load_matlab
from .numbered import numbered_split

FILE = re.compile(r"(train|test)_32x32\.mat")


def read(paths: list[Path]) -> Found:
    splits = {}
    for path in paths:
        with reading(path, "SVHN"), path.open("rb") as file:
            content = load_matlab(file)
            images = content["X"].transpose(3, 2, 0, 1).copy()
            labels = content["y"].ravel().astype(int)
            labels[labels == 10] = 0  # MATLAB counts from 1, so the digit 0 comes last.
            splits[path.name.partition("_")[0]] = numbered_split(
                path.name, images, labels, list("0123456789")
            )
    extra = paths[0].with_name("extra_32x32.mat").exists()
    return Found("SVHN", splits, ("left out extra_32x32.mat",) * extra)
