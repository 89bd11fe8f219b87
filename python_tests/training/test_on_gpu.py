"""What only a GPU can show about a training step."""

import pytest
import torch

from aet_ext import AVT, SAT
from aet_ext._settings import convert
from aet_ext.data import ImageFormat, find_images, load_images
from aet_ext.models import Small
from aet_ext.training.build import METHODS
from aet_ext.training.config import Training
from aet_ext.training.feed import Feed, Stream
from aet_ext.training.trainer import Trainer
from python_tests.support import aet, class_folder, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=["avt", "sat"])
def make_trainer(request, tmp_path):
    images = load_images(find_images(class_folder(tmp_path)).train, ImageFormat(16, 16, 3))

    def make(**changes):
        torch.manual_seed(0)
        model = AVT(Small(width=8)) if request.param == "avt" else SAT(3, Small(width=8))
        streams = [Stream(images, 16), Stream(images, 8, with_labels=True)][: 1 + model.uses_labels]
        schedule = {"phases": [{"start": 0, "rate": 1e-4, "end_rate": 1e-3}]}
        settings = convert({"steps": 12, "schedule": schedule} | changes, Training)
        return Trainer(model.cuda(), Feed(streams, 0, torch.device("cuda", 0)), settings)

    return make


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_step_never_waits_for_the_cuda_device(make_trainer, precision):
    steps = make_trainer(precision=precision).run(range(12))
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [terms["loss"] for terms in steps]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_cuda_graph_takes_the_same_steps_with_fresh_draws(make_trainer, optimizer):
    eager, captured = (
        torch.stack(
            [terms["loss"] for terms in make_trainer(optimizer=optimizer, cuda_graph=on).run(range(12))]
        )
        for on in (False, True)
    )
    torch.testing.assert_close(captured, eager, rtol=2e-2, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_a_run_trained_on_cuda_scores_the_same_on_the_cpu(method, tmp_path):
    data = class_folder(tmp_path / "data")
    assert "on cuda" in train(data, tmp_path / "run", "--method", method, steps=30).err
    on_gpu, on_cpu = (
        aet("evaluate", tmp_path / "run", data, "--json", "--device", name).json() for name in ("cuda", "cpu")
    )
    assert on_gpu["accuracy"] == pytest.approx(on_cpu["accuracy"], abs=1.01 / on_cpu["test_images"])
