import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, Survey, load_images, survey
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import TINY, labels_of, noise, pixels_of, write_images


def pixels(images, format=TINY):
    return pixels_of(load_images(find_images(images).train, format))


def classes(catalog):
    return [name for listing in catalog.splits.values() for name in listing.annotations.names()]


@pytest.mark.parametrize("container", [list, tuple, np.array, "Series"])
def test_listed_paths_keep_their_order_and_spelling(tmp_path, monkeypatch, container):
    container = pytest.importorskip("pandas").Series if container == "Series" else container
    expected = write_images(tmp_path, "here/b.png", "there/a.png", "c.png")
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path))
    names = [str(tmp_path / "there/a.png"), "./b.png", "~/c.png", "./b.png"]
    catalog = find_images(container(names), {"b.png": "bee", tmp_path / "c.png": 7})
    assert list(catalog.train.names) == names
    assert classes(catalog) == [None, "bee", "7", "bee"]
    assert np.array_equal(pixels_of(load_images(catalog.train, TINY)), expected[[1, 0, 2, 0]])
    assert labels_of(find_images("~/there").train) == {"a.png": None}


@pytest.mark.parametrize("loaded", [False, True])
def test_a_pillow_image_is_read_as_its_file_is(tmp_path, loaded):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(noise(9, 14, 3)).save(tmp_path / "0.jpg", exif=exif)
    Image.fromarray(noise(20, 11, 4)).save(tmp_path / "1.png")
    Image.fromarray(noise(8, 8, 3)).convert("P").save(tmp_path / "2.gif")
    Image.fromarray(noise(12, 12).astype(np.uint16) * 16).save(tmp_path / "3.png")
    images = [Image.open(path) for path in sorted(tmp_path.iterdir())]
    images = [image.copy() for image in images] if loaded else images
    assert np.array_equal(pixels(images), pixels(tmp_path))
    assert list(find_images(images).train.names) == ["0", "1", "2", "3"]
    assert survey(find_images(images[0]).train) == Survey(14, 9, 3)


def test_arrays_and_tensors_give_the_same_in_any_layout_and_company():
    images = noise(3, 3, 8, 8)
    images[0] //= 16
    tensor = torch.from_numpy(images)
    floats = (tensor / 255).requires_grad_()
    for given in (tensor, floats, list(floats), images.astype(int), list(images.transpose(0, 2, 3, 1))):
        assert np.array_equal(pixels(given), images)
        assert np.array_equal(pixels(given[:1]), images[:1])
    mixed = [noise(16, 24, 3), noise(9, 9)]
    assert np.array_equal(pixels(mixed), pixels([Image.fromarray(each) for each in mixed]))
    windows = load_images(find_images(mixed).train, ImageFormat(8, 8, 3, random_window=True))
    assert np.array_equal(pixels_of(windows), pixels(mixed))


def test_labels_in_order_run_through_the_splits(tmp_path):
    pandas = pytest.importorskip("pandas")
    write_images(tmp_path, "train/a.png", "train/b.png", "val/c.png", "test/d.png")
    for labels in (
        [2, None, 10, 2],
        ("2", "", "10", 2.0),
        np.array([2, np.nan, 10, 2]),
        torch.tensor([2, -1, 10, 2]),
        list(torch.tensor([2, -1, 10, 2])),
        pandas.Series([2, pandas.NA, 10, 2], index=[9, 3, 5, 0], dtype="Int64"),
        pandas.Series({"d": 2, "val/c.png": 10, "b.png": None, "a.png": 2}),
        pandas.DataFrame({"score": [0.5] * 4, "label": [2, -1, 10, 2.0], "path": list("abcd")}),
    ):
        assert classes(find_images(tmp_path, labels)) == ["2", None, "10", "2"]


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        ([], None, "list of images is empty"),
        (None, None, "not NoneType"),
        (["a.png", float("nan")], None, "image 1 is float, in a list of paths"),
        ([(noise(8, 8), 1)], None, "image 0 is tuple"),
        ([noise(64)], None, r"image 0 has the shape \(64,\)"),
        (["gone.png"], None, r"gone\.png cannot be read: No such file"),
        (noise(2, 8, 8) * 1.0, None, "where float64 means 0 to 1"),
        (noise(2, 8, 8), [1], "one label for each of 2 images"),
        (noise(2, 8, 8), [1, 0.5], "holds 0.5"),
        (noise(2, 8, 8), 3, "not int"),
        (noise(2, 8, 8), {5: "a"}, "no image '5'"),
    ],
)
def test_bad_input_names_its_cause(images, labels, message):
    with pytest.raises(InputError, match=message):
        load_images(find_images(images, labels).train, TINY)


def test_reading_leaves_pillow_as_it_was_and_pandas_unimported(tmp_path):
    write_images(tmp_path, "a.png")
    script = (
        "import sys; from PIL import Image\n"
        "limit = Image.MAX_IMAGE_PIXELS\n"
        "from aet_ext.images import ImageFormat, load_images\n"
        "from aet_ext.inputs.discover import find_images\n"
        "load_images(find_images(sys.argv[1], ['a']).train, ImageFormat(8, 8, 3))\n"
        "print(Image.MAX_IMAGE_PIXELS == limit, 'HEIF' in Image.OPEN, 'pandas' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert result.stdout == "True False False\n"
