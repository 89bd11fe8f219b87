"""The Gaussian operators, forward and backward, with a gradient for each parameter but not the target."""

from functools import partial

import pytest
import torch

from aet_ext import ops
from benchmarks.contenders import (
    OURS,
    OURS_AVX2,
    THREAD_COUNTS,
    choose_instruction_set,
    copy_of,
    cpu_only,
    gpu_only,
)


# The quickest forms of the formulas that we found, though exp(-log_var) overflows sooner than ours.
def eager_sample(mean, log_var, noise):
    return ((0.5 * log_var).exp_() * noise).add_(mean)


def eager_nll(mean, log_var, target):
    return 0.5 * (log_var + (target - mean).square() * (-log_var).exp()).mean()


def eager_sampled_nll(mean, log_var, target, target_log_var, noise):
    return eager_nll(eager_sample(mean, log_var, noise), target_log_var, target)


def hand_fused_nll(mean, log_var, target):
    """Not the formula as anyone writes it, but as far as torch's own fused kernels go."""
    squares = torch.nn.functional.mse_loss(mean, target, reduction="none")
    return (torch.dot(squares.view(-1), (-log_var).exp_().view(-1)) + log_var.sum()) * (0.5 / mean.numel())


def builtin_nll(mean, log_var, target):
    return torch.nn.functional.gaussian_nll_loss(mean, target, log_var.exp())


# Ours, eager torch, the number of operands, and how many arrays a fused forward and backward pass moves.
OPERATORS = {
    "reparameterize": (ops.reparameterize, eager_sample, 2, 6),
    "gaussian_nll": (ops.gaussian_nll, eager_nll, 3, 8),
    "reparameterized_gaussian_nll": (ops.reparameterized_gaussian_nll, eager_sampled_nll, 4, 11),
}
CONTENDERS = [OURS, OURS_AVX2, "eager", "torch.compile", "copy"]
NLL_PEERS = {"gaussian_nll_loss": builtin_nll, "fused by hand": hand_fused_nll}


def step(function, operands):
    leaves = [operand for operand in operands if operand.requires_grad]
    grad = torch.ones_like(function(*operands))
    return lambda: torch.autograd.grad(function(*operands), leaves, grad)


def assert_same(function, reference, operands):
    results = [[f(*operands), *step(f, operands)()] for f in (function, reference)]
    for result, expected in zip(*results, strict=True):
        assert (result - expected).abs().max() < 1e-4 * expected.abs().max()


def with_fresh_noise(function):
    return lambda *given: function(*given, noise=torch.randn_like(given[0]))


def compare(measure, device, name, shape, contender, prefix=""):
    cpu_only(contender, device, OURS_AVX2)
    choose_instruction_set(contender)
    ours, eager, count, arrays = OPERATORS[name]
    operands = [torch.rand(shape, device=device).requires_grad_(index != 2) for index in range(count)]
    case = f"{prefix}{name} {'x'.join(map(str, shape))} and backward"
    if contender.startswith("copy"):
        return measure(case, contender, copy_of(arrays * operands[0].nbytes, device))
    function = ({"eager": eager} | NLL_PEERS).get(contender, ours)
    if contender == "torch.compile":
        function = torch.compile(eager, dynamic=False)
    noise = {} if name == "gaussian_nll" else {"noise": torch.randn_like(operands[0])}
    assert_same(partial(function, **noise), partial(eager, **noise), operands)

    if noise and contender == "torch.compile" and device.type == "cuda":
        # On a GPU the compiler fuses its own generator in. On a CPU that is much slower than torch's.
        function = torch.compile(with_fresh_noise(eager), dynamic=False)
    elif noise and function is not ours:
        function = with_fresh_noise(function)
    measure(case, contender, step(function, operands))


@pytest.mark.parametrize("contender", CONTENDERS)
def test_reparameterize(measure, device, contender):
    compare(measure, device, "reparameterize", (512, 192, 8, 8), contender)


@pytest.mark.parametrize("contender", [OURS, "eager", "torch.compile", "copy"])
def test_reparameterize_past_the_gpu_cache(measure, device, contender):
    gpu_only(device)
    compare(measure, device, "reparameterize", (8192, 192, 8, 8), contender)


@pytest.mark.parametrize("contender", [*CONTENDERS, *NLL_PEERS])
@pytest.mark.parametrize("shape", [(512, 8), (4096, 1024)], ids=["small", "large"])
def test_gaussian_nll(measure, device, shape, contender):
    compare(measure, device, "gaussian_nll", shape, contender)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("shape", [(512, 8), (4096, 1024)], ids=["small", "large"])
def test_reparameterized_gaussian_nll(measure, device, shape, contender):
    compare(measure, device, "reparameterized_gaussian_nll", shape, contender)


@pytest.mark.parametrize("contender", THREAD_COUNTS)
@pytest.mark.parametrize("name", OPERATORS)
def test_gaussian_threads(measure, device, name, contender):
    cpu_only(contender, device, *THREAD_COUNTS)
    torch.set_num_threads(THREAD_COUNTS[contender])
    shape = (512, 192, 8, 8) if name == "reparameterize" else (4096, 1024)
    compare(measure, device, name, shape, contender, prefix="threads: ")
