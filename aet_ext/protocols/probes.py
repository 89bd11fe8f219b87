"""Classifiers trained on a frozen encoder, with crops and flips drawn anew (tables I, II and IV to VII)."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Literal

import torch
import torch.nn.functional as F
from msgspec import Meta
from msgspec.structs import replace
from torch import Tensor, nn

from .._support import processes
from .._support.errors import InputError
from .._support.seeds import Use, reseed
from ..config.schema import Count, Seed, Training
from ..features.base import apply, device_of
from ..features.own import layer_name
from ..inputs.annotations import Examples
from ..models import Model, Output
from ..models.backbones.base import by_name
from ..models.backbones.layers import dense, linear
from ..predictor import Predictor
from ..training import loop
from ..training.checkpoints import Checkpoints, Metrics
from ..training.feed import Feed, Stream
from ..training.rehearsal import count_steps, estimate_step, fixed_steps, rehearse
from ..training.trainer import Trainer
from .metrics import classification_scores
from .protocol import Protocol, Scores, seconds_per_image

Kind = Literal["1fc", "2fc", "3fc", "conv"]


class Probes(Protocol, frozen=True, kw_only=True):
    """Every kind of head on every layer, trained side by side on one pass of the encoder."""

    training: Training
    heads: Annotated[tuple[Kind, ...], Meta(min_length=1)]
    layers: tuple[str, ...] = ()
    pool: dict[str, Count] = {}
    pooling: Literal["average", "max"] = "average"
    draws: Seed = 0
    ten_crops: bool = False
    # Also scores every epoch, and gives each head's best. Like the paper's, it is chosen on test images.
    best_epoch: bool = False

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        probes, feed = self._prepare(predictor.model(), train)
        rehearse(probes, feed, self.training, f"the heads {', '.join(probes.names)}")
        trainer = Trainer(probes, feed, count_steps(probes, feed, self.training))

        def answers(ten_crops: bool) -> tuple[dict[str, float], list[Tensor]]:
            """Every head's accuracy, and the first one's probabilities."""
            reseed(feed.device, self.seed, Use.EVALUATION)
            batches = apply(lambda pixels: probes.probabilities(pixels, ten_crops), test.images, feed.device)
            predicted, first = zip(
                *((each.argmax(2).cpu(), each[:, 0].to("cpu", copy=True)) for each in batches), strict=True
            )
            accuracies = (test.labels == torch.cat(predicted).T).double().mean(1).tolist()
            return dict(zip(probes.names, accuracies, strict=True)), list(first)

        checkpoints, rows = Checkpoints(workspace) if workspace else None, list[Metrics]()
        measure = (lambda: {"scores": answers(ten_crops=False)[0]}) if self.best_epoch else None
        loop.train(trainer, checkpoints, measure, [rows.append], self._steps_in_an_epoch(len(train)))

        scores, first = answers(ten_crops=False)
        found: Scores = {"scores": scores, "steps": trainer.steps}
        if self.best_epoch:
            logged = processes.from_first(
                checkpoints.metrics() if checkpoints and processes.is_first() else rows
            )
            epochs = [row["scores"] for row in logged if "scores" in row]
            found["best_scores"] = {name: max(each[name] for each in epochs) for name in scores}
        if self.ten_crops:
            scores |= {f"{name}/ten-crops": value for name, value in answers(ten_crops=True)[0].items()}
        return classification_scores(first, train.classes, test.annotations) | found

    def at_the_budget_of(self, scores: Scores) -> "Probes":
        return replace(self, training=replace(self.training, steps=scores["steps"], minutes=None))

    def estimate_seconds(
        self, predictor: Predictor, sample: Examples, train: int, test: int, seconds: float
    ) -> float:
        probes, feed = self._prepare(predictor.model(), sample)
        step, answer = estimate_step(probes, feed, self.training, seconds), probes.eval().probabilities
        image = seconds_per_image(
            lambda pixels: answer(pixels, False), sample.images, feed.device, seconds / 2
        )
        steps = fixed_steps(self.training, train) or 0
        epochs = math.ceil(steps / self._steps_in_an_epoch(train))
        return steps * step + image * test * (1 + self.best_epoch * epochs + self.ten_crops * 10)

    def _steps_in_an_epoch(self, images: int) -> int:
        return math.ceil((self.training.epoch_size or images) / self.training.batch_size)

    def _prepare(self, model: Model, train: Examples) -> tuple["ProbeLayers", Feed]:
        device = device_of(model)
        reseed(torch.device("cpu"), self.seed, Use.WEIGHTS)
        probes = ProbeLayers(
            model, self, len(train.classes), train.images.read(torch.zeros(1, dtype=torch.long)).to(device)
        )
        return probes.to(device), Feed(
            [Stream(train.images, self.training.batch_size, train.labels)], self.seed, device
        )


class ProbeLayers(Model):
    """The heads alone. The encoder is no submodule, so neither `train()` nor an optimiser can reach it."""

    uses_unlabeled, uses_labels = False, True

    def __init__(self, model: Model, settings: Probes, classes: int, example: Tensor) -> None:
        nn.Module.__init__(self)
        self.frozen = (model,)
        self._preprocessing, self.draws = model.preprocessing, settings.draws
        layers = [layer_name(model, name) for name in settings.layers or [None]]
        if unused := settings.pool.keys() - layers:
            raise InputError(f"pool names {min(unused)!r}, which is not one of the probed layers {layers}")
        self.sources = [layer for layer in layers for _ in settings.heads]
        kinds = settings.heads * len(layers)
        self.names = [
            f"{layer}/{kind}" if settings.layers else kind
            for layer, kind in zip(self.sources, kinds, strict=True)
        ]
        features = self._features(self.preprocessing.prepare(example))
        self.heads = nn.ModuleList(
            _conv_head(model, layer, classes)
            if kind == "conv"
            else _dense_head(
                features[layer], int(kind[0]), classes, settings.pool.get(layer), settings.pooling
            )
            for layer, kind in zip(self.sources, kinds, strict=True)
        ).to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, labels: Tensor) -> Output:
        losses = [
            F.cross_entropy(logits, labels) for logits in self._logits(self.preprocessing.augment(images))
        ]
        return Output(torch.stack(losses).sum(), dict(zip(self.names, losses, strict=True)))

    def probabilities(self, images: Tensor, ten_crops: bool) -> Tensor:
        """`N x heads x classes`."""
        views = [self.preprocessing.prepare(images)]
        if ten_crops:
            whole = dataclasses.replace(self.preprocessing, crop=None).prepare(images)
            height, width = views[0].shape[2:]
            rows, columns = (slice(height), slice(-height, None)), (slice(width), slice(-width, None))
            views += [whole[:, :, row, column] for row in rows for column in columns]
            views += [view.flip(3) for view in views]
        probabilities = [torch.stack(self._logits(view), dim=1).softmax(2) for view in views]
        return torch.stack(probabilities).mean(0)

    @torch.no_grad()
    def _features(self, views: Tensor) -> dict[str, Tensor]:
        return self.frozen[0].features(views, self.sources, draws=self.draws)

    def _logits(self, views: Tensor) -> list[Tensor]:
        features = self._features(views)
        return [head(features[layer]) for layer, head in zip(self.sources, self.heads, strict=True)]


def _dense_head(example: Tensor, depth: int, classes: int, side: int | None, pooling: str) -> nn.Sequential:
    head = nn.Sequential()
    if side is not None:
        if example.ndim != 4:
            raise InputError(f"pool is set for a layer whose output is {tuple(example.shape[1:])}, not a map")
        head.append(nn.AdaptiveAvgPool2d(side) if pooling == "average" else nn.AdaptiveMaxPool2d(side))
    if depth == 1:
        head.append((nn.BatchNorm2d if example.ndim == 4 else nn.BatchNorm1d)(example.shape[1], affine=False))
    hidden, width = dense(example[0].numel() if side is None else example.shape[1] * side**2, depth - 1)
    return head.extend(hidden).append(linear(width, classes))


def _conv_head(model: Model, layer: str, classes: int) -> nn.Sequential:
    """The rest of the network from `layer` on, with new weights."""
    trunk = model.encoder.backbone.classifier_trunk()
    starts = [model.representation_layer, *by_name(trunk.layers)][:-1]
    if layer not in starts:
        raise InputError(f"a conv head goes on {' or '.join(starts)}, not on {layer}")
    return nn.Sequential(*trunk.layers[starts.index(layer) :], linear(trunk.width, classes))
