import imagecodecs
import numpy as np
import pytest
from PIL import Image

import aet_ext
from aet_ext.images import ImageFormat, load_images, measure_background
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import TINY, pixels_of
from python_tests.support import SMALL


def write_shapes(folder, shades, kind="png"):
    for number, shade in enumerate(shades):
        pixels = np.zeros((8, 8, 4), np.uint8)
        pixels[2:6, 2:6] = shade, shade, shade, 255
        if kind == "deep":
            (folder / f"{number}.png").write_bytes(imagecodecs.png_encode(pixels.astype(np.uint16) * 257))
        else:
            Image.fromarray(pixels).save(folder / f"{number}.{kind}")
    return find_images(folder).train


@pytest.mark.parametrize("kind", ["png", "gif", "tif", "deep"])
@pytest.mark.parametrize(("shades", "grey"), [((0, 90), 255), ((255, 128), 0), ((255, 0), 128)])
def test_the_background_is_one_that_the_pictures_show_against(tmp_path, kind, shades, grey):
    listing = write_shapes(tmp_path, shades, kind)
    assert measure_background(listing, TINY) == grey
    pixels = pixels_of(load_images(listing, ImageFormat(8, 8, 3, background=grey)))
    assert (pixels[:, :, 0, 0] == grey).all() and tuple(pixels[:, 0, 4, 4]) == shades


def test_a_picture_that_the_background_hides_is_named(tmp_path, caplog):
    load_images(write_shapes(tmp_path, (0, 255)), TINY)
    assert "1 of 2 images, such as '1.png', have the colour of the background" in caplog.text


@pytest.mark.slow
def test_a_run_keeps_its_background(tmp_path):
    write_shapes(tmp_path, (255, 250, 245, 240))
    run = aet_ext.train(tmp_path, tmp_path / "run", steps=1, settings=SMALL)
    assert aet_ext.Run(run.path)._folder.config.images.format().background == 0
