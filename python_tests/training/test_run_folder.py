import json

import pytest
import torch

from aet_ext import SAT, load
from aet_ext._support.errors import InputError
from aet_ext.runs.folder import RunFolder
from python_tests.support import aet, class_folder, train

PROBE = (torch.arange(2 * 3 * 16 * 16) * 37 % 256).to(torch.uint8).view(2, 3, 16, 16)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture
def run(data, tmp_path):
    train(data, tmp_path / "run", "--method", "sat")
    return tmp_path / "run"


def test_a_moved_run_loads_in_eval_mode_with_its_preprocessing_and_classes(run, tmp_path):
    expected = load(run).predict(PROBE)
    state = torch.get_rng_state()
    model = load(str(run.rename(tmp_path / "elsewhere")))
    assert torch.equal(state, torch.get_rng_state())
    assert isinstance(model, SAT)
    assert not any(module.training for module in model.modules())
    assert model.classes == ("across", "checked", "down")
    assert model.preprocessing.size == (16, 16)
    assert torch.equal(model.predict(PROBE), expected)
    assert model.predict(torch.rand(1, 3, 50, 70)).shape == (1, 3)


def test_the_record_spells_out_every_default(run):
    config = json.loads((run / "run.json").read_text())["config"]
    assert config["transform"]["degrees"] == 20
    assert config["model"]["draws"] == 5
    assert config["training"]["steps"] == 4


def flip_a_bit(content):
    return content[:-9] + bytes([content[-9] ^ 1]) + content[-8:]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("run.json", lambda content: content[:90], "run.json is damaged"),
        ("run.json", lambda content: b"[]", "run.json is damaged"),
        (
            "run.json",
            lambda content: content.replace(b'"format_version": 3', b'"format_version": 99'),
            "newer",
        ),
        ("run.json", lambda content: content.replace(b'"width": 4', b'"width": 6'), "does not fit"),
        ("run.json", None, "is not a run"),
        ("weights.safetensors", lambda content: content[:-20], "weights.safetensors is damaged"),
        ("weights.safetensors", lambda content: b"", "weights.safetensors is damaged"),
        ("weights.safetensors", flip_a_bit, "checksum"),
        ("weights.safetensors", None, "weights.safetensors is missing"),
    ],
)
def test_a_damaged_or_newer_run_says_which(run, data, name, damage, message):
    path = run / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(InputError, match=message):
        load(run)
    assert message in aet("evaluate", run, data, expect=2).err


def test_nothing_is_ever_overwritten(run, data, tmp_path):
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert "is a run already" in train(data, run, expect=2).err
    assert before == {path: path.read_bytes() for path in run.iterdir()}
    assert "not an empty folder" in train(data, tmp_path, expect=2).err
    assert "not an empty folder" in train(data, run / "run.json", expect=2).err
    assert "cannot write" in train(data, run / "run.json" / "below", expect=2).err


def test_metrics_hold_the_loss_s_terms_and_the_monitor_s_scores(run):
    rows = RunFolder(run).checkpoints.metrics()
    assert {"step", "rate", "loss", "transformation", "labels", "entropy"} <= rows[0].keys()
    assert {"accuracy", "knn", "untrained_knn", "rank", "untrained_rank"} <= rows[-1].keys()
