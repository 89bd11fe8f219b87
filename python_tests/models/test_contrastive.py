import itertools
import math

import pytest
import torch
import torch.nn.functional as F

from aet_ext.models import ContrastiveAET, Small
from aet_ext.models.contrastive import contrastive_loss
from aet_ext.models.orientation import face_one_way, relative_turn_loss
from aet_ext.transforms import Preprocessing, ViewSampler


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def brightest_side(views):
    """A perfect decoder for `lit` images. The top comes to the left in one turn anticlockwise."""
    sides = views[:, :, 0], views[:, :, :, 0], views[:, :, -1], views[:, :, :, -1]
    return 100 * torch.stack([side.mean((1, 2)) for side in sides], 1)


def lit(count, height=8, width=8):
    return 0.8 * torch.linspace(1, 0, height)[:, None] + 0.2 * torch.rand(count, 3, height, width)


def test_the_contrastive_term_is_lightlys():
    losses = pytest.importorskip("lightly.loss")
    projections = torch.randn(14, 5)
    expected = losses.NTXentLoss(0.3)(*projections.chunk(2))
    torch.testing.assert_close(contrastive_loss(projections, 0.3), expected)


def test_a_decoder_that_sees_one_side_explains_every_pair_of_views():
    facing, *choices = torch.tensor(list(itertools.product(*map(range, (4, 4, 4, 2, 2))))).T
    turns, mirrored = torch.stack(choices).chunk(2)
    images = torch.stack([lit(1)[0].rot90(int(count), (1, 2)) for count in facing])
    sampler = ViewSampler(smallest_area=1, color_strength=0)
    logits = torch.stack(
        [brightest_side(sampler(images, turns=turns[i], mirrored=mirrored[i])) for i in (0, 1)]
    )
    assert relative_turn_loss(logits, turns, mirrored) < 1e-4
    assert relative_turn_loss(logits, turns, mirrored * 0) > 10
    assert relative_turn_loss(logits * 0, turns, mirrored) == pytest.approx(math.log(4))


@pytest.mark.parametrize("votes", [1, 4])
def test_images_are_turned_to_face_the_decoders_up(votes):
    upright = lit(4)
    turned = torch.stack([image.rot90(count, (1, 2)) for count, image in enumerate(upright)])
    assert torch.equal(face_one_way(turned, brightest_side, votes), upright)


def test_an_oblong_image_is_stretched_onto_its_frame_when_turned():
    sideways = lit(2, 12, 6).rot90(1, (2, 3))
    faced = face_one_way(sideways, brightest_side, 4)
    assert faced.shape == sideways.shape and not brightest_side(faced).argmax(1).any()


@pytest.mark.parametrize("upright", [True, False])
def test_features_ignore_quarter_turns_only_without_an_up(upright):
    model, images = ContrastiveAET(Small(width=4), upright=upright), torch.rand(6, 3, 16, 16)
    model(images)
    features = model.eval().encode(images)
    assert torch.equal(model.features(model.preprocessing.prepare(images), ["block2"])["block2"], features)
    for count in (1, 2, 3):
        assert torch.allclose(model.encode(images.rot90(count, (2, 3))), features) != upright


@pytest.mark.parametrize("upright", [True, False])
def test_both_terms_are_learned(upright):
    images = 0.5 * lit(16, 16, 16) + 0.5 * F.interpolate(torch.rand(16, 3, 1, 1), 16)
    model = ContrastiveAET(Small(width=4), preprocessing=Preprocessing(), upright=upright, color_strength=0.1)
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(80):
        optimizer.zero_grad()
        output = model(images)
        output.loss.backward()
        optimizer.step()
    contrast, turn = output.terms["contrast"], output.terms["turn" if upright else "relative_turn"]
    torch.testing.assert_close(output.loss, contrast + 2 * turn)
    assert turn < 0.5 * math.log(4) and contrast < 0.6 * math.log(31)


def test_bad_settings_and_a_lone_image_are_refused():
    with pytest.raises(ValueError, match="temperature positive"):
        ContrastiveAET(temperature=0)
    with pytest.raises(ValueError, match="at least two images"):
        ContrastiveAET()(torch.rand(1, 3, 16, 16))


def test_a_decoder_that_is_not_trained_turns_nothing():
    model, images = (
        ContrastiveAET(Small(width=4), upright=False, turn_weight=0).eval(),
        torch.rand(8, 3, 8, 8),
    )
    assert torch.equal(model.encode(images), model.encoder.backbone(model.preprocessing.prepare(images)))
