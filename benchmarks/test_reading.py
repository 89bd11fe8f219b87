"""From a folder of JPEG files to uint8 batches, against torchvision's ImageFolder with as many workers."""

import os
import shutil
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from benchmarks.contenders import OURS

WORKERS, BATCH = 2, 64
# How many files, their height and width, and the side that they are read at.
FOLDERS = [(6000, 32, 32, 32), (384, 375, 500, 256), (128, 1200, 1600, 96)]


@pytest.fixture
def device():
    return torch.device("cpu")


@pytest.fixture(scope="module", params=FOLDERS, ids=lambda folder: f"{folder[1]}x{folder[2]}")
def folder(request, tmp_path_factory):
    count, height, width, side = request.param
    root, random = tmp_path_factory.mktemp("images"), np.random.default_rng(0)
    for label in range(4):
        first = root / str(label) / "0.jpg"
        first.parent.mkdir()
        coarse = Image.fromarray(random.integers(30, 226, (6, 8, 3), dtype=np.uint8))
        grain = random.integers(-12, 13, (height, width, 1))
        pixels = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels.astype(np.uint8)).save(first, quality=90)
        for number in range(1, count // 4):
            shutil.copy(first, first.with_stem(str(number)))
    return root, side, f"read {count} JPEGs of {height}x{width} at {side}x{side}"


def with_ours(root, side):
    images = load_images(find_images(root).train, ImageFormat(side, side, 3))
    return list(images.batches((rows, None) for rows in torch.arange(len(images)).split(BATCH)))


def with_image_folder(root, side):
    with Image.open(root / "0/0.jpg") as first:
        fitting = [] if first.size == (side, side) else [transforms.Resize(side), transforms.CenterCrop(side)]
    images = ImageFolder(root, transforms.Compose([*fitting, transforms.PILToTensor()]))
    return [batch for batch, _ in DataLoader(images, BATCH, num_workers=WORKERS)]


@pytest.mark.parametrize("contender", [OURS, "aet-ext, cached", "ImageFolder"])
def test_reading(measure, folder, contender, tmp_path, monkeypatch):
    root, side, case = folder
    monkeypatch.setenv("AET_WORKERS", str(WORKERS))

    def read(reader):
        # Set on each call, since contenders take turns and each has its own cache.
        with mock.patch.dict(os.environ, AET_CACHE=str(tmp_path / "cache")):
            if contender == OURS:
                shutil.rmtree(tmp_path / "cache", ignore_errors=True)
            return reader(root, side)

    reader = with_image_folder if contender == "ImageFolder" else with_ours
    if contender == "ImageFolder":  # The two round an odd margin differently, by a pixel at most.
        ours, theirs = torch.cat(read(with_ours)), torch.cat(read(reader))
        assert (ours.float() - theirs.float()).abs().mean() < 4
    measure(case, contender, lambda: read(reader), least_rounds=3)
