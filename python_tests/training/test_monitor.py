import functools

import numpy as np
import pytest
import torch
from PIL import Image

from aet_ext.features.networks import Networks
from aet_ext.images import ImageFormat
from aet_ext.inputs.splits import Split
from aet_ext.models import ContrastiveAET, Small
from aet_ext.runs.folder import RunFolder
from aet_ext.tasks.classify.monitor import ClassMonitor
from aet_ext.tasks.monitor import effective_rank, verdicts
from python_tests.support import class_folder, examples, picture, predictor_of, train


def test_effective_rank_counts_equally_strong_directions():
    directions = torch.eye(20)[:5]
    assert effective_rank(torch.cat([directions, -directions]) + 3) == pytest.approx(5, rel=1e-3)
    assert effective_rank(torch.ones(10, 20)) == 0


def test_warnings():
    warnings = functools.partial(verdicts, method=ContrastiveAET)
    healthy = {"rank": 80, "untrained_rank": 100, "knn": 0.6, "untrained_knn": 0.4, "validation_images": 2000}
    assert not warnings(healthy)
    assert "has not helped" in warnings(healthy | {"knn": 0.4})[0]
    assert "upright=False" in warnings(healthy | {"knn": 0.4, "turn": 0.5})[0]
    assert "upright=False" not in warnings(healthy | {"knn": 0.4, "relative_turn": 0.5})[0]
    assert "20 points off" in warnings(healthy | {"knn": 0.3, "validation_images": 25})[0]
    assert "collapsed" in warnings({"rank": 3, "untrained_rank": 100})[0]


@pytest.mark.slow
@pytest.mark.parametrize("turned", [False, True])
def test_images_with_no_up_are_noticed(turned, tmp_path):
    rng = np.random.default_rng(0)
    pictures = np.stack([picture(label, rng, (8, 8)) for label in range(32)])
    # With all four turns of each picture, none can be learned by heart.
    turns = [np.rot90(pictures, count * turned, (1, 2)) for count in range(4)]
    np.save(tmp_path / "images.npy", np.concatenate(turns))
    result = train(tmp_path / "images.npy", tmp_path / "run", "--upright", steps=500)
    assert ("Train again with --no-up" in result.out) == turned
    assert ("--no-up, 1 steps" in train(tmp_path / "images.npy", tmp_path / "unsaid", steps=1).out) == turned


def test_a_run_that_learns_nothing_is_told_so(tmp_path):
    frozen = "training.schedule.phases=[{start=0, rate=0}]"
    assert "has not helped" in train(class_folder(tmp_path / "data"), tmp_path / "run", "--set", frozen).out


def test_without_labels_the_rank_alone_is_watched(tmp_path):
    flat = class_folder(tmp_path / "data", classes=["down"]) / "down"
    Image.new("RGB", (40, 20), "red").save(flat / "another size.jpg")
    train(flat, tmp_path / "run")
    last = RunFolder(tmp_path / "run").checkpoints.metrics()[-1]
    assert last["rank"] > 1
    assert "knn" not in last


def test_a_decoder_that_does_no_better_than_a_guess_is_told_so(tmp_path):
    still = ["--method", "aet", "--set", "training.schedule.phases=[{start=0, rate=0}]"]
    said = train(class_folder(tmp_path / "data"), tmp_path / "run", *still).out
    assert "pixels (guessing" in said
    assert "no better than a guess" in said
    good = {"rank": 80, "untrained_rank": 100, "corner_error": 2, "corner_error_of_guessing": 20}
    assert not verdicts(good, ContrastiveAET)


@pytest.mark.parametrize("upright", [True, False])
def test_the_monitor_encodes_a_small_share_of_what_training_does(upright, monkeypatch):
    arrays = np.random.default_rng(0).integers(0, 256, (6000, 16, 16, 3), np.uint8)
    known = examples(arrays, ImageFormat(16, 16, 3), np.arange(6000) % 5)
    model, encoded, work = ContrastiveAET(Small(width=2), upright=upright).eval(), [], 100_000
    model.backbone.layers.block1.register_forward_hook(lambda *call: encoded.append(len(call[2])))
    monkeypatch.setattr(Networks, "untrained", lambda *_: model)
    split = Split(torch.arange(6000), *torch.arange(6000).split(4000), torch.arange(0))
    watching = ClassMonitor(predictor_of(model).networks, known, split, work)
    for _ in range(watching.times):
        watching.measure(model)
    assert 0.15 * work < sum(encoded) < 0.21 * work
    assert watching.times == (5 if upright else 1)
