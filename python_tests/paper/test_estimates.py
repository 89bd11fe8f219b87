"""What a dry run reads, builds and times, against a clock that only made-up steps move."""

from types import SimpleNamespace

import numpy as np
import pytest

import aet_ext
from aet_ext.features.networks import Networks
from aet_ext.inputs import inputs
from aet_ext.protocols import probes, protocol
from aet_ext.training import rehearsal

pytestmark = pytest.mark.slow

IMAGES, TESTS = 2000, 300
FIXED, EACH, ENCODING = 0.01, 0.004, 0.001  # Seconds for a step, for an image in it, and to score one.
SMALL = {"backbone": {"name": "small", "width": 2}, "images.size": [8, 8]}


@pytest.fixture
def dry_run(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(IMAGES, 8, 8, 3), dtype=np.uint8)
    labels, seen = np.arange(IMAGES) % 2, SimpleNamespace(read=[], built=[], timed=[])
    np.savez(
        tmp_path / "data.npz", x_train=pixels, y_train=labels, x_test=pixels[:TESTS], y_test=labels[:TESTS]
    )
    load, build = inputs.load_images, Networks.build

    def step(trainer):
        assert not trainer.settings.compile
        seen.timed.append((type(trainer.model).__name__, sum(trainer.feed.batch_sizes)))
        return FIXED + EACH * sum(trainer.feed.batch_sizes)

    monkeypatch.setattr(rehearsal, "_second_step", step)
    monkeypatch.setattr(rehearsal.Trainer, "run", None)  # No other step is taken.
    for module in (protocol, probes):
        monkeypatch.setattr(module, "seconds_per_image", lambda *_: ENCODING)
    monkeypatch.setattr(
        inputs, "load_images", lambda some, *a, **k: seen.read.append(len(some)) or load(some, *a, **k)
    )
    monkeypatch.setattr(Networks, "build", lambda *given: seen.built.append(given[0]) or build(*given))

    def run(table, **settings):
        seen.seconds = aet_ext.reproduce(
            table,
            tmp_path / "data.npz",
            tmp_path / "out",
            dry_run=True,
            settings=SMALL | settings,
            device="cpu",
        )
        return seen

    return run


def test_seeds_and_label_counts_share_a_network_a_sample_and_part_of_a_batch(dry_run):
    seen = dry_run("VIII", **{"training.compile": True})
    assert len(seen.seconds) == 3 * 2 * (10 + 10 + 10 + 4)
    assert len(seen.built) == 4
    assert max(seen.read) <= 128
    assert len(seen.timed) <= 4 * 3 and max(size for _, size in seen.timed) < 540 / 2
    # 4,500 epochs in batches of 500, each with 40 labelled images more.
    whole = 4500 * IMAGES / 500 * (FIXED + EACH * 540)
    assert seen.seconds["runs/cifar10-sat-labels100-seed9"] == pytest.approx(whole, rel=1e-6)
    assert seen.seconds["scores/cifar10-sat-seed0/classifier-seed0"] == pytest.approx(ENCODING * TESTS)


def test_a_run_in_minutes_is_not_timed_and_its_heads_are(dry_run):
    seen = dry_run("IV", **{"training.minutes": 60})
    assert {value for name, value in seen.seconds.items() if name.startswith("runs/")} == {3600}
    assert {name for name, _ in seen.timed} == {"ProbeLayers"}
    # 200 epochs in batches of 128, and the test images after each and at the end.
    whole = 200 * IMAGES / 128 * (FIXED + EACH * 128) + ENCODING * TESTS * (1 + 196)
    assert seen.seconds["scores/cifar10-avt-seed0/heads-seed0"] == pytest.approx(whole, rel=0.01)
