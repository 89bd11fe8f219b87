"""Deep images: one range a channel for the whole set."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, load_images, measure_range
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import load_as_found, noise, pixels_of, write_tiffs


def load(images):
    return load_as_found(find_images(images).train)


def in_units(images):
    """The loaded pixels, back in the files' own units."""
    low, high = (
        np.array(each)[:, None, None] for each in (images.format.range.low, images.format.range.high)
    )
    return pixels_of(images) * (high - low) + low


@pytest.mark.parametrize("seed", range(20))
def test_the_range_is_that_of_the_clean_values_whatever_is_hot_or_missing(seed):
    generator = np.random.default_rng(seed)
    dtype = generator.choice(["uint16", "int16", "int32", "float32", "float64"])
    channels, side = generator.integers(1, 4), generator.integers(12, 40)
    gains = generator.integers(1, 20, (channels, 1, 1)) * (
        10.0 ** generator.integers(-9, 6) if "f" in dtype else 1
    )
    clean = ((generator.integers(0, 100, (12, channels, side, side)) + 400) * gains).astype(dtype)
    clean[:, :, -1, -2:] = np.concatenate([400 * gains, 499 * gains], 2)[:, 0]
    spoilt = clean.copy()
    for image in spoilt:
        image[:, generator.integers(side - 2), generator.integers(side)] = 3 * clean.max()
    spoilt[0, :, : side - 2, 5] = 0  # A dead column.
    if "f" in dtype:
        spoilt[::2, :, :4, :4] = np.nan
    images = load(spoilt)
    assert np.allclose(images.format.range.low, 400 * gains.ravel(), rtol=1e-6, atol=0)
    assert np.allclose(images.format.range.high, 499 * gains.ravel(), rtol=1e-6, atol=0)
    kept = spoilt == clean
    assert (abs(in_units(images) - clean) / gains)[kept].max() < 0.01
    assert images.dtype == torch.float32 and np.isfinite(pixels_of(images)).all()


def test_a_few_small_spots_on_noise_keep_their_brightness():
    generator = np.random.default_rng(0)
    rows, columns = np.mgrid[:200, :200]
    spot = np.exp(-((rows - 50) ** 2 + (columns - 70) ** 2) / 3)
    stack = np.array(
        [generator.normal(100, 3, spot.shape) + peak * spot for peak in (500, 1000, 4000)], np.uint16
    )
    assert np.allclose(in_units(load(stack)).max((1, 2, 3)), stack.max((1, 2)), atol=0.1)


def test_single_counts_on_an_empty_ground_are_the_signal():
    stack = np.zeros((4, 32, 32), np.uint16)
    stack[:, 3, 3] = 1, 2, 3, 4
    assert np.allclose(pixels_of(load(stack))[:, 0, 3, 3], [0.25, 0.5, 0.75, 1], atol=1e-4)


def test_one_saturated_frame_among_many_flattens_nothing():
    stack = noise(150, 8, 8).astype(np.uint16)
    stack[7] = 65535
    assert load(stack).format.range.high == (255,)


@pytest.mark.parametrize(
    ("dtype", "value", "written"),
    [
        ("f4", -9999, "-9999"),
        ("f4", -3.4028235e38, "-3.40282e+38"),
        ("i2", -32768, "-32768"),
        ("f4", np.nan, "nan"),
    ],
)
def test_declared_no_data_is_left_out_filled_and_counted(tmp_path, caplog, dtype, value, written):
    stack = noise(4, 2, 16, 16).astype(dtype) + 1000
    stack[::2, :, :5, :5] = value
    write_tiffs(tmp_path, stack, written)
    images = load(tmp_path)
    assert (images.format.range.low, images.format.range.high) == ((1000, 1000), (1255, 1255))
    assert abs(in_units(images)[0, :, :5, :5] - 1128).max() < 15
    assert "2 of 4 images, such as '000.tif', have pixels with no data" in caplog.text


def test_no_data_that_is_not_declared_is_pointed_out_and_can_be(caplog):
    stack = noise(4, 1, 16, 16).astype("f4") / 50
    stack[:, :, :5, :5] = -9999
    listing = find_images(stack).train
    assert measure_range(listing, ImageFormat(16, 16, 1)).low == (-9999,)
    assert "'images.no_data': -9999" in caplog.text
    assert measure_range(listing, ImageFormat(16, 16, 1), -9999).low == (0,)


@pytest.mark.parametrize("stream", [False, True])
def test_chosen_bands_are_resized_with_more_than_eight_bits(tmp_path, stream):
    stack = np.random.default_rng(0).integers(0, 4096, (3, 13, 24, 24), np.uint16)
    write_tiffs(tmp_path, stack)
    listing, format = find_images(tmp_path).train, ImageFormat(8, 8, 3, bands=(9, 3, 2), band_count=13)
    images = load_images(listing, replace(format, range=measure_range(listing, format)), stream=stream)
    chosen = torch.from_numpy(stack[:, [8, 2, 1]].astype(float))
    expected = torch.nn.functional.interpolate(chosen, (8, 8), mode="bilinear", antialias=True)
    assert abs(in_units(images) - expected.numpy()).max() < 0.1
    with pytest.raises(InputError, match="has 13 channels where 12 are expected"):
        load_images(listing, replace(format, band_count=12))


def test_everyday_pictures_as_floats_keep_their_scale():
    pictures = noise(3, 3, 8, 8) // 2 + 10
    for white in (1, 255):
        images = load(pictures * (white / 255))
        assert images.format.range.high == (white,) * 3
        assert np.allclose(pixels_of(images), pictures / 255, atol=1e-6)
        assert np.allclose(pixels_of(load_images(find_images(pictures).train, images.format)), pictures / 255)


def test_images_in_other_units_are_pointed_out(caplog):
    pictures = noise(3, 1, 8, 8)
    format = load(pictures.astype(np.uint16) * 16).format
    for given, words in (
        (pictures, "not in the type and units"),
        (pictures / 255, "not in the type and units"),
        (pictures.astype(np.uint16) * 257, "largely outside"),
    ):
        caplog.clear()
        load_images(find_images(given).train, format)
        assert words in caplog.text


def test_a_model_of_eight_bits_sees_a_deep_image_as_a_viewer_does(tmp_path, caplog):
    pictures = noise(2, 1, 8, 8)
    write_tiffs(tmp_path, pictures.astype(np.uint16) * np.array([257, 16], np.uint16)[:, None, None, None])
    pixels = pixels_of(load_images(find_images(tmp_path).train, ImageFormat(8, 8, 1)))
    assert (pixels[0] == pictures[0]).all() and pixels[1].max() == round(int(pictures[1].max()) * 16 / 257)
    assert "1 of 2 images, such as '001.tif', have more than 8 bits, and are nearly black" in caplog.text
