"""What `aet train` gets with no flags but the labels, beside logistic regression on DINOv2's class token.

    python -m benchmarks.no_flags DATA --out FOLDER [--pools 500 6000] [--labels 4 10] [--draws 10]

DATA has `train` and `test` class folders. A pool is a seeded draw of `train`, and each draw of labels gets a
run of its own. Once one has trained a network, the later ones start from it and fit only their heads. With
`--validation`, images of `train` outside the pool are scored in place of `test`.
`--folder skewed` thins the classes until the first is 20 times the last, and `--folder partly-labelled`
gives every third class no label. The test images follow suit. Rows are added to FOLDER/results.md.
"""

import argparse
import json
import logging
import random
import shutil
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import aet_ext
from aet_ext.config.tables import parse_override
from aet_ext.inputs.inputs import Given, Inputs

from .common import summary

_MOST_SCORED = 1500


def drawn(pool: list[Path], classes: list[str], count: int, seed: int) -> list[str | None]:
    """`count` labels of each class, or all that it has."""
    order = random.Random(seed).sample(range(len(pool)), len(pool))
    labels: list[str | None] = [None] * len(pool)
    for name in classes:
        for row in [row for row in order if pool[row].parent.name == name][:count]:
            labels[row] = name
    return labels


def baseline(run: aet_ext.Run, pool: list[Path], labels: list[str | None], test: list[Path]) -> float:
    """At the size that the run feeds DINOv2."""
    network = run._open.pretrained()
    if network is None:
        return float("nan")

    def tokens(paths: list[Path]) -> torch.Tensor:
        images = Inputs(Given(paths)).train(run._open.config.images.format()).images
        return network.deepest(network.of(images))[:, : network.backbone.out_channels]

    known = [path for path, label in zip(pool, labels, strict=True) if label]
    plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    plain.fit(tokens(known), [path.parent.name for path in known])
    return plain.score(tokens(test), [path.parent.name for path in test])


def measure(
    pool: list[Path], labels: list[str | None], test: list[Path], out: Path, **keywords: Any
) -> dict[str, Any]:
    """A run that trained no network is quick to make again, so only its scores are kept."""
    if (stored := out.with_suffix(".json")).exists():
        return json.loads(stored.read_text())
    if out.exists():
        run = aet_ext.resume(out, pool, labels=labels)
    else:
        run = aet_ext.train(pool, out, labels=labels, **keywords)
    scores, settings = run.evaluate(test, labels=[path.parent.name for path in test]), run.settings
    found = {
        "ours": scores["accuracy"],
        "labels alone": scores["labels_only_accuracy"],
        "plain DINOv2": baseline(run, pool, labels, test),
        "symmetry": " ".join(f"{key}={value}" for key, value in settings["symmetry"].items()),
        "trained": bool(run.metrics),
    }
    stored.write_text(json.dumps(found))
    if not found["trained"]:
        shutil.rmtree(out)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pools", type=int, nargs="+", default=[500])
    parser.add_argument("--labels", type=int, nargs="+", default=[4, 10], help="of each class")
    parser.add_argument("--draws", type=int, default=10)
    parser.add_argument("--folder", choices=("skewed", "partly-labelled"))
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--keywords", nargs="+", default=[], metavar="KEY=VALUE", help="of aet_ext.train")
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    options.out.mkdir(parents=True, exist_ok=True)
    keywords = {key: value for text in options.keywords for key, value in parse_override(text).items()}
    images = sorted(options.data.glob("train/*/*"))
    random.Random(0).shuffle(images)
    for size in options.pools:
        pool, parent = images[:size], {}
        test = images[size:] if options.validation else sorted(options.data.glob("test/*/*"))
        test = sorted(random.Random(0).sample(test, min(len(test), _MOST_SCORED)))
        classes = sorted({path.parent.name for path in images})
        if options.folder == "skewed":
            shares = {name: 20 ** (-number / (len(classes) - 1)) for number, name in enumerate(classes)}
            chance = random.Random(0)
            pool, test = (
                [x for x in each if chance.random() < shares[x.parent.name]] for each in (pool, test)
            )
        elif options.folder == "partly-labelled":
            del classes[1::3]
            test = [path for path in test if path.parent.name in classes]
        for count in options.labels:
            rows = []
            for seed in range(options.draws):
                out = options.out / f"{size}-{count}-{seed}"
                rows.append(measure(pool, drawn(pool, classes, count, seed), test, out, **parent or keywords))
                if rows[-1]["trained"] and aet_ext.Run(out).settings["head"]:
                    parent = {"start_from": out}
            scores = (
                f"{name} {summary(row[name] for row in rows)}"
                for name in ("ours", "labels alone", "plain DINOv2")
                if not np.isnan(rows[0][name])
            )
            choices = "; ".join(
                f"{choice} ({times})" for choice, times in Counter(row["symmetry"] for row in rows).items()
            )
            title = " ".join(filter(None, [options.data.name, options.folder, *options.keywords]))
            line = f"| {title} | {size:,} | {count} | {' | '.join(scores)} | {choices} |"
            print(line, flush=True)
            with (options.out / "results.md").open("a", encoding="utf-8") as file:
                file.write(line + "\n")


if __name__ == "__main__":
    main()
