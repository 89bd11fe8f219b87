"""Train AVT on the Fashion-MNIST images in the package, and show what it learned. Works offline."""

import argparse
import itertools
from pathlib import Path

from . import _options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=_options.path, metavar="RUN", help="default: runs/demo, or the next free runs/demo-N"
    )
    _options.add_length(parser, "3,000 steps, or 4 minutes if that is less")
    _options.add_device(parser)


def run(options: argparse.Namespace) -> None:
    from .._support import processes
    from ..config.tables import merge, read_preset
    from ..data import demo_path
    from ..engine.devices import joined
    from ..evaluation.evaluate import scored_split
    from ..evaluation.knn import KNN
    from ..inference.features import untrained_model
    from ..models import AVT
    from ..report.warps import warp_picture
    from ..runs.folder import Source
    from ..training import PRESETS, job

    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    out = options.out or next(path for name in names if not (path := Path("runs", name)).exists())
    settings = merge(read_preset("demo", PRESETS), _options.length(options))
    with joined(options.device) as device:
        finished = job.start(Source(str(demo_path())), settings, out, device)
        bank, test, _ = scored_split(finished, KNN(), demo_path())
        model = finished.model().to(device)
        untrained = untrained_model(finished.config, finished.record.classes, bank, device)
        before, after = (KNN().score(each, bank, test)["accuracy"] for each in (untrained, model))
        if not processes.is_first():
            return
    assert isinstance(model, AVT)
    warp_picture(model.cpu(), test).save(out / "warps.png")
    print(f"kNN accuracy on {len(test):,} images that training never saw")
    print(f"  before training: {before:.1%}")
    print(f"  after training:  {after:.1%}  (no labels were used)")
    print(f"originals, their warps, and the warps as decoded: {out / 'warps.png'}")
