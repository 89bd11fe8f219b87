import pytest
import torch

from aet_ext.ops import homography_from_points, twins
from python_tests.ops.samples import assert_close, corners, gradients

SQUARE = torch.tensor([[[0.0, 0], [1, 0], [1, 1], [0, 1]]])


def quadrilaterals(count, dtype=torch.float64):
    return (corners((30, 40)) + 6 * torch.rand(count, 4, 2)).to(dtype)


def apply(matrices, points):
    mapped = torch.nn.functional.pad(points, (0, 1), value=1.0) @ matrices.mT
    return mapped[..., :2] / mapped[..., 2:]


def test_a_worked_value(backend):
    matrices = homography_from_points(SQUARE.to(backend), (2 * SQUARE + torch.tensor([3, 5])).to(backend))
    assert matrices.tolist() == [[[2, 0, 3], [0, 2, 5], [0, 0, 1]]]


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1e4)])
def test_takes_each_point_to_its_partner(backend, scale, offset):
    source, destination = (scale * quadrilaterals(300) + offset for _ in range(2))
    matrices = homography_from_points(source.to(backend), destination.to(backend)).cpu()
    assert (matrices[:, 2, 2] == 1).all()
    assert_close(apply(matrices, source), destination, atol=1e-6 * scale, rtol=0)


def test_agrees_with_opencv(backend):
    cv2 = pytest.importorskip("cv2")
    source, destination = quadrilaterals(5, torch.float32), quadrilaterals(5, torch.float32)
    matrices = homography_from_points(source.to(backend), destination.to(backend))
    for matrix, first, second in zip(matrices, source, destination, strict=True):
        assert_close(matrix, cv2.getPerspectiveTransform(first.numpy(), second.numpy()))


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_solves_in_float64_and_returns_the_dtype_given(backend, dtype):
    points = [quadrilaterals(20, dtype), quadrilaterals(20, dtype)]
    results = gradients(homography_from_points, [x.to(backend).mT.contiguous().mT for x in points])
    expected = gradients(twins.homography_from_points, [x.double() for x in points])
    for result, reference in zip(results, expected, strict=True):
        assert result.dtype == dtype
        assert_close(
            result, reference, atol=1e-7 if dtype == torch.float16 else 1e-11, rtol=torch.finfo(dtype).eps
        )


@pytest.mark.parametrize("solve", [homography_from_points, twins.homography_from_points])
def test_a_last_entry_of_zero_scales_by_the_largest(backend, solve):
    matrix = torch.tensor([[[0.0, 0, 1], [0, 0.3, 0], [0.1, 0.07, 0]]], dtype=torch.float64)
    source = quadrilaterals(1) + 5
    assert_close(solve(source.to(backend), apply(matrix, source).to(backend)), matrix, atol=1e-9)


def test_gradcheck(device):
    points = [quadrilaterals(2).to(device).requires_grad_() for _ in range(2)]
    assert torch.autograd.gradcheck(homography_from_points, points)


def test_an_empty_batch(backend):
    results = gradients(homography_from_points, [SQUARE[:0].to(backend)] * 2)
    assert [result.shape for result in results] == [(0, 3, 3), (0, 4, 2), (0, 4, 2)]


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("turn", range(4))
@pytest.mark.parametrize(
    "bad",
    [
        [[0.1, 0.3], [0.2, 0.6], [0.3, 0.9], [0, 1]],
        [[0, 0], [0, 0], [1, 1], [0, 1]],
        [[0, 0], [1, torch.nan], [1, 1], [0, 1]],
        [[0, 0], [1, 0], [torch.inf, 1], [0, 1]],
    ],
    ids=["line", "repeat", "nan", "infinity"],
)
def test_degenerate_points_are_named_by_their_index(backend, bad, turn, side):
    points = [SQUARE.repeat(3, 1, 1).to(backend) for _ in range(2)]
    points[side][2] = torch.tensor(bad).roll(turn, 0)
    with pytest.raises(ValueError, match="index 2"):
        homography_from_points(*points)
    matrices, *grads = gradients(lambda *x: homography_from_points(*x, validate=False), points)
    assert matrices[2].isnan().all()
    assert not any(grad[2].any() for grad in grads)
    assert_close(matrices, twins.homography_from_points(*points))


@pytest.mark.parametrize(
    ("destination", "error", "message"),
    [
        (SQUARE[0], ValueError, r"N x 4 x 2, got \(4, 2\)"),
        (SQUARE.mT, ValueError, r"N x 4 x 2, got \(1, 2, 4\)"),
        (SQUARE.repeat(2, 1, 1), ValueError, r"\(1, 4, 2\); got \(2, 4, 2\)"),
        (SQUARE.long(), TypeError, "got torch.int64"),
        (SQUARE.to("meta"), ValueError, "cpu; got meta"),
    ],
)
def test_says_what_was_expected_and_what_came(destination, error, message):
    with pytest.raises(error, match=message):
        homography_from_points(SQUARE, destination)
