import pytest
import torch
import torch.nn.functional as F

from aet_ext.models import PseudoLabelSAT, Small
from aet_ext.models.backbones import Residual
from aet_ext.transforms import Preprocessing

STILL = {"smallest_area": 1, "color_strength": 0, "gray_share": 0, "cutout": 0}
LABELS = torch.tensor([0, 1, 2, 0])


@pytest.fixture
def images():
    torch.manual_seed(0)
    return F.interpolate(torch.rand(20, 3, 2, 2), 16, mode="bilinear").mul(255).byte()


def still_model(**settings):
    preprocessing = Preprocessing(padding=0, flip=False)
    return PseudoLabelSAT(3, Small(width=4), preprocessing=preprocessing, **STILL, **settings)


def test_only_sure_guesses_on_unturned_images_are_learned(images):
    model = still_model(turned_share=0.25, guess_weight=3, turn_weight=5).eval()
    confidence = model.predict(images[:12]).amax(1).sort().values
    model.threshold = confidence[7:9].mean().item()
    output = model(images[:16], images[16:], LABELS)
    on_labels = F.nll_loss(model.predict(images[16:]).log(), LABELS)
    expected = on_labels - 3 * confidence[8:].log().sum() / 12 + 5 * output.terms["turn"]
    torch.testing.assert_close(output.loss, expected)
    assert output.terms["share_sure"] == pytest.approx(4 / 12)


@pytest.mark.parametrize("option", ["turned_share", "turn_weight"])
def test_settings_of_the_decoder_are_refused_where_there_is_none(option):
    with pytest.raises(ValueError, match=f"{option} .*do nothing"):
        PseudoLabelSAT(3, upright=False, **{option: 0.5})


def test_with_no_up_every_view_is_turned_at_random_and_none_is_decoded(images):
    model, seen = still_model(upright=False), []
    model.student[0].register_forward_pre_hook(lambda _, arguments: seen.extend(arguments[0]))
    assert "turn" not in model(images[:16], images[4:], LABELS.repeat(4)).terms
    plain = model.preprocessing.prepare(torch.cat([images[4:], images[:16]]))
    turned = torch.stack([plain.rot90(count, (2, 3)) for count in range(4)])
    errors, turns = (turned - torch.stack(seen)).abs().amax((2, 3, 4)).min(0)
    assert errors.max() < 1e-3
    assert [len(part.unique()) for part in turns.chunk(2)] == [4, 4]


def test_guesses_lean_towards_the_shares_of_the_labels(images):
    model, labels = still_model(), torch.tensor([0] * 6 + [1] * 3 + [2])
    with torch.no_grad():
        model.classifier.linear.weight.zero_()
        model.classifier.linear.bias.copy_(torch.tensor([-1.0, 0, 2]))
    for _ in range(200):
        guesses = model._guess(images[:2], labels)
    assert guesses[0].tolist() == pytest.approx([0.6, 0.3, 0.1], abs=0.005)


def test_the_teacher_follows_the_student_and_sees_only_unchanged_images(images):
    model = PseudoLabelSAT(
        3, Small(width=4), preprocessing=Preprocessing(flip=False), turned_share=0, decay=0.75
    )
    twin = PseudoLabelSAT(3, Small(width=4))
    twin.load_state_dict(model.state_dict(), strict=False)
    model(images[:16], images[16:], LABELS)
    twin.predict(images[:16])
    torch.testing.assert_close(model.encoder.state_dict(), twin.encoder.state_dict())
    with torch.no_grad():
        model.student[1].linear.bias += 4
    model.after_step(0.5)
    torch.testing.assert_close(model.classifier.linear.bias, twin.classifier.linear.bias + 1)


@pytest.mark.parametrize("share", [0.01, 0.99])
def test_the_smallest_batch_has_every_term(images, share):
    terms = still_model(turned_share=share)(images[:2], images[16:], LABELS).terms
    assert all(terms[name].isfinite() for name in ("labels", "guesses", "turn"))


@pytest.mark.parametrize("unlabeled", [None, torch.zeros(1, 3, 16, 16, dtype=torch.uint8)])
def test_too_few_unlabelled_images_are_refused(images, unlabeled):
    with pytest.raises(ValueError, match="at least two unlabelled images"):
        still_model()(unlabeled, images[16:], LABELS)


@pytest.mark.parametrize("name", ["threshold", "turned_share", "decay", "guess_weight", "turn_weight"])
def test_a_setting_out_of_range_is_named(name):
    with pytest.raises(ValueError, match=name):
        PseudoLabelSAT(3, **{name: -1})


def test_the_teacher_whitens_as_the_student_does_and_keeps_its_other_statistics(images):
    """On images of one colour, the student's recoloured views vary far more than the teacher's."""
    alike = 120 + images // 32
    model = PseudoLabelSAT(3, Residual(width=4))
    for _ in range(3):
        model(alike[:16], alike[16:], LABELS)
    teacher, student = (
        [layer for layer in network.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for network in (model.backbone, model.student[0])
    )
    assert torch.equal(teacher[0].running_var, student[0].running_var)
    assert torch.equal(teacher[0].running_mean, student[0].running_mean)
    assert not torch.allclose(teacher[1].running_mean, student[1].running_mean)
    assert all(layer.training for layer in teacher)
