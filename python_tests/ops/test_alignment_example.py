import runpy
from pathlib import Path

import pytest
import torch

from aet_ext.ops import twins

EXAMPLE = Path(__file__).parents[2] / "examples" / "warp_in_place_of_kornia.py"


@pytest.mark.parametrize("name", ["china.jpg", "flower.jpg"])
def test_aligns_a_noisy_photograph_to_a_fifth_of_a_pixel(name):
    folder = Path(pytest.importorskip("sklearn.datasets").__file__).parent / "images"
    example = runpy.run_path(str(EXAMPLE))
    photograph = example["load"](folder / name)
    # Two views of one scene, so each shows some of what the other lacks.
    image = photograph[..., 35:135, 60:200]
    corners = example["corners_of"](image)
    moved = corners + 16 * torch.rand(1, 4, 2) - 8
    matrix = twins.homography_from_points(corners + torch.tensor([60, 35]), moved)
    target = twins.warp_perspective(photograph, matrix, image.shape[2:], mode="bicubic")

    found = example["align"](image, target + 0.01 * torch.randn_like(target))
    assert (moved - corners).abs().max() > 5
    assert (found - moved).abs().max() < 0.2
