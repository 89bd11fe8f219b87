"""Several families applied one after another, in a single warp."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ._geometry import multiply
from .base import Transformation


class Compose(Transformation):
    """Applies `parts` in order. Its target is all their continuous columns, then all their categorical ones.

    Choose parts that cannot imitate each other: beside `QuarterTurn`, use `Projective(quarter_turns=False)`.

    Args:
        parts: One or more families. Their matrices are multiplied, so an image is resampled only once.

    Example:
        >>> matrices, target = Compose([QuarterTurn(), Projective(quarter_turns=False)]).draw(5, (32, 32))
        >>> matrices.shape, target.shape
        (torch.Size([5, 3, 3]), torch.Size([5, 9]))
    """

    def __init__(self, parts: Sequence[Transformation]) -> None:
        if (
            not isinstance(parts, Sequence)
            or not parts
            or not all(isinstance(p, Transformation) for p in parts)
        ):
            raise TypeError(f"Compose takes a list of one or more Transformation objects, got {parts!r}")
        self.parts = tuple(parts)
        self.continuous = sum(part.continuous for part in parts)
        self.bounded = all(part.bounded for part in parts if part.continuous)
        self.categories = tuple(classes for part in parts for classes in part.categories)

    def draw(
        self,
        count: int,
        size: tuple[int, int],
        *,
        device: torch.device | str = "cpu",
        generator: torch.Generator | None = None,
    ) -> tuple[Tensor, Tensor]:
        matrices, continuous, categorical = [], [], []
        for part in self.parts:
            drawn, target = part.draw(count, size, device=device, generator=generator)
            matrices.append(drawn)
            continuous.append(target[:, : part.continuous])
            categorical.append(target[:, part.continuous :])
        return _chain(matrices), torch.cat(continuous + categorical, dim=1)

    @property
    def has_matrices(self) -> bool:
        return all(part.has_matrices for part in self.parts)

    def to_matrices(self, target: Tensor, size: tuple[int, int]) -> Tensor:
        widths = [part.continuous for part in self.parts] + [len(part.categories) for part in self.parts]
        columns = target.split(widths, dim=1)
        count = len(self.parts)
        return _chain(
            [part.to_matrices(torch.cat(columns[i::count], dim=1), size) for i, part in enumerate(self.parts)]
        )


def _chain(matrices: list[Tensor]) -> Tensor:
    return functools.reduce(lambda product, later: multiply(later, product), matrices)
