"""Affine, shared and inverse matrices, and the points and boxes that they move."""

from functools import partial

import pytest
import torch

from aet_ext.ops import warp_boxes, warp_perspective, warp_points
from python_tests.ops.samples import (
    assert_close,
    assert_same_bits,
    gradients,
    pixels,
    projective,
    shift,
    warp_on,
)


@pytest.mark.parametrize("inverse", [False, True])
@pytest.mark.parametrize("rows", [2, 3])
def test_agrees_with_opencv(backend, rows, inverse):
    cv2 = pytest.importorskip("cv2")
    images, matrices = pixels((2, 1, 23, 31)), projective(2, (23, 31))[:, :rows]
    flags = cv2.INTER_LINEAR | (cv2.WARP_INVERSE_MAP if inverse else 0)
    warp = cv2.warpAffine if rows == 2 else cv2.warpPerspective
    for image, matrix, result in zip(
        images, matrices, warp_on(backend, images, matrices, inverse=inverse), strict=True
    ):
        assert result.any()
        assert_close(result[0], warp(image[0].numpy(), matrix.numpy(), (31, 23), flags=flags), atol=0.035)


@pytest.mark.parametrize("options", [{}, {"mode": "bicubic"}, {"antialias": True}], ids=str)
def test_inverse_is_the_warp_by_the_inverse_and_so_is_its_gradient(backend, options):
    warp = partial(warp_perspective, **options)
    inputs = [
        pixels((2, 2, 9, 12), torch.float64).to(backend),
        -37 * projective(2, (9, 12)).double().to(backend),
    ]
    expected = gradients(lambda x, m: warp(x, m.inverse()), inputs)
    for result, reference in zip(gradients(partial(warp, inverse=True), inputs), expected, strict=True):
        assert_close(result, reference, atol=1e-9)


@pytest.mark.parametrize("shape", [(3, 3), (1, 3, 3), (2, 3), (1, 2, 3)])
def test_one_matrix_serves_all_and_collects_their_gradients(device, shape):
    images, matrix = pixels((3, 2, 9, 12)).to(device), shift(0.3, 1.6).to(device)
    warped, _, grad = gradients(warp_perspective, [images, matrix[: shape[-2]].view(shape)])
    expected, _, grads = gradients(warp_perspective, [images, matrix.repeat(3, 1, 1)])
    assert_same_bits(warped, expected)
    assert_close(grad, grads.sum(0)[: shape[-2]].view(shape))


def test_points_agree_with_opencv():
    cv2 = pytest.importorskip("cv2")
    points, matrices = 30 * torch.rand(4, 5, 2), projective(4, (30, 30))
    for some, matrix, moved in zip(points, matrices, warp_points(points, matrices), strict=True):
        assert_close(moved, cv2.perspectiveTransform(some[None].numpy(), matrix.numpy())[0], atol=1e-4)


def test_a_point_goes_where_its_pixel_does(device):
    images, matrices = (
        torch.zeros(4, 1, 30, 40, device=device),
        projective(4, (30, 40), (120, 160)).to(device),
    )
    images[..., 11, 23] = 1
    brightest = warp_perspective(images, matrices, (120, 160)).flatten(1).argmax(1)
    moved = warp_points(torch.tensor([[[23, 11]]] * 4, device=device), matrices)
    assert_close(moved[:, 0], torch.stack([brightest % 160, brightest // 160], 1), atol=1)


def test_a_box_fits_closely_around_its_pixels(device):
    images, matrices = (
        torch.zeros(4, 1, 30, 40, device=device),
        projective(4, (30, 40), (120, 160)).to(device),
    )
    images[..., 10:18, 12:25] = 1
    boxes = warp_boxes(torch.tensor([[[11.5, 9.5, 24.5, 17.5]]] * 4, device=device), matrices)
    for image, box in zip(warp_perspective(images, matrices, (120, 160), mode="nearest"), boxes, strict=True):
        lit = image[0].nonzero().flip(1)
        assert_close(box[0], torch.cat([lit.amin(0), lit.amax(0)]), atol=2)


def test_a_box_across_the_horizon_has_no_bounds():
    # The divisor is x - 4.
    matrix = torch.tensor([[1.0, 0, 0], [0, 1, 0], [1, 0, -4]])
    boxes = warp_boxes(torch.tensor([[[2.0, 0, 6, 2], [5, 0, 6, 2], [0, 0, 2, 2]]]), matrix)
    assert boxes[0].tolist() == [[-torch.inf, -torch.inf, torch.inf, torch.inf], [3, 0, 5, 2], [-1, -1, 0, 0]]


@pytest.mark.parametrize(("warp", "columns"), [(warp_points, 2), (warp_boxes, 4)])
class TestPointsAndBoxes:
    def test_gradcheck(self, warp, columns):
        inputs = [9 * torch.rand(2, 3, columns), projective(2, (9, 9))]
        assert torch.autograd.gradcheck(warp, [x.double().requires_grad_() for x in inputs])

    def test_autocast_rounds_nothing(self, warp, columns):
        values = torch.arange(1001.0, 1001 + columns).view(1, 1, columns)
        with torch.autocast("cpu", torch.bfloat16):
            assert_same_bits(warp(values, shift(0.25, 0.25)[:2]), values + 0.25)

    def test_none_at_all(self, warp, columns):
        assert warp(torch.zeros(2, 0, columns), torch.eye(3)).shape == (2, 0, columns)

    def test_a_wrong_shape_is_named(self, warp, columns):
        with pytest.raises(ValueError, match=rf"N x K x {columns}, got \(5, {columns}\)"):
            warp(torch.zeros(5, columns), torch.eye(3))
        with pytest.raises(ValueError, match=r"5 x 3 x 3.*got \(2, 3, 3\)"):
            warp(torch.zeros(5, 1, columns), torch.zeros(2, 3, 3))
