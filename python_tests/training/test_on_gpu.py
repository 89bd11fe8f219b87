"""What only a GPU can show about a training step."""

import signal

import pytest
import torch

from aet_ext.config.build import METHODS
from aet_ext.config.tables import merge, read_preset
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.runs.folder import RunFolder
from aet_ext.tasks.plan.request import Request
from aet_ext.tasks.prepare import prepare
from aet_ext.tasks.registry import CLASSIFY
from aet_ext.training import PRESETS
from aet_ext.training.trainer import Trainer
from python_tests.support import aet, at_step, class_folder, train

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture(params=[*METHODS, "contrastive-aet, no up", "pseudo-label-sat, no up"])
def make_trainer(request, tmp_path):
    source = Inputs(Given(class_folder(tmp_path)))
    method, _, no_up = request.param.partition(",")

    def make(**changes):
        schedule = {"phases": [{"start": 0, "rate": 1e-4, "end_rate": 1e-3}]}
        training = {"steps": 12, "batch_size": 16, "labeled_batch_size": 8, "schedule": schedule}
        settings = merge(
            read_preset(f"quick-{method}", PRESETS),
            {"backbone": {"width": 8}, "training": training | {"precision": "float32"} | changes},
        )
        job, _ = prepare(
            CLASSIFY, source, Request(preset=settings, upright=not no_up), torch.device("cuda", 0)
        )
        return Trainer(job.network, job.feed, job.config.training)

    return make


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_step_never_waits_for_the_cuda_device(make_trainer, precision):
    steps = make_trainer(precision=precision, cuda_graph=False).run(range(12))
    next(steps)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [terms["loss"] for terms in steps]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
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


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_a_run_that_began_as_a_cuda_graph_resumes_anywhere(device, tmp_path, monkeypatch):
    data, out = class_folder(tmp_path / "data"), tmp_path / "run"

    def stop(trainer):
        assert trainer.captured.inputs
        signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        at_step(patch, 8, stop)
        train(data, out, "--labels-per-class", 4, "--set", "training.cuda_graph=auto", steps=20, expect=130)
    aet("train", "--resume", out, "--device", device)
    assert RunFolder(out).finished
