"""Every command, on each route and task: one list, for a card and for its rehearsal."""

import itertools
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

if TYPE_CHECKING:
    from .jobs import Place

# Three eager steps, the capture, and a replay; and once more after resuming.
STEPS = 5
_FAST = "--set training.precision=bfloat16 --set training.cuda_graph=auto"
_BATCHES = "--set training.batch_size=8 --set training.labeled_batch_size=4"

_TESTS = "evaluate RUN {photos}"
_FEATURES = (_TESTS, "embed RUN {photos}/test --out OUT.npz")
_CLASSES = (
    *_FEATURES,
    "predict RUN {photos}/test --out OUT.csv --details --json",
    "predict RUN {photos}/test --sort-into OUT --unknown 0.2",
    "predict RUN {photos}/test/a/0.png --heatmaps OUT",
    "suggest RUN {photos} --out OUT.csv --count 4 --no-labels",
    "suggest RUN {photos}/train --labels {labels} --out OUT.csv --count 4",
    "audit RUN {photos} --out OUT.csv",
    "report RUN",
)
_PROTOCOLS = (
    *(f"{_TESTS} --protocol {name}" for name in ("linear", "decoding", "paper-knn")),
    f"{_TESTS} --protocol heads --steps {STEPS} --set training.batch_size=8 {_FAST}",
    "predict RUN {photos}/test --examples {photos}/train --out OUT.csv",
)
_MASKS = (
    "evaluate RUN",
    "evaluate RUN {scenes} --masks {unseen} --json",
    "predict RUN {scenes} --out OUT --objects --details",
    "suggest RUN {scenes} --out OUT.csv --count 2",
    "audit RUN {scenes} --masks {masks} --out OUT.csv",
    "report RUN",
)
_WEIGHTS, _ONNX = "export RUN --format state-dict --out OUT.pt", "export RUN --format onnx --out OUT.onnx"
_PAINTED = "{scenes} --masks {masks} --classes ground,disc"


@dataclass(frozen=True)
class Route:
    """The words after `aet train`, and the commands that then use the run.

    Attributes:
        parent: The route whose run `PARENT` stands for.
        steps: Whether it is told to train a network, with a CUDA graph and bfloat16.
        resumes: Whether that is interrupted after the capture.
    """

    words: str
    then: tuple[str, ...]
    parent: str | None = None
    steps: bool = True
    resumes: bool = False


def _method(name: str, *then: str, resumes: bool = False) -> Route:
    return Route(f"{{photos}} --method {name} --set backbone.width=8", then or (_TESTS,), resumes=resumes)


ROUTES = {
    "default": Route("{photos}/train", ("evaluate RUN", *_CLASSES, _ONNX), steps=False),
    "frozen": Route("{photos} --frozen --no-up", _CLASSES, steps=False),
    "pretrained": Route("{photos} --pretrained --no-up", _CLASSES, resumes=True),
    "no-pretrained": Route("{photos} --no-pretrained", (*_CLASSES, _WEIGHTS)),
    "teacher": Route("{photos} --teacher PARENT", _CLASSES, "frozen"),
    "from": Route("{photos} --from PARENT --frozen", (_TESTS,), "no-pretrained", steps=False),
    "aet": _method("aet"),
    "avt": _method("avt", *_FEATURES, *_PROTOCOLS, "report RUN", resumes=True),
    "sat": _method("sat --labels-per-class 4", *_CLASSES),
    "contrastive-aet": _method("contrastive-aet", _TESTS, "report RUN"),
    "pseudo-label-sat": _method("pseudo-label-sat --labels-per-class 4 --no-up", *_CLASSES),
    "supervised": _method("supervised"),
    "dat": _method("dat"),
    "rotnet": _method("rotnet"),
    "mean-teacher": _method("mean-teacher --labels-per-class 4"),
    "timm": Route(
        "{photos} --backbone timm:test_resnet --pretrained --method supervised --size 32", _FEATURES
    ),
    "torchvision": Route("{photos} --backbone torchvision:squeezenet1_1 --size 32", _FEATURES),
    "masks": Route(_PAINTED, _MASKS, resumes=True),
    "masks-frozen": Route(f"{_PAINTED} --frozen", _MASKS, steps=False),
    "masks-no-pretrained": Route(f"{_PAINTED} --no-pretrained", (*_MASKS, _WEIGHTS)),
    "masks-teacher": Route("{scenes} --teacher PARENT", (*_MASKS[1:3], _ONNX), "masks-frozen"),
}
_OTHERS = ("doctor", "label", "paint", "reproduce", "demo")
PARTS = (*ROUTES, *_OTHERS)


class Commands:
    """Runs them in `folder`, on a few generated images. `compiled` only trains, with `torch.compile`."""

    def __init__(self, place: "Place", folder: Path, *, compiled: bool = False) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        self.place, self.folder, self.compiled = place, folder, compiled
        self.names, self.numbers = _write_inputs(folder), itertools.count()

    def parts(self) -> dict[str, Callable[[], str]]:
        routes = [name for name, route in ROUTES.items() if route.steps or not self.compiled]
        parts = {name: lambda name=name: self.route(name) for name in routes}
        return parts | {name: getattr(self, name) for name in _OTHERS if not self.compiled}

    def route(self, name: str) -> str:
        trained = self.train(name)
        return trained + "".join(self.aet(each, name) for each in ROUTES[name].then if not self.compiled)

    def train(self, name: str) -> str:
        route = ROUTES[name]
        if (self.folder / "runs" / name).exists():
            return ""
        before, line = self.train(route.parent) if route.parent else "", f"train {route.words} --out RUN"
        if not route.steps:
            return before + self.aet(line, name)
        line += f" {_BATCHES} {_FAST}" + " --set training.compile=true" * self.compiled
        if self.compiled or not route.resumes:
            return before + self.aet(f"{line} --steps {STEPS}", name)
        with _interrupted_at(STEPS - 1):
            before += self.aet(f"{line} --steps {2 * STEPS}", name, expect=128 + signal.SIGTERM)
        return before + self.aet("train --resume RUN", name)

    def doctor(self) -> str:
        return self.aet("doctor")

    def demo(self) -> str:
        return self.aet("demo --out OUT --steps 2")

    def reproduce(self) -> str:
        line = "reproduce III --data {photos} --out RUN --budget gpu --backbone small --set backbone.width=4"
        line += f" --steps {STEPS} {_BATCHES} --set training.compile=false"
        return self.aet(f"{line} --dry-run", "tables") + self.aet(line, "tables")

    def paint(self) -> str:
        return self.label(paint=True)

    def label(self, *, paint: bool = False) -> str:
        """The page's server, up to its answers. Finishing starts a process for commands that are above."""
        from aet_ext._support.devices import working_on
        from aet_ext.inputs.inputs import Given
        from aet_ext.labelling.start import serving

        from ..labelling.driver import Client

        given = Given(self.names["photos"] / "train", self.names["labels"])
        given = Given(self.names["scenes"], masks=self.names["masks"]) if paint else given
        text = ""
        for pretrained in (None, False):
            out = self.folder / f"out-{next(self.numbers)}"
            with (
                self.place.gpu(),
                _random_weights(self.place.rehearsal),
                working_on("cuda") as device,
                serving(given, out, paint, pretrained, None, device) as served,
            ):
                page = Client(served.link)
                if paint:
                    page.ask("ask/view", {"row": 0, "window": [0, 0, 64, 64], "x": 0, "y": 0})
                state = page.until(lambda state: state["idle"], 120)
                if failure := served.desk.live.failure:
                    raise RuntimeError(failure)
                for question, body in _QUESTIONS[paint]:
                    page.ask(f"ask/{question}", body)
            text += f"label, paint={paint}, pretrained={pretrained}: {state['score']}\n"
        return text

    def aet(self, line: str, name: str = "", expect: int = 0) -> str:
        paths = {"RUN": name, "PARENT": name in ROUTES and ROUTES[name].parent}
        out = str(self.folder / f"out-{next(self.numbers)}")
        words = [
            self.folder / "runs" / paths[word]
            if word in paths
            else word.replace("OUT", out).format(**self.names)
            for word in line.split()
        ]
        # After so few steps a network would never be the one that answers.
        wins = mock.patch("aet_ext.tasks.segment.training.network_wins", return_value=True)
        with _random_weights(self.place.rehearsal), wins:
            return self.place.aet(*words, expect=expect)


_QUESTIONS: dict[bool, list[tuple[str, dict[str, Any]]]] = {
    False: [("cards", {"view": view, "count": 4}) for view in ("suggested", "novel", "suspects")],
    True: [("spots", {}), ("areas", {}), ("next", {"row": 0, "offered": []})],
}


@contextmanager
def _random_weights(narrow: bool) -> Iterator[None]:
    """Nothing is downloaded. A rehearsal's DINOv2 is also narrow and shallow, to spare the CPU."""
    import timm

    create = timm.create_model

    def at_random(name: str, **options: Any) -> torch.nn.Module:
        smaller = {"embed_dim": 24, "num_heads": 2, "depth": 4} if narrow and "dinov2" in name else {}
        return create(name, **options | smaller | {"pretrained": False})

    with mock.patch("timm.create_model", at_random):
        yield


@contextmanager
def _interrupted_at(number: int) -> Iterator[None]:
    from aet_ext.training.trainer import Trainer

    take = Trainer._step

    def step(trainer: Trainer, step: int, batch: list[torch.Tensor]) -> Any:
        if step == number and trainer.steps == 2 * STEPS:
            signal.raise_signal(signal.SIGTERM)
        return take(trainer, step, batch)

    with mock.patch.object(Trainer, "_step", step):
        yield


def _write_inputs(folder: Path) -> dict[str, Path]:
    """Stripes in three directions, and discs with their masks."""
    rng, (y, x) = np.random.default_rng(0), np.mgrid[:64, :64]

    def save(path: str, pixels: np.ndarray) -> None:
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / path)

    for split, count in (("train", 20), ("test", 2)):
        for (name, along), number in itertools.product(zip("abc", (y, x, x + y), strict=True), range(count)):
            stripes = 150 - 4 * y + 50 * np.sin(along + rng.uniform(0, 6))
            save(f"photos/{split}/{name}/{number}.png", rng.normal(stripes[:16, :16, None], 30, (16, 16, 3)))
    rows = (f"{name}/{number}.png,{name}\n" for name in "abc" for number in range(10))
    (folder / "labels.csv").write_text("path,label\n" + "".join(rows), encoding="utf-8")
    for number in range(4):
        mask = np.any([np.hypot(y - top, x - left) < 9 for top, left in rng.integers(64, size=(4, 2))], 0)
        save(f"scenes/{number}.png", rng.normal(70 + 60 * mask[..., None], 30, (64, 64, 3)))
        save(f"{'masks' if number < 3 else 'unseen'}/{number}.png", mask)
    names = ("photos", "scenes", "masks", "unseen", "labels.csv")
    return {Path(name).stem: folder / name for name in names}
