import numpy as np
import pytest
from PIL import Image

from aet_ext._support.errors import InputError
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from python_tests.inputs.samples import labels_of, load_as_found, noise, pixels_of, view


def load(tmp_path, array, stretch=True, **options):
    """By the rule of run format 1, unless told otherwise."""
    np.save(tmp_path / "a.npy", array)
    return load_as_found(find_images(tmp_path / "a.npy").train, stretch, **options)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 14, 64])
def test_every_layout_gives_the_same_and_a_fourth_channel_is_data(tmp_path, channels):
    images = noise(3, channels, 6, 7) if channels < 5 else noise(3, channels, 20, 20)
    for array in [images, images.transpose(0, 2, 3, 1), *[images[:, 0]] * (channels == 1)]:
        assert np.array_equal(pixels_of(load(tmp_path, array)), images)


@pytest.mark.parametrize(("dtype", "gain"), [("f4", 1 / 255), ("f8", 1), ("i8", 1)])
def test_eight_bit_pictures_in_other_types_keep_their_levels(tmp_path, dtype, gain):
    images = noise(3, 1, 6, 7) // 2 + 10
    assert (pixels_of(load(tmp_path, images.astype(dtype) * gain)) == images).all()


@pytest.mark.parametrize(("dtype", "gain", "offset"), [("u2", 16, 0), ("f4", 0.01, -1), ("f4", 1e-6, 0)])
def test_other_ranges_are_stretched(tmp_path, dtype, gain, offset):
    images = noise(3, 1, 6, 7)
    images[:, 0, 0, :2] = 0, 255
    assert (pixels_of(load(tmp_path, images.astype(dtype) * gain + offset)) == images).all()


def test_an_image_with_nan_is_bad(tmp_path):
    images = noise(3, 6, 7) / 255
    images[1, 2, 3] = np.nan
    with pytest.raises(InputError, match=r"a\.npy\[1\] holds NaN"):
        load(tmp_path, images)
    assert list(load(tmp_path, images, skip_bad=True).names) == ["a.npy[0]", "a.npy[2]"]


@pytest.mark.parametrize("shape", [(20, 30), (20, 30, 3)])
def test_an_array_is_resized_as_a_file_is(tmp_path, shape):
    np.save(tmp_path / "a.npy", noise(*shape)[None])
    Image.fromarray(noise(*shape)).save(tmp_path / "a.png")
    format = ImageFormat(8, 9, 3)
    assert (view(tmp_path / "a.npy", format) == view(tmp_path / "a.png", format)).all()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (noise(5, 3, 8, 3), r"ambiguous shape \(5, 3, 8, 3\)"),
        (noise(32, 32, 3), r"ambiguous shape \(32, 32, 3\)"),
        (noise(5, 784), r"shape \(5, 784\); expected N x H x W"),
        (noise(5, 8, 8, 65), "1 to 64 channels"),
        (noise(5, 9, 12, 13), "ambiguous shape"),
        (noise(32, 32, 13), "one H x W x C image"),
        (noise(0, 8, 8), r"shape \(0, 8, 8\)"),
        (noise(5, 8, 8).astype(complex), "complex"),
        (np.array([{}, {}]), "cannot read .*a.npy"),
    ],
)
def test_a_doubtful_array_is_refused(tmp_path, array, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, array)


def test_data_channels_are_not_converted(tmp_path):
    np.save(tmp_path / "a.npy", noise(2, 4, 8, 8))
    with pytest.raises(InputError, match="4 channels where 3 are expected"):
        load_images(find_images(tmp_path).train, ImageFormat(8, 8, 3))


@pytest.mark.parametrize("style", ["keras", "medmnist", "npy files", "npz files"])
def test_splits_and_labels_are_paired_by_name(tmp_path, style):
    splits = {
        "train": (noise(3, 8, 8), np.array([10, -1, 2])),
        "test": (noise(1, 8, 8, seed=1), np.array([2])),
    }
    if style == "keras":
        arrays = {
            f"{role}_{split}": splits[split][index] for split in splits for index, role in enumerate("xy")
        }
        np.savez(tmp_path / "all.npz", **arrays)
    elif style == "medmnist":
        arrays = {f"{split}_images": images for split, (images, _) in splits.items()}
        arrays |= {f"{split}_labels": labels[:, None] for split, (_, labels) in splits.items()}
        np.savez_compressed(tmp_path / "all.npz", **arrays)
    for split, (images, labels) in splits.items():
        if style == "npy files":
            np.save(tmp_path / f"{split}.npy", images)
            np.save(tmp_path / f"{split}_labels.npy", labels.astype(float))
        elif style == "npz files":
            np.savez(tmp_path / f"{split}.npz", images, labels)
    catalog = find_images(tmp_path)
    assert list(labels_of(catalog.train).values()) == ["10", None, "2"]
    assert list(labels_of(catalog.test).values()) == ["2"]
    assert (pixels_of(load_as_found(catalog.test))[:, 0] == splits["test"][0]).all()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"labels": np.eye(3)}, "one label for each of 3 images"),
        ({"labels": np.array([0, 0.5, 1])}, "holds 0.5"),
        ({"masks": noise(3, 8, 8)}, "both a.npz:images and a.npz:masks"),
    ],
)
def test_doubtful_companions_are_refused(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", images=noise(3, 8, 8), **arrays)
    with pytest.raises(InputError, match=message):
        find_images(tmp_path / "a.npz")


def test_one_value_past_white_does_not_change_the_rule(tmp_path, caplog):
    images = noise(3, 1, 6, 7) // 2 + 10
    floats = images / 255
    floats[0, 0, 0, 0], images[0, 0, 0, 0] = 1.01, 255
    assert (pixels_of(load(tmp_path, floats)) == images).all()
    assert "taking 0 as black and 1 as white" in caplog.text


def test_the_rule_for_sixteen_bits_is_printed_too(tmp_path, caplog):
    load(tmp_path, noise(3, 6, 7).astype("u2"))
    assert "stretching each image" in caplog.text


def test_keys_give_the_roles_whatever_the_suffix_s_case(tmp_path):
    with (tmp_path / "A.NPZ").open("wb") as file:
        np.savez(file, images=noise(2, 8, 8), labels=[1, 0])
    assert find_images(tmp_path / "A.NPZ").train.labels.tolist() == [1, 0]
