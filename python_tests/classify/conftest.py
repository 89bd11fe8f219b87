import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import demo_path, find_images


@pytest.fixture(scope="session")
def clothes(tmp_path_factory):
    """A flat folder of 600 real images of trousers, pullovers, sneakers and bags, and each one's class."""
    listing = find_images(demo_path()).train
    listing = listing.subset(torch.isin(listing.labels, torch.tensor([1, 4, 7, 9]))).subset(torch.arange(600))
    folder, truth = tmp_path_factory.mktemp("clothes"), {}
    for row, pixels in enumerate(load_images(listing, ImageFormat(28, 28, 1)).read(torch.arange(600))):
        Image.fromarray(pixels[0].numpy()).save(folder / f"{row:03}.png")
        truth[f"{row:03}.png"] = listing.annotations.classes[listing.labels[row]]
    return folder, truth


@pytest.fixture(scope="session")
def features(clothes, tmp_path_factory):
    """A run with no labels."""
    settings = {"training.batch_size": 16}
    return aet_ext.train(
        clothes[0], tmp_path_factory.mktemp("features"), pretrained=False, steps=100, settings=settings
    )


@pytest.fixture(scope="session")
def better_features(clothes, tmp_path_factory):
    """For audits. After 100 steps, which labels look wrong still turns on a processor's rounding."""
    out, settings = tmp_path_factory.mktemp("better"), {"training.batch_size": 16}
    return aet_ext.train(clothes[0], out, pretrained=False, steps=400, settings=settings)
