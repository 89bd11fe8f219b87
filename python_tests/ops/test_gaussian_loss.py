import math
from functools import partial

import pytest
import torch

from aet_ext.ops import gaussian_nll, reparameterize, reparameterized_gaussian_nll, twins
from python_tests.ops.samples import LAYOUTS, assert_close, assert_same_bits, drawn_key, gradients, seeded

REDUCTIONS = ["mean", "sum", "none"]


def with_noise(mean, log_var, target, target_log_var, noise, reduction="mean"):
    return reparameterized_gaussian_nll(
        mean, log_var, target, target_log_var, noise=noise, reduction=reduction
    )


def composed(mean, log_var, target, target_log_var, noise, reduction="mean"):
    return twins.gaussian_nll(
        twins.reparameterize(mean, log_var, noise), target_log_var, target, reduction=reduction
    )


def test_a_worked_value(backend):
    mean, variance, target, one = (torch.tensor([x], device=backend) for x in (1.0, 4.0, 7.0, 1.0))
    assert_close(gaussian_nll(mean, variance.log(), target), math.log(2) + 4.5)
    assert_close(with_noise(mean, (16 * one).log(), target, variance.log(), one), math.log(2) + 0.5)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("shape", [(), (3,), (7, 37), (5, 4099)])
def test_agrees_with_torchs_loss(backend, shape, reduction):
    def builtin(mean, log_var, target):
        return torch.nn.functional.gaussian_nll_loss(mean, target, log_var.exp(), reduction=reduction)

    inputs = torch.randn(3, *shape)
    results = gradients(partial(gaussian_nll, reduction=reduction), [x.clone().to(backend) for x in inputs])
    for result, expected in zip(results, gradients(builtin, inputs.double()), strict=True):
        assert_close(result, expected, atol=1e-6 * expected.abs().max().item(), rtol=1e-6)


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.kernels
def test_the_fused_loss_agrees_with_the_twins(backend, dtype, reduction):
    inputs = [torch.rand(5, 1001).to(dtype) for _ in range(4)]
    fused = partial(reparameterized_gaussian_nll, generator=seeded(backend, 2), reduction=reduction)
    results = gradients(fused, [x.to(backend) for x in inputs])
    twin = partial(composed, noise=drawn_key(backend, 2), reduction=reduction)
    for result, expected in zip(results, gradients(twin, [x.double() for x in inputs]), strict=True):
        assert result.dtype == dtype
        scale = 1e-13 if dtype == torch.float64 else 2e-6
        smallest = torch.finfo(dtype).tiny * torch.finfo(dtype).eps
        assert_close(result, expected, scale * expected.abs().max().item() + smallest, torch.finfo(dtype).eps)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_fused_equals_unfused_with_one_seed_in_any_layout(backend, layout):
    inputs = list(torch.rand(4, 2, 4, 5, 7, device=backend))
    inputs[0], inputs[3] = LAYOUTS[layout](inputs[0]), LAYOUTS[layout](inputs[3])

    def unfused(mean, log_var, target, target_log_var):
        sample = reparameterize(mean, log_var, generator=seeded(backend, 0))
        return gaussian_nll(sample, target_log_var, target, reduction="none")

    results = gradients(
        partial(reparameterized_gaussian_nll, generator=seeded(backend, 0), reduction="none"), inputs
    )
    assert results[0].is_contiguous(memory_format=torch.channels_last) == ("channels_last" in layout)
    for result, expected in zip(results, gradients(unfused, inputs), strict=True):
        assert_close(result, expected)
    assert_close(
        gaussian_nll(*inputs[:3], reduction="none"), twins.gaussian_nll(*inputs[:3], reduction="none")
    )


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("small", [(), (6, 1), (6, 50)])
def test_one_gradient_alone_of_an_expanded_operand(backend, small, position):
    operands = list(torch.rand(5, 6, 50, device=backend))

    def vary(loss):
        return lambda x: loss(*operands[:position], x.expand(6, 50), *operands[position + 1 :])

    varied = [torch.rand(small, device=backend)]
    for result, expected in zip(
        gradients(vary(with_noise), varied), gradients(vary(composed), varied), strict=True
    ):
        assert_close(result, expected, atol=1e-7)


@pytest.mark.parametrize("reduction", REDUCTIONS)
def test_gradcheck(device, reduction):
    inputs = [torch.randn(2, 3, dtype=torch.float64, device=device, requires_grad=True) for _ in range(5)]
    assert torch.autograd.gradcheck(partial(gaussian_nll, reduction=reduction), inputs[:3])
    assert torch.autograd.gradcheck(partial(with_noise, reduction=reduction), inputs)
    assert torch.autograd.gradcheck(
        lambda *x: reparameterized_gaussian_nll(*x, generator=seeded(device, 0), reduction=reduction),
        inputs[:4],
    )


@pytest.mark.parametrize("reduction", ["none", "mean"])
@pytest.mark.parametrize(
    ("log_var", "difference"), [(-80, 0), (-80, 1), (-80, 100), (80, 1), (80, 1e30), (-100, 1e-5)]
)
def test_extreme_log_var_is_finite_where_the_true_value_is(backend, log_var, difference, reduction):
    inputs = [torch.full((300,), float(x)) for x in (0, log_var, difference)]
    results = gradients(partial(gaussian_nll, reduction=reduction), [x.to(backend) for x in inputs])
    expected = gradients(partial(twins.gaussian_nll, reduction=reduction), [x.double() for x in inputs])
    for result, reference in zip(results, expected, strict=True):
        assert reference.float().isfinite().all()
        assert_close(result, reference, atol=1e-44)


@pytest.mark.parametrize("position", range(5))
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_nan_in_gives_nan_out(backend, dtype, position):
    inputs = torch.rand(5, 40, device=backend).to(dtype)
    inputs[position, 33] = torch.nan
    assert with_noise(*inputs).isnan()
    for result in gradients(partial(with_noise, reduction="none"), inputs):
        assert result.isnan().nonzero().tolist() == [[33]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_in_float32(backend, dtype):
    zeros, twos = (torch.full((50_000,), x, dtype=dtype, device=backend) for x in (0.0, 2.0))
    assert gaussian_nll(zeros, zeros, twos).item() == 2


def test_under_autocast_the_loss_is_float32(backend):
    mean, log_var, target = torch.randn(3, 9, 8, device=backend).bfloat16()
    with torch.autocast(backend.type, torch.bfloat16):
        for given in (target, target.float()):
            loss, grad_mean, *_ = gradients(gaussian_nll, [mean, log_var, given])
            assert (loss.dtype, grad_mean.dtype) == (torch.float32, torch.bfloat16)
            assert_close(loss, twins.gaussian_nll(mean.double(), log_var, target))


def test_an_empty_batch_is_as_in_torch(backend):
    empty = [torch.zeros(0, 8, device=backend)] * 3
    assert gaussian_nll(*empty).isnan()
    assert gaussian_nll(*empty, reduction="sum") == 0
    assert [x.shape for x in gradients(partial(gaussian_nll, reduction="none"), empty)] == [(0, 8)] * 4


def test_a_long_sum_is_accurate_and_threads_change_no_bit(backend, set_threads):
    inputs = torch.rand(3, 1_100_001, device=backend)
    set_threads(1)
    loss = gaussian_nll(*inputs, reduction="sum")
    assert_close(loss, twins.gaussian_nll(*inputs.double(), reduction="sum"), rtol=3e-7)
    set_threads(3)
    assert_same_bits(gaussian_nll(*inputs, reduction="sum"), loss)


def test_a_column_against_a_row_is_an_error():
    column, row = torch.zeros(4, 1), torch.zeros(4)
    with pytest.raises(ValueError, match=r"target to have the shape of mean, \(4, 1\); got \(4,\)"):
        gaussian_nll(column, column, row)
    with pytest.raises(ValueError, match=r"target_log_var to have the shape of mean"):
        reparameterized_gaussian_nll(column, column, column, row)


def test_an_unknown_reduction():
    with pytest.raises(ValueError, match="none, mean, sum; got 'batchmean'"):
        gaussian_nll(*torch.zeros(3, 2), reduction="batchmean")
