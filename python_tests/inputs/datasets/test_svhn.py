import numpy as np
import pytest

from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import load_as_found, noise, pixels_of


def test_label_10_is_the_digit_0(tmp_path):
    savemat = pytest.importorskip("scipy.io").savemat
    images = noise(32, 32, 3, 4)
    for split in ("train", "test"):
        savemat(tmp_path / f"{split}_32x32.mat", {"X": images, "y": np.uint8([[1], [10], [9], [10]])})
    catalog = find_images(tmp_path)
    assert catalog.classes == tuple("0123456789")
    assert catalog.train.labels.tolist() == catalog.test.labels.tolist() == [1, 0, 9, 0]
    assert pixels_of(load_as_found(catalog.train))[3, 2, 5, 7] == images[5, 7, 2, 3]
