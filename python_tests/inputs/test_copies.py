import io
import signal

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

import aet_ext
from aet_ext.images import ImageFormat
from aet_ext.images.copies import near_copies
from aet_ext.inputs.splits import split_examples
from python_tests.support import SMALL, at_step, examples, texture

FORMAT = ImageFormat(64, 64, 3)


def as_jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=80)
    return Image.open(file).convert("RGB")


CHANGES = {
    "exact": lambda image: image.copy(),
    "saved again": as_jpeg,
    "resized": lambda image: image.resize((100, 100)),
    "turned": lambda image: image.rotate(90),
    "mirrored": ImageOps.mirror,
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.7),
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_found_and_nothing_else(change):
    pictures = [texture(seed) for seed in range(60)]
    found = near_copies(examples([*pictures, *map(CHANGES[change], pictures[:20])], FORMAT).images).closest()
    assert found.rows.tolist() == [*range(60, 80)] and found.others.tolist() == [*range(20)]


def test_parts_under_a_fixed_camera_are_not_copies():
    rng, parts = np.random.default_rng(0), []
    for number in range(40):
        draw = ImageDraw.Draw(image := Image.new("L", (128, 128), 30))
        draw.ellipse((20, 20, 108, 108), fill=190)
        if number % 2:
            middle, half = rng.uniform(40, 88, 2), rng.uniform(-9, 9, 2)
            draw.line((*(middle - half), *(middle + half)), fill=60, width=2)
        parts.append((np.asarray(image) + rng.normal(0, 3, (128, 128))).clip(0, 255).astype(np.uint8))
    assert not len(near_copies(examples(parts, ImageFormat(128, 128, 1)).images).rows)


def test_copies_lie_on_one_side_of_a_split():
    pictures = [change(texture(seed)) for seed in range(40) for change in list(CHANGES.values())[3:6]]
    known = examples(pictures, FORMAT, [row // 3 % 2 for row in range(120)])
    settings = {"per_class": None, "held_out": 0.3, "monitor": 0.2, "stable_split": True}
    for grouped in (False, True):
        split = split_examples(known, 0, group_copies=grouped, **settings)
        sides = [(rows // 3).unique() for rows in (split.labeled, split.monitor, split.held_out)]
        assert all(map(len, sides)) and (len(torch.cat(sides)) == 40) == grouped


def test_a_run_resumes_on_its_stored_split_even_if_copies_are_found_otherwise(tmp_path, monkeypatch):
    pictures = [change(texture(seed)) for seed in range(12) for change in list(CHANGES.values())[3:6]]
    labels = [row // 3 % 2 for row in range(36)]
    keywords = {"labels": labels, "method": "supervised", "steps": 4, "size": 16, "settings": SMALL}
    whole = aet_ext.train(pictures, tmp_path / "whole", **keywords)
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt):
            aet_ext.train(pictures, tmp_path / "broken", **keywords)
    monkeypatch.setattr("aet_ext.inputs.annotations.near_copies", lambda _: near_copies())
    resumed = aet_ext.resume(tmp_path / "broken", pictures, labels=labels)
    torch.testing.assert_close(*(aet_ext.load(run).state_dict() for run in (whole, resumed)), atol=0, rtol=0)
