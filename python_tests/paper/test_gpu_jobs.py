"""Every job that is meant for a GPU, rehearsed on the CPU."""

import numpy as np
import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import jobs, pack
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


def test_every_job_is_rehearsed_and_then_passed_over(source, tmp_path, capsys):
    pack.pack(source, tmp_path / "copy.zip", 90_000)
    code = rehearse(tmp_path / "copy.zip", tmp_path)
    results = {path.stem: path.read_text() for path in (tmp_path / "results").iterdir()}
    assert code == 0, [text for text in results.values() if "FAILED" in text]
    assert results.keys() == jobs.JOBS.keys()
    assert "| SAT | **" in results["sat"]
    assert "copy-jpeg-quality" in results["avt"]
    assert not any(str(tmp_path) in text for text in results.values())
    rehearse(tmp_path / "copy.zip", tmp_path)
    assert capsys.readouterr().out.count("has a result already") == len(jobs.JOBS)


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
