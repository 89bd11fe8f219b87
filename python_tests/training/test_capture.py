"""The order of work around a capture, with stand-ins for CUDA's streams and graphs."""

import contextlib
import gc
import weakref
from unittest import mock

import pytest
import torch

from aet_ext.training.cuda_graph import CapturedStep


@pytest.fixture(autouse=True)
def _no_gpu_and_no_automatic_collection(monkeypatch):
    for name in ("Stream", "CUDAGraph", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, lambda: mock.Mock())
    for name in ("stream", "graph"):
        monkeypatch.setattr(torch.cuda, name, lambda *_, **__: contextlib.nullcontext())
    gc.disable()
    yield
    gc.enable()


class Owner:
    """Refers to its captured step, which refers back to it, as a `Trainer` does."""

    def __init__(self):
        self.captured = CapturedStep(self.step)

    def step(self, batch):
        return {"loss": batch[0].sum()}


@pytest.mark.slow
@pytest.mark.parametrize("steps_before", [0, 3], ids=["first step", "capture"])
def test_a_discarded_graph_is_freed_first(steps_before):
    discarded, alive = [], []

    def step(batch):
        alive.extend(owner() is not None for owner in discarded)
        return {}

    captured = CapturedStep(step)
    for _ in range(steps_before):
        captured([torch.zeros(1)])
    discarded.append(weakref.ref(Owner()))
    assert discarded[0]() is not None
    captured([torch.zeros(1)])
    assert alive == [False]


def test_each_replay_gets_its_batch_and_gives_its_own_terms():
    captured = Owner().captured

    def replay():
        captured.terms["loss"].copy_(captured.inputs[0].sum())

    captured.graph.replay = replay
    terms = [captured([torch.full((2,), float(step))]) for step in range(7)]
    assert [each["loss"].item() for each in terms] == [0, 2, 4, 6, 8, 10, 12]
