from functools import partial

import pytest
import torch
import torch.nn.functional as F

from aet_ext.ops import warp_perspective
from python_tests.ops.samples import (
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


def test_a_worked_value(backend):
    # Half way between pixels, the weights are -3, 19, 19 and -3 over 32.
    images = torch.tensor([[[[0.0, 0, 32, 0, 0, 0]]]])
    assert warp_on(backend, images, shift(0.5, 0), mode="bicubic").flatten().tolist() == [
        0,
        -3,
        19,
        19,
        -3,
        0,
    ]


@pytest.mark.parametrize("padding", PADDINGS)
def test_agrees_with_opencv(backend, padding):
    cv2 = pytest.importorskip("cv2")
    images, matrices, fill = pixels((4, 3, 23, 31)), projective(4, (23, 31), reach=0.25), (0.1, 0.5, 0.9)
    warped = warp_on(backend, images, matrices, (29, 40), mode="bicubic", padding=padding, fill=fill)
    border = getattr(cv2, OPENCV_BORDERS[padding])
    for image, matrix, result in zip(images, matrices, warped, strict=True):
        picture = image.permute(1, 2, 0).contiguous().numpy()
        expected = cv2.warpPerspective(picture, matrix.numpy(), (40, 29), None, cv2.INTER_CUBIC, border, fill)
        # Older versions of OpenCV round their positions to 1/32.
        assert_close(result.permute(1, 2, 0), expected, atol=0.05)


@pytest.mark.parametrize(("padding", "name"), [("fill", "zeros"), ("border",) * 2, ("reflection",) * 2])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.float64, 1e-9)])
def test_agrees_with_grid_sample_and_so_do_its_gradients(backend, padding, name, dtype, tolerance):
    def sampled(images, matrices):
        v, u = torch.meshgrid(torch.arange(17.0), torch.arange(20.0), indexing="ij")
        mapped = torch.stack([u, v, torch.ones_like(u)], -1).double() @ matrices.inverse().mT[:, None]
        grid = mapped[..., :2] / mapped[..., 2:] * 2 / torch.tensor([12, 8]) - 1
        return F.grid_sample(images, grid, "bicubic", name, align_corners=True)

    images, matrices = pixels((4, 2, 9, 13)), projective(4, (9, 13), (12, 14))
    warp = partial(warp_perspective, size=(17, 20), mode="bicubic", padding=padding)
    results = gradients(warp, [images.to(backend, dtype), matrices.to(backend, dtype)])
    for result, expected in zip(
        results, gradients(sampled, [images.double(), matrices.double()]), strict=True
    ):
        assert_close(result, expected, atol=tolerance * expected.abs().max().item(), rtol=0)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("shape", [(2, 1, 1, 9), (2, 2, 2, 1), (2, 3, 3, 37), (1, 5, 16, 2), (1, 1, 40, 150)])
def test_any_shape_agrees_with_the_twin(backend, shape, padding):
    matrices = projective(shape[0], shape[2:], (9, 135), reach=0.1)
    assert_like_twin(
        backend, pixels(shape), matrices, size=(11, 140), mode="bicubic", padding=padding, fill=0.3
    )


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("channels", [1, 3])
def test_exact_maps_move_bits(backend, channels, padding):
    images = pixels((1, channels, 6, 19))
    images[0, :, 2, 3:7] = torch.tensor([torch.nan, torch.inf, -0.0, 1e-40])
    turn = torch.tensor([[0.0, 1, 0], [-1, 0, 18], [0, 0, 1]])
    warped = warp_on(backend, images, turn, (19, 6), mode="bicubic", padding=padding, fill=torch.nan)
    assert_same_bits(warped, images.rot90(1, (2, 3)))
