"""FixMatch's strong augmentation on a whole batch: RandAugment at random magnitudes, then Cutout.

The fourteen operations and their ranges are those of table 12 in Sohn and others (2020). An image's
geometric operations are joined into one warp, which comes after its others.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torchvision.transforms.v2 import functional

from aet_ext.ops import warp_perspective
from aet_ext.transforms.view import draw_patches

GREY = 128
_REACH, _DEGREES = 0.3, 30

Operation = Callable[[Tensor, Tensor], Tensor]


def _towards(plain: Callable[[Tensor], Tensor]) -> Operation:
    """Keeps 5% to 95% of the difference between an image and its plain version."""
    return lambda images, levels: torch.lerp(
        plain(images).float(), images.float(), 0.05 + 0.9 * levels
    ).byte()


def _grey(images: Tensor) -> Tensor:
    return functional.rgb_to_grayscale(images) if images.shape[1] == 3 else images


def _posterize(images: Tensor, levels: Tensor) -> Tensor:
    lost_bits = (5 * levels).byte()
    return images >> lost_bits << lost_bits


# Each takes uint8 images and an N x 1 x 1 x 1 level in [0, 1).
PHOTOMETRIC: dict[str, Operation] = {
    "autocontrast": lambda images, _: functional.autocontrast(images),
    "brightness": _towards(torch.zeros_like),
    "colour": _towards(_grey),
    "contrast": _towards(lambda images: _grey(images).float().mean((1, 2, 3), keepdim=True)),
    "equalize": lambda images, _: functional.equalize(images),
    "posterize": _posterize,
    "sharpness": _towards(lambda images: functional.adjust_sharpness(images, 0.0)),
    "solarize": lambda images, levels: torch.where(images < 256 * levels, images, 255 - images),
}
GEOMETRIC = ("identity", "rotate", "shear x", "shear y", "translate x", "translate y")


def rand_augment(images: Tensor, operations: int) -> Tensor:
    count, _, height, width = images.shape
    images, matrices = images.clone(), torch.eye(3).expand(count, 3, 3)
    for _ in range(operations):
        chosen, levels = torch.randint(len(PHOTOMETRIC) + len(GEOMETRIC), (count,)), torch.rand(count)
        for number, operation in enumerate(PHOTOMETRIC.values()):
            rows = (chosen == number).nonzero().squeeze(1)
            if len(rows):
                images[rows] = operation(images[rows], levels[rows].view(-1, 1, 1, 1))
        matrices = movements(chosen - len(PHOTOMETRIC), levels, (height, width)) @ matrices
    return warp_perspective(images, matrices, fill=GREY, validate=False)


def movements(chosen: Tensor, levels: Tensor, size: tuple[int, int]) -> Tensor:
    """Matrices about the image's centre. `chosen` numbers `GEOMETRIC`; any other number moves nothing."""
    height, width = size
    _, turn, shear_x, shear_y, x, y = (2 * levels - 1) * (chosen == torch.arange(len(GEOMETRIC))[:, None])
    cosine, sine = (turn * math.radians(_DEGREES)).cos(), (turn * math.radians(_DEGREES)).sin()
    linear = torch.stack([cosine, sine + _REACH * shear_x, _REACH * shear_y - sine, cosine], 1).view(-1, 2, 2)
    centre = torch.tensor([width - 1, height - 1]) / 2
    matrices = torch.eye(3).repeat(len(chosen), 1, 1)
    matrices[:, :2, :2] = linear
    matrices[:, :2, 2] = centre - linear @ centre + _REACH * torch.stack([x * width, y * height], 1)
    return matrices


def cut_out(images: Tensor, largest: float) -> Tensor:
    """Greys a patch of each image, with sides of up to `largest` of the image's."""
    return images.masked_fill(draw_patches(images, largest, None), GREY)
