"""`reparameterize`, and the noise that the kernels make."""

from functools import partial

import pytest
import torch

from aet_ext.ops import reparameterize, twins
from aet_ext.ops.twins.gaussian import philox
from python_tests.ops.samples import LAYOUTS, assert_close, assert_same_bits, drawn_key, gradients, seeded


def noise_on(device, shape, seed=0, dtype=torch.float32):
    zeros = torch.zeros(shape, dtype=dtype, device=device)
    return reparameterize(zeros, zeros, generator=seeded(device, seed)).cpu()


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        (0, [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
        (0xFFFFFFFF, [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    ],
)
def test_the_twin_gives_the_known_answers_of_philox(word, expected):
    words = [torch.tensor(word)] * 4
    assert [int(x) for x in philox(words, words[:2])] == expected


@pytest.mark.parametrize("count", [1, 3, 4, 63, 64, 257, 4097, 20_001])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-6), (torch.float64, 1e-13)])
def test_one_key_gives_one_noise_everywhere(backend, dtype, tolerance, count):
    expected = twins.normal_noise(drawn_key(backend, 5), (count,), torch.float64)
    assert_close(noise_on(backend, count, 5, dtype), expected, atol=tolerance, rtol=0)


def test_threads_change_no_bit(set_threads):
    set_threads(1)
    expected = noise_on("cpu", 300_001)
    set_threads(3)
    assert_same_bits(noise_on("cpu", 300_001), expected)


def test_the_noise_is_standard_normal_and_independent(device):
    count = 2**20
    noise, other = noise_on(device, count).double(), noise_on(device, count, seed=1).double()
    error = count**-0.5
    distance = torch.special.ndtr(noise.sort().values) - (torch.arange(count) + 0.5) / count
    assert distance.abs().max() < 2 * error  # Kolmogorov's test, at a level under 0.001.
    assert abs(noise.pow(4).mean() - 3) < 4 * 96**0.5 * error
    assert 35 < (noise.abs() > 4).sum() < 100  # 66 expected.
    for partner in [other, *(noise.roll(lag) for lag in (1, 2, 3, 4, 16, 64, 256, 8192))]:
        assert abs((noise * partner).mean()) < 4 * error
        assert abs((noise.square() * partner.square()).mean() - 1) < 16 * error


def test_torchs_seed_decides_and_each_call_is_fresh(device):
    zeros = torch.zeros(100, device=device)
    torch.manual_seed(3)
    first, second = reparameterize(zeros, zeros), reparameterize(zeros, zeros)
    torch.manual_seed(3)
    assert torch.equal(reparameterize(zeros, zeros), first)
    assert (first != second).all()


def test_a_worked_value(backend):
    mean, variance, noise = (torch.tensor(x, device=backend) for x in (1.0, 9.0, -2.0))
    assert_close(reparameterize(mean, variance.log(), noise=noise), -5)
    assert_close(reparameterize(mean, variance.log(), noise=noise, samples=4), -2)


@pytest.mark.parametrize("shape", [(), (0, 3), (5,), (3, 100), (9, 1001)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_backward_makes_the_same_noise_again(backend, dtype, shape):
    inputs = [torch.randn(shape).to(dtype) for _ in range(2)]
    sample = partial(reparameterize, samples=5, generator=seeded(backend, 1))
    results = gradients(sample, [x.to(backend) for x in inputs])
    twin = partial(twins.reparameterize, noise=drawn_key(backend, 1), samples=5)
    for result, expected in zip(results, gradients(twin, [x.double() for x in inputs]), strict=True):
        assert result.dtype == dtype
        assert_close(
            result, expected, atol=1e-13 if dtype == torch.float64 else 5e-6, rtol=torch.finfo(dtype).eps
        )


@pytest.mark.kernels
def test_no_noise_is_stored(device):
    mean, log_var = (torch.zeros(1000, device=device, requires_grad=True) for _ in range(2))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        reparameterize(mean, log_var)
    assert [x.numel() for x in saved if x.data_ptr() != log_var.data_ptr()] == [1]


def test_gradcheck(device):
    inputs = [torch.randn(3, 5, dtype=torch.float64, device=device, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(lambda m, v, noise: reparameterize(m, v, samples=3, noise=noise), inputs)
    assert torch.autograd.gradcheck(
        lambda m, v: reparameterize(m, v, generator=seeded(device, 0)), inputs[:2]
    )


@pytest.mark.parametrize("other", ["contiguous", "channels_last"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(backend, layout, other):
    mean, log_var = torch.randn(2, 3, 4, 5, 7, device=backend)
    weights = torch.rand_like(mean)
    inputs = [LAYOUTS[layout](mean), LAYOUTS[other](log_var)]
    sample, grad_mean, grad_log_var = gradients(reparameterize, inputs, weights)
    assert sample.is_contiguous(memory_format=torch.channels_last) == ("channels_last" in layout)
    assert_close(grad_mean, weights)
    assert_close(grad_log_var, weights * (sample - mean) / 2)
    noise = torch.randn_like(mean)
    assert_close(reparameterize(*inputs, noise=noise), mean + (log_var / 2).exp() * noise)


def test_noise_follows_the_order_of_mean_in_memory(backend):
    zeros = LAYOUTS["channels_last"](torch.zeros(2, 3, 4, 5, device=backend))
    noise = reparameterize(zeros, zeros, generator=seeded(backend, 0))
    assert_same_bits(noise.permute(0, 2, 3, 1), noise_on(backend, (2, 4, 5, 3)))


def test_the_gradient_survives_a_change_in_the_layout_of_saved_tensors(backend):
    inputs = [LAYOUTS["channels_last"](torch.zeros(2, 3, 4, 5, device=backend))] * 2
    with torch.autograd.graph.saved_tensors_hooks(
        lambda x: x.mT.contiguous().mT if x.dim() else x, lambda x: x
    ):
        sample, _, grad_log_var = gradients(reparameterize, inputs, torch.ones(2, 3, 4, 5))
    assert_close(grad_log_var, sample / 2)


def test_expanded_views_get_noise_for_each_element(backend):
    mean, log_var = (
        torch.zeros(1, 6, device=backend).expand(5, 6),
        torch.zeros((), device=backend).expand(5, 6),
    )
    assert_same_bits(reparameterize(mean, log_var, generator=seeded(backend, 0)), noise_on(backend, (5, 6)))


def test_mixed_precision_promotes(backend):
    mean, log_var, noise = torch.randn(3, 70, device=backend)
    sample, *grads = gradients(partial(reparameterize, noise=noise.half()), [mean.bfloat16(), log_var])
    assert [x.dtype for x in (sample, *grads)] == [torch.float32, torch.bfloat16, torch.float32]
    assert_close(sample, mean.bfloat16() + (log_var / 2).exp() * noise.half())


def test_the_whole_range_of_log_var(backend):
    log_var = torch.cat([torch.linspace(-220, 190, 4101), torch.tensor([torch.nan, torch.inf, -torch.inf])])
    zeros, ones = torch.zeros_like(log_var, device=backend), torch.ones_like(log_var, device=backend)
    expected = (log_var.double() / 2).exp().float()
    assert_close(reparameterize(zeros, log_var.to(backend), noise=ones), expected, atol=3e-45, rtol=3e-7)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"log_var": torch.zeros(4, 1)}, ValueError, r"shape of mean, \(4,\); got \(4, 1\)"),
        ({"log_var": 0.0}, TypeError, "torch.Tensor, got float"),
        ({"mean": torch.zeros(4).long()}, TypeError, "mean.*got torch.int64"),
        ({"noise": torch.tensor(3)}, TypeError, "noise.*got torch.int64"),
        ({"noise": torch.zeros(4, device="meta")}, ValueError, "cpu; got meta"),
        ({"noise": torch.zeros(4), "generator": torch.Generator()}, ValueError, "got both"),
        ({"samples": 0}, ValueError, "at least 1, got 0"),
        ({"samples": 2.5}, ValueError, "whole number"),
    ],
)
def test_says_what_was_expected_and_what_came(arguments, error, message):
    with pytest.raises(error, match=message):
        reparameterize(**{"mean": torch.zeros(4), "log_var": torch.zeros(4)} | arguments)
