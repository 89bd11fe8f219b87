"""An array of images with numbered classes, as a split."""

from collections.abc import Sequence

import numpy as np

from ..listing import Split
from ..sources import ArraySource


def numbered_split(title: str, images: np.ndarray, labels: np.ndarray, names: Sequence[str] | None) -> Split:
    """`images` is N x C x H x W. Without `names`, a class is called by its number."""
    if labels.shape != (len(images),):
        raise ValueError(f"{title} has {len(images):,} images but {labels.size:,} labels")
    source = ArraySource(title, images)
    if names is None:
        numbers, codes = np.unique(labels, return_inverse=True)
        return Split(source, codes, [str(number) for number in numbers])
    if len(stray := labels[(labels < 0) | (labels >= len(names))]):
        raise ValueError(f"{title} has the label {stray[0]}, but only {len(names)} classes are named")
    return Split(source, labels.astype(np.int64), names)
