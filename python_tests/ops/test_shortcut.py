"""The float32 twin, which takes `grid_sample` where it can, against the float64 one, which never does."""

import pytest
import torch

from aet_ext.ops import twins
from python_tests.ops.samples import PADDINGS, assert_close, assert_same_bits, pixels, projective, shift


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("padding", PADDINGS)
def test_each_image_gets_the_same_answer_by_whichever_way_is_right_for_it(mode, padding):
    images, matrices = pixels((8, 3, 23, 37)), projective(8, (23, 37))
    matrices[0] = shift(3, -2).view(3, 3)
    matrices[1] = 0
    matrices[2] = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0.125, 0, 1]])  # Its horizon is in the picture.
    matrices[3] = shift(0.5, 0).view(3, 3)
    images[3, 0, 5, 5] = torch.nan
    options = {"mode": mode, "padding": padding, "fill": [0.25, 0.5, 1]}
    warped = twins.warp_perspective(images, matrices, **options)
    assert_close(warped, twins.warp_perspective(images.double(), matrices, **options), atol=2e-4)
    assert_same_bits(warped[0, :, :-2, 3:], images[0, :, 2:, :-3])
    for row in range(8):
        assert_same_bits(warped[[row]], twins.warp_perspective(images[[row]], matrices[[row]], **options))


@pytest.mark.parametrize("padding", PADDINGS)
def test_the_nearest_pixel_is_the_same_at_ties_too(padding):
    marks = pixels((2, 1, 23, 37), torch.uint8)
    matrices = torch.tensor([[[2.0, 0, 3], [0, 2, -4], [0, 0, 1]], [[1, 0.5, 0], [0.25, 1, 2], [0, 0, 1]]])
    for row, inverse in enumerate((False, True)):
        options = {"mode": "nearest", "padding": padding, "fill": 255, "inverse": inverse}
        warped = twins.warp_perspective(marks, matrices[row], **options)
        assert torch.equal(warped.double(), twins.warp_perspective(marks.double(), matrices[row], **options))


def test_a_usual_warp_takes_the_shortcut(monkeypatch):
    monkeypatch.delattr(twins.warp, "_warp")
    assert twins.warp_perspective(pixels((4, 3, 23, 37)), projective(4, (23, 37))).isfinite().all()
