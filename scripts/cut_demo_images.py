"""Cuts the images of `aet demo` from Fashion-MNIST (Debian: apt install dataset-fashion-mnist).

From the repository root: python -m scripts.cut_demo_images
"""

import argparse
import lzma
from pathlib import Path

import numpy as np

from aet_ext.inputs.datasets.idx import read_array
from aet_ext.inputs.discover import demo_path

PER_CLASS = {"train": 1000, "t10k": 200}


def choose(labels: np.ndarray, per_class: int) -> np.ndarray:
    # RandomState's stream is frozen, so every NumPy makes the same cut.
    order = np.random.RandomState(0).permutation(len(labels))
    return np.sort(np.concatenate([order[labels[order] == label][:per_class] for label in np.unique(labels)]))


def write_idx(path: Path, array: np.ndarray) -> None:
    header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
    path.write_bytes(lzma.compress(header + array.tobytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=demo_path())
    arguments = parser.parse_args()
    for split, per_class in PER_CLASS.items():
        images, labels = f"{split}-images-idx3-ubyte", f"{split}-labels-idx1-ubyte"
        rows = choose(read_array(arguments.source / f"{labels}.gz", 1), per_class)
        for name, dimensions in ((images, 3), (labels, 1)):
            write_idx(
                arguments.out / f"{name}.xz", read_array(arguments.source / f"{name}.gz", dimensions)[rows]
            )


if __name__ == "__main__":
    main()
