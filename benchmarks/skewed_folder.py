"""The default method beside supervised training, when the labels are not typical of the folder.

    python -m benchmarks.skewed_folder DATA [--steps 600] [--size 32]

DATA has `train` and `test` folders. In one case its training classes are thinned until the first is 20 times
the last, and in the other every third class has no label. Test images are weighted as the labelled classes
are in the folder. Each of those gets 15 labels.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import torch

import aet_ext
from aet_ext.images import ImageFormat
from aet_ext.inputs.inputs import Given, Inputs

from .common import EVERY_LABEL

_AS_THE_DEFAULT = {"backbone.name": "residual"}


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
    train, test = Inputs(Given(options.data)).every_split(ImageFormat(options.size, options.size, 3))
    falling = 20 ** -torch.linspace(0, 1, len(train.classes))
    has_label = torch.arange(len(train.classes)) % 3 != 1
    thinned = torch.rand(len(train), generator=torch.Generator().manual_seed(0)) < falling[train.labels]
    test_images = test.images.read(torch.arange(len(test)))

    for case, pool, shares in (
        ("skewed", train.subset(thinned), falling),
        ("classes with no label", train, has_label.float()),
    ):
        images, weights = pool.images.read(torch.arange(len(pool))), shares[test.labels]
        labels = [train.classes[label] if shares[label] else None for label in pool.labels]
        for method in ("supervised", "pseudo-label-sat"):
            found = []
            for seed in range(options.seeds):
                keywords = {"labels": labels, "labels_per_class": 15, "steps": options.steps, "seed": seed}
                keywords["settings"] = EVERY_LABEL | (_AS_THE_DEFAULT if method == "supervised" else {})
                with tempfile.TemporaryDirectory() as out:
                    run = aet_ext.train(
                        images, out, method=method, upright=method == "supervised", **keywords
                    )
                    named = run.predict(test_images).labels
                right = torch.tensor([train.classes.index(name) for name in named]) == test.labels
                found.append(f"{weights[right].sum() / weights.sum():.1%}")
            print(f"{case}, {method}: {', '.join(found)}", flush=True)


if __name__ == "__main__":
    main()
