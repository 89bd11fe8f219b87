"""Each default method learns something from real images: the demo's cut of Fashion-MNIST."""

import pytest

import aet_ext
from aet_ext.inputs.discover import demo_path

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("labels_per_class", [None, 20])
def test_a_default_method_beats_the_untrained_network(labels_per_class, tmp_path):
    settings = {
        "backbone.name": "residual",
        "backbone.width": 8,
        "training.batch_size": 32,
        "labels.monitor": 0,
    }
    run = aet_ext.train(
        demo_path(), tmp_path, labels_per_class=labels_per_class, steps=500, settings=settings
    )
    # By the same protocol for both, since a classifier with random weights is no rival.
    scores = run.evaluate(demo_path(), protocol="knn", labels_per_class=20, settings={"pool": 2})
    assert scores["accuracy"] > scores["untrained_accuracy"] + 0.03
