import gzip
import struct

import pytest

from aet_ext._support.errors import InputError
from aet_ext.images import Survey, survey
from aet_ext.inputs.discover import demo_path, find_images
from python_tests.inputs.samples import labels_of, load_as_found, noise, pixels_of

IMAGES = noise(3, 6, 7)
IMAGE_FILE = struct.pack(">4i", 2051, 3, 6, 7) + IMAGES.tobytes()
LABEL_FILE = struct.pack(">2i", 2049, 3) + bytes([7, 0, 7])


@pytest.mark.parametrize(
    ("images", "labels"),
    [
        ("MNIST/raw/{}-images-idx3-ubyte", "MNIST/raw/{}-labels-idx1-ubyte"),
        ("{}-images-idx3-ubyte.gz", "{}-labels-idx1-ubyte.gz"),
        ("{}-images.idx3-ubyte", "{}-labels.idx1-ubyte"),
        ("emnist-digits-{}-images-idx3-ubyte", "emnist-digits-{}-labels-idx1-ubyte"),
    ],
)
def test_as_distributed(tmp_path, images, labels):
    (tmp_path / images).parent.mkdir(parents=True, exist_ok=True)
    for split in ("train", "t10k"):
        for name, content in ((images, IMAGE_FILE), (labels, LABEL_FILE)):
            (tmp_path / name.format(split)).write_bytes(gzip.compress(content) if ".gz" in name else content)
    catalog = find_images(tmp_path)
    expected = IMAGES.swapaxes(1, 2) if "emnist" in images else IMAGES
    for listing in (catalog.train, catalog.test):
        assert (pixels_of(load_as_found(listing))[:, 0] == expected).all()
        assert list(labels_of(listing).values()) == ["7", "0", "7"]


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (IMAGE_FILE[:-1], LABEL_FILE, "125 values where its header says 126"),
        (b"<html>", LABEL_FILE, "its header is not"),
        (IMAGE_FILE, struct.pack(">2i", 2049, 1) + b"\0", "3 images but 1 labels"),
    ],
    ids=["cut", "not idx", "too few labels"],
)
def test_damage_is_named(tmp_path, images, labels, message):
    (tmp_path / "train-images-idx3-ubyte").write_bytes(images)
    (tmp_path / "train-labels-idx1-ubyte").write_bytes(labels)
    with pytest.raises(InputError, match=f"train-.*{message}"):
        find_images(tmp_path)


def test_the_demo_images_are_small_balanced_and_rightly_named():
    assert sum(path.stat().st_size for path in demo_path().iterdir()) <= 5_000_000
    assert "Zalando" in (demo_path() / "LICENSE.txt").read_text()
    catalog = find_images(demo_path())
    assert survey(catalog.train) == Survey(28, 28, 1)
    for listing, count in ((catalog.train, 1000), (catalog.test, 200)):
        assert listing.labels.bincount().tolist() == [count] * 10
        pixels = pixels_of(load_as_found(listing))[:, 0]
        trouser, sneaker = (
            pixels[listing.labels == catalog.classes.index(name)].mean(0) for name in ("Trouser", "Sneaker")
        )
        assert trouser[:, :5].mean() < 10 < trouser[:5].mean()  # Tall and narrow.
        assert sneaker[:5].mean() < 10 < sneaker[:, :5].mean()  # Low and long.
