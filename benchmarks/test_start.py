"""How soon the command answers."""

import subprocess
import sys

import pytest

import aet_ext
from benchmarks.common import cloudy_files, empty_cache
from benchmarks.contenders import OURS, cpu_only

COMMANDS = {OURS: ["-m", "aet_ext", "--help"], "Python alone": ["-c", "pass"]}
IMPORTS = "import torch, timm"


def start(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With a default run, which feeds DINOv2 the larger of its two usual sizes."""
    root = tmp_path_factory.mktemp("start")
    files = cloudy_files(root / "images", 5, 224)
    with empty_cache():
        aet_ext.train(files[1:], root / "run", labels=["a", "a", "b", "b"], device="cpu")
    return root


@pytest.mark.parametrize("contender", COMMANDS)
def test_help(measure, device, contender):
    cpu_only(contender, device, *COMMANDS)
    measure("aet --help", contender, lambda: start(*COMMANDS[contender]))


@pytest.mark.parametrize("contender", [OURS, IMPORTS])
def test_one_image(measure, device, folder, contender, monkeypatch):
    cpu_only(contender, device, OURS, IMPORTS)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def predict():
        options = ["--out", folder / "answer.csv", "--overwrite", "--device", "cpu"]
        with empty_cache():
            start("-m", "aet_ext", "predict", folder / "run", folder / "images/0.jpg", *options)

    measure(
        "aet predict, one image", contender, predict if contender == OURS else lambda: start("-c", IMPORTS), 3
    )
