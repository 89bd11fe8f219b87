"""Colour, edges and texture at five scales: what places a boundary to the pixel."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.unet import enlarged, nearby

_REACHES = (1, 2, 4, 8, 16)
# Along x and y; and the two second ones that a turn changes into each other.
_DERIVATIVES = (
    (0, 0, 0, -1, 0, 1, 0, 0, 0),
    (0, -1, 0, 0, 0, 0, 0, 1, 0),
    (0, -1, 0, 1, 0, 1, 0, -1, 0),
    (0.5, 0, -0.5, 0, 0, 0, -0.5, 0, 0.5),
)


def filters(pixels: Tensor, *, oriented: bool) -> Tensor:
    """`N x F x H x W` of scaled pixels. Unless `oriented`, a quarter turn or a mirror only moves them."""
    levels = [pixels]
    for reach in _REACHES:
        levels.append(_blurred(levels[-1], reach))
    greys = [level.mean(1, keepdim=True) for level in levels]
    gain = enlarged((nearby((greys[0] - greys[-1]).square()) + 0.01).rsqrt())
    found = [levels[number] - levels[number + 1] for number in range(len(_REACHES))]
    found += [levels[1] - level for level in levels[3:]]
    for grey, reach in zip(greys[1:], _REACHES, strict=True):
        found += _slopes(grey, reach, oriented and reach in (1, 4))
    return torch.cat([levels[0], levels[1], levels[3], levels[5], *(each * gain for each in found)], 1)


def _blurred(maps: Tensor, reach: int) -> Tensor:
    """By the binomial filter 1 4 6 4 1, with `reach` pixels between its taps."""
    maps, count = F.pad(maps, (2 * reach,) * 4, mode="replicate"), maps.shape[1]
    if torch.compiler.is_compiling():  # The sums below are three times as quick, but take a minute to trace.
        taps = maps.new_tensor([1, 4, 6, 4, 1]).expand(count, 1, 1, 5) / 16
        return F.conv2d(
            F.conv2d(maps, taps, dilation=reach, groups=count), taps.mT, dilation=reach, groups=count
        )
    for _ in range(4):
        maps = maps[..., reach:, :] + maps[..., :-reach, :]
        maps = maps[..., reach:] + maps[..., :-reach]
    return maps / 256


def _slopes(grey: Tensor, reach: int, oriented: bool) -> Iterator[Tensor]:
    padded = F.pad(grey, (reach,) * 4, mode="replicate")
    x, y, ridge, twist = F.conv2d(
        padded, grey.new_tensor(_DERIVATIVES).view(4, 1, 3, 3), dilation=reach
    ).split(1, 1)
    yield (x * x + y * y).sqrt()
    yield (ridge * ridge + twist * twist).sqrt()
    if oriented:
        grain = torch.cat([x.abs() - y.abs(), (x + y).abs() - (x - y).abs()], 1)
        yield from (x, y, _blurred(grain, 2 * reach))
