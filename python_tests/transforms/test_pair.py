import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageOps

from aet_ext.ops import warp_perspective
from aet_ext.transforms import PairSampler, Preprocessing, Projective, Transformation

MEAN = torch.tensor([0.4914, 0.4822, 0.4465])[:, None, None]
STD = torch.tensor([0.2023, 0.1994, 0.2010])[:, None, None]
PLAIN = {"mean": (0.0,), "std": (1.0,)}


def noise(*shape):
    return torch.randint(1, 256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def test_matrices_take_the_original_to_the_transformed_over_grey(device):
    pair = PairSampler(Projective())(noise(16, 3, 32, 32).to(device))
    original, transformed = (view.cpu() * STD + MEAN for view in (pair.original, pair.transformed))
    expected = warp_perspective(original.double(), pair.matrices.cpu().double(), fill=128 / 255)
    torch.testing.assert_close(transformed, expected.float(), atol=1e-4, rtol=0)
    assert pair.target.shape == (16, 8)


@pytest.mark.parametrize("flip", [False, True])
def test_originals_are_every_window_of_the_padded_image(flip):
    image = noise(1, 1, 6, 7)
    sampler = PairSampler(Projective(), Preprocessing(crop=(5, 5), padding=1, flip=flip, **PLAIN))
    originals = sampler(image.expand(600, -1, -1, -1), torch.Generator().manual_seed(0)).original
    padded = F.pad(image[0, 0], (1, 1, 1, 1))
    windows = [padded[top : top + 5, left : left + 5] for top in range(4) for left in range(5)]
    windows += [window.flip(1) for window in windows] if flip else []
    seen = {tuple(row) for row in (originals * 255).round().flatten(1).int().tolist()}
    assert seen == {tuple(window.flatten().tolist()) for window in windows}


def test_uint8_and_float_images_give_the_same_pair():
    images, sampler = noise(8, 3, 20, 28), PairSampler(Projective())
    a, b = (sampler(batch, torch.Generator().manual_seed(3)) for batch in (images, images / 255))
    torch.testing.assert_close(a.transformed, b.transformed, atol=1e-4, rtol=0)
    assert torch.equal(a.target, b.target)


def test_autocast_does_not_round_a_custom_family_s_matrices():
    class Shift(Transformation):
        continuous = 1

        def draw(self, count, size, *, device="cpu", generator=None):
            matrix = torch.eye(3)
            matrix[0, 2] = 1.001
            return (matrix @ torch.eye(3)).expand(count, 3, 3), torch.zeros(count, 1)

    with torch.autocast("cpu", torch.bfloat16):
        assert PairSampler(Shift())(noise(2, 3, 8, 8)).matrices[0, 0, 2].item() == pytest.approx(
            1.001, abs=1e-6
        )
    Shift.continuous = 2
    with pytest.raises(ValueError, match=r"Shift.draw must return .* 2 x 2 target"):
        PairSampler(Shift())(noise(2, 3, 8, 8))


@pytest.mark.parametrize(
    "shape", [(0, 3, 32, 32), (1, 1, 28, 28), (2, 4, 9, 17), (2, 13, 8, 8), (2, 1, 1, 1)]
)
def test_any_batch_size_and_channel_count(shape):
    pair = PairSampler(Projective())(noise(*shape))
    assert pair.original.shape == pair.transformed.shape == shape
    assert pair.transformed.isfinite().all()


def test_prepare_resizes_and_crops_as_pillow_does():
    pixels = noise(1, 1, 60, 90)
    prepared = Preprocessing(size=(20, 20), crop=(16, 16), **PLAIN).prepare(pixels)
    expected = ImageOps.fit(Image.fromarray(pixels[0, 0].numpy()), (20, 20), Image.Resampling.BILINEAR)
    np.testing.assert_allclose(prepared[0, 0] * 255, np.asarray(expected)[2:18, 2:18], atol=1.01)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (noise(3, 32, 32), r"N x C x H x W images, got \(3, 32, 32\)"),
        (noise(2, 32, 32, 3), "looks like N x H x W x C"),
        (noise(2, 3, 8, 8).float(), r"in \[0, 1\]"),
        (torch.full((2, 3, 8, 8), torch.nan), "nan"),
        (noise(2, 3, 8, 8).long(), "int64"),
        (np.zeros((2, 3, 8, 8)), "ndarray"),
    ],
)
def test_bad_images_are_named(images, message):
    with pytest.raises((ValueError, TypeError), match=message):
        PairSampler(Projective())(images)


def test_settings_that_do_not_fit_the_images_are_named():
    with pytest.raises(ValueError, match="one channel for each"):
        Preprocessing(**PLAIN).prepare(noise(1, 3, 8, 8))
    with pytest.raises(ValueError, match=r"crop of \(9, 9\) does not fit"):
        Preprocessing(crop=(9, 9)).augment(noise(1, 3, 8, 8))
    with pytest.raises(TypeError, match="size must be a tuple"):
        Preprocessing(size=32)
