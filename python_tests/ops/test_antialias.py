import math
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from aet_ext.ops import twins, warp_perspective
from python_tests.ops.samples import (
    LAYOUTS,
    PADDINGS,
    assert_close,
    assert_like_twin,
    assert_same_bits,
    gradients,
    pixels,
    projective,
    warp_on,
)


def scaling(x, y):
    """About the outer edge of the picture, as a resize is."""
    return torch.tensor([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def turning(degrees):
    cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return torch.tensor([[cosine, -sine, 6], [sine, cosine, -3], [0, 0, 1]])


def decibels(result, expected):
    return -10 * (result - expected).square().mean().log10().item()


@pytest.mark.parametrize("factor", [2, 3, 8])
def test_white_noise_comes_within_40_db_of_supersampling(backend, factor):
    images, size = pixels((2, 1, 24 * factor, 24 * factor)), (24, 24)
    matrices = projective(2, images.shape[2:], size, reach=0.1)
    matrices[1] = turning(20) @ matrices[1]
    expected = F.avg_pool2d(twins.warp_perspective(images, scaling(16, 16) @ matrices, (384, 384)), 16)
    assert decibels(warp_on(backend, images, matrices, size, antialias=True), expected) > 40
    assert decibels(warp_on(backend, images, matrices, size), expected) < 25


def test_a_thin_line_survives_shrinking_by_8_as_in_pillow(backend):
    images = torch.zeros(1, 1, 64, 64)
    images[..., 10] = images[..., 45, :] = 1
    assert not warp_on(backend, images, scaling(1 / 8, 1 / 8), (8, 8))[..., :4, :].any()
    expected = np.array(Image.fromarray(images[0, 0].numpy()).resize((8, 8), Image.Resampling.BOX))
    assert_close(
        warp_on(backend, images, scaling(1 / 8, 1 / 8), (8, 8), padding="border", antialias=True)[0, 0],
        expected,
        1e-4,
    )


@pytest.mark.parametrize("zoom", [1.0, 1.7])
def test_only_the_direction_that_shrinks_is_blurred(backend, zoom):
    rows, columns = pixels((1, 1, 12, 1)), torch.arange(64) % 2
    warp = partial(warp_on, backend, matrices=scaling(1 / 4, zoom), size=(12, 16), padding="reflection")
    assert_close(warp(rows + columns, antialias=True), warp(rows.expand(1, 1, 12, 64)) + 0.5, atol=1e-4)


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_where_nothing_shrinks_it_changes_nothing(backend, mode):
    images = pixels((4, 3, 20, 30))
    leaning = torch.tensor([[2.0, 0, 0], [0, 2, 0], [0.002, 0.001, 1]])
    matrices = torch.stack([torch.eye(3), turning(33), scaling(1.0, 2.5), leaning])
    warp = partial(warp_on, backend, images, matrices, mode=mode)
    # CUDA has a kernel for each, and its compiler may round them differently.
    (assert_same_bits if backend.type == "cpu" else assert_close)(warp(antialias=True), warp())


def test_one_picture_may_shrink_in_one_part_alone(backend):
    # A pixel spans half a source pixel on the left, and over five on the right.
    images, maps = pixels((1, 2, 40, 90)), torch.tensor([[0.5, 0, 0], [0, 0.5, 0], [-0.015, 0, 1]])
    warp = partial(warp_on, backend, images, maps, (12, 48), inverse=True)
    changed = (warp(antialias=True) - warp()).abs().amax((0, 1, 2)) > 1e-5
    assert not changed[:18].any()
    assert changed[22:].all()


def test_the_filter_sets_in_gradually(backend):
    factors = torch.linspace(0.99, 1.5, 200)
    matrices = torch.stack([scaling(1 / factor, 1 / factor) @ turning(30) for factor in factors.tolist()])
    images = pixels((1, 1, 12, 12)).expand(200, 1, 12, 12)
    added = warp_on(backend, images, matrices, (6, 6), antialias=True) - warp_on(
        backend, images, matrices, (6, 6)
    )
    assert added.abs().max() > 0.1
    assert added.diff(dim=0).abs().max() < 0.02


@pytest.mark.parametrize("seed", range(18))
def test_random_shapes_and_their_gradients_agree_with_the_twin(backend, seed):
    choose = random.Random(seed).choice
    size, to = (choose([1, 7, 30, 50]), choose([2, 19, 45, 120])), (choose([3, 9]), choose([5, 17, 36]))
    channels = [1, 2, 3, 4, 6][seed % 5]
    dtype, tolerance = (torch.float64, 1e-9) if seed % 4 == 3 else (torch.float32, 2e-3)
    images, matrices = pixels((2, channels, *size), dtype), projective(2, size, to, reach=0.1).to(dtype)
    options = {"mode": ["bilinear", "bicubic"][seed % 2], "padding": PADDINGS[seed % 3], "antialias": True}
    fill = torch.rand(channels).tolist()
    assert_like_twin(backend, images, matrices, tolerance, size=(to[0] + 2, to[1] + 2), fill=fill, **options)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("layout", ["channels_last", "every_other", "cut_out"])
def test_several_tiles_of_any_layout(backend, layout, padding):
    images, to = pixels((1, 3, 20, 700)), (6, 270)
    matrices = scaling(1.1, 0.8) @ projective(1, (20, 700), to, reach=0.03)
    warped = warp_on(backend, LAYOUTS[layout](images), matrices, to, padding=padding, antialias=True)
    expected = twins.warp_perspective(images.double(), matrices, to, padding=padding, antialias=True)
    assert_close(warped, expected, atol=3e-4)


def test_a_tap_with_no_weight_brings_in_no_nan(backend):
    images = torch.ones(1, 1, 40, 40)
    images[..., 14, 18] = torch.nan
    spoilt = warp_on(backend, images, scaling(0.25, 0.25), (10, 10), antialias=True).isnan()
    assert spoilt[0, 0].nonzero().tolist() == [[3, 4]]


def test_a_footprint_is_at_most_64_pixels_long(backend):
    images = torch.ones(1, 1, 1, 200)
    images[..., 67:133] = 0
    assert warp_on(backend, images, scaling(1 / 200, 1), (1, 1), antialias=True).item() == 0
    images[..., 68] = 1
    assert warp_on(backend, images, scaling(1 / 200, 1), (1, 1), antialias=True).item() > 0.01


@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_matrices_read_only_the_image_and_the_fill(backend, padding):
    matrices = torch.randn(60, 3, 3) * 10.0 ** torch.randint(-38, 38, (60, 3, 3))
    matrices[::2] = torch.randn(30, 3, 3) * torch.tensor([1, 1, 10])
    surrounded = torch.full((60, 2, 11, 23), torch.nan, device=backend)
    images = surrounded[..., 2:-2, 2:-2].uniform_()
    options = {"padding": padding, "fill": 0.5, "validate": False, "antialias": True}
    warped = warp_perspective(images, matrices.to(backend), (4, 5), **options)
    assert ((warped >= 0) & (warped <= 1)).all()


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(
    ("layout", "dtype", "tolerance"),
    [
        ("contiguous", torch.float32, 2e-3),
        ("channels_last", torch.bfloat16, 1e-2),
        ("every_other", torch.float32, 2e-3),
    ],
)
def test_gradients_of_a_picture_that_shrinks_in_one_part_alone(backend, layout, dtype, tolerance, padding):
    # Several blocks, in which a pixel spans from half a source pixel to over three.
    images = LAYOUTS[layout](pixels((1, 3, 30, 110), dtype))
    maps = torch.tensor([[[0.53, 0.05, -2.3], [0.02, 0.47, -1.1], [-0.0083, 0.0004, 1]]])
    assert_like_twin(
        backend, images, maps, tolerance, size=(35, 75), padding=padding, antialias=True, inverse=True
    )


@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone(backend, wanted):
    inputs = [pixels((1, 5, 40, 90)).to(backend), projective(1, (40, 90), (9, 11)).to(backend)]
    warp = partial(warp_perspective, size=(9, 11), antialias=True)
    expected = gradients(warp, inputs, torch.ones(1, 5, 9, 11))[1 + wanted]
    inputs[wanted].requires_grad_()
    assert_close(torch.autograd.grad(warp(*inputs).sum(), inputs[wanted])[0], expected, atol=1e-4)


def test_a_pixel_outside_every_footprint_changes_no_gradient(backend):
    images, matrix = pixels((1, 3, 30, 40)), scaling(0.27, 0.26)
    warp = partial(warp_on, backend, size=(4, 5), antialias=True)
    expected = gradients(warp, [images, matrix])
    images[..., 21:] = images[..., 18:, :] = torch.nan
    for result, wanted in zip(gradients(warp, [images, matrix]), expected, strict=True):
        assert_close(result, wanted)


@pytest.mark.kernels
def test_a_gradient_that_is_not_finite_stays_in_its_footprint(backend):
    weights = torch.ones(1, 1, 10, 10)
    weights[..., 3, 4] = torch.inf
    warp = partial(warp_on, backend, matrices=scaling(0.25, 0.25), size=(10, 10), antialias=True)
    spoilt = ~gradients(warp, [pixels((1, 1, 40, 40))], weights)[1][0, 0].isfinite()
    assert spoilt[12:16, 16:20].all()
    assert spoilt.sum() == spoilt[11:17, 15:21].sum()


@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_matrices_lose_no_gradient_but_to_the_fill(backend, padding):
    matrices = torch.randn(30, 3, 3) * 10.0 ** torch.randint(-38, 38, (30, 3, 3))
    matrices[::2] = torch.randn(15, 3, 3) * torch.tensor([1, 1, 10])
    warp = partial(warp_on, backend, size=(4, 5), padding=padding, validate=False, antialias=True)
    warped, grad, _ = gradients(warp, [torch.ones(30, 2, 7, 19), matrices], torch.ones(30, 2, 4, 5))
    assert_close(grad.sum((2, 3)), warped.sum((2, 3)), atol=1e-3)
