import pytest

from aet_ext._support.errors import InputError
from aet_ext.images import load_images
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import TINY, labels_of, pixels_of, write_images


def test_as_distributed(tmp_path):
    names = ["a/abbey/1.jpg", "f/field/wild/2.jpg", "f/field/cultivated/3.jpg", "f/field/wild/4.jpg"]
    pixels = write_images(
        tmp_path / "data/vision/torralba/deeplearning/images256", *names, "a/abbey/unlisted.jpg"
    )
    lists = tmp_path / "trainvalsplit_places205"
    lists.mkdir()
    (lists / "train_places205.csv").write_text(f"{names[0]} 0\n{names[1]} 2\n{names[2]} 1\n")
    (lists / "val_places205.csv").write_text(f"{names[3]} 2\r\n")
    catalog = find_images(tmp_path)
    assert list(labels_of(catalog.train).values()) == ["abbey", "field/wild", "field/cultivated"]
    assert list(labels_of(catalog.val).values()) == ["field/wild"]
    assert (pixels_of(load_images(catalog.val, TINY)) == pixels[3]).all()

    (lists / "val_places205.csv").write_text(f"{names[3]} 2\n{names[0]}\n")
    with pytest.raises(InputError, match=r"val_places205\.csv .*line 2"):
        find_images(tmp_path)
