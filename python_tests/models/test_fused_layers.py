"""The kernels for pooling, batch norm and ReLU, against torch's own layers in float64."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from aet_ext.models import Small
from aet_ext.models.backbones.fused import Fused
from aet_ext.models.backbones.layers import average_to
from aet_ext.ops import _library
from python_tests.ops.test_library import kernels_run_by

SHAPES = [(2, 1, 1, 2), (3, 5, 7, 9), (2, 16, 8, 8), (5, 37, 13, 6), (40, 32, 16, 16)]


@pytest.fixture(params=_library.supported_instruction_sets())
def instruction_set(request):
    before = _library.instruction_set
    _library.use_instruction_set(request.param)
    yield
    _library.use_instruction_set(before)


def maps(shape, dtype=torch.float32, seed=0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return values.to(dtype).contiguous(memory_format=torch.channels_last)


def layers(channels, **options):
    norm = nn.BatchNorm2d(channels, **options)
    norm.weight.data, norm.bias.data = maps((2, channels, 1, 1), seed=1).flatten(1)
    fused = Fused(nn.MaxPool2d(2, ceil_mode=True), norm, nn.ReLU(inplace=True))
    return fused, nn.Sequential(*copy.deepcopy(fused)).double()


def outcome(module, features):
    features = features.detach().requires_grad_()
    result = module(features)
    weights = maps(result.shape, torch.bfloat16, seed=2).to(result.dtype)
    gradients = torch.autograd.grad(result, [features, *module.parameters()], weights)
    return [each.double() for each in (result, *gradients, *module.buffers())]


@pytest.mark.parametrize("momentum", [0.1, None])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("shape", SHAPES)
def test_results_gradients_and_statistics_are_torch_s(shape, dtype, tolerance, momentum, instruction_set):
    fused, twin = layers(shape[1], momentum=momentum)
    for seed in (3, 4):
        features = maps(shape, dtype, seed)
        for ours, theirs in zip(outcome(fused, features), outcome(twin, features.double()), strict=True):
            torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    with torch.no_grad():
        ours, theirs = fused.eval()(features).double(), twin.eval()(features.double())
    torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)


def test_a_mean_far_from_zero_leaves_the_variance_its_digits(instruction_set):
    features = maps((9, 20, 12, 12)) + 3000
    variance = _library.operators.channel_moments(features)[1]
    torch.testing.assert_close(
        variance.double(), features.double().var((0, 2, 3), correction=0), rtol=1e-3, atol=0
    )


@pytest.mark.parametrize("place", range(4))
def test_a_nan_is_not_pooled_away(place, instruction_set):
    features = maps((2, 3, 2, 2))
    features[0, 1, place // 2, place % 2] = torch.nan
    assert layers(3)[0](features).isnan().flatten().tolist() == [False, True, False] * 2


def test_the_thread_count_changes_no_bit():
    threads, found = torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(outcome(layers(32)[0], maps((64, 32, 24, 24))))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *found))


def test_second_derivatives_are_torch_s():
    def second(module, features):
        features = features.detach().requires_grad_()
        (first,) = torch.autograd.grad(module(features).pow(3).sum(), features, create_graph=True)
        return torch.autograd.grad(first.square().sum(), features)[0].double()

    fused, twin = layers(5)
    features = maps((3, 5, 6, 6))
    torch.testing.assert_close(second(fused, features), second(twin, features.double()), rtol=1e-3, atol=1e-2)


def test_the_networks_use_the_kernels_unless_something_watches_the_layers():
    network, images = Small(width=4).to(memory_format=torch.channels_last), maps((2, 3, 8, 8))
    used = {"max_pool", "max_pool_backward", "channel_moments", "norm_relu", "norm_relu_backward"}
    assert kernels_run_by(lambda: network(images).sum().backward()) == used
    seen = []
    network.layers.block1[0][3].register_forward_hook(lambda *call: seen.append(call[2].shape))
    network(images)
    assert seen == [(2, 4, 4, 4)]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_layers_can_be_scripted_and_traced():
    network, images = Small(width=4).layers.eval(), maps((2, 3, 8, 8))
    with torch.no_grad():
        for copied in (
            torch.jit.script(network),
            torch.jit.trace(network, images),
            torch.fx.symbolic_trace(network),
        ):
            assert not kernels_run_by(lambda copied=copied: copied(images))
            torch.testing.assert_close(copied(images), network(images))


@pytest.mark.parametrize("size", [(8, 8), (7, 5), (2, 3)])
def test_averaging_by_a_product_is_adaptive_pooling(size):
    features = maps((2, 6, *size)).requires_grad_()
    torch.testing.assert_close(average_to(features, 4), F.adaptive_avg_pool2d(features, 4))


def test_a_direct_call_is_kept_within_its_memory():
    features = maps((2, 4, 6, 6))
    pooled, winners = _library.operators.max_pool(features)
    for call, words in (
        (lambda: _library.operators.max_pool(features.contiguous()), "channels-last"),
        (lambda: _library.operators.max_pool_backward(pooled, winners, 9, 6), "fit the other"),
        (lambda: _library.operators.norm_relu(features, *[torch.ones(3)] * 4, 1e-5), "does not fit"),
    ):
        with pytest.raises(RuntimeError, match=words):
            call()
