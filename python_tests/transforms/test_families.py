import math

import pytest
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as tv

from aet_ext.ops import warp_perspective
from aet_ext.transforms import Affine, Compose, Flip, Projective, QuarterTurn

FAMILIES = {
    "projective": Projective(),
    "affine": Affine(),
    "affine, whole pixels": Affine(whole_pixels=True),
    "quarter turn": QuarterTurn(),
    "flip": Flip(vertical=True),
    "hybrid": Compose(
        [QuarterTurn(), Affine(degrees=20), Compose([Flip(), Projective(quarter_turns=False)])]
    ),
}


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@pytest.mark.parametrize("count", [0, 1, 50])
def test_the_target_determines_the_matrix(family, count, device):
    matrices, target = family.draw(count, (24, 40), device=device)
    assert target.shape == (count, family.continuous + len(family.categories))
    assert matrices.dtype == target.dtype == torch.float32
    torch.testing.assert_close(family.to_matrices(target, (24, 40)), matrices, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
def test_a_generator_decides_the_draw_and_torch_s_own_is_left_alone(family):
    state = torch.get_rng_state()
    first, again, other = (family.draw(32, (16, 16), generator=seeded(seed))[1] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())


def test_affine_agrees_with_torchvision_on_the_parameters_in_its_target():
    image = torch.rand(1, 3, 30, 40, generator=seeded())
    matrices, target = Affine().draw(12, (30, 40), generator=seeded())
    for matrix, (cos, sin, x, y, scale, shear) in zip(matrices, target.tolist(), strict=True):
        expected = tv.affine(
            image,
            math.degrees(math.atan2(sin, cos)),
            [x * 0.2 * 40, y * 0.2 * 30],
            1 + 0.3 * scale,
            [30 * shear, 0],
            InterpolationMode.BILINEAR,
        )
        torch.testing.assert_close(warp_perspective(image, matrix), expected, atol=1e-4, rtol=0)


def test_affine_targets_fill_their_ranges_and_fixed_parameters_are_zero():
    target = Affine().draw(4000, (32, 32), generator=seeded())[1]
    torch.testing.assert_close(target.amin(0), -torch.ones(6), atol=0.01, rtol=0)
    torch.testing.assert_close(target.amax(0), torch.ones(6), atol=0.01, rtol=0)
    fixed = Affine(translate=0, scale=(1, 1), shear=0, whole_pixels=True).draw(8, (32, 32))[1]
    assert not fixed[:, 2:].any()


def test_affine_can_shift_by_whole_pixels():
    matrices, _ = Affine(degrees=0, scale=(1, 1), shear=0, whole_pixels=True).draw(
        500, (32, 32), generator=seeded()
    )
    assert set(matrices[:, :2, 2].round(decimals=3).flatten().tolist()) == set(range(-6, 7))


@pytest.mark.parametrize("side", [1, 7, 32])
def test_quarter_turns_and_flips_are_torch_s_bit_for_bit(side):
    images = torch.rand(40, 2, side, side, generator=seeded())
    for family, expected in [
        (QuarterTurn(), lambda image, k: image.rot90(k, (1, 2))),
        (Flip(vertical=True), lambda image, k: image.flip([(), (2,), (1,)][k])),
    ]:
        matrices, target = family.draw(40, (side, side), generator=seeded())
        assert set(target.flatten().tolist()) == set(range(family.categories[0]))
        for image, warped, k in zip(images, warp_perspective(images, matrices), target.long(), strict=True):
            assert torch.equal(warped, expected(image, int(k)))


def test_a_quarter_turn_stretches_an_oblong_onto_its_frame():
    matrix = QuarterTurn().to_matrices(torch.tensor([[1.0], [3.0]]), (10, 30))
    top_right = torch.tensor([29.5, -0.5, 1])
    torch.testing.assert_close(matrix @ top_right, torch.tensor([[-0.5, -0.5, 1], [29.5, 9.5, 1]]))


def test_compose_applies_its_parts_in_order_with_continuous_targets_first():
    family = Compose([QuarterTurn(), Flip(), Affine(degrees=0, translate=0, scale=(1, 1), shear=0)])
    assert (family.continuous, family.categories) == (6, (4, 2))
    images = torch.rand(30, 1, 6, 6, generator=seeded())
    matrices, target = family.draw(30, (6, 6), generator=seeded())
    for image, warped, row in zip(images, warp_perspective(images, matrices), target.tolist(), strict=True):
        assert row[:6] == [1, 0, 0, 0, 0, 0]
        assert torch.equal(warped, image.rot90(int(row[6]), (1, 2)).flip((2,) if row[7] else ()))


@pytest.mark.parametrize(
    "make",
    [
        lambda: Affine(degrees=200),
        lambda: Affine(translate=4),
        lambda: Affine(scale=(0, 1)),
        lambda: Affine(shear=90),
        lambda: Compose([]),
        lambda: Compose([Flip]),
    ],
)
def test_bad_arguments_are_refused(make):
    with pytest.raises((ValueError, TypeError), match="got"):
        make()
