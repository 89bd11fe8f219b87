import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision.transforms.v2 import functional

from benchmarks.study.rand_augment import GEOMETRIC, GREY, PHOTOMETRIC, cut_out, movements, rand_augment
from benchmarks.study.views import draw_windows, jitter, recolour, resized_crops


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(90, 150, (4, 3, 24, 32), dtype=torch.uint8)


def pillow(image):
    return Image.fromarray(image.permute(1, 2, 0).numpy())


def distance(image, picture):
    return np.abs(image.permute(1, 2, 0).numpy().astype(float) - np.asarray(picture)).max()


def test_a_resized_crop_is_pillows(images):
    windows = draw_windows(4, 0.08)
    mirror = torch.tensor([[-1.0, 0, 31], [0, 1, 0], [0, 0, 1]])
    for image, crop, (x, y, w, h) in zip(
        images, resized_crops(images, windows, mirror), windows.tolist(), strict=True
    ):
        box = 32 * x, 24 * y, min(32, 32 * (x + w)), min(24, 24 * (y + h))
        assert distance(crop, ImageOps.mirror(pillow(image).resize((32, 24), Image.BILINEAR, box))) <= 1


def test_windows_lie_inside_and_cover_the_range_of_areas():
    torch.manual_seed(0)
    left, top, width, height = draw_windows(5000, 0.2).T
    assert min(left.min(), top.min()) >= -1e-6 and max((left + width).max(), (top + height).max()) <= 1 + 1e-6
    quartiles = (width * height).quantile(torch.tensor([0, 0.5, 1]))
    assert quartiles.tolist() == pytest.approx([0.2, 0.6, 1], abs=0.02)
    assert (width / height).log().abs().max() == pytest.approx(np.log(4 / 3), abs=0.01)


@pytest.mark.parametrize("channels", [1, 3])
def test_recolouring_is_torchvisions_where_nothing_clips(images, channels):
    images, factors = images[:, :channels], 0.6 + 0.8 * torch.rand(3, 4)
    results = recolour(images, *factors, torch.zeros(4))
    for image, result, (brightness, contrast, saturation) in zip(images, results, factors.T, strict=True):
        expected = functional.adjust_contrast(functional.adjust_brightness(image / 255, brightness), contrast)
        torch.testing.assert_close(
            result, functional.adjust_saturation(expected, saturation), atol=1e-3, rtol=0
        )


def test_hue_turns_about_as_far_as_in_hsv_and_keeps_the_luma(images):
    one = torch.ones(4)
    turned = recolour(images, one, one, one, 0.1 * one)
    before, after = (
        np.asarray(pillow(x[0]).convert("HSV"))[..., 0] / 255 for x in (images, (255 * turned).byte())
    )
    assert np.median((after - before) % 1) == pytest.approx(0.1, abs=0.02)
    luma = functional.rgb_to_grayscale
    torch.testing.assert_close(luma(turned), luma(images / 255), atol=1e-3, rtol=0)


def test_jitter_leaves_and_greys_the_stated_shares(images):
    many = images[:1, :, :4, :4].expand(4000, 3, 4, 4)
    result = jitter(many, 0.5, 0.2)
    unchanged = (result - many / 255).abs().amax((1, 2, 3)) < 1e-5
    grey = result.std(1).amax((1, 2)) < 1e-5
    assert [unchanged.float().mean(), grey.float().mean()] == pytest.approx([0.2 * 0.8, 0.2], abs=0.02)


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
