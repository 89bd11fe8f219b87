"""Runs that are killed before their first checkpoint."""

import shutil

import pytest
import torch

import aet_ext
from python_tests.support import aet, at_step, class_folder, train


class Killed(BaseException):
    pass


@pytest.fixture
def data(tmp_path):
    train(data := class_folder(tmp_path / "data", 4), tmp_path / "first", "--method", "supervised")
    return data


def killed(monkeypatch, data, out, *options):
    def kill(_trainer):
        raise Killed

    with monkeypatch.context() as patch:
        at_step(patch, 1, kill)
        with pytest.raises(Killed):
            train(data, out, *options)
    assert (out / "split.json").exists() and not (out / "weights.safetensors").exists()


@pytest.mark.parametrize("source", ["--teacher", "--from"])
def test_it_resumes_exactly_and_needs_its_parent_but_not_its_teacher(source, data, tmp_path, monkeypatch):
    first, whole, broken = (tmp_path / name for name in ("first", "whole", "broken"))
    train(data, whole, source, first)
    killed(monkeypatch, data, broken, source, first)
    shutil.move(first, tmp_path / "moved")
    if source == "--from":
        assert f"needs {first}, which is gone" in aet("train", "--resume", broken, expect=2).err
        shutil.move(tmp_path / "moved", first)
    aet("train", "--resume", broken)
    torch.testing.assert_close(*(aet_ext.load(run).state_dict() for run in (whole, broken)), atol=0, rtol=0)
