"""The figures for heads on frozen features, and for the labelling loop.

    python -m benchmarks.few_labels DATA --out FOLDER [--own RUN] [--other DATA] [--parts accuracy ...]

DATA has `train` and `test` folders, with a label for every image. RUN was trained on it without labels.
`--other` has images of another subject, to plant as outliers. `--rivals` are more runs like RUN, whose
features are joined to DINOv2's in turn. Each part is added to FOLDER/results.md.
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import aet_ext
from aet_ext.features.base import Features
from aet_ext.features.space import MIXTURES, mix, whitening
from aet_ext.heads.pool import Pool, best_fit
from aet_ext.images import load_images
from aet_ext.inputs.annotations import Annotations, Examples
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.splits import take_per_class
from aet_ext.protocols.metrics import classification_scores
from aet_ext.tasks.classify.audit import doubts
from aet_ext.tasks.classify.suggest import choose_rows

from .common import EVERY_LABEL, empty_cache

DRAWS, CPU = range(5), torch.device("cpu")
Rows = Iterator[tuple[str, str]]


def summary(values: Iterable[float], factor: float = 100, digits: int = 1) -> str:
    scaled = [factor * value for value in values]
    return f"{statistics.fmean(scaled):.{digits}f} ± {statistics.stdev(scaled):.{digits}f}"


class Study:
    """One run gives the features. Each draw of labels then fits a head as `--from RUN --frozen` would."""

    def __init__(
        self, data: Path, out: Path, own: Path | None, other: Path | None, rivals: list[Path]
    ) -> None:
        self.data, self.other, self.rivals = data, other, rivals
        if not (out / "run").exists():
            keywords = {"labels_per_class": 20, "pretrained": True, "frozen": True, "settings": EVERY_LABEL}
            aet_ext.train(data, out / "run", start_from=own, **keywords)
        self.run = aet_ext.resume(out / "run")
        inputs, self.format = Inputs(Given(data)), self.run._folder.config.images.format()
        self.train, self.test = inputs.train(self.format), inputs.load(inputs.catalog.test, self.format)
        self.classes = len(self.train.classes)
        self.space = self.run._open.predictor(CPU).space
        self.raw, self.raw_test = (
            [source.of(part.images) for source in self.space.sources.values()]
            for part in (self.train, self.test)
        )
        self.parts, self.test_parts = self.whitened(torch.arange(len(self.train)))
        self.routes = {"DINOv2": [0]} | ({"own features": [1], "both": [0, 1]} if own else {})

    def whitened(self, rows: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        fitted = [whitening(part[rows]) for part in self.raw]
        return (
            [whiten(part[rows]) for whiten, part in zip(fitted, self.raw, strict=True)],
            [whiten(part) for whiten, part in zip(fitted, self.raw_test, strict=True)],
        )

    def drawn(self, count: int, seed: int, rows: Tensor | None = None) -> Tensor:
        rows = torch.arange(len(self.train)) if rows is None else rows
        return self.only(take_per_class(self.train.annotations, rows, count, seed)[0])

    def only(self, rows: Tensor) -> Tensor:
        return self.train.annotations.only(rows).labels

    def answers(self, labels: Tensor, parts: list[Tensor], test: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Probabilities for the test images: from the chosen head, and from the labels alone."""
        choice = best_fit(parts, Annotations(labels, self.train.classes))
        features = mix(test, choice.shares)
        return choice.fit.head(features).softmax(1), choice.labels_only(features).softmax(1)

    def right(self, shares: Tensor) -> Tensor:
        return (shares.argmax(1) == self.test.labels).double()

    def accuracy(self) -> Rows:
        token, test_token = self.raw[0][:, -768:-384], self.raw_test[0][:, -768:-384]
        for count in (4, 20):
            draws = [self.drawn(count, seed) for seed in DRAWS]
            plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
            scores = (plain.fit(token[y >= 0], y[y >= 0]).score(test_token, self.test.labels) for y in draws)
            yield f"{count} a class: logistic regression on the class token", summary(scores)
            for route, sources in self.routes.items():
                parts, test = ([each[number] for number in sources] for each in (self.parts, self.test_parts))
                heads, alone = zip(*(self.answers(y, parts, test) for y in draws), strict=True)
                yield (
                    f"{count} a class: {route}, labels alone",
                    summary(self.right(p).mean().item() for p in alone),
                )
                scores = [classification_scores([shares], self.test.classes, self.test) for shares in heads]
                yield f"{count} a class: {route}", summary(each["accuracy"] for each in scores)
                errors = (each["calibration_error"] for each in scores)
                yield f"{count} a class: {route}, calibration error", summary(errors, 1, 3)

    def adding(self) -> Rows:
        """At the default mixture, so that cross-validation cannot hide a poor source."""
        yield "DINOv2 alone", self.by_count(self.parts[:1], self.test_parts[:1], [1.0])
        for path in self.rivals:
            source = aet_ext.Run(path)._open.own().sources["own"]
            inputs, size = Inputs(Given(self.data)), aet_ext.Run(path)._folder.config.images.format()
            own, test = _features(source, inputs.train(size), inputs.load(inputs.catalog.test, size))
            yield f"{path.name} alone", self.by_count([own], [test], [1.0])
            both = self.by_count([self.parts[0], own], [self.test_parts[0], test], MIXTURES[2][0])
            yield f"{path.name} with DINOv2", both

    def precision(self) -> Rows:
        yield "DINOv2 as the run takes it", self.by_count(self.parts[:1], self.test_parts[:1], [1.0])
        exact, test = _features(self.space.sources["pretrained"], self.train, self.test, exact=True)
        yield "DINOv2 in float32", self.by_count([exact], [test], [1.0])

    def by_count(self, parts: list[Tensor], test: list[Tensor], shares: list[float]) -> str:
        pool, features = Pool(mix(parts, shares), self.classes), mix(test, shares)

        def score(count: int) -> str:
            heads = (pool.head(self.drawn(count, seed)) for seed in DRAWS)
            return summary(self.right(head(features)).mean().item() for head in heads)

        return "; ".join(f"{count} a class {score(count)}" for count in (4, 20))

    def awkward(self) -> Rows:
        """Test images are weighted as the pool's classes are; those of classes with no label do not."""
        labels, sizes = self.train.labels, self.train.labels.bincount()
        falling = sizes.max() * 20 ** -(sizes.argsort(descending=True).argsort() / (self.classes - 1))
        kept = torch.rand(len(labels), generator=torch.Generator().manual_seed(0)) < (falling / sizes)[labels]
        has_label = torch.arange(self.classes) % 3 != 1
        for name, rows, weights in (
            ("skewed 20 to 1", kept.nonzero().squeeze(1), (falling / sizes).clamp(max=1)),
            (
                f"{(~has_label)[labels].float().mean():.0%} of classes with no label",
                torch.arange(len(labels)),
                has_label,
            ),
        ):
            parts, test = self.whitened(rows)
            weight = weights[self.test.labels].double()
            draws = [self.drawn(10, seed, rows[weights[labels[rows]] > 0])[rows] for seed in DRAWS]
            for route, sources in self.routes.items():
                chosen = [[each[number] for number in sources] for each in (parts, test)]
                pairs = [
                    [float(self.right(p) @ weight / weight.sum()) for p in self.answers(y, *chosen)]
                    for y in draws
                ]
                head, alone = zip(*pairs, strict=True)
                least = 100 * min(a - b for a, b in pairs)
                yield (
                    f"{name}, 10 a class: {route}",
                    f"{summary(head)}; labels alone {summary(alone)}; least gain {least:+.1f}",
                )

    def suggesting(self) -> Rows:
        features = mix(self.parts, self.space.shares)
        errors: dict[str, list[float]] = {"at random": [], "suggested in five rounds": []}
        for seed in DRAWS:
            order = torch.randperm(len(features), generator=torch.Generator().manual_seed(seed))
            # The order of the images is all that varies between draws of suggestions.
            asked = torch.arange(0)
            for _ in range(5):
                rows = choose_rows(features[order], self.only(asked)[order], self.classes, 2 * self.classes)[
                    0
                ]
                asked = torch.cat([asked, order[rows]])
            for name, rows in zip(errors, (order[: len(asked)], asked), strict=True):
                shares = self.answers(self.only(rows), self.parts, self.test_parts)[0]
                errors[name].append(1 - self.right(shares).mean().item())
        yield from (
            (f"error with 10 labels a class {name}", summary(found)) for name, found in errors.items()
        )
        yield "fall in error", f"{1 - sum(errors['suggested in five rounds']) / sum(errors['at random']):.0%}"
        every = self.answers(self.train.labels, self.parts, self.test_parts)[0]
        yield "error with every label", f"{100 - 100 * self.right(every).mean():.1f}"

    def wrong_labels(self) -> Rows:
        pool, found = Pool(mix(self.parts, self.space.shares), self.classes), []
        for seed in DRAWS:
            labels, generator = self.drawn(20, seed), torch.Generator().manual_seed(seed)
            known = (labels >= 0).nonzero().squeeze(1)
            wrong = known[torch.randperm(len(known), generator=generator)[: len(known) // 10]]
            labels[wrong] = (
                labels[wrong] + torch.randint(1, self.classes, wrong.shape, generator=generator)
            ) % self.classes
            fit = pool.fit(labels)
            found.append(
                torch.isin(fit.tested[doubts(fit, labels)[1].topk(len(wrong)).indices], wrong)
                .double()
                .mean()
                .item()
            )
        yield "a tenth of 20 labels a class made wrong: found among as many suspects", summary(found)

    def planted(self) -> Rows:
        ours, others = (
            sorted(path for path in (data / "train").rglob("*") if path.is_file())
            for data in (self.data, self.other)
        )
        pixels, counts = (
            self.train.images.read(torch.arange(len(self.train))),
            {"outlier": [], "duplicate": []},
        )
        for seed in DRAWS:
            with tempfile.TemporaryDirectory() as folder:
                for number, image in enumerate(_to_plant(ours, others, seed)):
                    image.save(Path(folder, f"{number:02}.jpg"), quality=75)
                new = load_images(find_images(folder).train, self.format).read(torch.arange(40))
            findings = self.run.audit(torch.cat([pixels, new]), no_labels=True)
            for kind, first, listed in (("outlier", 0, 30), ("duplicate", 20, 25)):
                rows = [int(each.path) - len(pixels) - first for each in findings if each.finding == kind]
                counts[kind].append(sum(0 <= row < 20 for row in rows[:listed]))
        yield (
            "20 planted outliers: among the first 30",
            f"{summary(counts['outlier'], 1)} {counts['outlier']}",
        )
        yield (
            "20 planted copies: among the first 25",
            f"{summary(counts['duplicate'], 1)} {counts['duplicate']}",
        )

    def speed(self) -> Rows:
        with empty_cache():
            part, space = (
                self.train.images.subset(torch.arange(256)),
                aet_ext.Run(self.run)._open.predictor(CPU).space,
            )
            source = space.sources["pretrained"]
            views = source.preprocessing.prepare(part.read(torch.arange(256)))
            with torch.no_grad():
                plain = _seconds(lambda: [source.backbone.network(batch) for batch in views.split(32)])
            encoding = _seconds(lambda: space.of(part))
        yield "images a second", f"{256 / encoding:.0f}; plain float32 torch, DINOv2 alone {256 / plain:.0f}"
        for every in (10, 1):
            rows = torch.arange(0, len(self.train), every)
            times = self.round(self.train.images.read(rows), self.drawn(20, 0, rows)[rows])
            share = sum(times.values()) / (encoding / 256 * len(rows))
            seconds = ", ".join(f"{name} {value:.1f} s" for name, value in times.items())
            yield f"a round on {len(rows):,} images", f"{seconds}; {share:.2f} of the time to encode them"

    def round(self, images: Tensor, labels: Tensor) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as out:
            return {
                "refit": _seconds(
                    lambda: aet_ext.train(images, out, labels=labels, start_from=self.run, frozen=True)
                ),
                "suggest": _seconds(lambda: aet_ext.Run(out).suggest(images, labels=labels)),
                "audit": _seconds(lambda: aet_ext.Run(out).audit(images, labels=labels)),
            }


def _features(
    source: Features, train: Examples, test: Examples, exact: bool = False
) -> tuple[Tensor, Tensor]:
    """Whitened as on the training images."""
    ours, theirs = (source.of(part.images, partial(source.compute, exact=exact)) for part in (train, test))
    whiten = whitening(ours)
    return whiten(ours), whiten(theirs)


def _to_plant(ours: list[Path], others: list[Path], seed: int) -> list[Image.Image]:
    """Twenty outliers, then twenty copies, five of each kind."""
    chance, noise = random.Random(seed), np.random.default_rng(seed)
    blurred, saved, resized, turned, mirrored = np.reshape(chance.sample(ours, 25), (5, 5)).tolist()
    width, height = size = Image.open(ours[0]).size
    return [
        *(Image.new("RGB", size, (chance.randrange(256),) * 3) for _ in range(5)),
        *(Image.fromarray(noise.integers(256, size=(height, width, 3), dtype=np.uint8)) for _ in range(5)),
        *(Image.open(path).filter(ImageFilter.GaussianBlur(width / 24)) for path in blurred),
        *map(Image.open, chance.sample(others, 5)),
        *map(Image.open, saved),
        *(Image.open(path).resize((width * 3 // 4, height * 3 // 4)) for path in resized),
        *(Image.open(path).rotate(90, expand=True) for path in turned),
        *(ImageOps.mirror(Image.open(path)) for path in mirrored),
    ]


def _seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main() -> None:
    parts = ["accuracy", "awkward", "suggesting", "wrong_labels", "planted", "adding", "precision", "speed"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--own", type=Path)
    parser.add_argument("--other", type=Path)
    parser.add_argument("--rivals", type=Path, nargs="+", default=[], metavar="RUN")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    if "planted" in options.parts and options.other is None:
        parser.error("the part `planted` needs --other")
    study = Study(options.data, options.out, options.own, options.other, options.rivals)
    for part in options.parts:
        rows = [f"| {name} | {value} |" for name, value in getattr(study, part)()]
        text = "\n".join([f"| {options.data.name}: {part.replace('_', ' ')} | |", "|---|---|", *rows, "", ""])
        print(text, end="", flush=True)
        with (options.out / "results.md").open("a", encoding="utf-8") as file:
            file.write(text)


if __name__ == "__main__":
    main()
