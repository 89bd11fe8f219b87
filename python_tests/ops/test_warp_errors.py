"""What the warp refuses, and how it says so."""

import pytest
import torch

from aet_ext.ops import warp_perspective
from python_tests.ops.samples import pixels

IMAGES, EYE = torch.zeros(2, 3, 5, 6), torch.eye(3)


@pytest.mark.parametrize(
    ("matrix", "fault"),
    [
        (torch.zeros(3, 3), "singular"),
        (torch.arange(9.0).view(3, 3), "singular"),
        (torch.arange(1.0, 10).view(3, 3) / 10, "singular"),
        (torch.arange(1.0, 10, dtype=torch.float64).view(3, 3) / 10, "singular"),
        (torch.tensor([1, torch.nan, 1]).diag(), "not finite"),
        (torch.tensor([[1, 0, torch.inf], [0, 1, 0], [0, 0, 1]]), "not finite"),
    ],
)
def test_a_bad_matrix_is_named_by_its_index(backend, matrix, fault):
    matrices = torch.eye(3, dtype=matrix.dtype).repeat(300, 1, 1)
    matrices[298] = matrix
    with pytest.raises(ValueError, match=f"index 298 is {fault}"):
        warp_perspective(torch.zeros(300, 1, 2, 2, device=backend), matrices.to(backend))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"images": IMAGES.numpy()}, TypeError, "torch.Tensor, got ndarray"),
        ({"images": IMAGES[0]}, ValueError, r"N x C x H x W, got \(3, 5, 6\)"),
        ({"images": IMAGES[:, :, :0]}, ValueError, r"at least 1 x 1 pixels, got shape \(2, 3, 0, 6\)"),
        ({"images": IMAGES.char()}, TypeError, "float32.*uint8.*int64; got torch.int8"),
        ({"images": IMAGES.long()}, TypeError, 'torch.int64 are taken for masks.*mode="nearest"'),
        ({"mode": "nearest", "antialias": True}, ValueError, 'antialias=True.*not "nearest"'),
        ({"images": IMAGES.short(), "fill": 40_000}, ValueError, "between -32768 and 32767.*got 40000"),
        ({"images": IMAGES.bool(), "mode": "nearest", "fill": 2}, ValueError, "between 0 and 1.*got 2"),
        ({"images": IMAGES.int(), "mode": "nearest", "fill": 0.5}, ValueError, "whole number.*got 0.5"),
        (
            {"images": torch.zeros(2, 8, 8, 3)},
            ValueError,
            r"got \(2, 8, 8, 3\), which looks like N x H x W x C",
        ),
        ({"images": torch.zeros(2, 28, 28, 1)}, ValueError, "looks like N x H x W x C"),
        ({"images": torch.zeros(2, 32, 32, 3), "fill": (1, 2, 3)}, ValueError, "looks like N x H x W x C"),
        ({"matrices": EYE.numpy()}, TypeError, "matrices to be a torch.Tensor"),
        ({"matrices": EYE.long()}, TypeError, "matrices.*got torch.int64"),
        ({"matrices": torch.zeros(2, 3, 2)}, ValueError, r"2 x 3 x 3 or 2 x 2 x 3.*got \(2, 3, 2\)"),
        ({"matrices": EYE.expand(3, 3, 3)}, ValueError, r"2 x 3 x 3 or 2 x 2 x 3.*got \(3, 3, 3\)"),
        ({"matrices": EYE.to("meta")}, ValueError, "device of images, cpu; got meta"),
        ({"size": 5}, TypeError, r"\(height, width\); got 5"),
        ({"size": (4.0, 4)}, TypeError, "two integers"),
        ({"size": (1, 2, 3)}, TypeError, "two integers"),
        ({"size": (0, 4)}, ValueError, r"at least \(1, 1\), got \(0, 4\)"),
        ({"mode": "cubic"}, ValueError, "bilinear, nearest, bicubic; got 'cubic'"),
        ({"padding": "zeros"}, ValueError, "fill, border, reflection; got 'zeros'"),
        ({"fill": (1, 2)}, ValueError, r"one for each channel.*got shape \(2,\)"),
        ({"fill": "grey"}, TypeError, "got 'grey'"),
        ({"fill": None}, TypeError, "got None"),
        ({"fill": torch.zeros(3, requires_grad=True)}, ValueError, "no gradient reaches fill"),
        ({"images": IMAGES.byte(), "fill": 256}, ValueError, "between 0 and 255.*got 256"),
        ({"images": IMAGES.byte(), "fill": (0, -1, 0)}, ValueError, "between 0 and 255.*got -1"),
        ({"images": IMAGES.byte(), "fill": torch.tensor([0, 300.0, 0])}, ValueError, "between 0 and 255"),
    ],
)
def test_says_what_was_expected_and_what_came(arguments, error, message):
    with pytest.raises(error, match=message):
        warp_perspective(**{"images": IMAGES, "matrices": EYE} | arguments)


@pytest.mark.parametrize(
    "shape", [(1, 512, 4, 4), (1, 64, 1, 1), (1, 13, 9, 1), (1, 13, 7, 3), (1, 4, 30, 3)]
)
def test_narrow_feature_maps_are_not_taken_for_channels_at_the_end(shape):
    images = pixels(shape)
    assert torch.equal(warp_perspective(images, EYE), images)


def test_a_fill_for_each_channel_confirms_the_layout():
    images = pixels((1, 32, 32, 3))
    assert torch.equal(warp_perspective(images, EYE, fill=[0] * 32), images)


@pytest.mark.parametrize("form", [float, torch.tensor, lambda x: torch.tensor([x] * 3), lambda x: [x] * 3])
def test_the_forms_of_fill(form):
    assert (warp_perspective(IMAGES, EYE, (9, 9), fill=form(7))[..., -1] == 7).all()


@pytest.mark.kernels
def test_the_raw_operator_stays_within_its_memory():
    with pytest.raises(RuntimeError, match="shape of matrices"):
        torch.ops.aet_ext.warp_perspective(IMAGES, EYE[None], None, 0.0, 0, 0, False, 5, 6)
