import errno
import os
import random
import signal
import time

import pytest
import torch

from aet_ext import load
from aet_ext._support import tensors
from aet_ext.runs.folder import RunFolder, lock
from python_tests.support import TINY, aet, at_step, class_folder, finish, python, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"))


def same_weights(a, b):
    ours, theirs = load(a).state_dict(), load(b).state_dict()
    return all(torch.equal(ours[name], theirs[name]) for name in theirs)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "options"),
    [
        (signal.SIGINT, ["--method", "avt"]),
        (
            signal.SIGTERM,
            ["--method", "sat", "--set", "model.variational=true", "--set", "training.accumulate=2"],
        ),
        (signal.SIGINT, ["--method", "mean-teacher", "--set", "training.optimizer=sgd"]),
        (signal.SIGINT, ["--method", "contrastive-aet", "--no-up"]),
        (signal.SIGHUP, ["--method", "pseudo-label-sat"]),
        (signal.SIGTERM, ["--method", "rotnet", "--set", "images.random_window=true", "--size", "8x8"]),
    ],
)
def test_a_signal_saves_and_resuming_ends_bit_for_bit_as_an_unbroken_run(
    number, options, data, tmp_path, monkeypatch
):
    if signal.getsignal(number) is signal.SIG_IGN and number == signal.SIGHUP:
        pytest.skip("under nohup, SIGHUP is left ignored")
    # A line of metrics then covers two steps, and the signal comes between them.
    options = [*options, "--device", "cpu"]
    train(data, tmp_path / "whole", *options, steps=50)
    with monkeypatch.context() as patch:
        at_step(patch, 4, lambda _: signal.raise_signal(number))
        stopped = train(data, tmp_path / "broken", *options, steps=50, expect=128 + number)
    assert f"aet train --resume {tmp_path / 'broken'}" in stopped.err
    assert RunFolder(tmp_path / "broken").checkpoints.step() == 5
    assert not same_weights(tmp_path / "whole", tmp_path / "broken")
    aet("train", "--resume", tmp_path / "broken", "--device", "cpu")
    assert same_weights(tmp_path / "whole", tmp_path / "broken")
    assert (tmp_path / "whole/metrics.jsonl").read_text() == (tmp_path / "broken/metrics.jsonl").read_text()


@pytest.mark.slow
# AET_KILLS=20 is the full trial; each kill costs a start of Python.
def test_kill_9_at_random_moments(data, tmp_path):
    options = [
        "--steps",
        60,
        "--method",
        "sat",
        *TINY,
        "--set",
        "training.checkpoint_seconds=0",
        "--device",
        "cpu",
    ]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        start = time.monotonic()
        aet("train", data, "--out", tmp_path / "whole", *options)
        lasts, chance = time.monotonic() - start, random.Random(0)
        wanted, kills, attempt = int(os.environ.get("AET_KILLS", 2)), 0, 0
        while kills < wanted:
            attempt += 1
            assert attempt < 5 * wanted + 5, "the runs keep finishing before the kill"
            out = tmp_path / str(attempt)
            process = python("-m", "aet_ext", "train", data, "--out", out, *options)
            wait_for(out / "run.json", process)
            time.sleep(chance.uniform(0, min(lasts, 2) / 2))
            if attempt % 2:
                wait_for(
                    out / chance.choice(["resume.safetensors.partial", "weights.safetensors.partial"]),
                    process,
                )
            process.kill()
            process.communicate()
            kills += not RunFolder(out).finished
            aet("train", "--resume", out, "--device", "cpu")
            assert same_weights(tmp_path / "whole", out)
            assert RunFolder(out).checkpoints.metrics() == RunFolder(tmp_path / "whole").checkpoints.metrics()
    finally:
        torch.set_num_threads(threads)


def wait_for(path, process):
    while not path.exists() and process.poll() is None:
        time.sleep(0.0002)


@pytest.mark.slow
@pytest.mark.parametrize("failing_write", [1, 5, 6, 16])
def test_a_full_disk_leaves_the_last_checkpoint_whole(failing_write, data, tmp_path, monkeypatch):
    options = ["--set", "training.checkpoint_seconds=0", "--device", "cpu"]
    train(data, tmp_path / "whole", *options, steps=8)
    write, calls = tensors.write_atomically, []

    def filling(path, content):
        calls.append(path)
        with monkeypatch.context() as patch:
            if len(calls) == failing_write:
                patch.setattr(os, "fsync", full)
            write(path, content)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tensors, "write_atomically", filling)
    assert "No space left" in train(data, tmp_path / "broken", *options, steps=8, expect=1).err
    assert not list((tmp_path / "broken").glob("*.partial"))
    aet("train", "--resume", tmp_path / "broken", "--device", "cpu")
    assert same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("steps", [8, 2000])
def test_a_non_finite_loss_stops_and_keeps_the_last_good_checkpoint(steps, data, tmp_path, monkeypatch):
    at_step(monkeypatch, 3, lambda running: running.model.turn_decoder[-1].bias.data.fill_(torch.inf))
    stopped = train(data, tmp_path, "--set", "training.checkpoint_seconds=0", steps=steps, expect=1)
    assert "no longer finite by step 4" in stopped.err
    assert "lower rates" in stopped.err
    assert RunFolder(tmp_path).checkpoints.step() == 3
    assert all(parameter.isfinite().all() for parameter in load(tmp_path).parameters())


@pytest.mark.slow
def test_resuming_follows_moved_data_and_refuses_changed_data_or_a_run_in_use(tmp_path, monkeypatch):
    data, out = class_folder(tmp_path / "data"), tmp_path / "run"
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        train(data, out, expect=130)
    assert "does not take --steps" in aet("train", "--resume", out, "--steps", 9, expect=2).err
    assert "does not take --seed" in aet("train", "--resume", out, "--seed", 0, expect=2).err
    with lock(out):
        assert "in use" in finish(python("-m", "aet_ext", "train", "--resume", out), expect=2).err
    moved = data.rename(tmp_path / "moved")
    assert "name the images again" in aet("train", "--resume", out, expect=2).err
    hidden = (moved / "down/down000.png").rename(tmp_path / "hidden.png")
    assert "have changed" in aet("train", moved, "--resume", out, expect=2).err
    hidden.rename(moved / "down/down000.png")
    aet("train", moved, "--resume", out)
    assert RunFolder(out).finished
    assert "finished already" in aet("train", "--resume", out).err
