"""The Gaussian operators, forward and backward, with a gradient for each parameter but not the target."""

import pytest
import torch

from aet_ext import ops
from benchmarks.contenders import OURS, OURS_AVX2, choose_instruction_set, copy_of, cpu_only


def eager_sample(mean, log_var):
    return mean + torch.exp(log_var / 2) * torch.randn_like(mean)


def eager_nll(mean, log_var, target):
    return ((log_var + ((target - mean) * torch.exp(-log_var / 2)) ** 2) / 2).mean()


def eager_sampled_nll(mean, log_var, target, target_log_var):
    return eager_nll(eager_sample(mean, log_var), target_log_var, target)


def builtin_nll(mean, log_var, target):
    return torch.nn.functional.gaussian_nll_loss(mean, target, log_var.exp())


# Ours, eager torch, the number of operands, and how many arrays a fused forward and backward pass moves.
OPERATORS = {
    "reparameterize": (ops.reparameterize, eager_sample, 2, 6),
    "gaussian_nll": (ops.gaussian_nll, eager_nll, 3, 8),
    "reparameterized_gaussian_nll": (ops.reparameterized_gaussian_nll, eager_sampled_nll, 4, 11),
}
CONTENDERS = [OURS, OURS_AVX2, "eager", "torch.compile", "copy"]


def step(function, operands):
    leaves = [operand for operand in operands if operand.requires_grad]
    grad = torch.ones_like(function(*operands))
    return lambda: torch.autograd.grad(function(*operands), leaves, grad)


def assert_same_statistics(function, reference, operands):
    """Each draws its own noise, so their results and gradients agree in their mean squares."""
    results = [[f(*operands), *step(f, operands)()] for f in (function, reference)]
    for result, expected in zip(*results, strict=True):
        tolerance = 30 / operands[0].numel() ** 0.5
        torch.testing.assert_close(result.square().mean(), expected.square().mean(), rtol=tolerance, atol=0)


def compare(measure, device, name, shape, contender, prefix=""):
    cpu_only(contender, device, OURS_AVX2, "two threads")
    choose_instruction_set(contender)
    ours, eager, count, arrays = OPERATORS[name]
    operands = [torch.rand(shape, device=device).requires_grad_(index != 2) for index in range(count)]
    case = f"{prefix}{name} {'x'.join(map(str, shape))} and backward"
    if contender == "copy":
        return measure(case, contender, copy_of(arrays * operands[0].nbytes, device))
    function = {"eager": eager, "gaussian_nll_loss": builtin_nll}.get(contender, ours)
    if contender == "torch.compile":
        function = torch.compile(eager, dynamic=False)
    if contender == "two threads":
        torch.set_num_threads(2)
    assert_same_statistics(function, eager, operands)
    measure(case, contender, step(function, operands))


@pytest.mark.parametrize("contender", CONTENDERS)
def test_reparameterize(measure, device, contender):
    compare(measure, device, "reparameterize", (512, 192, 8, 8), contender)


@pytest.mark.parametrize("contender", [OURS, "eager", "torch.compile", "copy"])
def test_reparameterize_past_the_gpu_cache(measure, device, contender):
    if device.type != "cuda":
        pytest.skip("the cases past a GPU's cache run only on a GPU")
    compare(measure, device, "reparameterize", (8192, 192, 8, 8), contender)


@pytest.mark.parametrize("contender", [*CONTENDERS, "gaussian_nll_loss"])
@pytest.mark.parametrize("shape", [(512, 8), (4096, 1024)], ids=["small", "large"])
def test_gaussian_nll(measure, device, shape, contender):
    compare(measure, device, "gaussian_nll", shape, contender)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("shape", [(512, 8), (4096, 1024)], ids=["small", "large"])
def test_reparameterized_gaussian_nll(measure, device, shape, contender):
    compare(measure, device, "reparameterized_gaussian_nll", shape, contender)


@pytest.mark.parametrize("contender", [OURS, "two threads"])
@pytest.mark.parametrize("name", OPERATORS)
def test_gaussian_threads(measure, device, name, contender):
    cpu_only(contender, device, OURS)
    shape = (512, 192, 8, 8) if name == "reparameterize" else (4096, 1024)
    compare(measure, device, name, shape, contender, prefix="threads: ")
