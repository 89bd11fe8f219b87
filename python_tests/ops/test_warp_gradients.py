from functools import partial

import pytest
import torch

from aet_ext.ops import warp_perspective
from python_tests.ops.samples import (
    LAYOUTS,
    PADDINGS,
    assert_close,
    assert_like_twin,
    assert_same_bits,
    gradients,
    pixels,
    projective,
    shift,
)


def smooth(shape):
    """Its slope hardly jumps where float32 and float64 choose different taps."""
    y, x = torch.meshgrid(torch.arange(shape[2]), torch.arange(shape[3]), indexing="ij")
    return (x / 9 + y / 7 + 6 * torch.rand(*shape[:2], 1, 1)).sin()


@pytest.mark.parametrize("options", [{}, {"mode": "bicubic"}, {"antialias": True}], ids=str)
@pytest.mark.parametrize("padding", PADDINGS)
def test_gradcheck(device, padding, options):
    images = torch.rand(2, 2, 5, 6, dtype=torch.float64, device=device, requires_grad=True)
    matrices = projective(2, (5, 6)).to(device, torch.float64).requires_grad_()
    warp = partial(warp_perspective, size=(6, 7), padding=padding, fill=(0.2, 0.7), **options)
    assert torch.autograd.gradcheck(warp, (images, matrices), eps=1e-8, nondet_tol=1e-12)
    assert torch.autograd.gradcheck(warp, (images, matrices[0]), eps=1e-8, nondet_tol=1e-12)


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("shape", [(3, 1, 1, 9), (3, 2, 6, 1), (2, 3, 19, 37), (2, 4, 16, 16), (2, 13, 7, 9)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
def test_agree_with_the_twin(backend, dtype, tolerance, shape, padding):
    matrices = projective(shape[0], shape[2:], (11, 21)).to(dtype)
    assert_like_twin(
        backend, pixels(shape, dtype), matrices, tolerance, size=(11, 21), padding=padding, fill=0.3
    )


@pytest.mark.parametrize("to", [(6, 9), (260, 270)], ids=["shrunk", "tiled"])
def test_of_a_large_source(backend, to):
    assert_like_twin(backend, smooth((2, 2, 200, 320)), projective(2, (200, 320), to), 5e-3, size=to)


def test_a_batch_that_cuda_partly_gathers_and_partly_scatters(backend):
    horizon = torch.tensor([[4.0, 0.1, -30.3], [0.2, 3, -11.1], [0.3, 0.01, -2.9]])
    enlarging, flattening = torch.tensor([9.1, 9.3, 1]).diag(), torch.tensor([0.011, 1.3, 1]).diag()
    matrices = torch.cat([projective(4, (20, 37), reach=0.25), torch.stack([horizon, enlarging, flattening])])
    assert_like_twin(backend, smooth((7, 5, 20, 37)), matrices @ shift(0.13, 0.37))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_sums_in_float32(backend, dtype):
    # Each source pixel collects hundreds of terms.
    images, matrices = pixels((2, 3, 2, 2), dtype), projective(2, (2, 2), (40, 50))
    assert_like_twin(backend, images, matrices, torch.finfo(dtype).eps, size=(40, 50))


def test_nearest_moves_the_gradient_whole_and_gives_matrices_none(backend):
    inputs = [pixels((2, 3, 9, 20)).to(backend), shift(1.25, -0.75).to(backend)]
    weights = torch.rand(2, 3, 9, 20)
    _, grad_images, grad_matrix = gradients(partial(warp_perspective, mode="nearest"), inputs, weights)
    assert_close(grad_images, torch.nn.functional.pad(weights[..., :-1, 1:], (0, 1, 1, 0)))
    assert not grad_matrix.any()


def test_uint8_has_no_gradient(device):
    matrix = torch.eye(3, device=device, requires_grad=True)
    assert not warp_perspective(pixels((1, 1, 4, 4), torch.uint8).to(device), matrix).requires_grad


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_any_layout(backend, channels, layout):
    images, matrices = pixels((2, channels, 7, 21)).to(backend), projective(2, (7, 21)).to(backend)
    weights = torch.rand_like(images)
    results = gradients(warp_perspective, [LAYOUTS[layout](images), matrices], LAYOUTS[layout](weights))
    for result, expected in zip(
        results, gradients(warp_perspective, [images, matrices], weights), strict=True
    ):
        assert_close(result, expected)


@pytest.mark.parametrize("position", [0, 1])
def test_one_gradient_alone_from_a_sum(backend, position):
    inputs = [pixels((2, 3, 7, 21)).to(backend), projective(2, (7, 21)).to(backend)]
    expected = gradients(warp_perspective, inputs, torch.ones(2, 3, 7, 21))[1 + position]
    inputs[position].requires_grad_()
    warp_perspective(*inputs).sum().backward()
    assert_close(inputs[position].grad, expected)


@pytest.mark.parametrize("shape", [(0, 3, 5, 5), (2, 0, 5, 5)])
def test_of_nothing(backend, shape):
    inputs = [pixels(shape).to(backend), torch.eye(3, device=backend)]
    _, grad_images, grad_matrix = gradients(warp_perspective, inputs)
    assert grad_images.shape == shape
    assert not grad_matrix.any()


def test_a_batch_over_65535(backend):
    images = pixels((65_540, 1, 1, 2)).to(backend).requires_grad_()
    weights = torch.rand_like(images)
    flip = torch.tensor([[-1.0, 0, 1], [0, 1, 0], [0, 0, 1]], device=backend)
    warp_perspective(images, flip).backward(weights)
    assert torch.equal(images.grad, weights.flip(3))


@pytest.mark.parametrize("factor", [-1, 2.0**-40, 2.0**40])
def test_a_multiple_of_the_matrix_divides_its_gradient(backend, factor):
    images, matrices = pixels((2, 3, 9, 11)).to(backend), projective(2, (9, 11)).to(backend)
    scaled = gradients(warp_perspective, [images, factor * matrices])[2]
    assert_close(factor * scaled, gradients(warp_perspective, [images, matrices])[2])


@pytest.mark.parametrize("options", [{}, {"mode": "bicubic"}, {"antialias": True}], ids=str)
@pytest.mark.parametrize("padding", PADDINGS)
def test_none_from_the_horizon_or_a_bad_matrix(backend, padding, options):
    # The divisor of the first is zero in column 4.
    matrices = torch.stack(
        [torch.tensor([[4.0, 0, 1], [0, 1, 0], [1, 0, 0]]), torch.ones(3, 3), torch.eye(3) / 0]
    )
    weights = torch.full((3, 2, 6, 19), torch.inf)
    weights[0, ..., :4] = weights[0, ..., 5:] = 0
    warp = partial(warp_perspective, padding=padding, validate=False, **options)
    _, grad_images, grad_matrices = gradients(
        warp, [pixels((3, 2, 6, 19)).to(backend), matrices.to(backend)], weights
    )
    assert not grad_images.any()
    assert not grad_matrices.any()


@pytest.mark.parametrize("padding", ["fill", "border"])
def test_none_from_coordinates_of_1e30(backend, padding):
    inputs = [pixels((1, 2, 6, 19)).to(backend), shift(1e30, -1e30).to(backend)]
    _, grad_images, grad_matrix = gradients(partial(warp_perspective, padding=padding), inputs)
    assert grad_images.isfinite().all()
    assert not grad_matrix.any()


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float64, 1e-11)])
def test_deterministic_mode_repeats_its_bits(backend, set_threads, dtype, tolerance):
    images, matrices = pixels((5, 3, 6, 7), dtype), projective(5, (6, 7), (70, 60)).to(dtype)
    assert_like_twin(backend, images, matrices, tolerance, size=(70, 60))
    runs = []
    for threads in (1, 3):
        set_threads(threads)
        runs.append(
            gradients(partial(warp_perspective, size=(70, 60)), [images.to(backend), matrices.to(backend)])
        )
    for first, second in zip(*runs, strict=True):
        assert_same_bits(first, second)


@pytest.mark.usefixtures("deterministic")
@pytest.mark.parametrize("antialias", [False, True])
def test_deterministic_mode_with_bicubic_weights(backend, antialias):
    images, matrices = pixels((2, 3, 12, 14)), projective(2, (12, 14))
    assert_like_twin(backend, images, matrices, mode="bicubic", antialias=antialias)


@pytest.mark.usefixtures("deterministic")
def test_deterministic_mode_at_any_magnitude(backend):
    inputs = [pixels((4, 1, 5, 6)).to(backend), projective(4, (5, 6)).to(backend)]
    factors = torch.tensor([1e-30, 1e30, 0, torch.inf]).view(4, 1, 1, 1)
    weights = torch.rand(4, 1, 5, 6)
    plain, scaled = (gradients(warp_perspective, inputs, w)[1].cpu() for w in (weights, factors * weights))
    assert_close(scaled[:2] / factors[:2], plain[:2])
    assert not scaled[2].any()
    assert not scaled[3].isfinite().all()
