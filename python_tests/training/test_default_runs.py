"""What pseudo-labelling gives with no setting changed: the residual network and, with no "up", a head."""

import shutil
import signal

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext.config.schema import Phase, Schedule, Training
from aet_ext.models import ContrastiveAET, PseudoLabelSAT, Residual
from aet_ext.training.trainer import Trainer
from python_tests.support import at_step, class_folder

OPTIONS = {
    "method": "pseudo-label-sat",
    "labels_per_class": 3,
    "upright": False,
    "steps": 6,
    "settings": {"training.batch_size": 8},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    # Stripes across are a turn of stripes down, so only one of them can be a class here.
    return class_folder(tmp_path_factory.mktemp("data") / "data", 30, classes=("across", "checked"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return aet_ext.train(data, tmp_path_factory.mktemp("run"), **OPTIONS)


@pytest.fixture(scope="module")
def images(data):
    return torch.from_numpy(np.stack([Image.open(path) for path in sorted(data.glob("*/*"))])).movedim(3, 1)


@pytest.mark.slow
def test_the_head_answers_alike_for_every_turn_and_in_every_form(run, data, images, tmp_path):
    model = aet_ext.load(run)
    assert isinstance(model, PseudoLabelSAT) and isinstance(model.backbone, Residual)
    assert model.encode(images).shape[1:] == (64, 4, 4)
    assert model.layer_names[:3] == ["block1", "block2", "block3"]
    expected = model.predict(images)
    assert (expected.argmax(1) == torch.arange(60) // 30).all()
    torch.testing.assert_close(model.predict(images.rot90(1, (2, 3))), expected, atol=1e-4, rtol=0)
    np.testing.assert_allclose(run.predict(images).probabilities, expected, atol=1e-4)
    session = onnxruntime.InferenceSession(run.export(tmp_path / "model.onnx"))
    np.testing.assert_allclose(session.run(None, {"images": images.numpy()})[0], expected, atol=1e-3)
    assert run.evaluate(data)["accuracy"] == 1


def test_a_resumed_run_is_the_unbroken_one(run, data, tmp_path, monkeypatch):
    at_step(monkeypatch, 3, lambda trainer: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        aet_ext.train(data, tmp_path, **OPTIONS)
    ours, theirs = (aet_ext.load(each).state_dict() for each in (aet_ext.resume(tmp_path), run))
    assert "pool_head.1.weight" in ours
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_other_runs_start_from_it(run, data, tmp_path):
    for name, options in {"head": {"frozen": True}, "more": {"steps": 1, "upright": False}}.items():
        child = aet_ext.train(data, tmp_path / name, start_from=run, labels_per_class=3, **options)
        assert child.evaluate(data)["accuracy"] == 1
    assert aet_ext.train(data, tmp_path / "student", teacher=run, steps=1).classes == run.classes


def test_a_run_that_lost_its_head_is_unfinished_and_gets_it_back(run, images, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "fitted.safetensors").unlink()
    assert not aet_ext.Run(copy).finished
    assert torch.equal(aet_ext.load(aet_ext.resume(copy)).predict(images), aet_ext.load(run).predict(images))


def test_a_head_needs_a_classifier(data, tmp_path):
    with pytest.raises(aet_ext.InputError, match="pool_head is for"):
        aet_ext.train(data, tmp_path, steps=1, settings={"pool_head": True})


def test_only_batch_norm_s_biases_learn_faster(images):
    class OneBatch:
        batch_sizes, device, seed = (), torch.device("cpu"), 0

        def batches(self, steps):
            return ([images[:8]] for _ in steps)

    moves = []
    for factor in (1, 8):
        torch.manual_seed(0)
        model = ContrastiveAET(Residual(width=4))
        before = {name: each.clone() for name, each in model.backbone.named_parameters()}
        settings = Training(schedule=Schedule((Phase(0, 0.1),)), steps=1, bias_rate=factor)
        next(Trainer(model, OneBatch(), settings).run(range(1)))
        moves.append({name: each - before[name] for name, each in model.backbone.named_parameters()})
    for name, move in moves[0].items():
        assert move.any()
        torch.testing.assert_close(moves[1][name], move * (8 if name.endswith("bias") else 1))
