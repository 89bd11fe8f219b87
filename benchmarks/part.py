"""Writes a random part of a data set's `train` and `test` splits as an array file."""

import argparse
from pathlib import Path

import numpy as np
import torch

from aet_ext.images import ImageFormat, load_images, survey
from aet_ext.inputs.discover import find_images


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="an .npz file")
    parser.add_argument("--counts", type=int, nargs=2, default=(6000, 1500), metavar=("TRAIN", "TEST"))
    options = parser.parse_args()
    catalog, arrays = find_images(options.data), {}
    typical = survey(catalog.train)
    for name, count in zip(("train", "test"), options.counts, strict=True):
        images = load_images(
            getattr(catalog, name), ImageFormat(typical.height, typical.width, typical.channels)
        )
        rows = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[:count]
        arrays |= {
            f"x_{name}": images.read(rows).numpy(),
            f"y_{name}": getattr(catalog, name).labels[rows].numpy(),
        }
    np.savez(options.out, **arrays)


if __name__ == "__main__":
    main()
