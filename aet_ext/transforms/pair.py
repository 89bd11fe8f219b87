"""From a batch of images to the two views that a decoder compares."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..ops import warp_perspective
from ..ops.views import sample_views
from .base import Transformation
from .preprocessing import Preprocessing, or_default
from .view import ViewSampler

GREY = 128 / 255


@dataclass(frozen=True)
class Pair:
    """Two normalised, channels-last views of each image.

    Attributes:
        original: The image, cropped and flipped.
        transformed: `original` warped by `matrices`, grey where that has no pixel.
        matrices: `N x 3 x 3`, source to destination.
        target: `N x columns`, as the transformation describes.

    Example:
        >>> pair = PairSampler(QuarterTurn())(torch.rand(1, 3, 32, 32))
        >>> turned = pair.original.rot90(int(pair.target), (2, 3))
        >>> torch.allclose(pair.transformed, turned, atol=1e-5)
        True
    """

    original: Tensor
    transformed: Tensor
    matrices: Tensor
    target: Tensor


class PairSampler(nn.Module):
    """Makes a `Pair` of each image. It crops, flips, warps and normalises in one kernel.

    Args:
        transform: The family that the warps are drawn from.
        preprocessing: How images are scaled, cropped, flipped and normalised. `Preprocessing()` by default.

    Example:
        >>> sampler = PairSampler(Projective(), Preprocessing(crop=(24, 24), padding=0))
        >>> pair = sampler(torch.rand(8, 3, 32, 32))
        >>> pair.transformed.shape, pair.target.shape
        (torch.Size([8, 3, 24, 24]), torch.Size([8, 8]))
    """

    def __init__(self, transform: Transformation, preprocessing: Preprocessing | None = None) -> None:
        super().__init__()
        if not isinstance(transform, Transformation):
            raise TypeError(f"expected a Transformation such as Projective(), got {transform!r}")
        self.transform = transform
        self.preprocessing = or_default(preprocessing)

    def forward(
        self, images: Tensor, generator: torch.Generator | None = None, *, dtype: torch.dtype = torch.float32
    ) -> Pair:
        """Draws a crop and a transformation for each image. No gradient flows back to the images.

        The arguments are those of `Preprocessing.augment`.
        """
        images = self.preprocessing._fit(images)
        crops, window = self.preprocessing._draw_crops(images, generator)
        mean, std = self.preprocessing._statistics(images)
        matrices, target = checked_draw(self.transform, len(images), window, images.device, generator)
        original, transformed = sample_views(
            images, crops, matrices, window, mean=mean, std=std, fill=GREY, dtype=dtype, channels_last=True
        )
        return Pair(original, transformed, matrices, target)

    def _warp(self, images: Tensor, matrices: Tensor) -> Tensor:
        """`images` warped as a pair's second view is. They are in [0, 1]."""
        return warp_perspective(images, matrices, fill=GREY, validate=False)


class StrongPairSampler(PairSampler):
    """Pairs that only their content relates: each view has its own colours, and no fill shows an outline."""

    def __init__(self, transform: Transformation, views: ViewSampler) -> None:
        super().__init__(transform, views.preprocessing)
        self.views = views

    def forward(
        self,
        images: Tensor,
        generator: torch.Generator | None = None,
        *,
        dtype: torch.dtype = torch.float32,
        turns: Tensor | None = None,
    ) -> Pair:
        """`turns` are the quarters that each image is turned by, before it is warped."""
        views, matrices, target = self._views(images, generator, turns)
        both = self.views._finish(torch.cat(views), generator, dtype)
        return Pair(both[: len(images)], both[len(images) :], matrices, target)

    def _views(
        self, images: Tensor, generator: torch.Generator | None, turns: Tensor | None
    ) -> tuple[list[Tensor], Tensor, Tensor]:
        original = self.views._stretch(images, generator, turns, None)
        size = original.shape[2], original.shape[3]
        matrices, target = checked_draw(self.transform, len(images), size, images.device, generator)
        return [original, self._warp(original, matrices)], matrices, target

    def _warp(self, images: Tensor, matrices: Tensor) -> Tensor:
        return warp_perspective(images, matrices, padding="reflection", validate=False)


def checked_draw(
    transform: Transformation,
    count: int,
    size: tuple[int, int],
    device: torch.device,
    generator: torch.Generator | None,
) -> tuple[Tensor, Tensor]:
    # A user's family may multiply matrices, which autocast would round to eight bits.
    with torch.autocast(device.type, enabled=False):
        matrices, target = transform.draw(count, size, device=device, generator=generator)
    columns = transform.continuous + len(transform.categories)
    if matrices.shape != (count, 3, 3) or target.shape != (count, columns):
        raise ValueError(
            f"{type(transform).__name__}.draw must return {count} x 3 x 3 matrices and a {count} x "
            f"{columns} target (continuous + len(categories)), got {tuple(matrices.shape)} and "
            f"{tuple(target.shape)}"
        )
    return matrices.float(), target.float()
