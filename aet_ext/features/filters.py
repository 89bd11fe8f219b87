"""Colour, edges and texture at five scales: what places a boundary to the pixel."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.unet import enlarged, nearby

_REACHES = (1, 2, 4, 8, 16)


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
    return torch.cat([levels[0], levels[1], levels[3], *(each * gain for each in found)], 1)


def _blurred(maps: Tensor, reach: int) -> Tensor:
    """By the binomial filter 1 4 6 4 1, with `reach` pixels between its taps."""
    maps = F.pad(maps, (2 * reach,) * 4, mode="replicate")
    for _ in range(4):
        maps = maps[..., reach:, :] + maps[..., :-reach, :]
        maps = maps[..., reach:] + maps[..., :-reach]
    return maps / 256


def _slopes(grey: Tensor, reach: int, oriented: bool) -> Iterator[Tensor]:
    padded, (height, width) = F.pad(grey, (reach,) * 4, mode="replicate"), grey.shape[2:]

    def at(down: int, across: int) -> Tensor:
        return padded.narrow(2, reach * (1 + down), height).narrow(3, reach * (1 + across), width)

    x, y = at(0, 1) - at(0, -1), at(1, 0) - at(-1, 0)
    ridge = at(0, 1) + at(0, -1) - at(1, 0) - at(-1, 0)
    twist = (at(1, 1) + at(-1, -1) - at(1, -1) - at(-1, 1)) / 2
    yield (x * x + y * y).sqrt()
    yield (ridge * ridge + twist * twist).sqrt()
    if oriented:
        grain = torch.cat([x.abs() - y.abs(), (x + y).abs() - (x - y).abs()], 1)
        yield from (x, y, _blurred(grain, 2 * reach))
