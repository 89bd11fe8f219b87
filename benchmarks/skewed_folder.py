"""The default method beside supervised training, when the labels are even and the folder is not.

    python -m benchmarks.skewed_folder DATA [--steps 600] [--size 32]

DATA has `train` and `test` folders. Its training classes are thinned until the first is 20 times the last,
and test images are weighted alike. Each class gets 15 labels.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import torch

import aet_ext
from aet_ext.data import ImageFormat
from aet_ext.data.inputs import Inputs


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    train, test = Inputs(options.data).every_split(ImageFormat(options.size, options.size, 3))
    classes = len(train.classes)
    shares = 20 ** -torch.linspace(0, 1, classes)
    kept = train.subset(
        torch.rand(len(train), generator=torch.Generator().manual_seed(0)) < shares[train.labels]
    )
    images, test_images = (each.read(torch.arange(len(each))) for each in (kept, test))
    labels, weights = [train.classes[label] for label in kept.labels], shares[test.labels]

    for name, method, settings in (
        ("supervised", "supervised", {}),
        ("the labels' shares", "pseudo-label-sat", {"model.class_shares": [1.0] * classes}),
        ("estimated shares", "pseudo-label-sat", {}),
        ("the true shares", "pseudo-label-sat", {"model.class_shares": kept.labels.bincount().tolist()}),
    ):
        found = []
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as out:
                keywords = {"labels": labels, "labels_per_class": 15, "steps": options.steps, "seed": seed}
                keywords["settings"] = settings | {
                    "labels.held_out": 0,
                    "labels.monitor": 0,
                    "calibrate": False,
                }
                run = aet_ext.train(images, out, method=method, upright=method == "supervised", **keywords)
                right = torch.from_numpy(run.predict(test_images).probabilities).argmax(1) == test.labels
            found.append(f"{weights[right].sum() / weights.sum():.1%}")
        print(f"{name}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
