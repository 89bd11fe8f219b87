"""Two real processes on loopback. They start once, since starting is most of the cost."""

import json
import sys
from pathlib import Path

import pytest
import torch
from torch import nn

from aet_ext import load
from aet_ext._support import processes
from aet_ext._support.devices import working_on
from aet_ext.config.build import METHODS
from aet_ext.config.schema import Training
from aet_ext.config.tables import convert
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from aet_ext.models import Backbone, Supervised, Trunk
from aet_ext.runs.folder import RunFolder
from aet_ext.training.feed import Feed, Stream
from aet_ext.training.trainer import Trainer
from aet_ext.transforms import Preprocessing
from python_tests.support import TINY, aet, class_folder, finish, python, split_folder, train

OPTIONS = ("--set", "training.optimizer=sgd", "--device", "cpu")
# Each process counts its own pseudo-labels, so only the other terms can agree with accumulation.
OF_A_METHOD = {"pseudo-label-sat": ("--set", "model.guess_weight=0")}
PROTOCOLS = ("knn", "linear", "classifier")

pytestmark = pytest.mark.slow


class WithoutBatchNorm(Backbone):
    def classifier_trunk(self):
        return Trunk({"flat": nn.Flatten()}, 4 * 4 * 4)


def gradient(data):
    torch.manual_seed(0)
    backbone = WithoutBatchNorm({"patches": nn.Conv2d(3, 4, 4, 4)}, out_channels=4)
    model = Supervised(3, backbone, preprocessing=Preprocessing(padding=0, flip=False))
    listing = find_images(data).train
    stream = Stream(load_images(listing, ImageFormat(16, 16, 3)), 8, listing.labels)
    settings = convert({"steps": 1, "schedule": {"phases": [{"start": 0, "rate": 0}]}}, Training)
    list(Trainer(model, Feed([stream], 0, torch.device("cpu")), settings).run(range(1)))
    return torch.cat([parameter.grad.flatten() for parameter in model.parameters()])


def scores(root, protocol, *options):
    return aet(
        "evaluate", root / "sat", root / "data", "--protocol", protocol, "--device", "cpu", "--json", *options
    )


def in_each_process(root):
    with working_on("cpu"):
        said = {
            method: train(
                root / "data", root / method, "--method", method, *OPTIONS, *OF_A_METHOD.get(method, ())
            ).out
            for method in METHODS
        }
        said |= {protocol: scores(root, protocol).out for protocol in PROTOCOLS}
        said["heads"] = scores(root, "conv", "--steps", 2).out
        said["minutes"] = aet(
            "train", root / "data", "--out", root / "timed", "--minutes", 0.005, *OPTIONS
        ).out
        found = {"said": said, "gradient": gradient(root / "data").tolist()}
        (root / f"{processes.rank()}.json").write_text(json.dumps(found))


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("processes")
    # 15 test images, which two processes cannot share equally.
    split_folder(root / "data", test=5)
    finish(python(__file__, root, processes=2))
    return root


def told(root, rank):
    return json.loads((root / f"{rank}.json").read_text())


def test_the_gradient_is_that_of_one_process_on_the_joined_batch(root):
    for rank in (0, 1):
        torch.testing.assert_close(torch.tensor(told(root, rank)["gradient"]), gradient(root / "data"))


@pytest.mark.parametrize("method", METHODS)
def test_each_method_trains_as_one_process_that_accumulates_two_parts(method, root, tmp_path):
    train(
        root / "data",
        tmp_path,
        "--method",
        method,
        *OPTIONS,
        *OF_A_METHOD.get(method, ()),
        "--set",
        "training.accumulate=2",
    )
    for ours, theirs in zip(load(root / method).parameters(), load(tmp_path).parameters(), strict=True):
        torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-4)
    assert [row["step"] for row in RunFolder(root / method).checkpoints.metrics()] == [1, 2, 3, 4]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_each_image_is_scored_once(protocol, root):
    assert json.loads(told(root, 0)["said"][protocol]) == scores(root, protocol).json()


def test_only_the_first_process_speaks(root):
    assert all(told(root, 0)["said"].values())
    assert not any(told(root, 1)["said"].values())


if __name__ == "__main__":
    in_each_process(Path(sys.argv[1]))


LEFT_OVER = """
import atexit, os, pathlib, sys
from aet_ext.cli import main

@atexit.register  # First in, so last to run.
def check():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    if any("gloo" in name for name in names):
        os._exit(3)

assert main(sys.argv[1:]) == 0
"""


def test_no_thread_of_the_group_outlives_the_command(tmp_path):
    """One that frees a tensor while Python is shutting down aborts the process."""
    (tmp_path / "run.py").write_text(LEFT_OVER)
    arguments = ("train", class_folder(tmp_path / "data"), "--out", tmp_path / "run", "--steps", 2, *TINY)
    finish(python(tmp_path / "run.py", *arguments, processes=2))
