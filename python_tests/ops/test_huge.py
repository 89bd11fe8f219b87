"""More than 2^31 elements. Sources are expanded, or left untouched, so that they cost no memory."""

import pytest
import torch

from aet_ext._support.devices import host_memory
from aet_ext.ops import gaussian_nll, reparameterize, twins, warp_perspective
from aet_ext.ops.views import sample_crops
from python_tests.ops.samples import assert_close, drawn_key, gradients, pixels, seeded, shift

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _enough_memory():
    if host_memory() < 12e9:
        pytest.skip("tensors of more than 2^31 elements need 12 GB of memory")


def test_a_batch_of_results(device):
    image = pixels((1, 4, 256, 256), torch.uint8).to(device)
    warped = warp_perspective(image.expand(8200, -1, -1, -1), torch.eye(3, device=device))
    assert warped.numel() > 2**31
    assert (warped[[0, 8191, 8192, 8199]] == image).all()


@pytest.mark.parametrize("shape", [(1, 3, 30_000, 30_000), (1, 1, 47_000, 47_000), (40, 1, 8000, 8000)])
def test_the_far_corner_of_a_source(backend, shape):
    images = torch.empty(shape, dtype=torch.uint8, device=backend)
    assert images.numel() > 2**31
    corner = images[..., -9:, -9:].random_()
    offset = shape[3] - 9
    assert torch.equal(warp_perspective(images, shift(-offset, -offset).to(backend), (9, 9)), corner)
    crops = torch.tensor([offset, offset, 0], dtype=torch.int32, device=backend).expand(shape[0], 3)
    ones = torch.ones(shape[1], device=backend)
    assert_close(sample_crops(images, crops, (9, 9), mean=0 * ones, std=ones), corner / 255)


def test_a_gradient_that_comes_with_offsets_past_32_bits(backend):
    weights = torch.empty(2**31 + 30, dtype=torch.bfloat16, device=backend)
    weights = weights.as_strided((1, 3, 5, 6), (0, 2**30, 6, 1)).uniform_()
    inputs = [pixels((1, 3, 5, 6), torch.bfloat16).to(backend), torch.eye(3, device=backend)]
    assert torch.equal(gradients(warp_perspective, inputs, weights)[1], weights)


def test_a_sum(device):
    zeros, twos = (torch.tensor(x, device=device).expand(2**31 + 2**20) for x in (0.0, 2.0))
    assert gaussian_nll(zeros, zeros, twos, reduction="sum").item() == 2**32 + 2**21


def test_noise(device):
    zeros = torch.zeros((), dtype=torch.bfloat16, device=device).expand(2**31 + 1000)
    noise = reparameterize(zeros, zeros, generator=seeded(device, 0))[2**31 :]
    expected = twins.normal_noise(drawn_key(device, 0), (1000,), torch.float64, first_counter=2**29)
    assert_close(noise, expected, rtol=2**-8)
