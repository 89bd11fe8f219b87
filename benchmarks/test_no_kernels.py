"""The main job where no kernels were built, in processor time, from an empty cache and without starting."""

import logging
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

import aet_ext
from aet_ext.inputs.demo_scenes import demo_scenes
from aet_ext.inputs.discover import Given, demo_path
from aet_ext.ops import _library
from benchmarks.common import empty_cache


def classes():
    """In colour, and of a size that the network takes as it is."""
    items = Given(demo_path()).find().train
    grey = items.originals.images[:64, 0].repeat(4, 1).repeat(4, 2)
    images = (grey[..., None] * np.array([1, 0.8, 0.6])).astype(np.uint8)
    return images, {"labels": [str(int(label)) for label in items.annotations.labels[:40]] + [None] * 24}


def masks():
    images, masks = demo_scenes(3)
    return images, {"masks": masks}


@pytest.mark.kernels
@pytest.mark.parametrize("job", [classes, masks])
def test_main_job(benchmark, remark, monkeypatch, caplog, job):
    caplog.set_level(logging.ERROR, "aet_ext")
    images, keywords = job()

    def train(images=images, keywords=keywords):
        with empty_cache(), tempfile.TemporaryDirectory() as out:
            start = time.process_time()
            aet_ext.train(images, Path(out, "run"), device="cpu", **keywords)
            return time.process_time() - start

    train(classes()[0][:4], {"upright": True})  # This one imports, and perhaps downloads.
    usual = train()
    monkeypatch.setattr(_library, "absence", "the benchmark leaves the kernels out")
    benchmark.group = f"the main job with no kernels, {job.__name__}"
    plain = benchmark.pedantic(train, rounds=1)
    benchmark.extra_info["ratio"] = plain / usual
    remark(f"{benchmark.group}: {plain:.1f} s, against {usual:.1f} s with them, or {plain / usual:.2f}x")
