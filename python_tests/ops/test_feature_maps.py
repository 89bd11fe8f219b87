"""Channels-last images of more than four channels have kernels that go across the channels."""

from functools import partial

import pytest
import torch

from aet_ext.ops import twins, warp_perspective
from python_tests.ops.samples import (
    LAYOUTS,
    OPENCV_BORDERS,
    PADDINGS,
    assert_close,
    assert_like_twin,
    assert_same_bits,
    gradients,
    pixels,
    projective,
    shift,
    warp_on,
)

last = LAYOUTS["channels_last"]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((5, 1, 9), (3, 4)),
        ((8, 6, 1), (17, 9)),
        ((19, 9, 11), (7, 21)),
        ((96, 6, 7), (5, 6)),
        ((39, 5, 70), (3, 150)),
    ],
)
def test_the_warp_and_its_gradients_agree_with_the_twin(backend, shape, size, mode, padding):
    images, matrices = last(pixels((2, *shape))), projective(2, shape[1:], size)
    options = {"size": size, "mode": mode, "padding": padding, "fill": torch.rand(shape[0]).tolist()}
    assert_like_twin(backend, images, matrices, 2e-4, **options)


@pytest.mark.parametrize("padding", PADDINGS)
def test_agrees_with_opencv(backend, padding):
    cv2 = pytest.importorskip("cv2")
    images, matrices = pixels((1, 21, 13, 17)), projective(1, (13, 17))
    warped = warp_on(backend, last(images), matrices, (11, 19), padding=padding, fill=0.5)
    border = getattr(cv2, OPENCV_BORDERS[padding])
    for plane, result in zip(images[0].numpy(), warped[0], strict=True):
        expected = cv2.warpPerspective(
            plane, matrices[0].numpy(), (19, 11), None, cv2.INTER_LINEAR, border, 0.5
        )
        # Older versions of OpenCV round their weights to 1/32.
        assert_close(result, expected, atol=0.035)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.uint8, torch.uint16, torch.int16])
def test_every_count_of_channels_gives_the_bits_of_the_planar_warp(backend, dtype):
    matrices = projective(1, (5, 7))
    for channels in range(5, 22):
        images = (200 * pixels((1, channels, 5, 7))).to(dtype)
        warp = partial(warp_on, backend, matrices=matrices, fill=(100 * torch.rand(channels)).tolist())
        assert_same_bits(warp(last(images)), warp(images))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("channels", [7, 32, 43])
def test_half_precision_sums_in_float32(backend, channels, dtype):
    images, matrices = last(pixels((2, channels, 2, 2), dtype)), projective(2, (2, 2), (12, 20))
    assert_like_twin(backend, images, matrices, torch.finfo(dtype).eps, size=(12, 20))


@pytest.mark.parametrize("layout", ["channels_last", "cut_from_channels_last", "contiguous"])
@pytest.mark.parametrize("wanted", [0, 1])
def test_one_gradient_alone_from_any_layout(backend, wanted, layout):
    inputs = [
        LAYOUTS["cut_from_channels_last"](pixels((2, 11, 9, 12)))[..., 1:-2, 2:-1],
        projective(2, (6, 9)),
    ]
    weights = torch.randn(2, 11, 6, 9)
    expected = gradients(twins.warp_perspective, [x.double() for x in inputs], weights)[1 + wanted]
    inputs[wanted].requires_grad_()
    (grad,) = torch.autograd.grad(warp_on(backend, *inputs), inputs[wanted], LAYOUTS[layout](weights))
    assert_close(grad, expected, atol=1e-4 * expected.abs().max().item())


@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode(backend):
    assert_like_twin(backend, last(pixels((2, 13, 7, 9))), projective(2, (7, 9)), 1e-4)


@pytest.mark.parametrize("fill", [9, torch.inf, torch.nan])
@pytest.mark.parametrize("channels", [3, 18])
def test_whole_pixels_move_exactly_beside_values_that_are_not_finite(backend, channels, fill):
    images = last(pixels((1, channels, 6, 19)))
    images[0, :3, 2, 7] = torch.tensor([torch.nan, torch.inf, -0.0])
    expected = torch.full_like(images, fill)
    expected[..., 1:, :-2] = images[..., :-1, 2:]
    assert_same_bits(warp_on(backend, images, shift(-2, 1), fill=fill), expected)
    assert_close(warp_on(backend, images, shift(40.5, 0.5), fill=fill), torch.full_like(images, fill))


@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_matrices_touch_only_the_image_and_the_fill(backend, padding):
    matrices = torch.randn(60, 3, 3) * 10.0 ** torch.randint(-38, 38, (60, 3, 3))
    matrices[::2] = torch.randn(30, 3, 3) * torch.tensor([1, 1, 10])
    matrices[1], matrices[3, 0, 0], matrices[5, 2, 1] = 0, torch.nan, torch.inf
    images = last(torch.full((60, 13, 9, 15), torch.nan, device=backend))[:, 1:-1, 2:-2, 2:-2].uniform_()
    warp = partial(warp_perspective, padding=padding, fill=0.5, validate=False)
    warped, grad_images, grad_matrices = gradients(warp, [images, matrices.to(backend)])
    assert ((warped >= 0) & (warped <= 1)).all()
    assert (warped[1:6:2] == 0.5).all()
    assert grad_images.isfinite().all()
    assert grad_matrices[::2].isfinite().all()
    assert not grad_images[1:6:2].any()
    assert not grad_matrices[1:6:2].any()
