"""Each method's loss, against its equation written with torch.distributions or by hand."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch.distributions import Categorical, Normal

from aet_ext import AET, AVT, SAT
from aet_ext.models import DAT, MeanTeacher, Posterior, RotNet, Small
from aet_ext.transforms import Compose, Flip, Preprocessing, Projective, QuarterTurn

STILL = Preprocessing(padding=0, flip=False)
CONSTANT = math.log(2 * math.pi) / 2


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.rand(12, 3, 16, 16)


def test_aet_minimises_the_mean_squared_error(images):
    output = AET(Small(width=4))(images)
    torch.testing.assert_close(output.loss, (output.posterior.mean - output.pair.target).square().mean())


def test_avt_minimises_the_negative_log_density_of_a_hybrid(images):
    family = Compose([QuarterTurn(), Projective(quarter_turns=False), Flip()])
    output = AVT(Small(width=4), family, likelihood_scale=2)(images)
    posterior, target = output.posterior, output.pair.target
    log_q = (Normal(posterior.mean, (posterior.log_var / 2).exp()).log_prob(target[:, :8]) + CONSTANT).sum(1)
    for column, logits in enumerate(posterior.logits, 8):
        log_q = log_q + Categorical(logits=logits).log_prob(target[:, column])
    assert [logits.shape[1] for logits in posterior.logits] == [4, 2]
    torch.testing.assert_close(output.loss, -2 * log_q.mean())


@pytest.mark.parametrize("method", [AET, AVT])
def test_a_purely_categorical_family_gives_the_cross_entropy(method, images):
    model = method(Small(width=4), QuarterTurn())
    output = model(images)
    (logits,) = output.posterior.logits
    torch.testing.assert_close(output.loss, F.cross_entropy(logits, output.pair.target[:, 0].long()))
    assert torch.equal(output.posterior.mode()[:, 0].long(), logits.argmax(1))


def test_the_variance_floor_and_scale_apply_to_both_terms(images):
    model = AVT(Small(width=4), log_var_scale=0.001, variance_floor=1e-4)
    torch.nn.init.zeros_(model.decoder.log_var.weight)
    torch.nn.init.constant_(model.decoder.log_var.bias, -9000)
    output = model(images)
    variance = math.exp(-9) + 1e-4
    squared = (output.posterior.mean - output.pair.target).square()
    torch.testing.assert_close(output.loss, ((math.log(variance) + squared / variance) / 2).sum(1).mean())


@pytest.mark.parametrize(("noise_scale", "draws"), [(1.0, 1), (0.1, 1), (1.0, 5)])
def test_the_representation_has_the_stated_deviation(noise_scale, draws, images):
    model = AVT(Small(width=16), noise_scale=noise_scale)
    representation = model.encoder(images)
    deviation = (model.encoder.log_var(representation.mean) / 2).exp()
    noise = (representation.sample(draws) - representation.mean) / deviation
    assert noise.std().item() == pytest.approx(noise_scale / math.sqrt(draws), rel=0.04)


def test_a_target_of_the_wrong_shape_is_an_error():
    with pytest.raises(ValueError, match=r"got \(4,\)"):
        Posterior(torch.zeros(4, 1)).error(torch.zeros(4))


def test_sat_weighs_labels_and_the_entropy_of_unlabelled_originals(images):
    model = SAT(3, Small(width=4), variational=False, label_weight=0.7, entropy_weight=0.2)
    labels = torch.tensor([0, 2, 1, 2])
    output = model(images[4:], images[:4], labels)
    logits = model.classifier(model.encoder.backbone(output.pair.original))
    expected = (
        F.mse_loss(output.posterior.mean, output.pair.target)
        - 0.7 * Categorical(logits=logits[:4]).log_prob(labels).mean()
        + 0.2 * Categorical(logits=logits[4:]).entropy().mean()
    )
    assert len(output.pair.target) == 12
    torch.testing.assert_close(output.loss, expected)
    gradients = [
        torch.autograd.grad(loss, model.classifier.linear.weight)[0] for loss in (output.loss, expected)
    ]
    torch.testing.assert_close(*gradients)


def test_sat_without_entmin_or_without_unlabelled_images_has_no_entropy_term(images):
    labels = torch.zeros(4, dtype=torch.long)
    assert "entropy" not in SAT(3, Small(width=4), entropy_weight=0)(images, images[:4], labels).terms
    assert "entropy" not in SAT(3, Small(width=4))(None, images[:4], labels).terms


def test_sat_s_classifier_sees_the_average_of_five_draws(images):
    model, seen = SAT(3, Small(width=16), preprocessing=STILL), []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    representation = model.encoder(model(None, images, torch.zeros(12, dtype=torch.long)).pair.original)
    noise = (seen[0] - representation.mean) / (representation.log_var / 2).exp()
    assert noise.std().item() == pytest.approx(5**-0.5, rel=0.04)


def test_sat_s_running_statistics_are_those_of_the_joined_originals(images):
    model = SAT(3, Small(width=4), preprocessing=STILL)
    twin = copy.deepcopy(model.encoder)
    model(images[4:], images[:4], torch.zeros(4, dtype=torch.long))
    twin(STILL.prepare(images))
    for (name, ours), theirs in zip(model.encoder.named_buffers(), twin.buffers(), strict=True):
        if "running" in name:
            torch.testing.assert_close(ours, theirs)


def test_sat_refuses_batches_that_do_not_go_together(images):
    model, labels = SAT(3, Small(width=4)), torch.zeros(4, dtype=torch.long)
    with pytest.raises(ValueError, match="must be alike"):
        model(images.to(torch.uint8), images[:4], labels)
    with pytest.raises(ValueError, match="one label each"):
        model(images, images[:5], labels)


def test_a_ramp_rises_to_its_weight():
    model, weights = SAT(3, Small(width=4), entropy_weight=2, entropy_ramp=0.5), []
    for progress in (0, 0.25, 0.5, 1):
        model.after_step(progress)
        weights.append(model.entropy.weight.item())
    assert weights == pytest.approx([2 * math.exp(-5), 2 * math.exp(-1.25), 2, 2])


def test_rotnet_classifies_all_four_turns(images):
    model = RotNet(Small(width=4), preprocessing=STILL).eval()
    losses = [
        F.cross_entropy(model.head(model.trunk(model.encode(images.rot90(k, (2, 3))))), torch.full((12,), k))
        for k in range(4)
    ]
    torch.testing.assert_close(model(images).loss, sum(losses) / 4)


def test_dat_classifies_the_warped_image(images):
    model, labels = DAT(3, Small(width=4)), torch.arange(12) % 3
    torch.manual_seed(1)
    loss = model(images, labels).loss
    torch.manual_seed(1)
    warped = model.sampler(images).transformed
    torch.testing.assert_close(
        loss, F.cross_entropy(model.classifier(model.encoder.backbone(warped)), labels)
    )


def test_the_mean_teacher_is_an_average_of_the_student_and_gets_no_gradient(images):
    model = MeanTeacher(3, Small(width=4), decay=0.9, ramp_decay=0.5, consistency_ramp=0.5)
    output = model(images[4:], images[:4], torch.zeros(4, dtype=torch.long))
    output.loss.backward()
    teacher, student = model.classifier.linear.bias, model.student[1].linear.bias
    assert teacher.grad is None
    assert output.terms["consistency"] > 0
    start = teacher.clone()
    student.data += 1
    model.after_step(0.1)
    torch.testing.assert_close(teacher, start + 0.5)
    model.after_step(0.6)
    torch.testing.assert_close(teacher, start + 0.55)
