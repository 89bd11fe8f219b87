"""Settings past a limit, memory that runs out, and files that a crash or a bad disk left."""

import os
import random
import signal
import subprocess

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext.config.tables import parse_override
from aet_ext.training import rehearsal as trial
from python_tests.support import aet, at_step, class_folder, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"), 3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--size", "100000"], "--size must be at least 1x1, and at most as many pixels as 4096x4096"),
        (["--set", "training.batch_size=1000000"], "training.batch_size: Expected `int` <= 65536"),
        (["--set", "a=" + "[" * 5000], "nested more than 32 levels"),
        (["--set", "a." * 2000 + "a=1"], "nested more than 32 levels"),
    ],
    ids=["size", "batch", "lists", "tables"],
)
def test_a_setting_past_its_limit_is_named(data, tmp_path, options, message):
    assert message in train(data, tmp_path / "run", *options, expect=2).err
    assert not (tmp_path / "run").exists()


def test_a_preset_nested_too_deep_is_named(data, tmp_path):
    (tmp_path / "deep.toml").write_text("a = " + "{a = " * 3000)
    said = train(data, tmp_path / "run", "--preset", tmp_path / "deep.toml", expect=2).err
    assert "deep.toml is nested more than 32 levels deep" in said


def test_random_overrides_are_read_or_refused():
    pieces = [*"ab.=[]{}\"',#\n\\ 1", "9" * 5000, "nan", "1979-05-27"]
    outcomes = set()
    for seed in range(2000):
        try:
            outcomes.add(type(parse_override("".join(random.Random(seed).choices(pieces, k=seed % 7)))))
        except aet_ext.InputError:
            outcomes.add(None)
    assert outcomes == {dict, None}


def test_a_step_that_cannot_fit_is_refused_before_it_is_taken(data, tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "host_memory", lambda: 2**30)
    options = ["--method", "aet", "--size", 64, "--set", "training.batch_size=60000", "--device", "cpu"]
    said = train(data, tmp_path / "run", *options, expect=2).err
    assert "a step of 60,000 images of (3, 64, 64) needs over" in said and "training.batch_size" in said


@pytest.mark.parametrize("allocate", [torch.empty, np.empty], ids=["torch", "numpy"])
def test_memory_that_runs_out_is_explained(data, tmp_path, monkeypatch, allocate):
    at_step(monkeypatch, 0, lambda _: allocate(2**56))
    assert "cpu ran out of memory. Try a smaller --size" in train(data, tmp_path / "run", expect=1).err


def test_a_hangup_that_nohup_ignores_stops_nothing(data, tmp_path, monkeypatch):
    at_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        train(data, tmp_path / "run")
    finally:
        signal.signal(signal.SIGHUP, previous)
    assert aet_ext.Run(tmp_path / "run").finished


@pytest.mark.parametrize("place", [3, -5], ids=["header", "values"])
def test_resuming_repairs_damaged_weights_or_says_that_it_cannot(data, tmp_path, place):
    def damage(path):
        content = bytearray(path.read_bytes())
        content[place] ^= 0x40
        path.write_bytes(content)

    train(data, run := tmp_path / "run")
    before = aet_ext.load(run).state_dict()
    damage(run / "weights.safetensors")
    (run / "weights.safetensors.partial").touch()
    with pytest.raises(aet_ext.InputError, match=r"is damaged.*To repair it"):
        aet_ext.load(run)
    assert "repaired from the checkpoint of step 4" in aet("train", "--resume", run).err
    torch.testing.assert_close(aet_ext.load(run).state_dict(), before, atol=0, rtol=0)
    assert not list(run.glob("*.partial"))
    for name in ("weights", "resume"):
        damage(run / f"{name}.safetensors")
    assert "cannot be repaired" in aet("train", "--resume", run, expect=2).err


def test_only_a_dead_writer_s_partial_file_is_removed(data, tmp_path):
    with subprocess.Popen(["true"]) as ended:
        pass
    dead, alive = (tmp_path / f"f.npz.{process}.partial" for process in (ended.pid, os.getppid()))
    dead.touch(), alive.touch()
    train(data, tmp_path / "run", steps=1)
    aet("embed", tmp_path / "run", data, "--out", tmp_path / "f.npz")
    assert (dead.exists(), alive.exists()) == (False, True)
