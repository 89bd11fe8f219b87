import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torchvision.transforms.v2 import functional

from aet_ext.transforms import Preprocessing, ViewSampler
from aet_ext.transforms.view import draw_windows, jitter, recolour

PLAIN = {"mean": (0.0,) * 3, "std": (1.0,) * 3}
UNCHANGED = {"smallest_area": 1, "color_strength": 0, "gray_share": 0}


@pytest.fixture
def images():
    torch.manual_seed(0)
    return torch.randint(90, 150, (4, 3, 24, 32), dtype=torch.uint8)


def seeded():
    return torch.Generator().manual_seed(1)


@pytest.mark.parametrize("crop", [(24, 32), (24, 16), (12, 32)])
def test_a_view_is_pillows_resized_and_mirrored_crop(images, crop):
    sampler = ViewSampler(Preprocessing(crop=crop, **PLAIN), **UNCHANGED | {"smallest_area": 0.08})
    views = sampler(images, seeded(), mirrored=torch.ones(4, dtype=torch.int64))
    windows = draw_windows(4, 0.08, "cpu", seeded(), crop[1] / crop[0] * 24 / 32)
    for image, view, (x, y, w, h) in zip(images, views, windows.tolist(), strict=True):
        assert 0.749 < (32 * w / crop[1]) / (24 * h / crop[0]) < 1.334
        box = 32 * x, 24 * y, min(32, 32 * (x + w)), min(24, 24 * (y + h))
        picture = ImageOps.mirror(functional.to_pil_image(image).resize(crop[::-1], Image.BILINEAR, box))
        assert (255 * view - functional.pil_to_tensor(picture)).abs().max() < 2


@pytest.mark.parametrize("as_float", [False, True])
def test_a_view_is_mirrored_and_then_turned_as_torch_turns(images, as_float, device):
    images = images[..., :24].to(device)
    turns, mirrored = torch.tensor([4, 1, -2, 3], device=device), torch.tensor([2, 1, 0, 0], device=device)
    preprocessing = Preprocessing()
    views = ViewSampler(preprocessing, **UNCHANGED)(
        images / 255 if as_float else images, turns=turns, mirrored=mirrored
    )
    assert views.is_contiguous(memory_format=torch.channels_last)
    for turn, (view, image) in enumerate(zip(views, preprocessing.prepare(images), strict=True)):
        expected = (image.flip(2) if turn < 2 else image).rot90(turn, (1, 2))
        torch.testing.assert_close(view, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("flip", "share"), [(True, 0.5), (False, 0)])
def test_views_are_mirrored_only_if_the_preprocessing_flips(images, flip, share):
    many = images[:1, :, :6, :6].expand(1000, 3, 6, 6)
    views = ViewSampler(Preprocessing(flip=flip, **PLAIN), **UNCHANGED)(many)
    changed = (views - many / 255).abs().amax((1, 2, 3)) > 1e-3
    assert changed.float().mean() == pytest.approx(share, abs=0.05)


def test_antialiasing_evens_out_stripes_that_a_crop_shrinks():
    stripes = (torch.arange(60) % 2).float().expand(2, 3, 60, 60)
    plain, smooth = (
        ViewSampler(Preprocessing(crop=(12, 12), **PLAIN), antialias=x, **UNCHANGED)(stripes)
        for x in (False, True)
    )
    assert (plain - 0.5).abs().min() > 0.49
    assert (smooth - 0.5).abs().max() < 0.11


def test_antialiasing_changes_nothing_without_a_crop(images):
    plain, smooth = (ViewSampler(antialias=x)(images, seeded()) for x in (False, True))
    assert torch.equal(plain, smooth)


def test_a_generator_decides_everything_and_autocast_nothing(images):
    sampler = ViewSampler(cutout=1)
    first = sampler(images, seeded())
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(sampler(images, seeded()), first)
    assert (first == 0).any()


@pytest.mark.parametrize(
    ("name", "value"), [("smallest_area", 0), ("color_strength", 2), ("gray_share", -1), ("cutout", 1.5)]
)
def test_a_setting_out_of_range_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        ViewSampler(**{name: value})


@pytest.mark.parametrize("name", ["turns", "mirrored"])
@pytest.mark.parametrize("values", [torch.zeros(1, dtype=torch.int64), torch.zeros(4)])
def test_each_image_needs_its_own_whole_turn_and_mirroring(images, name, values):
    with pytest.raises(ValueError, match=f"{name} must be 4 integers"):
        ViewSampler()(images, **{name: values})


def test_windows_lie_inside_and_cover_the_range_of_areas():
    torch.manual_seed(0)
    left, top, width, height = draw_windows(5000, 0.2, "cpu", None).T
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
        np.asarray(functional.to_pil_image(x[0]).convert("HSV"))[..., 0] / 255
        for x in (images, (255 * turned).byte())
    )
    assert np.median((after - before) % 1) == pytest.approx(0.1, abs=0.02)
    luma = functional.rgb_to_grayscale
    torch.testing.assert_close(luma(turned), luma(images / 255), atol=1e-3, rtol=0)


def test_jitter_leaves_and_greys_the_stated_shares(images):
    many = images[:1, :, :4, :4].expand(4000, 3, 4, 4)
    result = jitter(many, 0.5, 0.2, None)
    unchanged = (result - many / 255).abs().amax((1, 2, 3)) < 1e-5
    grey = result.std(1).amax((1, 2)) < 1e-5
    assert [unchanged.float().mean(), grey.float().mean()] == pytest.approx([0.2 * 0.8, 0.2], abs=0.02)
