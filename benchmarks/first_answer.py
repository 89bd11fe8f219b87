"""How long a first answer and a refit take, in plain passes of DINOv2 at the same size and precision.

    python -m benchmarks.first_answer DATA [--images 500] [--refit 6000]

DATA has class folders under `train`. The first answer starts from an empty cache, and the refit from yours.
"""

import argparse
import logging
import random
import tempfile
import time
from pathlib import Path

import timm
import torch
from PIL import Image

import aet_ext
from aet_ext._support.devices import bfloat16_is_faster

from .common import empty_cache
from .no_flags import drawn


def plain_pass(paths: list[Path], run: aet_ext.Run) -> float:
    """Seconds to read and encode the files, as a few lines of timm would."""
    settings, rounded = run.settings["pretrained"], bfloat16_is_faster(torch.device("cpu"))
    network = timm.create_model(
        settings["name"].removeprefix("timm:"), pretrained=True, img_size=settings["size"]
    )
    steps = timm.data.create_transform((3, *settings["size"]), crop_pct=1.0)
    start = time.perf_counter()
    with torch.no_grad(), torch.autocast("cpu", enabled=rounded):
        for first in range(0, len(paths), 32):
            network.eval()(
                torch.stack([steps(Image.open(x).convert("RGB")) for x in paths[first : first + 32]])
            )
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=500)
    parser.add_argument("--refit", type=int, default=6000)
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    images = sorted(options.data.glob("train/*/*"))
    random.Random(0).shuffle(images)
    classes = sorted({path.parent.name for path in images})

    with tempfile.TemporaryDirectory() as out:

        def timed(name: str, pool: list[Path], count: int, **keywords: object) -> tuple[aet_ext.Run, float]:
            start = time.perf_counter()
            run = aet_ext.train(pool, Path(out, name), labels=drawn(pool, classes, count, 0), **keywords)
            return run, time.perf_counter() - start

        few, many = images[: options.images], images[: options.refit]
        with empty_cache():
            run, first = timed("first", few, 4)
        plain = plain_pass(few, run)
        print(f"{len(few):,} images: {first:.1f} s, or {first / plain:.1f} plain passes of {plain:.1f} s")
        refit = timed("refit", many, 10, start_from=timed("parent", many, 4, frozen=True)[0])[1]
        passes = refit / (plain * len(many) / len(few))
        print(f"new labels on {len(many):,} images: {refit:.1f} s, or {passes:.3f} plain passes")


if __name__ == "__main__":
    main()
