"""A pretrained backbone's accuracy on a validation split at several peak learning rates.

python -m benchmarks.fine_tuning DATA timm:resnet18.a1_in1k --size 64 --rates 1e-4 1e-3 [--no-up]
"""

import argparse
import tempfile
from pathlib import Path

import aet_ext
from aet_ext.models import PseudoLabelSAT

from .common import EVERY_LABEL
from .study.variants import write_variant

_LABELS_PER_CLASS = 20


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("backbone")
    parser.add_argument("--rates", type=float, nargs="+", required=True)
    parser.add_argument("--size", type=int)
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--no-up", dest="upright", action="store_false")
    keywords = vars(parser.parse_args())
    source, rates = keywords.pop("data"), keywords.pop("rates")
    with tempfile.TemporaryDirectory() as folder:
        data = write_variant(source, Path(folder), validation=True, turned=False)
        for rate in rates:
            phases = [
                {"start": 0, "rate": rate / 100, "end_rate": rate},
                {"start": 0.1, "rate": rate, "end_rate": 0},
            ]
            schedule = {"schedule_for": {PseudoLabelSAT.trained_backbone: {"phases": phases}}}
            run = aet_ext.train(
                data,
                Path(folder, str(rate)),
                pretrained=True,
                labels_per_class=_LABELS_PER_CLASS,
                settings=[EVERY_LABEL, {"training": schedule, "pool_head": False}],  # type: ignore[arg-type]
                **keywords,
            )
            print(f"{keywords['backbone']} at {rate:g}: {run.evaluate(data)['accuracy']:.1%}", flush=True)


if __name__ == "__main__":
    main()
