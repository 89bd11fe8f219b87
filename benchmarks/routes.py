"""The figures for the default with no download, and for a distilled network, on images with no "up".

    python -m benchmarks.routes DATA --out FOLDER [--steps N] [--teacher RUN] [--set KEY=VALUE ...]

DATA has `train` and `test` folders. With no teacher, it trains on 20 labels a class for each seed.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import torch

import aet_ext
from aet_ext.config.tables import parse_override
from aet_ext.features.base import apply
from aet_ext.inputs.inputs import Given, Inputs

from .common import EVERY_LABEL, empty_cache

_TIMED_IMAGES = 256


def trained(data: Path, out: Path, **keywords: Any) -> aet_ext.Run:
    return aet_ext.resume(out) if out.exists() else aet_ext.train(data, out, upright=False, **keywords)


def test_images(run: aet_ext.Run, data: Path) -> Any:
    inputs = Inputs(Given(data))
    return inputs.load(inputs.catalog.test, run._folder.config.images.format())


def without_head(run: aet_ext.Run, data: Path) -> float:
    model, test = aet_ext.load(run), test_images(run, data)
    shares = apply(lambda pixels: model.classifier(model.encode(pixels)), test.images, torch.device("cpu"))
    return (torch.cat(list(shares)).argmax(1) == test.labels).double().mean().item()


def images_a_second(run: aet_ext.Run, data: Path) -> float:
    """As `predict` runs it, on images that are read already and whose features are in no cache."""
    part = test_images(run, data).images.subset(torch.arange(_TIMED_IMAGES))
    with empty_cache():
        predictor = aet_ext.Run(run)._open.predictor(torch.device("cpu"))
        start = time.process_time()
        list(predictor.answers(part))
        return _TIMED_IMAGES / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--steps", type=int, help="by default, as many as `aet train` takes")
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--teacher", type=aet_ext.Run)
    parser.add_argument("--set", type=parse_override, action="append", default=[])
    options = parser.parse_args()
    data, teacher = options.data, options.teacher
    for seed in range(options.seeds):
        keywords = {"steps": options.steps, "seed": seed, "settings": [EVERY_LABEL, *options.set]}
        if teacher is None:
            run = trained(
                data, options.out / f"no-download-{seed}", labels_per_class=20, pretrained=False, **keywords
            )
            beside = f"without the head {without_head(run, data):.1%}"
        else:
            run = trained(data, options.out / f"student-{seed}", teacher=teacher, **keywords)
            ours, theirs = images_a_second(run, data), images_a_second(teacher, data)
            beside = (
                f"the teacher {teacher.evaluate(data)['accuracy']:.1%}; "
                f"{ours:.0f} images a second a core, against {theirs:.0f}: {ours / theirs:.0f} times as fast"
            )
        print(f"{data.name}, seed {seed}: {run.evaluate(data)['accuracy']:.1%}; {beside}", flush=True)


if __name__ == "__main__":
    main()
