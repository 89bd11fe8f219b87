"""What the warp computes."""

import random

import pytest
import torch

from aet_ext.ops import twins, warp_perspective
from python_tests.ops.samples import (
    LAYOUTS,
    OPENCV_BORDERS,
    PADDINGS,
    assert_close,
    assert_same_bits,
    fixed_point_error,
    pixels,
    projective,
    shift,
    warp_on,
)

DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8]


def test_a_worked_value(backend):
    images = torch.tensor([[[[0.0, 4], [8, 16]]]])
    expected = [[[[0.625 * 100, 0.5 * 100 + 0.5 * 3], [0.25 * 100 + 0.75 * 4, 0.25 * 4 + 0.75 * 10]]]]
    assert warp_on(backend, images, shift(0.25, 0.5), fill=100).tolist() == expected


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_agrees_with_opencv(backend, padding, mode):
    cv2 = pytest.importorskip("cv2")
    border = getattr(cv2, OPENCV_BORDERS[padding])
    flags = cv2.INTER_LINEAR if mode == "bilinear" else cv2.INTER_NEAREST
    images, matrices, fill = pixels((4, 3, 23, 31)), projective(4, (23, 31), reach=0.25), (0.1, 0.5, 0.9)
    warped = warp_on(backend, images, matrices, (29, 40), mode=mode, padding=padding, fill=fill)
    for image, matrix, result in zip(images, matrices, warped, strict=True):
        picture = image.permute(1, 2, 0).contiguous().numpy()
        expected = cv2.warpPerspective(picture, matrix.numpy(), (40, 29), None, flags, border, fill)
        # Older versions of OpenCV round their weights to 1/32. Nearest may differ on a tie.
        assert ((result.permute(1, 2, 0) - torch.from_numpy(expected)).abs() > 0.035).sum() <= 3 * (
            mode == "nearest"
        )


@pytest.mark.parametrize(("padding", "name"), [("fill", "zeros"), ("border",) * 2, ("reflection",) * 2])
def test_agrees_with_kornia(backend, padding, name):
    kornia = pytest.importorskip("kornia")
    images, matrices = pixels((4, 2, 23, 31)), projective(4, (23, 31))
    expected = kornia.geometry.transform.warp_perspective(images, matrices, (29, 40), padding_mode=name)
    assert_close(warp_on(backend, images, matrices, (29, 40), padding=padding), expected, atol=2e-4)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("size", [(1, 1), (1, 7), (6, 1), (13, 18), (3, 4099), (259, 5), (1, 40_001)])
def test_exact_maps_move_bits(backend, size, dtype):
    height, width = size
    images = pixels((1, 3, height, width), dtype)
    if dtype.is_floating_point:
        special = torch.tensor(
            [torch.inf, -0.0, -torch.inf, torch.finfo(dtype).max, 1e-40], dtype=torch.float64
        )
        images.view(-1)[::2][:5] = special[: (images.numel() + 1) // 2].to(dtype)
    shifted = torch.full_like(images, 9)
    shifted[..., 1:, : max(width - 2, 0)] = images[..., :-1, 2:]
    for matrix, expected in [
        (torch.eye(3), images),
        (shift(-2, 1), shifted),
        (torch.tensor([[-1.0, 0, width - 1], [0, 1, 0], [0, 0, 1]]), images.flip(3)),
        (torch.tensor([[0.0, 1, 0], [-1, 0, width - 1], [0, 0, 1]]), images.rot90(1, (2, 3))),
    ]:
        assert_same_bits(warp_on(backend, images, matrix, expected.shape[2:], fill=9), expected)
        assert_same_bits(warp_on(backend, images, -3 * matrix, expected.shape[2:], fill=9), expected)


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_a_tap_with_no_weight_brings_in_no_nan(backend, padding, mode):
    images = pixels((1, 2, 5, 19))
    images[0, :, 2, 7] = torch.nan
    warped = warp_on(backend, images, torch.eye(3), mode=mode, padding=padding, fill=torch.nan)
    assert_close(warped, images, atol=0, rtol=0)


def test_the_identity_is_exact_past_the_whole_numbers_of_float32(device):
    images = pixels((1, 1, 1, 2**24 + 1000), torch.uint8)
    assert torch.equal(warp_on(device, images, torch.eye(3)), images)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_only_rounds_the_result(backend, dtype):
    images, matrices = pixels((1, 3, 190, 300), dtype), projective(1, (190, 300))
    warped = warp_on(backend, images, matrices)
    assert warped.dtype == dtype
    expected = twins.warp_perspective(images.double(), matrices)
    assert_close(warped, expected, atol=2e-4, rtol=torch.finfo(dtype).eps / 2)


def test_autocast_changes_nothing(backend):
    images, matrices = pixels((2, 3, 20, 200)), projective(2, (20, 200))
    with torch.autocast(backend.type, torch.bfloat16):
        warped = warp_on(backend, images, matrices)
    assert_same_bits(warped, warp_on(backend, images, matrices))


def test_uint8_is_rounded_to_nearest(backend):
    images, matrices = pixels((4, 3, 21, 35), torch.uint8), projective(4, (21, 35))
    warped = warp_on(backend, images, matrices, fill=128)
    assert warped.dtype == torch.uint8
    assert_close(
        warped,
        twins.warp_perspective(images.double(), matrices, fill=128),
        atol=0.51 + fixed_point_error(images),
        rtol=0,
    )


def test_float64_is_float64_throughout(backend):
    images, matrices = (
        torch.rand(2, 3, 9, 11, dtype=torch.float64),
        projective(2, (9, 11)).double() * (1 + 1e-9),
    )
    expected = twins.warp_perspective(images, matrices, fill=(0.1, 0.2, 0.3))
    assert_close(warp_on(backend, images, matrices, fill=(0.1, 0.2, 0.3)), expected, atol=1e-13, rtol=0)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8])
def test_any_layout_gives_the_same_bits(backend, dtype, layout, channels):
    images, matrices = pixels((2, channels, 7, 21), dtype).to(backend), projective(2, (7, 21)).to(backend)
    warped = warp_perspective(LAYOUTS[layout](images), matrices.mT.contiguous().mT)
    assert_same_bits(warped, warp_perspective(images, matrices))
    kept = torch.channels_last if "channels_last" in layout else torch.contiguous_format
    assert warped.is_contiguous(memory_format=kept)


def test_expanded_views(backend):
    images, matrices = (
        pixels((1, 1, 7, 1)).to(backend).expand(3, 2, 7, 9),
        projective(1, (7, 9))[0].to(backend),
    )
    expected = twins.warp_perspective(images.cpu().double(), matrices.cpu())
    assert_close(warp_perspective(images, matrices), expected)
    assert_close(warp_perspective(images, matrices.expand(3, 3, 3)), expected)


@pytest.mark.parametrize("shape", [(0, 3, 5, 5), (2, 0, 5, 5)])
def test_nothing_to_warp(backend, shape):
    assert warp_on(backend, pixels(shape), projective(shape[0], (5, 5)), (4, 6)).shape == (*shape[:2], 4, 6)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_agree_with_the_twin(backend, seed):
    choose = random.Random(seed).choice
    sides = [1, 2, 5, 7, 16, 17, 33, 70, 300]
    size, to = (choose(sides[:-1]), choose([1, *sides[2:]])), (choose(sides[:-1]), choose(sides))
    channels = [1, 2, 3, 4, 13][seed % 5]
    images, matrices = pixels((2, channels, *size)), projective(2, size, to)
    options = {"padding": PADDINGS[seed % 3], "fill": torch.rand(channels).tolist()}
    expected = twins.warp_perspective(images.double(), matrices, to, **options)
    assert_close(warp_on(backend, images, matrices, to, **options), expected, atol=3e-4)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("to", [(6, 9), (270, 280)], ids=["shrunk", "tiled"])
def test_a_large_source(backend, to, padding):
    images, matrices = pixels((2, 2, 300, 420)), projective(2, (300, 420), to)
    expected = twins.warp_perspective(images.double(), matrices, to, padding=padding)
    assert_close(warp_on(backend, images, matrices, to, padding=padding), expected, atol=5e-4)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("offset", [-290.5, -95.5, -50.25, -3.5, 60.5, 85.25, 97.5, 150.5, 400.25])
def test_a_small_window_anywhere_on_the_source(backend, offset, padding):
    images, matrix = pixels((1, 2, 40, 90)), shift(-offset, -offset / 2)
    expected = twins.warp_perspective(images.double(), matrix, (8, 10), padding=padding, fill=2)
    assert_close(warp_on(backend, images, matrix, (8, 10), padding=padding, fill=2), expected)


def test_a_batch_over_65535(backend):
    count = 65_540
    images, matrices = pixels((count, 1, 1, 2)), torch.eye(3).repeat(count, 1, 1)
    matrices[1::3, 0] = torch.tensor([-1.0, 0, 1])
    expected = images.clone()
    expected[1::3] = images[1::3].flip(3)
    assert torch.equal(warp_on(backend, images, matrices), expected)


@pytest.mark.parametrize(
    ("factor", "dtype"),
    [
        (-1, torch.float32),
        (1e-12, torch.float32),
        (1e12, torch.float32),
        (1e-200, torch.float64),
        (1e200, torch.float64),
    ],
)
def test_any_multiple_of_a_matrix_is_the_same(backend, factor, dtype):
    images, matrices = pixels((4, 3, 12, 17)), projective(4, (12, 17)).to(dtype)
    assert_close(warp_on(backend, images, factor * matrices), warp_on(backend, images, matrices), atol=1e-4)


def test_a_last_entry_of_zero(backend):
    # (x, y) goes to (8 / x, y / x), and that map is nearly its own inverse.
    images, matrix = pixels((1, 2, 9, 9)), torch.tensor([[0.0, 0, 8], [0, 1, 0], [1, 0, 0]])
    warped = warp_on(backend, images, matrix, fill=7)
    assert_close(warped[..., 1, 2], images[..., 4, 4])
    assert_close(warped[..., 3, 4], images[..., 6, 2])
    assert (warped[..., 0] == 7).all()


@pytest.mark.parametrize("padding", PADDINGS)
def test_the_horizon_crosses_the_picture(backend, padding):
    # The divisor is u - 8, and each side of that line sees part of the image.
    backward = torch.tensor([[6.0, 1, -51], [4, 2, -41], [1, 0, -8]], dtype=torch.float64)
    images, matrix = pixels((1, 3, 12, 20)), (backward.inverse() * backward.det()).round().float()
    warped = warp_on(backend, images, matrix, padding=padding, fill=7)
    assert (warped[..., 8] == 7).all()
    assert_close(warped[..., 1, 7], images[..., 11, 8], atol=1e-4)
    assert_close(warped[..., 3, 9], images[..., 1, 6], atol=1e-4)
    assert_close(warped, twins.warp_perspective(images.double(), matrix, padding=padding, fill=7), atol=2e-4)


@pytest.mark.parametrize("column", [3, 7, 10, 13])
@pytest.mark.parametrize("padding", PADDINGS)
def test_a_horizon_whose_column_has_no_exact_reciprocal(backend, padding, column):
    images = pixels((1, 1, 16, 16)).requires_grad_()
    matrix = torch.tensor([[column, 0.0, 0], [0, column, 0], [1, 0, -1]], requires_grad=True)
    on_horizon = warp_on(backend, images, matrix, padding=padding, fill=7)[..., column]
    assert (on_horizon == 7).all()
    assert not any(grad.any() for grad in torch.autograd.grad(on_horizon.sum(), (images, matrix)))


@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_coordinates_of_1e30(backend, padding, mode):
    images = pixels((1, 3, 6, 19))
    warped = warp_on(
        backend, images, torch.tensor([1e-30, 1e-30, 1]).diag(), mode=mode, padding=padding, fill=7
    )
    assert_close(warped[..., 0, 0], images[..., 0, 0])
    far = warped[..., 1:, 1:]
    if padding == "reflection":
        assert ((far >= 0) & (far <= 1)).all()
    else:
        assert (far == (7 if padding == "fill" else images[..., -1:, -1:])).all()


@pytest.mark.parametrize(("mode", "overshoot"), [("bilinear", 0), ("bicubic", 0.5)])
@pytest.mark.parametrize("padding", PADDINGS)
def test_wild_matrices_read_only_the_image_and_the_fill(backend, padding, mode, overshoot):
    matrices = torch.randn(200, 3, 3) * 10.0 ** torch.randint(-38, 38, (200, 3, 3))
    matrices[::2] = torch.randn(100, 3, 3) * torch.tensor([1, 1, 10])
    surrounded = torch.full((200, 2, 11, 23), torch.nan, device=backend)
    images = surrounded[..., 2:-2, 2:-2].uniform_()
    warped = warp_perspective(
        images, matrices.to(backend), mode=mode, padding=padding, fill=0.5, validate=False
    )
    assert ((warped >= -overshoot) & (warped <= 1 + overshoot)).all()


@pytest.mark.parametrize(
    "options", [{}, {"mode": "bicubic"}, {"antialias": True}, {"inverse": True}], ids=str
)
@pytest.mark.parametrize("padding", PADDINGS)
def test_unvalidated_bad_matrices_give_fill(backend, padding, options):
    matrices = torch.eye(3).repeat(5, 1, 1)
    matrices[1], matrices[2, 0, 0], matrices[3, 2, 1], matrices[4] = 0, torch.nan, torch.inf, 1
    images = pixels((5, 2, 4, 5))
    warped = warp_on(backend, images, matrices, padding=padding, fill=(3, 4), validate=False, **options)
    assert torch.equal(warped[0], images[0])
    assert (warped[1:] == torch.tensor([3, 4]).view(2, 1, 1)).all()


def test_threads_change_no_bit(set_threads):
    images, matrices = pixels((5, 3, 90, 300)), projective(5, (90, 300))
    set_threads(1)
    expected = warp_perspective(images, matrices)
    set_threads(3)
    assert_same_bits(warp_perspective(images, matrices), expected)
