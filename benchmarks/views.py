"""What warped views add to a head: none of them, overlooking the warp, and predicting it as well.

    python -m benchmarks.views DATA --out FOLDER [--pool 500] [--labels 4] [--draws 10]

It scores 1,000 images of DATA's `train` folder that lie outside the pool.
"""

import argparse
import logging
import random
from functools import partial
from pathlib import Path

import torch
import torch.nn.functional as F

import aet_ext
from aet_ext.features.space import standardiser, whitening
from aet_ext.features.views import views_for
from aet_ext.heads.pool import Pool, solve_ridge
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.splits import take_per_class

from .common import summary

_SCORED, _PREDICTED_SHARE = 1000, 0.1


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pool", type=int, default=500)
    parser.add_argument("--labels", type=int, default=4, help="of each class")
    parser.add_argument("--draws", type=int, default=10)
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    paths, count = sorted(options.data.glob("train/*/*")), options.pool
    random.Random(0).shuffle(paths)
    paths, out = paths[: count + _SCORED], options.out / f"{options.data.name}-{count}"
    run = (aet_ext.Run(out) if out.exists() else aet_ext.train(paths[:count], out, frozen=True))._open
    known = Inputs(Given(paths, [path.parent.name for path in paths])).train(run.config.images.format())

    network, pool, symmetry = run.pretrained(), known.subset(torch.arange(count)), run.config.symmetry
    plain, components = network.of(known.images), run.predictor(torch.device("cpu")).features.width
    others = (network.of(pool.images, partial(network.of_view, view)) for view in views_for(symmetry, True))
    views, emphasis = torch.stack([plain[:count], *others]), network.emphasis(symmetry.upright)
    overlooking = F.normalize(whitening(views.mean(0), views, components, emphasis)(plain))
    # Ridge regression reads from each image's features which view it is.
    standardise, which = standardiser(views.flatten(0, 1)), torch.eye(len(views)).repeat_interleave(count, 0)
    decoder = solve_ridge(standardise(views.flatten(0, 1)), which - which.mean(0), views.shape[2])
    decoded = standardiser(standardise(plain[:count]) @ decoder)(standardise(plain) @ decoder)
    for name, features in {
        "no views": whitening(plain[:count], views[:1], components, emphasis)(plain),
        "overlooking the warp": overlooking,
        "predicting it too": torch.cat([overlooking, decoded * (_PREDICTED_SHARE / len(views)) ** 0.5], 1),
    }.items():
        features, scores = F.normalize(features), []
        heads = Pool(features[:count], len(known.classes))
        for seed in range(options.draws):
            rows = take_per_class(pool.annotations, torch.arange(count), options.labels, seed)[0]
            answers = heads.head(pool.annotations.only(rows).labels)(features[count:]).argmax(1)
            scores.append((answers == known.labels[count:]).float().mean().item())
        print(f"{options.data.name}, {name}: {summary(scores)}", flush=True)


if __name__ == "__main__":
    main()
