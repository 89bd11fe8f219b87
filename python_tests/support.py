"""Small generated data sets, and the `aet` command run in this process."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from aet_ext.cli import main
from aet_ext.config.schema import Config
from aet_ext.config.tables import convert, read_preset
from aet_ext.features.networks import Networks
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.predictor import Predictor
from aet_ext.training import PRESETS
from aet_ext.training.trainer import Trainer

CLASSES = ("across", "checked", "down")
SMALL = {"backbone.width": 4, "training.batch_size": 8, "training.labeled_batch_size": 4}
TINY = tuple(word for key, value in SMALL.items() for word in ("--set", f"{key}={value}"))


def picture(label, rng, size=(16, 16)):
    """Stripes or checks on a gradient that is brighter at the top, so that there is a class and an "up"."""
    y, x = np.mgrid[: size[0], : size[1]]
    wave = [np.sin(axis * 1.3 + rng.uniform(0, 6.3)) for axis in (y, x)]
    pattern = (wave[0], wave[0] * wave[1], wave[1])[label % 3]
    grey = 170 - 90 * y / size[0] + 50 * pattern
    return np.clip(grey[..., None] + rng.normal(0, 12, (*size, 3)), 0, 255).astype(np.uint8)


def texture(seed):
    """A smooth 64x64 picture, unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(40, 200, (6, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((64, 64), Image.Resampling.BICUBIC)


def class_folder(root, per_class=12, size=(16, 16), seed=0, classes=CLASSES):
    rng = np.random.default_rng(seed)
    for name in classes:
        (root / name).mkdir(parents=True)
        for number in range(per_class):
            label = CLASSES.index(name) if name in CLASSES else number
            Image.fromarray(picture(label, rng, size)).save(root / name / f"{name}{number:03}.png")
    return root


def split_folder(root, train=12, test=4, size=(16, 16)):
    class_folder(root / "train", train, size, seed=1)
    class_folder(root / "test", test, size, seed=2)
    return root


def hub_file(name):
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.hf_hub_download(f"timm/{name}", "model.safetensors")
    except Exception as error:
        pytest.skip(f"timm/{name} cannot be downloaded: {error}")


def examples(images, format, labels=None):
    return Inputs(Given(images, labels)).train(format)


def predictor_of(model):
    """Around a model that no run has made."""
    config = {"model": {}, "backbone": {}, "images": {"size": (1, 1), "channels": 1}}
    return Predictor(Networks(convert(read_preset("quick", PRESETS) | config, Config), model))


@dataclass
class Result:
    code: int
    out: str
    err: str

    def json(self):
        return json.loads(self.out)


def aet(*arguments, expect=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
    assert code == expect, err.getvalue()
    return Result(code, out.getvalue(), err.getvalue())


def train(data, out, *arguments, steps=4, expect=0):
    """`aet train` with a network and batches so small that a step takes milliseconds."""
    return aet("train", data, "--out", out, "--steps", steps, *TINY, *arguments, expect=expect)


def at_step(monkeypatch, number, action):
    """Calls `action(trainer)` as step `number`, counted from 0, begins."""
    take = Trainer._step

    def hooked(self, step, batch):
        if step == number:
            action(self)
        return take(self, step, batch)

    monkeypatch.setattr(Trainer, "_step", hooked)


def python(*arguments, processes=1, **options):
    """Starts Python on one thread with this `aet_ext`; with `processes`, under torchrun on loopback."""
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={processes}",
    ]
    paths = [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, *(launcher if processes > 1 else []), *map(str, arguments)],
        env=os.environ
        | {"OMP_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(paths), "CUDA_VISIBLE_DEVICES": ""},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, expect=0):
    out, err = process.communicate(timeout=300)
    assert process.returncode == expect, err
    return Result(process.returncode, out, err)
