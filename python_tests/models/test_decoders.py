import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from aet_ext.models import AET, AVT, NIN, SAT, Backbone, Posterior, RotNet, Small
from aet_ext.models.matching import Matches, matching_loss, sources
from aet_ext.models.orientation import shared_turn_loss
from aet_ext.ops import warp_perspective
from aet_ext.transforms import Affine, Preprocessing, Projective, QuarterTurn
from python_tests.ops.test_library import kernels_run_by

IMAGES = torch.rand(6, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def test_a_cell_s_sources_are_where_the_warp_reads_from():
    matrices = Projective().draw(20, (24, 40), generator=torch.Generator().manual_seed(1))[0]
    shares, inside = sources(matrices, (24, 40), 4)
    # The same warps between maps of 4x4, applied to one channel for each cell.
    to_map = torch.tensor([[0.1, 0, -0.45], [0, 1 / 6, -5 / 12], [0, 0, 1]])
    cells = torch.eye(16).view(1, 16, 4, 4).expand(20, -1, -1, -1)
    read = warp_perspective(cells, to_map @ matrices @ to_map.inverse(), padding="border").flatten(2).mT
    assert 0.6 < inside.float().mean() < 1
    torch.testing.assert_close(shares[inside], read[inside], atol=1e-4, rtol=0)


def test_the_matching_loss_is_a_worked_value():
    turn = QuarterTurn().to_matrices(torch.ones(2, 1), (8, 8))
    before = torch.eye(16).expand(2, 16, 16)
    after = before.mT.view(2, 16, 4, 4).rot90(1, (2, 3)).flatten(2).mT
    matches = Matches(torch.zeros(2, 0), before=before, after=after, summaries=torch.zeros(4, 0))
    assert matching_loss(matches, turn, (8, 8), decoys=False) == pytest.approx(
        math.log(1 + 15 * math.exp(-5)), abs=1e-5
    )
    assert matching_loss(matches, turn.inverse(), (8, 8), decoys=False) > 5
    # The other image looks the same, so about one decoy in 32 is as good as the truth.
    assert matching_loss(matches, turn, (8, 8), decoys=True) > 1.2


def test_a_view_that_was_turned_again_is_not_asked_for_the_shared_turn():
    matrices = QuarterTurn().to_matrices(torch.arange(4.0)[:, None], (8, 8)) * torch.tensor(
        [-2.0, 1, 1, 1]
    ).view(4, 1, 1)
    logits = torch.randn(8, 4, requires_grad=True)
    shared_turn_loss(logits, torch.arange(4), matrices).backward()
    assert logits.grad.any(1).tolist() == [True] * 5 + [False] * 3


def test_a_strong_pair_is_an_image_and_its_reflected_warp():
    pair = AET(Small(), decoding="matching", smallest_area=0.5).sampler(IMAGES)
    expected = warp_perspective(pair.original, pair.matrices, padding="reflection")
    torch.testing.assert_close(pair.transformed, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("options", [{"turn_weight": 1.0}, {}, {"upright": False, "turn_weight": 1.0}])
@pytest.mark.parametrize("method", [AET, AVT, SAT])
def test_every_trained_weight_of_a_matching_model_gets_a_gradient(method, options):
    classes, labelled = ((3,), (IMAGES[:2], torch.tensor([0, 2]))) if method is SAT else ((), ())
    model = method(*classes, Small(width=4, dense_top=True), decoding="matching", **options)
    output = model(IMAGES, *labelled)
    output.loss.backward()
    assert ("turn" in output.terms) == (options == {"turn_weight": 1.0})
    assert [name for name, each in model.named_parameters() if each.requires_grad and each.grad is None] == []
    assert model.layer_names == ["block1", "block2", "block3", "average"]


@pytest.mark.parametrize(("decoding", "views"), [("matching", 1), ("views", 2)])
def test_sat_s_classifier_sees_no_turned_image(decoding, views):
    ramp = torch.linspace(0, 1, 16).view(16, 1).expand(40, 3, 16, 16)
    model = SAT(2, Small(width=4), decoding=decoding, turn_weight=1.0)
    seen = []
    model.classifier.register_forward_hook(lambda *call: seen.append(len(call[2])))
    original = model(ramp, ramp[:4], torch.tensor([0, 1, 0, 1])).pair.original
    down, across = (original.diff(dim=axis).mean((1, 2, 3)) for axis in (2, 3))
    upright = down > across.abs()
    assert seen == [14 * views]
    assert upright.tolist() == [True] * 14 + [False] * 30


def test_the_linear_decoder_s_fused_loss_is_that_of_sampling_the_representation():
    torch.manual_seed(0)
    model = AVT(Small(width=4), decoding="linear", noise_scale=3.0, log_var_scale=1e-9).double()
    pair = model.sampler(IMAGES[:, :, :, :12], dtype=torch.float64)  # A map of 4x3, whose pools overlap.
    with torch.no_grad():
        before, after = model.encoder(pair.original), model.encoder(pair.transformed)
        sampled = [model.decoder(before.sample(), after.sample()) for _ in range(2000)]
        fused = torch.stack([model._decode(pair, None, before, after).loss for _ in range(2000)])
        spread = model.decoder.log_var_of_mean(before, after).exp()
    torch.testing.assert_close(spread, torch.stack([each.mean for each in sampled]).var(0), rtol=0.15, atol=0)
    assert fused.mean() == pytest.approx(np.mean([each.nll(pair.target) for each in sampled]), rel=0.03)
    assert "reparameterize" not in kernels_run_by(lambda: model(IMAGES))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"turn_weight": 1.0}, "only with decoding='matching'"),
        ({"color_strength": 0.5}, "only with decoding='matching'"),
        ({"decoding": "dense"}, "must be 'paper'"),
        ({"decoding": "linear", "transform": QuarterTurn()}, "no classes"),
        ({"decoding": "matching", "decoder": nn.Identity()}, "give them to yours"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, words):
    with pytest.raises(ValueError, match=words):
        AET(Small(), **options)


class Centroid(nn.Module):
    """Reads a shift off two maps of one spot."""

    def forward(self, before, after):
        def centre(maps):
            height, width = maps.shape[2:]
            weights = F.normalize(maps[:, 0].flatten(1), p=1).view(-1, height, width)
            return torch.stack(
                [
                    weights.sum(1) @ torch.arange(width * 1.0) / width,
                    weights.sum(2) @ torch.arange(height * 1.0) / height,
                ],
                1,
            )

        return Posterior(F.pad(centre(after) - centre(before), (2, 2)) + torch.tensor([1.0, 0, 0, 0, 1, 0]))


@pytest.mark.parametrize("size", [(24, 24), (48, 72)])
def test_decode_answers_in_the_images_own_pixels(size):
    fitting = Preprocessing(size=(24, 24), crop=(20, 16), mean=(0,), std=(1,))
    same = nn.Conv2d(1, 1, 1, bias=False).requires_grad_(False)
    same.weight.fill_(1)
    family = Affine(translate=1, scale=(1, 1.25))
    model = AET(
        Backbone({"same": same}, in_channels=1, out_channels=1), family, Centroid(), preprocessing=fitting
    )
    y, x = torch.meshgrid(*(torch.arange(side) - (side - 1) / 2 for side in size), indexing="ij")
    spot = torch.exp(-(x**2 + y**2) / 4)[None, None]
    # Scaled by 1.25 about the centre, where the spot is, and then moved.
    truth = torch.tensor([[[1.25, 0, 3 - (size[1] - 1) / 8], [0, 1.25, -2 - (size[0] - 1) / 8], [0, 0, 1]]])
    torch.testing.assert_close(model.decode(spot, warp_perspective(spot, truth)), truth, atol=0.05, rtol=0)
    with pytest.raises(ValueError, match="one shape"):
        model.decode(spot, spot.expand(2, -1, -1, -1))


def test_the_authors_shear_and_tanh():
    angle, shear = 0.7, math.radians(15)
    family = Affine(scale=(1, 1), shear_turns_axis=True, bounded=True)
    matrix = family.to_matrices(torch.tensor([[math.cos(angle), math.sin(angle), 0, 0, 0, 0.5]]), (32, 32))[0]
    expected = [[math.cos(angle), -math.sin(angle + shear)], [math.sin(angle), math.cos(angle + shear)]]
    torch.testing.assert_close(matrix[:2, :2], torch.tensor(expected))
    model = AET(Small(width=4), family)
    model.decoder.head.bias.data.fill_(50)
    assert model(IMAGES).posterior.mean.max() == 1


def test_rotnet_s_network_can_keep_pytorch_s_initialisation():
    for he_init in (True, False):
        for layer in RotNet(NIN(he_init=he_init)).modules():
            if isinstance(layer, nn.Conv2d):
                outputs, inputs, *kernel = layer.weight.shape
                variance = (2 / outputs if he_init else 1 / (3 * inputs)) / math.prod(kernel)
                assert layer.weight.detach().var() == pytest.approx(variance, rel=0.1)
