"""Whether intervals, counts, confidence, suggestions, the audit and `--unknown` are what they claim to be.

    python -m benchmarks.trust DATA --out FOLDER [--pools 500 6000] [--users 100] [--labels 100]

DATA has `train` and `test` class folders. Each pool's features come from a frozen run with no labels.
Half of the simulated users label random images, and half label rounds of 20 suggestions from none.
"""

import argparse
import logging
import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import aet_ext
from aet_ext.features.novelty import Novelty
from aet_ext.heads.calibration import calibration_error, reliability
from aet_ext.heads.pool import Pool
from aet_ext.inputs import lottery
from aet_ext.inputs.annotations import Examples
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.tasks.classify.audit import doubts
from aet_ext.tasks.classify.class_shares import foreign_share
from aet_ext.tasks.classify.suggest import DRAWN_SHARE, choose_rows
from aet_ext.tasks.classify.validation import Validation, beliefs

_ROUND, _FALSE_ALARMS = 20, 0.02


def labelled(pool: Pool, truth: Tensor, count: int, seed: int, suggested: bool) -> tuple[Tensor, Tensor]:
    """A user's labels, and which of them the product takes for its random sample."""
    chance = torch.Generator().manual_seed(seed)
    lots, labels = torch.randperm(len(truth), generator=chance), torch.full_like(truth, -1)
    for _ in range(count // _ROUND):
        if suggested:
            head = pool.head(labels) if len(labels.unique()) > 2 else None
            drawn = lottery.next_rows(lots, labels >= 0, round(DRAWN_SHARE * _ROUND))
            rows = choose_rows(pool.features, labels, head, _ROUND, drawn)
        else:
            rows = (labels < 0).float().multinomial(_ROUND, generator=chance)
        labels[rows] = truth[rows]
    return labels, lottery.sample(lots, labels >= 0)


def measure(pool: Pool, truth: Tensor, labels: Tensor, drawn: Tensor, test: Tensor, theirs: Tensor) -> dict:
    fit, known = pool.fit(labels), labels >= 0
    answers, tested = fit.head(pool.features).softmax(1), labels[fit.tested]
    validation = Validation(
        torch.zeros(0),
        tested,
        torch.full_like(tested, -1),
        drawn[fit.tested],
        fit.logits.softmax(1),
        believed := beliefs(answers[~known]),
        torch.isin(labels[known], tested).float().mean(),
        torch.tensor(foreign_share(pool.features, labels)),
    )
    found, right = validation.estimate(), answers.argmax(1) == truth
    accuracies = {
        "the folder": right,
        "the unlabelled": right[~known],
        "test": fit.head(test).argmax(1) == theirs,
    }
    counts, real = torch.tensor(validation.counts(believed)), truth[~known].bincount(minlength=pool.classes)
    plain = answers.argmax(1).bincount(minlength=pool.classes) - truth.bincount()
    return {
        **{f"error on {name}": 1 - each.float().mean() for name, each in accuracies.items()},
        **{
            f"holds {name}": found.low <= each.float().mean() <= found.high
            for name, each in accuracies.items()
        },
        "estimated error": 1 - found.accuracy,
        "width": found.high - found.low,
        "holds the counts": ((counts[:, 1] <= real) & (real <= counts[:, 2])).float().mean(),
        "counts' error": (counts[:, 0] - real).abs().mean(),
        "plain counts' error": plain.abs().float().mean(),
        "calibration error": calibration_error(reliability(answers[~known].amax(1), right[~known])),
        "warned of unlabelled classes": validation.foreign > 0,
    }


def audited(pool: Pool, labels: Tensor, seed: int) -> dict:
    """With a tenth of the labels changed to another class."""
    chance, known = torch.Generator().manual_seed(seed), labels >= 0
    wrong = known.float().multinomial(int(known.sum()) // 10, generator=chance)
    others = (labels[wrong] + torch.randint(1, pool.classes, wrong.shape, generator=chance)) % pool.classes
    doubted = doubts(pool, labels.index_put((wrong,), others))[0]
    found = int(torch.isin(wrong, doubted).sum())
    return {
        "doubted if none is wrong": len(doubts(pool, labels)[0]) / int(known.sum()),
        "right labels doubted": (len(doubted) - found) / (int(known.sum()) - len(wrong)),
        "wrong labels found": found / len(wrong),
    }


def unknown(run: aet_ext.Run, pool: Examples, test: Examples) -> dict:
    """On `test`. Each class is left out of the pool in turn."""

    def flagged(known: Examples, new: Examples) -> float:
        novelty = Novelty.fit(run._open.networks(), known.images)
        return (novelty.by_cause(new.images).amax(1) > novelty.limit(_FALSE_ALARMS)).float().mean().item()

    return {"false alarms": flagged(pool, test)} | {
        name: flagged(pool.subset(pool.labels != label), test.subset(test.labels == label))
        for label, name in enumerate(pool.classes)
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--pools", type=int, nargs="+", default=[500, 6000])
    parser.add_argument("--users", type=int, default=100)
    parser.add_argument("--labels", type=int, nargs="+", default=[100])
    options = parser.parse_args()
    logging.getLogger("aet_ext").setLevel(logging.ERROR)
    images = sorted(options.data.glob("train/*/*"))
    random.Random(0).shuffle(images)

    def say(title: str, figures: dict) -> None:
        shown = (f"{name} {np.mean(np.array(values, float)):.3f}" for name, values in figures.items())
        print(f"{options.data.name}, {title}: {', '.join(shown)}", flush=True)

    for size in options.pools:
        out = options.out / f"{options.data.name}-{size}"
        run = aet_ext.Run(out) if out.exists() else aet_ext.train(images[:size], out, frozen=True)
        folder, test = (
            Inputs(Given(paths, [path.parent.name for path in paths])).train(run._open.config.images.format())
            for paths in (images[:size], sorted(options.data.glob("test/*/*")))
        )
        space = run._open.predictor(torch.device("cpu")).features
        pool, new = Pool(space.of(folder.images), len(folder.classes)), space.of(test.images)
        for count in options.labels:
            for suggested in (False, True):
                figures = defaultdict(list)
                for seed in range(options.users // 2):
                    labels, drawn = labelled(pool, folder.labels, count, seed, suggested)
                    found = measure(pool, folder.labels, labels, drawn, new, test.labels)
                    for name, value in (found | audited(pool, labels, seed)).items():
                        figures[name].append(float(value))
                say(f"pool {size}, {count} {'suggested' if suggested else 'random'} labels", figures)
        say(f"pool {size}, unknown", unknown(run, folder, test))


if __name__ == "__main__":
    main()
