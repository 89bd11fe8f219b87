import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.calibration import calibration_curve
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.utils.class_weight import compute_sample_weight

from aet_ext.features.space import scrambled, whitening
from aet_ext.heads import pool as pool_head
from aet_ext.heads.calibration import calibration_error, fit_scale, reliability
from aet_ext.heads.pool import Pool, _ridge, best_fit
from aet_ext.inputs.annotations import Annotations


def blobs(sizes, seed=0, width=24):
    """Classes that lie apart, under a few strong directions of noise that a few labels cannot see past."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    noise = torch.randn(len(labels), width, generator=generator) * torch.tensor(
        [2.5] * 4 + [0.5] * (width - 4)
    )
    return F.normalize(noise + 3 * torch.eye(width)[4:][labels]), labels


def few(labels, count, classes=None):
    kept = torch.full_like(labels, -1)
    for label in labels.unique()[:classes]:
        kept[(labels == label).nonzero()[:count]] = label
    return kept


def accuracy(head, features, labels):
    return (head(features).argmax(1) == labels).float().mean()


@pytest.mark.parametrize("rows", [10, 200])
def test_its_two_fits_are_scikit_learn_s(rows, monkeypatch):
    features, labels = blobs([rows] * 2)
    targets = F.one_hot(labels).float()
    expected = Ridge(alpha=pool_head._RIDGE).fit(features.double(), targets.double()).predict(features)
    np.testing.assert_allclose(pool_head._ridge(features, targets)(features), expected, atol=1e-4)
    ours = pool_head._discriminant(features, targets, features.T @ features)(features)
    # Its shrinkage is a mixture, where ours is added.
    share = pool_head._SHRINKAGE / (1 + pool_head._SHRINKAGE)
    theirs = (
        LinearDiscriminantAnalysis("lsqr", shrinkage=share).fit(features, labels).decision_function(features)
    )
    np.testing.assert_allclose(
        (ours[:, 1] - ours[:, 0]) * (1 + pool_head._SHRINKAGE), theirs, rtol=1e-2, atol=1e-2
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("sizes", "labelled_classes", "count"),
    [([150] * 4, 4, 1), ([150] * 4, 4, 3), ([600, 60, 30, 30], 4, 4), ([120] * 6, 4, 4)],
    ids=["one label", "even", "skewed 20 to 1", "a third with no label"],
)
def test_the_pool_does_no_harm_and_mostly_helps(sizes, labelled_classes, count, seed):
    features, labels = blobs(sizes, seed)
    test = blobs(sizes[:labelled_classes], seed + 10)
    pool, known = Pool(features, labelled_classes), few(labels, count, labelled_classes)
    alone, pooled = (accuracy(pool.head(known, use_pool=use), *test) for use in (False, True))
    assert pooled >= alone - 0.01
    assert pooled > 0.9 or count == 1


def test_a_source_with_clusters_of_its_own_is_dropped():
    good, labels = blobs([200] * 4)
    generator = torch.Generator().manual_seed(0)
    misleading = torch.eye(30)[torch.randint(30, (800,), generator=generator)] + 0.03 * torch.randn(
        800, 30, generator=generator
    )
    known = Annotations(few(labels, 5), tuple("abcd"))
    assert best_fit([misleading, good], known).shares == [0, 1]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("noise", "shares"), [(0, [0.8, 0.2]), (0.25, [0.5, 0.5])])
def test_like_sources_get_equal_shares_unless_the_first_is_enough(noise, shares, seed):
    generator = torch.Generator().manual_seed(seed)
    (first, labels), (second, _) = blobs([200] * 4, seed), blobs([200] * 4, seed + 10)
    parts = [each + noise * torch.randn(each.shape, generator=generator) for each in (first, second)]
    assert best_fit(parts, Annotations(few(labels, 25), tuple("abcd"))).shares == shares


def test_cross_validation_sees_neither_the_label_nor_its_group():
    generator = torch.Generator().manual_seed(0)
    groups = torch.arange(40).repeat_interleave(3)
    features = F.normalize(
        torch.randn(40, 64, generator=generator)[groups] + 0.1 * torch.randn(120, 64, generator=generator)
    )
    labels = torch.randint(2, (40,), generator=generator)[groups]
    leaky, honest = (Pool(features, 2).fit(labels, groups=each) for each in (None, groups))
    assert (leaky.logits.argmax(1) == labels[leaky.tested]).float().mean() > 0.9
    assert (honest.logits.argmax(1) == labels[honest.tested]).float().mean() < 0.7


@pytest.mark.parametrize("rows", [2, 3, 40])
def test_tiny_and_constant_pools_give_finite_answers_and_never_a_class_with_no_label(rows):
    for raw in (torch.rand(rows, 300), torch.ones(rows, 300)):
        features, labels = (
            F.normalize(whitening(raw, raw.expand(2, -1, -1), 16)(raw)),
            torch.tensor([0, 2] + [-1] * (rows - 2)),
        )
        shares = Pool(features, 3).fit(labels).head(features).softmax(1)
        assert shares.isfinite().all() and not shares[:, 1].any()


def test_the_scale_recovers_a_known_temperature_and_stays_finite_without_mistakes():
    generator = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(20_000, 5, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator).squeeze(1)
    assert fit_scale(3 * logits, labels) == pytest.approx(1 / 3, rel=0.03)
    sure = torch.tensor([[1.0, 0.0]] * 19)
    assert (fit_scale(sure, torch.zeros(19, dtype=torch.long)) * sure).softmax(1)[0, 0] == pytest.approx(
        0.975
    )


def test_the_reliability_diagram_is_scikit_learn_s():
    generator = torch.Generator().manual_seed(0)
    confidence = torch.rand(500, generator=generator)
    right = torch.rand(500, generator=generator) < confidence**2
    bins = reliability(confidence, right)
    np.testing.assert_allclose(
        np.array(bins)[:, [1, 0]].T, calibration_curve(right, confidence, n_bins=10), atol=1e-6
    )
    assert calibration_error(
        reliability(torch.tensor([0.95, 0.95, 0.55, 0.55]), torch.tensor([1, 0, 1, 0]) > 0)
    ) == pytest.approx(0.25)


def test_a_sample_barely_moves_when_rows_go():
    rows = torch.arange(5000)
    assert torch.isin(scrambled(rows[50:], 500), scrambled(rows, 500)).sum() > 480


def test_a_class_with_one_label_leaves_the_others_calibrated():
    features, labels = blobs([100] * 4)
    known = torch.where(labels < 3, few(labels, 20), few(labels, 1))
    confidence, answers = Pool(features, 4).fit(known).head(features).softmax(1).max(1)
    assert float(confidence.mean()) == pytest.approx(float((answers == labels).float().mean()), abs=0.05)


def test_the_first_fit_is_scikit_learn_s_ridge_with_balanced_classes():
    features = torch.randn(40, 6, generator=torch.Generator().manual_seed(0))
    labels = torch.tensor([0] * 30 + [1] * 7 + [2] * 3)
    targets = torch.nn.functional.one_hot(labels).float()
    theirs = Ridge(alpha=0.3).fit(features, targets, compute_sample_weight("balanced", labels))
    expected = torch.from_numpy(theirs.predict(features)).float()
    torch.testing.assert_close(_ridge(features, targets)(features), expected, atol=1e-4, rtol=0)
