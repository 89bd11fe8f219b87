import pytest
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, Survey, load_images, measure, survey
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import numbered, pixels_of


def test_the_typical_size_ignores_outliers_and_bad_files(tmp_path):
    for name, size in zip(numbered(5), [(30, 20)] * 3 + [(2, 2), (400, 400)], strict=True):
        Image.new("L", size).save(tmp_path / name)
    Image.new("L", (30, 20)).save(tmp_path / "grey-palette.gif")
    (tmp_path / "empty.png").touch()
    assert survey(find_images(tmp_path).train) == Survey(20, 30, 1)


@pytest.mark.parametrize("coloured", [0, 7, 19])
def test_one_colour_image_outside_the_sample_keeps_its_colour(tmp_path, monkeypatch, coloured):
    monkeypatch.setattr(measure, "_SURVEYED", 3)
    for number, name in enumerate(numbered(20)):
        Image.new("RGB" if number == coloured else "L", (8, 8)).save(tmp_path / name)
    assert survey(find_images(tmp_path).train).channels == 3


def test_colour_is_never_turned_grey_without_a_word(tmp_path, caplog):
    Image.new("RGB", (8, 8), (255, 0, 0)).save(tmp_path / "red.png")
    for _ in ("decoded", "cached"):
        assert (pixels_of(load_images(find_images(tmp_path).train, ImageFormat(8, 8, 1))) == 76).all()
        assert "turned grey" in caplog.text


def test_nothing_readable_names_a_file(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(InputError, match=r"a\.png is empty"):
        survey(find_images(tmp_path).train)
