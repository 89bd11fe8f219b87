"""Streams, devices and graph capture. These need a GPU."""

import pytest
import torch

from aet_ext import ops
from python_tests.ops.samples import assert_close, gradients
from python_tests.ops.test_autograd import every_operator, inputs_for_every_operator

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def step(inputs):
    return gradients(every_operator, inputs, inputs[0].new_ones(()))


def assert_like_cpu(results, inputs):
    for result, expected in zip(results, step([x.cpu() for x in inputs]), strict=True):
        assert_close(result, expected, atol=1e-4, rtol=1e-4)


def test_runs_on_the_callers_stream():
    inputs = inputs_for_every_operator("cuda")
    late = [torch.zeros_like(x) for x in inputs]
    step(inputs)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would run before its input is there.
        torch.cuda._sleep(200_000_000)
        results = step([to.copy_(x) for to, x in zip(late, inputs, strict=True)])
    torch.cuda.synchronize()
    assert_like_cpu(results, inputs)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_runs_on_the_tensors_device():
    inputs = inputs_for_every_operator("cuda:1")
    results = step(inputs)
    assert torch.cuda.current_device() == 0
    assert all(result.device.index == 1 for result in results)
    assert_like_cpu(results, inputs)


def test_only_validation_waits():
    inputs = inputs_for_every_operator("cuda")
    matrix = torch.eye(3, device="cuda")
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(inputs)
        ops.reparameterize(inputs[0], inputs[0])
        with pytest.raises(RuntimeError, match="synchronizing"):
            ops.warp_perspective(inputs[0], matrix)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_replayed_graph_reads_new_inputs_and_draws_fresh_noise():
    inputs, zeros = inputs_for_every_operator("cuda"), torch.zeros(1000, device="cuda")

    def work():
        return step(inputs), gradients(ops.reparameterize, [zeros, zeros], zeros + 1)

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        work()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results, (noise, _, grad_log_var) = work()

    graph.replay()
    first = noise.clone()
    for to, new in zip(inputs, inputs_for_every_operator("cuda"), strict=True):
        to.copy_(new)
    graph.replay()
    assert (noise != first).all()
    assert_close(grad_log_var, noise / 2)
    assert_like_cpu(results, inputs)


def test_a_generator_on_another_device_is_an_error():
    zeros = torch.zeros(4, device="cuda")
    with pytest.raises(ValueError, match="generator on the device of mean"):
        ops.reparameterize(zeros, zeros, generator=torch.Generator())
