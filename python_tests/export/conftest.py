import numpy as np
import pytest
import torch
from PIL import Image

from python_tests.support import split_folder, train


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """36 training and 12 test images of 20x28, whose 5x7 feature map does not divide into 4x4."""
    return split_folder(tmp_path_factory.mktemp("data"), size=(20, 28))


@pytest.fixture(scope="session")
def unlabelled_run(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("avt")
    train(data, run, "--method", "avt")
    return run


@pytest.fixture(scope="session")
def classifier_run(data, tmp_path_factory):
    run = tmp_path_factory.mktemp("sat")
    train(data, run, "--method", "sat", steps=30)
    return run


@pytest.fixture
def pixels():
    """Reads files with Pillow alone."""

    def read(root, names):
        return torch.from_numpy(np.stack([Image.open(root / name) for name in names])).permute(0, 3, 1, 2)

    return read
