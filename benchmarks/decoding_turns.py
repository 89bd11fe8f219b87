"""What decoding quarter turns adds to the two default methods, on a validation cut of the training images.

    python -m benchmarks.decoding_turns DATA --out FOLDER [--no-up] [--steps N] [--seeds N]

Without `--no-up` it compares `model.turned_share` in pseudo-label SAT, with 100 labels a class. With it, it
compares `model.turn_weight` in contrastive AET, by kNN and by a head on 20 labels a class.
"""

import argparse
from pathlib import Path
from typing import Any

import aet_ext

from .common import EVERY_LABEL
from .study.variants import write_variant


def trained(data: Path, out: Path, changes: dict[str, float], **keywords: Any) -> aet_ext.Run:
    if out.exists():
        return aet_ext.resume(out)
    return aet_ext.train(data, out, pretrained=False, settings=EVERY_LABEL | changes, **keywords)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--no-up", dest="upright", action="store_false")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    data = write_variant(options.data, options.out, validation=True, turned=False)
    key, usual = ("model.turned_share", 0.25) if options.upright else ("model.turn_weight", 2.0)
    for seed in range(options.seeds):
        for value in (usual, 0.0):
            out = options.out / f"{key}={value}-seed{seed}"
            common = {"steps": options.steps, "seed": seed, "upright": options.upright}
            if options.upright:
                run = trained(data, out, {key: value}, labels_per_class=100, **common)
                scores = {"accuracy": run.evaluate(data)}
            else:
                run = trained(data, out, {key: value}, **common)
                head = trained(
                    data, Path(f"{out}-head"), {}, start_from=run, frozen=True, labels_per_class=20
                )
                scores = {"kNN": run.evaluate(data), "head": head.evaluate(data)}
            said = ", ".join(f"{name} {each['accuracy']:.1%}" for name, each in scores.items())
            print(f"{options.data.name}, {key}={value}, seed {seed}: {said}", flush=True)


if __name__ == "__main__":
    main()
