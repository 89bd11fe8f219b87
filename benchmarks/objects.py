"""How well objects are found: F1 at IoU 0.5, and the error of an image's count.

    python -m benchmarks.objects FOUND TRUTH

Both folders hold pictures of objects' numbers, which are paired by their stems.
"""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image


def object_f1(found: np.ndarray, truth: np.ndarray) -> tuple[int, int, int]:
    """How many objects match, were found, and are true. F1 is `2 * matched / (found + true)`."""
    (ours, our_areas), (theirs, their_areas) = (
        np.unique(each[each > 0], return_counts=True) for each in (found, truth)
    )
    both = (found > 0) & (truth > 0)
    pairs = np.searchsorted(ours, found[both]) * len(theirs) + np.searchsorted(theirs, truth[both])
    pairs, shared = np.unique(pairs, return_counts=True)
    our, their = np.divmod(pairs, max(1, len(theirs)))
    good = 2 * shared >= our_areas[our] + their_areas[their] - shared
    # Only exact halves can match one object twice.
    return min(len(set(our[good])), len(set(their[good]))), len(ours), len(theirs)


def summary(counts: Iterable[tuple[int, int, int]]) -> tuple[float, float]:
    """From each image's `object_f1`: F1 over all objects, and the median relative error of a count."""
    matched, found, true = np.array(list(counts)).T
    errors = abs(found - true) / true.clip(min=1)
    return float(2 * matched.sum() / (found + true).sum()), float(np.median(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("found", type=Path)
    parser.add_argument("truth", type=Path)
    arguments = parser.parse_args()
    found = {path.stem: path for path in arguments.found.iterdir()}
    f1, error = summary(
        object_f1(np.asarray(Image.open(found[path.stem])), np.asarray(Image.open(path)))
        for path in arguments.truth.iterdir()
    )
    print(f"F1 {f1:.3f}; median error of a count {error:.1%}")


if __name__ == "__main__":
    main()
