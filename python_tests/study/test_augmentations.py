import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps

from benchmarks.study.rand_augment import GEOMETRIC, GREY, PHOTOMETRIC, cut_out, movements, rand_augment


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(90, 150, (4, 3, 24, 32), dtype=torch.uint8)


def pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def distance(image, picture):
    return np.abs(image.permute(1, 2, 0).numpy().astype(float) - np.asarray(picture)).max()


def enhance(kind):
    return lambda picture, level: kind(picture).enhance(0.05 + 0.9 * level)


IN_PILLOW = {
    "autocontrast": lambda picture, level: ImageOps.autocontrast(picture),
    "brightness": enhance(ImageEnhance.Brightness),
    "colour": enhance(ImageEnhance.Color),
    "contrast": enhance(ImageEnhance.Contrast),
    "equalize": lambda picture, level: ImageOps.equalize(picture),
    "posterize": lambda picture, level: ImageOps.posterize(picture, 8 - int(5 * level)),
    "sharpness": enhance(ImageEnhance.Sharpness),
    "solarize": lambda picture, level: ImageOps.solarize(picture, 256 * level),
}


@pytest.mark.parametrize("name", PHOTOMETRIC)
def test_each_photometric_operation_is_pillows(images, name):
    levels = torch.tensor([0.02, 0.45, 0.7, 0.98])
    results = PHOTOMETRIC[name](images, levels.view(4, 1, 1, 1))
    for image, result, level in zip(images, results, levels.tolist(), strict=True):
        assert distance(result, IN_PILLOW[name](pillow(image), level)) <= 1


def test_the_largest_movements_take_a_point_where_worked_by_hand():
    matrices = movements(torch.arange(-1, len(GEOMETRIC)), torch.ones(7), (21, 41))
    # Ten right of the centre, and five below it.
    moved = (matrices @ torch.tensor([30.0, 15, 1]))[:, :2]
    expected = [[30, 15], [30, 15], [31.160, 9.330], [31.5, 15], [30, 18], [42.3, 15], [30, 21.3]]
    torch.testing.assert_close(moved, torch.tensor(expected), atol=1e-3, rtol=0)


@pytest.mark.parametrize("channels", [1, 3])
def test_strong_augmentation_changes_nearly_every_image_but_not_its_input(images, channels):
    many = images[:1, :channels].repeat(300, 1, 1, 1)
    assert torch.equal(rand_augment(many, 0), many)
    assert (rand_augment(many, 2) != many).flatten(1).any(1).float().mean() > 0.85
    assert torch.equal(many, images[:1, :channels].expand_as(many))


def test_cutout_greys_one_patch_of_at_most_the_stated_sides():
    torch.manual_seed(0)
    patches = cut_out(torch.zeros(500, 1, 16, 32, dtype=torch.uint8), 0.5)[:, 0] == GREY
    heights, widths = patches.any(2).sum(1), patches.any(1).sum(1)
    assert torch.equal(patches.sum((1, 2)), heights * widths)
    assert (heights.max(), widths.max()) == (8, 16)
