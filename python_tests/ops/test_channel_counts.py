"""One and three channels have kernels of their own. They must give what the general ones give."""

import pytest
import torch

from aet_ext.ops import warp_perspective
from aet_ext.ops.views import sample_views
from python_tests.ops.samples import LAYOUTS, PADDINGS, assert_close, gradients, pixels, projective

SHAPE, SIZE = (4, 3, 21, 38), (35, 34)


def matrices_with_a_bad_one(device):
    matrices = projective(4, SHAPE[2:], SIZE, reach=0.3)
    matrices[3] = 0
    return matrices.to(device)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "cut_out"])
@pytest.mark.parametrize("mode", ["bilinear", "nearest"])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("channels", [1, 3])
def test_a_warp_and_its_gradients(backend, channels, layout, mode, padding):
    images, fills = LAYOUTS[layout](pixels(SHAPE)[:, :channels].to(backend)), [0.25, -1.0, 2.0][:channels]
    matrices, weights = matrices_with_a_bad_one(backend), torch.rand(4, channels, *SIZE)
    options = {"mode": mode, "padding": padding, "validate": False}

    def alone(x, m):
        return warp_perspective(x, m, SIZE, fill=fills, **options)

    def among_more(x, m):
        return warp_perspective(x.repeat(1, 2, 1, 1), m, SIZE, fill=2 * fills, **options)[:, :channels]

    results, expected = (gradients(warp, [images, matrices], weights) for warp in (alone, among_more))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, atol=1e-4 * wanted.abs().max().item())


def test_a_tap_outside_the_image_reads_nothing_from_it(backend):
    images = torch.full(SHAPE, torch.nan, device=backend)
    matrices = torch.tensor([[1.0, 0, 50.5], [0, 1, 0.5], [0, 0, 1]], device=backend).repeat(4, 1, 1)
    warped, _, grad_matrices = gradients(lambda x, m: warp_perspective(x, m, fill=0.5), [images, matrices])
    assert (warped == 0.5).all()
    assert (grad_matrices == 0).all()


@pytest.mark.parametrize("channels_last", [True, False])
def test_the_views(backend, channels_last):
    images, matrices = pixels(SHAPE, torch.uint8).to(backend), matrices_with_a_bad_one(backend)
    crops = torch.tensor([[-3, -9, 0], [8, -2, 1], [2**31 - 1, -(2**31), 1], [0, 0, 0]]).int().to(backend)
    mean, std = torch.rand(3, device=backend), 0.5 + torch.rand(3, device=backend)

    def views(part):
        options = {"mean": mean[part], "std": std[part], "fill": 0.3, "channels_last": channels_last}
        return torch.stack(sample_views(images[:, part], crops, matrices, SIZE, **options))

    assert_close(views(slice(3)), torch.cat([views(slice(c, c + 1)) for c in range(3)], 2), atol=1e-4)
