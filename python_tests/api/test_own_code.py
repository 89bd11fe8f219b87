"""A user's method or transformation does all that ours do, and runs only on the user's word."""

import signal
from pathlib import Path

import pytest
import torch
from torch import nn

import aet_ext
from aet_ext import InputError
from aet_ext.models import Classifier, Output
from aet_ext.transforms import Transformation
from python_tests.support import SMALL, aet, at_step, class_folder, train

EXAMPLE = Path(__file__).parents[2] / "examples" / "custom_method.py"


class Smoothed(Classifier):
    """As typed in a notebook: no annotations, and a default that cannot be stored."""

    uses_unlabeled = False
    gauges = {"right": "Right in training"}

    def __init__(
        self, num_classes, backbone, preprocessing, smoothing=0.1, sides=(1, 1), pool=nn.AdaptiveAvgPool2d
    ):
        super().__init__(backbone, preprocessing)
        self.smoothing, self.sides = smoothing, sides
        self.classifier = nn.Sequential(
            pool(sides), nn.Flatten(), nn.Linear(backbone.out_channels, num_classes)
        )

    def forward(self, images, labels):
        logits = self.classifier(self.backbone(self.preprocessing.augment(images)))
        loss = nn.functional.cross_entropy(logits, labels, label_smoothing=self.smoothing)
        return Output(loss, {"right": (logits.argmax(1) == labels).float().mean()})


class Slide(Transformation):
    continuous = 1

    def __init__(self, pixels: float = 2.0):
        self.pixels = pixels

    def draw(self, count, size, *, device="cpu", generator=None):
        target = torch.rand(count, 1, device=device, generator=generator)
        matrices = torch.eye(3, device=device).repeat(count, 1, 1)
        matrices[:, :1, 2] = self.pixels * target
        return matrices, target


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"))


@pytest.mark.slow
def test_a_class_trains_resumes_evaluates_exports_and_reports(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        at_step(patch, 5, lambda _: signal.raise_signal(signal.SIGINT))
        aet_ext.train(
            data, tmp_path / "run", method=Smoothed, steps=80, settings=SMALL | {"model.smoothing": 0.2}
        )
    with pytest.raises(InputError, match="Smoothed itself, as trust="):
        aet_ext.resume(tmp_path / "run")
    run = aet_ext.resume(tmp_path / "run", trust=Smoothed)
    model = aet_ext.load(run)
    assert type(model) is Smoothed and (model.smoothing, model.sides) == (0.2, (1, 1))
    assert run.evaluate(data)["accuracy"] > 0.8
    assert run.export(tmp_path / "model.onnx").exists()
    assert "Right in training" in run.report().read_text()
    assert aet_ext.train(data, tmp_path / "child", start_from=run, steps=1).finished


def test_a_transformation_needs_only_draw(data, tmp_path):
    settings = SMALL | {"transform.pixels": 3}
    run = aet_ext.train(data, tmp_path / "run", method="avt", transform=Slide, steps=2, settings=settings)
    assert aet_ext.load(run).sampler.transform.family.pixels == 3
    assert "Nearest neighbours" in run.report().read_text()
    with pytest.raises(InputError, match="to_matrices"):
        run.evaluate(data, protocol="decoding")
    train(data, tmp_path / "typed", "--method", "aet", "--transform", f"python:{__file__}:Slide")
    assert "AET_TRUST_CODE" in aet("evaluate", tmp_path / "typed", data, expect=2).err


def test_the_example_is_short_and_its_run_is_evaluated_by_the_command(data, tmp_path, monkeypatch):
    name = f"python:{EXAMPLE}:Shift"
    assert len(EXAMPLE.read_text().splitlines()) < 40
    train(data, tmp_path / "run", "--method", name, "--set", "model.reach=0.2")
    assert "AET_TRUST_CODE" in aet("evaluate", tmp_path / "run", data, expect=2).err
    assert "AET_TRUST_CODE" in train(data, tmp_path / "set", "--set", f"model.method={name}", expect=2).err
    monkeypatch.setenv("AET_TRUST_CODE", name)
    assert aet("evaluate", tmp_path / "run", data, "--json").json()["accuracy"] > 0.5


class Headless(Classifier):
    pass


class Lossless(aet_ext.models.Model):
    def forward(self, images):
        return self.encode(images).mean()


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"method": nn.Linear}, "subclass of aet_ext.models.Model"),
        ({"method": Headless}, "must set self.classifier"),
        ({"method": Lossless}, "must return an Output"),
        ({"method": Smoothed, "settings": {"model.smothing": 1}}, "did you mean 'smoothing'"),
        ({"method": "aet", "transform": Slide()}, "give a class"),
    ],
)
def test_a_broken_contract_is_explained(keywords, said, data, tmp_path):
    with pytest.raises(InputError, match=said):
        aet_ext.train(data, tmp_path / "run", steps=1, **keywords)
