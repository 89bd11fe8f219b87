"""A command builds each network once and splits the labels once. Rounds of labelling share their weights."""

import shutil
from collections import Counter

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext.config import build
from aet_ext.tasks import new_job
from python_tests.support import TINY, aet, class_folder

timm = pytest.importorskip("timm")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("once")
    class_folder(folder / "data")
    torch.save(timm.create_model("test_efficientnet").state_dict(), folder / "weights.pt")
    return folder


@pytest.fixture
def pretrained(folder):
    settings = ["name=timm:test_efficientnet", f"weights={folder / 'weights.pt'}", "size=[32,32]"]
    return ["--pretrained", *(word for each in settings for word in ("--set", f"pretrained.{each}"))]


@pytest.fixture
def counted(monkeypatch):
    """Runs a command, and returns how often it built each network and split the labels."""
    counts = Counter()

    def count(module, name, key):
        original = getattr(module, name)
        monkeypatch.setattr(
            module, name, lambda *args, **more: counts.update([key]) or original(*args, **more)
        )

    count(build, "_build_backbone", "own")
    count(timm, "create_model", "pretrained")
    count(new_job, "split_examples", "split")

    def run(*words):
        counts.clear()
        aet(*words)
        return dict(counts)

    return run


@pytest.mark.slow
@pytest.mark.parametrize("route", ["pretrained", "own", "own pretrained"])
def test_each_command_builds_each_network_once(route, folder, pretrained, counted, tmp_path):
    once, data, run = dict.fromkeys(route.split(), 1), folder / "data", tmp_path / "run"
    flags = [*TINY, "--steps", 2] if "own" in once else ["--frozen"]
    flags += pretrained if "pretrained" in once else ["--method", "pseudo-label-sat"]
    assert counted("train", data, *flags, "--out", run) == once | {"split": 1}
    assert counted("evaluate", run, data) == once
    assert counted("report", run) == once
    for command, suffix in {"predict": "csv", "embed": "npz", "suggest": "csv", "audit": "csv"}.items():
        if command != "suggest":  # Every image has a label.
            assert counted(command, run, data, "--out", tmp_path / f"{command}.{suffix}") == once, command
    assert counted("suggest", run, data, "--no-labels", "--out", tmp_path / "next.csv") == once
    again = counted("train", data, "--from", run, "--frozen", "--out", tmp_path / "again")
    assert again == once | {"split": 1}


def test_a_run_builds_nothing_for_a_second_call(folder, pretrained, tmp_path, monkeypatch):
    aet("train", folder / "data", *pretrained, "--frozen", "--out", tmp_path / "run")
    run = aet_ext.Run(tmp_path / "run")
    first = run.predict(folder / "data").probabilities
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: pytest.fail("it was built again"))
    assert (run.predict(folder / "data").probabilities == first).all()


def test_rounds_keep_one_copy_of_the_weights_and_each_can_be_moved(folder, pretrained, tmp_path):
    data, runs = folder / "data", [tmp_path / "first", tmp_path / "beside", tmp_path / "away" / "child"]
    aet("train", data, *pretrained, "--frozen", "--out", runs[0])
    aet("train", data, *pretrained, "--frozen", "--out", runs[1])
    aet("train", data, "--from", runs[0], "--frozen", "--out", runs[2])
    assert len({(run / "pretrained.safetensors").stat().st_ino for run in runs}) == 1

    expected = aet_ext.Run(runs[2]).predict(data).probabilities
    moved = shutil.move(runs[2], tmp_path / "moved")
    for run in runs[:2]:
        shutil.rmtree(run)
    np.testing.assert_array_equal(aet_ext.Run(moved).predict(data).probabilities, expected)


def test_other_weights_beside_a_run_are_not_shared(folder, pretrained, tmp_path):
    torch.save(timm.create_model("test_efficientnet").state_dict(), tmp_path / "other.pt")
    other = ["--set", f"pretrained.weights={tmp_path / 'other.pt'}"]
    for name, flags in (("first", []), ("second", other)):
        aet("train", folder / "data", *pretrained, *flags, "--frozen", "--out", tmp_path / name)
    assert not (tmp_path / "first/pretrained.safetensors").samefile(
        tmp_path / "second/pretrained.safetensors"
    )
