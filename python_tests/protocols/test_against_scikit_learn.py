import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from aet_ext import AET
from aet_ext.heads.logistic import fit_logistic
from aet_ext.images import ImageFormat, spread
from aet_ext.inputs.discover import demo_path
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.models import Backbone
from aet_ext.protocols.knn import KNN, nearest, votes
from aet_ext.protocols.linear import Linear
from python_tests.support import predictor_of


def blobs(count, seed):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(5, (count,), generator=generator)
    return torch.randn(count, 8, generator=generator) + torch.eye(8)[labels], labels


@pytest.mark.slow
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("weights", ["uniform", "distance"])
def test_every_k_from_one_pass_over_a_bank_in_pieces(metric, weights):
    (bank, labels), (queries, _) = blobs(5000, 0), blobs(2100, 1)
    distances, rows = nearest(queries, bank.split(700), 20, metric)
    for k in (1, 4, 20):
        ours = votes(labels[rows[:, :k]], distances[:, :k] if weights == "distance" else None).argmax(1)
        theirs = KNeighborsClassifier(k, weights=weights, metric=metric).fit(bank, labels).predict(queries)
        # float32 can swap two neighbours that are all but equally far.
        assert (ours.numpy() != theirs).sum() <= 1


def test_a_k_larger_than_the_bank_uses_the_whole_bank():
    bank = torch.tensor([[0.0], [10.0], [11.0]])
    distances, rows = nearest(torch.tensor([[1.0]]), [bank], 10, "euclidean")
    assert rows.tolist() == [[0, 1, 2]]
    assert votes(torch.tensor([[0, 1, 1]]), distances).argmax(1).item() == 0


def test_logistic_regression_finds_the_same_weights():
    features, labels = blobs(600, 0)
    weight, _ = fit_logistic(features, labels, 5, penalty=20, iterations=200)
    np.testing.assert_allclose(
        weight, LogisticRegression(C=1 / 20, tol=1e-8).fit(features, labels).coef_, atol=2e-3
    )


@pytest.mark.parametrize(
    ("protocol", "peer"),
    [
        (KNN(), KNeighborsClassifier(10, weights="distance", metric="cosine")),
        (Linear(), LogisticRegression(C=0.01, max_iter=500)),
    ],
)
def test_whole_protocols_on_real_images(protocol, peer, device):
    inputs = Inputs(Given(demo_path()))
    train, test = (part.subset(spread(len(part), 500)) for part in inputs.every_split(ImageFormat(28, 28, 1)))
    torch.manual_seed(0)
    model = AET(Backbone({"patches": torch.nn.Conv2d(1, 4, 7, 7)}, in_channels=1, out_channels=4)).eval()
    bank, queries = (
        model.encode(part.images.read(torch.arange(500))).flatten(1).detach() for part in (train, test)
    )
    expected = make_pipeline(StandardScaler(), peer).fit(bank, train.labels).score(queries, test.labels)
    assert 0.5 < expected < 0.9
    assert protocol.score(predictor_of(model.to(device)), train, test)["accuracy"] == pytest.approx(
        expected, abs=0.0041
    )
