import numpy as np
import pytest
import torch
from scipy.stats import binomtest

from aet_ext.heads.calibration import chance_of_wrong_label
from aet_ext.heads.intervals import corrected_counts, share_and_worth, wilson
from aet_ext.inputs import lottery
from aet_ext.tasks.classify.validation import Validation, beliefs


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def calibrated(count, chance, sharpness=3.0):
    """Probabilities of four classes, and labels that follow them."""
    probabilities = (sharpness * torch.randn(count, 4, generator=chance)).softmax(1)
    return probabilities, probabilities.multinomial(1, generator=chance).squeeze(1)


def validation(probabilities, labels, others, drawn=None):
    drawn = torch.zeros(len(labels), dtype=torch.bool) if drawn is None else drawn
    groups, one = torch.full_like(labels, -1), torch.ones(())
    return Validation(torch.zeros(0), labels, groups, drawn, probabilities, beliefs(others), one, 0 * one)


@pytest.mark.parametrize(("right", "images"), [(0, 5), (9, 12), (7, 7), (1603, 2000)])
def test_the_interval_is_scipys(right, images):
    expected = binomtest(right, images).proportion_ci(0.9, method="wilson")
    assert wilson(right / images, images) == pytest.approx(tuple(expected), abs=1e-4)


def test_groups_that_are_right_or_wrong_together_count_once():
    groups = torch.arange(200) // 10
    assert share_and_worth(groups < 15, groups) == pytest.approx((0.75, 20))
    assert share_and_worth(torch.arange(200) % 5 > 0, groups)[1] > 150
    assert share_and_worth(groups < 15, torch.full((200,), -1))[1] == pytest.approx(200)


def test_random_labels_give_their_plain_share_and_none_give_no_claim():
    answers, labels = calibrated(600, seeded())
    found = validation(answers[:100], labels[:100], answers[100:]).estimate()
    assert found.is_plain and found.accuracy == pytest.approx(
        (answers.argmax(1) == labels)[:100].float().mean()
    )
    assert validation(answers[:0], labels[:0], answers).estimate()[1:3] == (0, 1)


@pytest.mark.parametrize("random_share", [0, 0.25])
def test_hard_labels_give_an_estimate_for_the_whole_folder(random_share):
    held = 0
    for seed in range(40):
        answers, labels = calibrated(1000, seeded(seed))
        drawn = torch.arange(1000) < 100 * random_share
        known = drawn.index_fill(0, answers.amax(1).argsort()[:75], True)
        right = (answers.argmax(1) == labels).float()
        found = validation(answers[known], labels[known], answers[~known], drawn[known]).estimate()
        held += found.low <= right.mean() <= found.high
        assert found.accuracy > right[known].mean() + 0.05
    assert held >= 36


def test_even_labels_are_weighed_by_the_folder_s_classes():
    # Class 0 fills nine tenths of the folder, and is always right. Class 1 is right half of the time.
    labels = torch.arange(80) // 40
    answers = torch.eye(2)[(torch.arange(80) >= 60).long()] * 0.8 + 0.1
    others = torch.eye(2)[(torch.arange(2000) >= 2000).long()] * 0.8 + 0.1
    assert validation(answers, labels, others).estimate().accuracy == pytest.approx(0.94, abs=0.01)


def test_counts_allow_for_a_class_that_is_mostly_taken_for_another():
    believed = torch.tensor([[465.0, 28.0], [1.0, 6.0]])
    seen = torch.tensor([[184.0, 14.0], [0.0, 2.0]])
    common, rare = corrected_counts(believed, seen)
    # It lies between what the confidence says, and what the labels do.
    assert 28 + 6 < rare.estimate < 493 * 14 / 198 + 7
    assert 7 < rare.low < 41 < rare.high and common.estimate + rare.estimate == pytest.approx(500)
    assert corrected_counts(0 * believed, seen) == [(0, 0, 0)] * 2


def test_labels_overrule_a_confidence_that_they_contradict():
    believed = torch.tensor([[495.0, 5.0, 0], [0, 10, 0], [0, 0, 300]])
    seen = torch.tensor([[40.0, 20.0, 0], [0, 1, 0], [0, 0, 39]])
    assert corrected_counts(believed, seen)[1].estimate == pytest.approx(10 + 500 / 3, rel=0.1)


def test_the_counts_intervals_hold_the_truth():
    held = []
    for seed in range(30):
        answers, labels = calibrated(500, seeded(seed))
        counts = validation(answers[:60], labels[:60], answers[60:]).counts(beliefs(answers[60:]))
        held += [
            each.low <= real <= each.high for each, real in zip(counts, labels[60:].bincount(), strict=True)
        ]
    assert np.mean(held) >= 0.9


def test_the_drawn_sample_is_found_again_and_never_imagined():
    order, known = torch.randperm(2000, generator=seeded()), torch.zeros(2000, dtype=torch.bool)
    for number in range(3):
        asked = lottery.next_rows(order, known, 5)
        known[asked] = True
        known[order[1000 + 15 * number :][:15]] = True
    assert lottery.sample(order, known).nonzero().squeeze(1).tolist() == sorted(order[:15].tolist())
    at_random = (torch.rand(2000, generator=seeded(seed)) < 0.2 for seed in range(1, 200))
    assert sum(bool(lottery.drawn(order, each)) for each in at_random) <= 1


def test_a_planted_label_is_probably_wrong_and_a_hard_one_is_not():
    logits = 6 * torch.eye(4).repeat(25, 1)
    labels = logits.argmax(1).index_put((torch.tensor([0, 1]),), torch.tensor([2, 3]))
    logits[2, 3] = 6.5
    chances = chance_of_wrong_label(logits, labels)
    assert (chances[:2] > 0.5).all() and (chances[2:] < 0.3).all()
