import re
import runpy
import sys
from pathlib import Path

import pytest
import torch

from python_tests.support import class_folder

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def example(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        torch.manual_seed(0)
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return example


def numbers(pattern, text):
    return [float(found) for found in re.findall(pattern, text)]


def test_every_example_has_a_test():
    tests = "".join(path.read_text(encoding="utf-8") for path in Path(__file__).parent.rglob("test_*.py"))
    assert [path.stem for path in EXAMPLES.glob("*.py") if path.stem not in tests] == []


def test_plain_loop(run, tmp_path):
    out = run("plain_loop", class_folder(tmp_path / "data"), "--steps", 15)
    first, last = numbers(r"loss (\S+)", out)
    assert last < first
    assert "features: (64, 64, 8, 8)" in run("plain_loop", "--steps", 1)


@pytest.mark.filterwarnings("ignore:.*does not have many workers")
def test_lightning_module(run, tmp_path):
    pytest.importorskip("lightning")
    out = run("lightning_module", class_folder(tmp_path / "data", 20), "--steps", 30)
    assert numbers(r"accuracy: (\S+)%", out)[0] > 60


def test_custom_transformation(run):
    out = run("custom_transformation")
    # Guessing is off by half an octave, and gets a quarter of the turns.
    assert numbers(r"off by (\S+)", out)[-1] < 0.3
    assert numbers(r"(\d+)% of turns", out)[-1] > 80


def test_warp_in_place_of_kornia(run):
    pytest.importorskip("kornia")
    out = run("warp_in_place_of_kornia")
    assert numbers(r"from kornia: (\S+)", out)[0] < 1e-4
    assert numbers(r"within (\S+)", out)[0] < 0.05
