import pytest
import torch

from aet_ext.images import ImageFormat
from aet_ext.training.feed import Feed, Stream
from python_tests.support import class_folder, examples

LABELS = torch.arange(9) // 3


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return examples(class_folder(tmp_path_factory.mktemp("data"), 3), ImageFormat(16, 16, 3)).images


def rows(images, batch_size, steps, device="cpu"):
    known = images.read(torch.arange(len(images))).flatten(1)
    found = []
    for pixels, labels in Feed([Stream(images, batch_size, LABELS)], 0, torch.device(device)).batches(steps):
        assert len(pixels) == batch_size
        batch = (pixels.cpu().flatten(1)[:, None] == known).all(2).int().argmax(1)
        assert torch.equal(labels.cpu(), LABELS[batch])
        found += batch.tolist()
    return found


@pytest.mark.parametrize("batch_size", [2, 4, 9, 20])
def test_each_pass_shows_every_image_once_in_a_new_order(images, batch_size, device):
    seen = rows(images, batch_size, range(9), device)
    passes = [tuple(seen[start : start + 9]) for start in range(0, len(seen), 9)]
    assert all(sorted(one) == list(range(9)) for one in passes)
    assert len(set(passes)) == len(passes)


@pytest.mark.parametrize("batch_size", [4, 20])
def test_starting_late_gives_the_same_batches(images, batch_size):
    assert rows(images, batch_size, range(5, 9)) == rows(images, batch_size, range(9))[5 * batch_size :]


def test_a_resident_set_is_read_once_and_gives_the_same_batches(images, monkeypatch):
    expected = rows(images, 4, range(9))
    monkeypatch.setattr(Feed, "_fits_on_device", lambda self, images: True)
    assert rows(images, 4, range(9)) == expected

    feed = Feed([Stream(images, 4)], 0, torch.device("cpu"))
    (first,) = next(feed.batches(range(1)))
    monkeypatch.setattr(type(images), "read", lambda self, rows: pytest.fail("the images were read again"))
    assert torch.equal(next(feed.batches(range(1)))[0], first)
