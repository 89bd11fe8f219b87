import math

import pytest
import torch
import torch.nn.functional as F

from aet_ext.models import AET, AVT, SAT, Residual, Small
from aet_ext.ops import warp_perspective
from aet_ext.transforms import Affine, Compose, Flip, Preprocessing, QuarterTurn, Window
from aet_ext.transforms._geometry import project
from aet_ext.transforms.two_views import Twice
from python_tests.ops.test_library import kernels_run_by

IMAGES = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))
MIXED = Compose([QuarterTurn(), Affine(degrees=10), Flip()])


def test_a_window_s_target_is_standardised_and_its_columns_are_uncorrelated():
    target = Window().draw(20_000, (24, 24), generator=torch.Generator().manual_seed(0))[1]
    assert target.mean(0).abs().max() < 0.03
    torch.testing.assert_close(target.std(0), torch.ones(8), atol=0.2, rtol=0)
    torch.testing.assert_close(target.T.corrcoef(), torch.eye(8), atol=0.03, rtol=0)


def test_a_window_is_a_worked_value():
    # A quarter of the area in the middle, tilted by 30 degrees, which an oblong frame must not shear.
    target = torch.tensor([[0, 0, -1.0, 0, 1, 0, 0, 0]]) * math.sqrt(3)
    back = Window(smallest_area=0.25, degrees=30).to_matrices(target, (21, 41)).inverse()
    across, down = 5 * math.cos(math.pi / 6), 2.5
    found = project(back, torch.tensor([[20.0, 10], [30, 10], [20, 20]]))[0]
    torch.testing.assert_close(
        found, torch.tensor([[20, 10], [20 + across, 10 + down], [20 - down, 10 + across]])
    )


def test_the_strongest_window_never_folds_and_a_wild_guess_is_still_a_matrix():
    family = Window(smallest_area=0.01, degrees=180, shift=0.12)
    back = family.draw(20_000, (32, 32), generator=torch.Generator().manual_seed(0))[0].inverse()
    corners = project(back, torch.tensor([[-0.5, -0.5], [31.5, -0.5], [31.5, 31.5], [-0.5, 31.5]]))
    sides = F.pad(corners.roll(-1, 1) - corners, (0, 1))
    assert (torch.linalg.cross(sides, sides.roll(-1, 1))[..., 2] > 0).all()
    assert Window().to_matrices(torch.full((1, 8), -5.0), (32, 32)).isfinite().all()


@pytest.mark.parametrize("options", [{"smallest_area": 0}, {"degrees": -1}, {"shift": 0.2}])
def test_a_window_out_of_range_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        Window(**options)


@pytest.mark.parametrize("family", [Window(), MIXED, QuarterTurn()])
def test_two_draws_target_gives_the_way_between_them(family):
    twice = Twice(family)
    matrices, target = twice.draw(5, (12, 20), generator=torch.Generator().manual_seed(0))
    each, own = family.draw(10, (12, 20), generator=torch.Generator().manual_seed(0))
    assert torch.equal(twice.split(target), own)
    for found in (matrices, twice.to_matrices(target, (12, 20))):
        expected = each[5:] @ each[:5].inverse()
        torch.testing.assert_close(
            found / found[:, 2:, 2:], expected / expected[:, 2:, 2:], atol=1e-3, rtol=1e-3
        )


def test_the_two_views_show_the_same_thing_where_the_matrices_say():
    y, x = torch.meshgrid(torch.linspace(0, 1, 40), torch.linspace(0, 1, 40), indexing="ij")
    places = torch.stack([x, y]).expand(50, -1, -1, -1)
    unscaled = Preprocessing(mean=(0, 0), std=(1, 1))
    model = AET(Small(2), preprocessing=unscaled, decoding="views", view_scale=0.75)
    pair = model.sampler(places, turns=torch.arange(50))
    moved, seen = (
        warp_perspective(each, pair.matrices) for each in (pair.original, torch.ones_like(pair.original))
    )
    assert pair.original.shape == (50, 2, 30, 30)
    assert 0.5 < (seen > 0.999).float().mean() < 0.9
    # A reflected border has a crease, which the two interpolate differently.
    assert (moved - pair.transformed)[seen > 0.999].abs().max() < 0.02


def test_no_image_s_loss_depends_on_another_image():
    """Which is what a contrastive term would do. Batch norm is set aside, and the draws are repeated."""
    model = AVT(Small(width=4), decoding="views", turn_weight=1.0)
    for layer in model.modules():
        layer.training = not isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
    pair, turns = model.sampler(IMAGES), torch.arange(8) % 4

    def gradient(others):
        torch.manual_seed(0)
        first = pair.original[:1].clone().requires_grad_()
        views = torch.cat([first, others]), pair.transformed
        return torch.autograd.grad(model._decode(pair, turns, *map(model.encoder, views)).loss, first)[0]

    assert gradient(pair.original[1:]).any()
    torch.testing.assert_close(
        gradient(pair.original[1:]), gradient(-pair.original[1:]), atol=1e-7, rtol=1e-4
    )


def test_avt_samples_its_representation_and_trains_through_the_fused_kernel():
    model = AVT(Small(width=4), decoding="views", noise_scale=0.5, log_var_scale=1e-9).double()
    assert {"reparameterize", "gaussian_nll"} <= set(kernels_run_by(lambda: model(IMAGES)))
    layer, summaries, target = model.decoder.alone, 3 * torch.rand(6, 8).double(), torch.randn(6, 8).double()
    with torch.no_grad():
        fused = [layer.loss(summaries, layer._posterior(summaries), target, 0.5) for _ in range(2000)]
        noisy = (summaries * (1 + 0.5 * torch.randn_like(summaries)) for _ in range(2000))
        sampled = torch.stack([layer._posterior(each).nll(target) for each in noisy]).mean()
        assert torch.stack(fused).mean() == pytest.approx(float(sampled), rel=0.01)
        assert sampled > 1.05 * layer._posterior(summaries).nll(target)


@pytest.mark.parametrize("method", [AET, AVT])
def test_with_no_weight_on_the_corners_the_encoder_learns_from_the_turn_alone(method):
    model = method(Residual(width=4, dense_top=True), decoding="views", turn_weight=1.0, corner_weight=0.0)
    output, weights = model(IMAGES), list(model.encoder.parameters())
    whole, turn = (
        torch.autograd.grad(each, weights, retain_graph=True) for each in (output.loss, output.terms["turn"])
    )
    torch.testing.assert_close(whole, turn)
    with pytest.raises(ValueError, match="would learn nothing"):
        method(Small(), decoding="views", corner_weight=0.0)


@pytest.mark.parametrize("family", [None, MIXED, QuarterTurn(), Affine(bounded=True)])
@pytest.mark.parametrize("options", [{"turn_weight": 1.0}, {"upright": False}])
@pytest.mark.parametrize("method", [AET, AVT, SAT])
def test_every_weight_gets_a_gradient_with_any_family(method, options, family):
    classes, labelled = ((3,), (IMAGES[:2], torch.tensor([0, 2]))) if method is SAT else ((), ())
    model = method(*classes, Residual(width=4, dense_top=True), family, decoding="views", **options)
    model(IMAGES, *labelled).loss.backward()
    assert [name for name, each in model.named_parameters() if each.grad is None] == []
    assert model.eval().decode(IMAGES, IMAGES.flip(3)).shape == (8, 3, 3)
