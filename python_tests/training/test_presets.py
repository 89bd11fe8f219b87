import pytest
import torch

import aet_ext
from aet_ext.config.build import build_model
from aet_ext.config.schema import Config
from aet_ext.config.tables import convert, preset_names, read_preset
from aet_ext.runs.folder import RunFolder
from aet_ext.training import PRESETS
from python_tests.support import aet, class_folder

PAPER = [name for name in preset_names(PRESETS) if name.startswith(("cifar10", "svhn", "imagenet"))]
# Epoch: rate, on both sides of every break.
RATES = {
    "cifar10-aet": {0: 0.1, 239: 0.1, 240: 0.02, 479: 0.02, 480: 4e-3, 639: 4e-3, 640: 8e-4, 799: 8e-4}
    | {800: 1.6e-4, 1000: 1.6e-4, 1001: 1.6e-4 - 3e-7, 1499: 1.6e-4 - 499 * 3e-7},
    "cifar10-avt": {0: 1e-3, 49: 1e-3, 50: 5e-3, 3239: 5e-3, 3240: 1e-3, 3479: 1e-3, 3480: 2e-4, 3639: 2e-4}
    | {3640: 4e-5, 3799: 4e-5, 3800: 8e-6, 4000: 8e-6, 4499: 8e-6 - 499 * 1.5e-8},
    "imagenet-aet": {99: 0.01, 100: 1e-3, 149: 1e-3, 150: 1e-4, 199: 1e-4},
    "imagenet-avt": {299: 1e-3, 300: 1e-4, 349: 1e-4, 350: 1e-5, 399: 1e-5},
    "cifar10-sat": {49: 1e-3, 50: 5e-3, 3000: 5e-3, 3750: (5e-3 + 1e-5) / 2, 4499: 1e-5 + 4.99e-3 / 1500},
    "cifar10-rotnet": {59: 0.1, 60: 0.02, 119: 0.02, 120: 4e-3, 159: 4e-3, 160: 8e-4, 199: 8e-4},
    "cifar10-supervised-few": {59: 0.1, 60: 0.02, 119: 0.02, 120: 4e-3, 159: 4e-3, 160: 8e-4, 199: 8e-4},
}


def config(name):
    return convert(read_preset(name, PRESETS), Config)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"), per_class=3, size=(32, 32))


@pytest.mark.parametrize("name", RATES)
def test_schedules_at_their_break_points(name):
    training = config(name).training
    assert training.epochs == max(RATES[name]) + 1
    for epoch, rate in RATES[name].items():
        assert training.schedule.rate(epoch * 97, int(training.epochs) * 97) == pytest.approx(rate), epoch


def test_a_break_falls_between_two_steps_and_a_shorter_run_stretches_the_schedule():
    schedule = config("cifar10-avt").training.schedule_for["decoder.log_var"]
    assert [schedule.rate(step, 4500 * 97) for step in (3480 * 97 - 1, 3480 * 97)] == [1e-2, 1e-5]
    assert [schedule.rate(step, 450) for step in (347, 348)] == [1e-2, 1e-5]


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPER)
def test_each_paper_preset_takes_real_steps_with_its_own_network(name, data, tmp_path):
    small = ["--set", "training.batch_size=2", "--set", "training.labeled_batch_size=2"]
    aet("train", data, "--out", tmp_path, "--preset", name, "--steps", 2, *small)
    run = RunFolder(tmp_path)
    assert run.config.backbone["name"] == config(name).backbone["name"]
    before, after = build_model(run.config, run.record.classes), aet_ext.load(tmp_path)
    moved = [not torch.equal(a, b) for a, b in zip(before.parameters(), after.parameters(), strict=True)]
    assert not any(moved) if name == "cifar10-random" else sum(moved) > len(moved) / 2
    for path in tmp_path.glob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize("name", PAPER)
def test_unconfirmed_names_real_settings(name):
    table = read_preset(name, PRESETS)
    assert config(name).description
    for key in config(name).unconfirmed:
        first, *rest = key.split(".")
        assert first in table
        assert not rest or rest[0] in table[first]
