import numpy as np
import pytest
import scipy.fft
import torch
import torch.nn.functional as F

from aet_ext.models import ContrastiveAET, Residual
from aet_ext.models.backbones.layers import average_to
from aet_ext.models.backbones.residual import Whitening
from aet_ext.transforms import ViewSampler


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("options", "shape"),
    [({}, (8, 8, 8)), ({"stem": 2}, (8, 2, 2)), ({"stages": 2}, (16, 8, 8)), ({"stages": 3}, (32, 4, 4))],
)
def test_shapes_and_that_every_weight_learns(options, shape):
    network = Residual(width=4, blocks=2, **options)
    features = network(torch.randn(3, 3, 32, 32))
    assert features.shape[1:] == shape
    features.square().mean().backward()
    assert all(each.grad.any() for each in network.parameters())


@pytest.mark.parametrize("channels", [1, 3, 13])
def test_whitening_gives_scipy_s_cosine_transform_and_keeps_every_band(channels):
    layer, images = Whitening(channels, 2), torch.randn(1, channels, 8, 8)
    plus, minus = layer(images)[0, :, 1, 1].chunk(2)
    expected = scipy.fft.dctn(images[0, :, 1:5, 1:5].numpy(), norm="ortho")
    assert np.abs(plus.numpy()[:, None] - expected.ravel()).min(1).max() < 1e-5
    assert torch.equal(minus, -plus)
    assert torch.linalg.matrix_rank(layer.filters.sum((2, 3)), atol=1e-4) == channels


def test_a_smaller_view_shows_the_whole_image():
    images = torch.linspace(0, 1, 32).expand(2, 3, 32, 32)
    options = {"smallest_area": 1.0, "color_strength": 0.0, "gray_share": 0.0}
    whole, half = (ViewSampler(scale=s, **options)(images, mirrored=torch.zeros(2).int()) for s in (1, 0.5))
    torch.testing.assert_close(half, torch.nn.functional.avg_pool2d(whole, 2), atol=1e-4, rtol=0)


@pytest.mark.parametrize("votes", [1, 4])
def test_every_turn_of_an_image_gets_the_same_features_in_so_many_passes(votes):
    model, images = (
        ContrastiveAET(Residual(width=4), upright=False, voting_turns=votes),
        torch.rand(16, 3, 16, 16),
    )
    passes = []
    model.backbone.register_forward_hook(lambda *_: passes.append(1))
    features = model.eval().encode(images)
    assert len(passes) == votes + 1
    for count in (1, 2, 3):
        torch.testing.assert_close(model.encode(images.rot90(count, (2, 3))), features)


def test_fixed_whitening_changes_no_value_and_no_other_gradient():
    images, gradients = torch.randn(4, 3, 16, 16), []
    for fixed in (False, True):
        torch.manual_seed(0)
        network = Residual(width=4, fixed_whitening=fixed)
        assert network.layers.block1(images).requires_grad != fixed
        network(images).square().mean().backward()
        gradients.append([each.grad for each in network.layers.block2.parameters()])
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("upright", [True, False])
def test_coarser_heads_leave_the_features_their_shape(upright):
    model, images = ContrastiveAET(Residual(width=4), head_pool=2, upright=upright), torch.rand(4, 3, 32, 32)
    model(images).loss.backward()
    assert model.projector[0].weight.grad.shape[1] == 8 * 2 * 2
    assert model.eval().encode(images).shape == (4, 8, 8, 8)
    with pytest.raises(ValueError, match="head_pool"):
        ContrastiveAET(head_pool=0)


@pytest.mark.parametrize("size", [(8, 8), (7, 5), (2, 3)])
def test_averaging_by_a_product_is_adaptive_pooling(size):
    features = torch.randn(2, 6, *size).contiguous(memory_format=torch.channels_last).requires_grad_()
    torch.testing.assert_close(average_to(features, 4), F.adaptive_avg_pool2d(features, 4))
