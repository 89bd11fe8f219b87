import numpy as np
import pytest
import torch
from PIL import Image

from aet_ext.config.tables import read_preset
from aet_ext.ops import warp_perspective
from aet_ext.training import PRESETS
from aet_ext.transforms import Projective

# The authors' standardisation of Pillow's eight coefficients.
AUTHORS = {
    32: ([0, 0, 16, 0, 0, 16, 0, 0], [1, 1, 20, 1, 1, 20, 0.015, 0.015]),
    224: ([0, 0, 112, 0, 0, 112, 6.4e-5, 6.4e-5], [0.75, 0.75, 118, 0.75, 0.75, 118, 7.75e-4, 7.75e-4]),
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def moved_corners(matrices, height, width):
    corners = np.array([[0, width, width, 0], [0, 0, height, height], [1, 1, 1, 1]]) - [[0.5], [0.5], [0]]
    moved = matrices.double().numpy() @ corners
    return (moved[:, :2] / moved[:, 2:]).transpose(0, 2, 1) + 0.5


@pytest.mark.parametrize("side", [32, 224])
def test_pillow_draws_the_same_picture_from_the_target(side):
    options = read_preset("imagenet-aet", PRESETS)["transform"] if side == 224 else {}
    matrices, target = Projective(**options).draw(24, (side, side), generator=seeded())
    mean, std = map(np.array, AUTHORS[side])
    pixels = np.random.default_rng(0).integers(0, 256, (side, side), np.uint8)
    ours = warp_perspective(torch.from_numpy(pixels).expand(24, 1, -1, -1), matrices)[:, 0].numpy()
    # Pillow treats the border differently, so compare where all four taps are inside.
    inside = warp_perspective(torch.ones(24, 1, side, side), matrices)[:, 0].numpy() > 0.9999
    for index, coefficients in enumerate(target.double().numpy() * std + mean):
        theirs = Image.fromarray(pixels).transform(
            (side, side), Image.Transform.PERSPECTIVE, tuple(coefficients), Image.Resampling.BILINEAR
        )
        assert inside[index].mean() > 0.25
        assert np.abs(ours[index].astype(int) - np.asarray(theirs))[inside[index]].max() <= 1


def test_corners_move_by_whole_pixels_up_to_an_eighth_of_each_side():
    matrices, _ = Projective(scale=(1, 1), quarter_turns=False).draw(2000, (32, 48), generator=seeded())
    shifts = moved_corners(matrices, 32, 48) - [[0, 0], [48, 0], [48, 32], [0, 32]]
    np.testing.assert_allclose(shifts, shifts.round(), atol=1e-3)
    assert set(shifts[..., 0].round().flat) == set(range(-6, 7))
    assert set(shifts[..., 1].round().flat) == set(range(-4, 5))


def test_scale_is_uniform_about_the_true_centre_and_all_four_turns_are_drawn():
    matrices, _ = Projective(shift=0).draw(4000, (32, 32), generator=seeded())
    corners = moved_corners(matrices, 32, 32) - 16
    np.testing.assert_allclose(corners.mean(1), 0, atol=1e-3)
    scales = np.abs(corners[:, 0, 0]) / 16
    np.testing.assert_allclose(
        np.quantile(scales, [0, 0.25, 0.5, 0.75, 1]), [0.8, 0.9, 1, 1.1, 1.2], atol=0.015
    )
    _, counts = np.unique(np.sign(corners[:, 0]), axis=0, return_counts=True)
    np.testing.assert_allclose(counts, [1000] * 4, atol=100)


def test_the_target_does_not_depend_on_the_size():
    family = Projective(whole_pixels=False)
    small, large = (family.draw(16, size, generator=seeded())[1] for size in [(28, 28), (200, 300)])
    assert torch.equal(small, large)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": (1.2, 0.8)}, "scale"),
        ({"shift": 0.3}, "fold over"),
        ({"shift": -0.1}, "at least 0"),
        ({"scale": (0.4, 1.0), "shift": 0.09}, "horizon"),
        ({"target_std": (1.0,) * 7}, "eight"),
    ],
)
def test_impossible_ranges_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        Projective(**options)
