import itertools
import os
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, load_images
from aet_ext.images.store import cache_folder
from aet_ext.inputs.annotations import Examples
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from python_tests.inputs.samples import (
    TINY,
    loaded_labels_of,
    noise,
    numbered,
    pixels_of,
    write_images,
)

cached_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["cached", "streamed"])


@cached_and_streamed
def test_batches_follow_endless_requests_and_leave_the_global_generator_alone(tmp_path, stream):
    pixels = write_images(tmp_path, *numbered(40))
    state = torch.get_rng_state()
    images = load_images(find_images(tmp_path).train, TINY, stream=stream)
    generator, drawn = torch.Generator().manual_seed(0), []

    def requests():
        for size in itertools.cycle([5, 150, 0, 1]):
            drawn.append(torch.randint(40, (size,), generator=generator))
            yield drawn[-1], None

    for step, batch in enumerate(itertools.islice(images.batches(requests()), 12)):
        assert batch.dtype == torch.uint8
        assert batch.is_contiguous()
        assert np.array_equal(batch, pixels[drawn[step].numpy()])
        assert len(drawn) <= step + 6
    assert images.in_memory == (not stream)
    assert torch.equal(torch.get_rng_state(), state)


@cached_and_streamed
def test_a_subset_of_a_subset(tmp_path, stream):
    pixels = write_images(tmp_path, *numbered(6))
    images = load_images(find_images(tmp_path).train.subset([5, 3, 1, 0]), TINY, stream=stream)
    part = images.subset(torch.tensor([2, 0]))
    assert list(part.names) == ["001.png", "005.png"]
    part.read([0, 1]).zero_()  # A batch is the caller's to overwrite.
    assert (pixels_of(part) == pixels[[1, 5]]).all()


@cached_and_streamed
def test_bad_files_stop_with_their_paths_or_are_skipped(tmp_path, stream, caplog):
    pixels = write_images(tmp_path, "a/good.png", "b/good.png")
    for name in ("a/cut.jpg", "a/cut.png", "a/cut.tif"):
        Image.fromarray(noise(64, 64, 3)).save(tmp_path / name)
        os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4)
    (tmp_path / "a/empty.png").touch()
    (tmp_path / "b/link.png").symlink_to("nowhere")
    (tmp_path / "b/page.jpg").write_text("<html>Not found</html>")
    os.mkfifo(tmp_path / "b/pipe.png")
    bad = ("a/cut.jpg", "a/cut.png", "a/cut.tif", "a/empty.png", "b/link.png", "b/page.jpg", "b/pipe.png")
    listing = find_images(tmp_path).train

    with pytest.raises(InputError, match=r"(?s)7 of 9 images.*skip_bad=True") as refusal:
        load_images(listing, TINY, stream=stream)
    images = load_images(listing, TINY, stream=stream, skip_bad=True)
    for report in (str(refusal.value), caplog.text):
        assert all(str(tmp_path / name) in report for name in bad)
    assert list(images.names) == ["a/good.png", "b/good.png"]
    examples = Inputs(Given(tmp_path, skip_bad=True)).train(TINY)
    assert loaded_labels_of(examples) == {"a/good.png": "a", "b/good.png": "b"}
    assert (pixels_of(images) == pixels).all()
    with pytest.raises(InputError, match="leaves none"):
        load_images(listing.subset([0]), TINY, stream=stream, skip_bad=True)


def test_a_streamed_file_that_changes_during_training_is_named(tmp_path):
    write_images(tmp_path, *numbered(2))
    images = load_images(find_images(tmp_path).train, TINY, stream=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "000.png")
    (tmp_path / "001.png").unlink()
    for row, message in enumerate([r"000\.png has changed", r"001\.png .*No such file"]):
        with pytest.raises(InputError, match=message):
            images.read([row] * 200)


def test_what_is_too_large_for_the_cache_is_streamed(tmp_path, monkeypatch, cache):
    pixels = write_images(tmp_path, *numbered(10))
    monkeypatch.setattr(cache_folder, "SIZE_LIMIT", pixels.size)
    images = load_images(find_images(tmp_path).train, TINY)
    assert not images.in_memory
    assert (pixels_of(images) == pixels).all()
    assert [file.stat().st_size for file in cache.glob("*/pixels")] == [0]


@pytest.mark.parametrize(("size", "resize"), [((8, 11), True), ((10, 9), False)])
def test_a_seed_places_the_window_anywhere(tmp_path, size, resize):
    (picture,) = write_images(tmp_path, "a.png", size=size)
    images = load_images(find_images(tmp_path).train, ImageFormat(8, 8, 3, resize, random_window=True))
    corners = itertools.product(range(size[0] - 7), range(size[1] - 7))
    windows = {picture[:, top : top + 8, left : left + 8].tobytes() for top, left in corners}
    batch = images.read([0] * 100, window_seed=1)
    assert {image.numpy().tobytes() for image in batch} == windows
    assert torch.equal(batch, images.read([0] * 100, window_seed=1))
    assert not torch.equal(batch, images.read([0] * 100, window_seed=2))
    top, left = (size[0] - 8) // 2, (size[1] - 8) // 2
    assert (pixels_of(images)[0] == picture[:, top : top + 8, left : left + 8]).all()
    assert not images.in_memory


def test_the_fingerprint_follows_contents_and_labels_but_not_the_place(tmp_path):
    def fingerprint(root, labels="x,y", stream=None):
        table = tmp_path / "labels.csv"
        table.write_text("path,label\n000.png,{}\n001.png,{}".format(*labels.split(",")))
        listing = find_images(root, table).train
        return Examples(load_images(listing, TINY, stream=stream), listing.annotations).fingerprint()

    here, there = tmp_path / "here", tmp_path / "there"
    write_images(here, *numbered(3))
    shutil.copytree(here, there, copy_function=shutil.copy)
    seen = [fingerprint(here)]
    assert fingerprint(there) == fingerprint(there, stream=True) == seen[0]
    seen += [fingerprint(here, "y,x"), fingerprint(here, "x,z")]
    for change in (
        lambda: Image.new("RGB", (8, 8)).save(here / "002.png"),
        lambda: shutil.copy(here / "000.png", here / "003.png"),
        lambda: (here / "002.png").unlink(),
    ):
        change()
        seen.append(fingerprint(here))
    assert len(set(seen)) == 6


def test_threads_give_the_same_where_forking_is_unsafe(tmp_path, monkeypatch):
    pixels = write_images(tmp_path, *numbered(70))
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(os, "fork", None)
    assert (pixels_of(load_images(find_images(tmp_path).train, TINY, stream=True)) == pixels).all()


@cached_and_streamed
def test_a_crop_that_loses_over_a_tenth_is_said(tmp_path, stream, caplog):
    write_images(tmp_path, "a.png", size=(18, 32))
    load_images(find_images(tmp_path).train, ImageFormat(9, 16, 3), stream=stream)
    assert not caplog.text
    load_images(find_images(tmp_path).train, TINY, stream=stream)
    assert "lose about 44% of their area" in caplog.text


def test_a_truncated_file_is_refused_in_a_program_that_lets_pillow_pad_them(tmp_path, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    write_images(tmp_path, "a.png")
    (tmp_path / "a.png").write_bytes((tmp_path / "a.png").read_bytes()[:150])
    with pytest.raises(InputError, match="truncated"):
        load_images(find_images(tmp_path).train, TINY)
    assert ImageFile.LOAD_TRUNCATED_IMAGES
