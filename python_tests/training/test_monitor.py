import pytest
import torch
from PIL import Image

from aet_ext.training.monitor import effective_rank, warnings
from aet_ext.training.run import Run
from python_tests.support import class_folder, train


def test_effective_rank_counts_equally_strong_directions():
    directions = torch.eye(20)[:5]
    assert effective_rank(torch.cat([directions, -directions]) + 3) == pytest.approx(5, rel=1e-3)
    assert effective_rank(torch.ones(10, 20)) == 0


def test_warnings():
    healthy = {"rank": 80, "untrained_rank": 100, "knn": 0.6, "untrained_knn": 0.4, "validation_images": 2000}
    assert not warnings(healthy)
    assert "has not helped" in warnings(healthy | {"knn": 0.4})[0]
    assert "20 points off" in warnings(healthy | {"knn": 0.3, "validation_images": 25})[0]
    assert "collapsed" in warnings({"rank": 3, "untrained_rank": 100})[0]


def test_a_run_that_learns_nothing_is_told_so(tmp_path):
    frozen = "training.schedule.phases=[{start=0, rate=0}]"
    assert "has not helped" in train(class_folder(tmp_path / "data"), tmp_path / "run", "--set", frozen).out


def test_without_labels_the_rank_alone_is_watched(tmp_path):
    flat = class_folder(tmp_path / "data", classes=["down"]) / "down"
    Image.new("RGB", (40, 20), "red").save(flat / "another size.jpg")
    train(flat, tmp_path / "run")
    last = Run(tmp_path / "run").checkpoints.metrics()[-1]
    assert last["rank"] > 1
    assert "knn" not in last
