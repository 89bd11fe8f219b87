"""A job of each kind, on a pretended GPU. `python -m benchmarks.gpu --rehearse` runs them all."""

import numpy as np
import pytest

from aet_ext import cli
from aet_ext.config.build import METHODS
from benchmarks.gpu import __main__ as command
from benchmarks.gpu import commands, jobs, pack
from benchmarks.gpu.pretend import compiling
from python_tests.support import picture

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    rng, path, arrays = np.random.default_rng(0), tmp_path_factory.mktemp("gpu") / "images.npz", {}
    for name, count in (("train", 1040), ("test", 10)):
        arrays[f"y_{name}"] = np.arange(count) % 2
        arrays[f"x_{name}"] = np.stack([picture(label, rng, (8, 8)) for label in arrays[f"y_{name}"]])
    np.savez(path, **arrays)
    return path


def test_a_packed_copy_is_the_best_that_fits(source, tmp_path):
    sizes = {}
    for most in (40_000, 90_000):
        quality = pack.pack(source, tmp_path / "copy.zip", most)
        sizes[quality] = (tmp_path / "copy.zip").stat().st_size
        assert 0.8 * most < sizes[quality] <= most
    unpacked = pack.unpack(tmp_path / "copy.zip", tmp_path)
    assert unpacked.name == f"copy-jpeg-quality-{max(sizes)}.npz"
    copy, original = np.load(unpacked), np.load(source)
    assert np.array_equal(copy["y_train"], original["y_train"])
    assert np.abs(copy["x_train"].astype(int) - original["x_train"]).mean() < 8


def rehearse(source, folder, *names):
    places = ["--data", source, "--results", folder / "results", "--work", folder / "work"]
    return command.main([*names, "--rehearse", *map(str, places)])


def test_jobs_are_rehearsed_and_then_passed_over(source, tmp_path, capsys, caplog, monkeypatch):
    traced = []
    monkeypatch.setattr(compiling, "trace", lambda model, _, bfloat16, **__: traced.append(bfloat16))
    pack.pack(source, tmp_path / "copy.zip", 90_000)
    names = ("warp", "avt", "sat", "default", "compiled")
    code = rehearse(tmp_path / "copy.zip", tmp_path, *names, "--only", "masks-no-pretrained")
    results = {path.stem: path.read_text() for path in (tmp_path / "results").iterdir()}
    assert code == 0, [text for text in results.values() if "FAILED" in text]
    assert results.keys() == set(names)
    assert "benchmarks/test_warp.py: " in results["warp"]
    assert "| SAT | **" in results["sat"]
    assert "copy-jpeg-quality" in results["avt"]
    assert not any(str(tmp_path) in text for text in results.values())
    assert traced == [True] * 3
    assert "bfloat16 on cuda:0 as a CUDA graph" in caplog.text
    rehearse(tmp_path / "copy.zip", tmp_path, *names, "--only", "doctor")
    assert capsys.readouterr().out.count("has a result already") == len(names) - 1


def test_the_list_has_every_command_and_method():
    used = {line.split()[0] for route in commands.ROUTES.values() for line in route.then}
    assert {each.__name__ for each in cli._COMMANDS} <= {"train", *used, *commands.PARTS}
    assert METHODS.keys() <= commands.ROUTES.keys()


def test_a_fault_in_a_cuda_branch_of_the_package_fails_its_job(source, tmp_path, monkeypatch):
    monkeypatch.setattr("aet_ext.training.feed.Feed._send", lambda _, tensor: tensor)
    assert rehearse(source, tmp_path, "commands", "--only", "supervised") == 1
    assert "cross_entropy gets tensors on both" in (tmp_path / "results/commands.md").read_text()


def test_a_failed_job_is_written_down_and_tried_again(source, tmp_path, monkeypatch):
    answers = iter([ZeroDivisionError, None])

    def job(place):
        if fault := next(answers):
            raise fault
        return "fine"

    monkeypatch.setitem(jobs.JOBS, "tests", job)
    for code, words in ((1, "ZeroDivisionError"), (0, "fine")):
        assert rehearse(source, tmp_path, "tests") == code
        assert words in (tmp_path / "results/tests.md").read_text()
