"""Pairs in which both views are warps of the image, so that neither is the plain one."""

import torch
from torch import Tensor

from ..ops import warp_perspective
from ._geometry import adjugate, multiply
from .base import Transformation
from .pair import StrongPairSampler, checked_draw
from .view import ViewSampler


class Twice(Transformation):
    """The way from one draw of a family to another. Its target holds both draws' own."""

    def __init__(self, family: Transformation) -> None:
        self.family, self.bounded = family, family.bounded
        self.continuous, self.categories = 2 * family.continuous, 2 * family.categories

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        matrices, target = self.family.draw(2 * count, size, device=device, generator=generator)
        return between(matrices), self.join(target)

    @property
    def has_matrices(self) -> bool:
        return self.family.has_matrices

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        return between(self.family.to_matrices(self.split(target), size))

    def join(self, target: Tensor) -> Tensor:
        """From a row a view, first views first, to a row a pair."""
        values, classes = target.tensor_split([self.family.continuous], 1)
        return torch.cat([*values.chunk(2), *classes.chunk(2)], 1)

    def split(self, target: Tensor) -> Tensor:
        parts = target.tensor_split([self.continuous], 1)
        return torch.cat([torch.cat(part.tensor_split(2, 1)) for part in parts], 1)


def between(matrices: Tensor) -> Tensor:
    first, second = matrices.chunk(2)
    return multiply(second, adjugate(first))


class TwoViewSampler(StrongPairSampler):
    """Each view is sampled from the image itself, so it can show what the other leaves out."""

    transform: Twice

    def __init__(self, family: Transformation, views: ViewSampler) -> None:
        super().__init__(family, views)
        self.transform = Twice(family)

    def _views(
        self, images: Tensor, generator: torch.Generator | None, turns: Tensor | None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        images, shrinks = self.preprocessing._fit(images), self.views.antialias
        framing, frame = self.views._frame(images, generator, turns, None)
        warps, target = checked_draw(self.transform.family, 2 * len(images), frame, images.device, generator)
        views = [
            warp_perspective(images, each, frame, padding="reflection", validate=False, antialias=shrinks)
            for each in multiply(warps.unflatten(0, (2, -1)), framing)
        ]
        return views, between(warps), self.transform.join(target)
