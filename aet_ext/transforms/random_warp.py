"""A torchvision v2 transform that gives each image of a batch its own warp."""

from collections.abc import Sequence
from typing import Any, Literal

import PIL.Image
import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map
from torchvision import tv_tensors
from torchvision.transforms import v2

from ..ops import warp_boxes, warp_perspective, warp_points
from .base import Transformation
from .projective import Projective

_TARGETS = (tv_tensors.Mask, tv_tensors.BoundingBoxes, tv_tensors.KeyPoints)


class RandomWarp(v2.Transform):
    """Warps each image by a matrix of its own, and its masks, boxes and keypoints with it.

    A sample is any nesting of tuples, lists and dicts, as for torchvision's transforms. Its image is a
    `tv_tensors.Image`, or else its first plain tensor. Whatever is not a `tv_tensors` type passes through.

    An image of `N x C x H x W` is a batch. Its `Mask` and `KeyPoints` then have `N` as their first
    dimension, or come in a list with one entry an image, as its `BoundingBoxes` always do. Such an entry may
    be a dict, as detection models take.

    Args:
        transformation: The family that the matrices are drawn from; `Projective()` by default.
        mode: How images are sampled. Masks take the nearest pixel.
        padding: What lies outside an image or a mask: "fill", "border" or "reflection".
        fill: For images: one number, or one a channel, on the scale of the pixels.
        mask_fill: For masks, such as the label that a loss ignores. Masks of bool get False.
        antialias: Average over each pixel's footprint where an image shrinks.

    Example:
        >>> from torchvision import tv_tensors
        >>> images = tv_tensors.Image(torch.rand(2, 3, 32, 32))
        >>> masks = tv_tensors.Mask(torch.randint(5, (2, 32, 32)))
        >>> images, masks = RandomWarp(mask_fill=255)(images, masks)
        >>> masks.shape, masks.dtype
        (torch.Size([2, 32, 32]), torch.int64)
    """

    def __init__(
        self,
        transformation: Transformation | None = None,
        *,
        mode: Literal["bilinear", "nearest", "bicubic"] = "bilinear",
        padding: Literal["fill", "border", "reflection"] = "fill",
        fill: float | Sequence[float] = 0.0,
        mask_fill: int = 0,
        antialias: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(transformation, Transformation | None):
            raise TypeError(f"transformation must be a Transformation or None, got {transformation!r}")
        self.transformation = Projective() if transformation is None else transformation
        self.mode, self.padding, self.antialias = mode, padding, antialias
        self.fill, self.mask_fill = fill, mask_fill

    def forward(self, *inputs: Any) -> Any:
        sample = inputs if len(inputs) > 1 else inputs[0]
        image = _find_image(tree_leaves(sample))
        size = image.shape[-2], image.shape[-1]
        batched = image.dim() == 4
        matrices, _ = self.transformation.draw(len(image) if batched else 1, size, device=image.device)

        def one_entry_an_image(node: Any) -> bool:
            return (
                batched
                and type(node) in (list, tuple)
                and len(node) == len(matrices)
                and len({type(entry) for entry in node}) == 1
                and not any(leaf is image for leaf in tree_leaves(node))
            )

        def warp(node: Any, matrices: Tensor, batched: bool) -> Any:
            if node is image or isinstance(node, (tv_tensors.Image, *_TARGETS)):
                return self._warp(node, matrices.to(node.device), size, batched)
            if batched and one_entry_an_image(node):
                return type(node)(map(warp_entry, node, matrices))
            return node

        def warp_entry(entry: Any, matrix: Tensor) -> Any:
            return tree_map(lambda leaf: warp(leaf, matrix[None], False), entry)

        return tree_map(lambda node: warp(node, matrices, batched), sample, is_leaf=one_entry_an_image)

    def _warp(self, given: Tensor, matrices: Tensor, size: tuple[int, int], batched: bool) -> Tensor:
        _check_fit(given, len(matrices), size, batched)
        values = given.as_subclass(Tensor)
        if isinstance(given, tv_tensors.BoundingBoxes):
            return _warp_boxes(given, matrices)
        batch = values if batched else values[None]
        if isinstance(given, tv_tensors.KeyPoints):
            warped = _as_dtype(warp_points(batch[:, None].flatten(1, -2), matrices), given.dtype)
        elif isinstance(given, tv_tensors.Mask):
            planes, fill = batch[:, None].flatten(1, -3), 0 if given.dtype == torch.bool else self.mask_fill
            warped = warp_perspective(planes, matrices, mode="nearest", padding=self.padding, fill=fill)
        else:
            warped = warp_perspective(
                batch,
                matrices,
                mode=self.mode,
                padding=self.padding,
                fill=self.fill,
                antialias=self.antialias,
            )
        warped = warped.reshape(given.shape)
        return tv_tensors.wrap(warped, like=given) if isinstance(given, tv_tensors.TVTensor) else warped


def _find_image(leaves: list[Any]) -> Tensor:
    for leaf in leaves:
        if isinstance(leaf, PIL.Image.Image | tv_tensors.Video):
            raise TypeError(
                f"RandomWarp takes images as tensors, got {type(leaf).__name__}. "
                "Put v2.ToImage() before it, or pass a video's frames as the channels of one image"
            )
    images = [leaf for leaf in leaves if isinstance(leaf, tv_tensors.Image)]
    images += [leaf for leaf in leaves if isinstance(leaf, Tensor) and not isinstance(leaf, _TARGETS)]
    if not images:
        raise TypeError(
            "RandomWarp found no image in the sample: it needs a tv_tensors.Image or a plain tensor"
        )
    if images[0].dim() not in (3, 4):
        raise ValueError(
            f"expected an image of C x H x W or a batch of N x C x H x W, got {tuple(images[0].shape)}"
        )
    return images[0]


def _check_fit(given: Any, count: int, size: tuple[int, int], batched: bool) -> None:
    kind = type(given).__name__
    canvas = tuple(getattr(given, "canvas_size", given.shape[-2:]))
    if canvas != size:
        raise ValueError(f"expected {kind} on a canvas of the image's size, {size}; got {canvas}")
    if batched and (given.dim() < 3 or len(given) != count):
        raise ValueError(
            f"expected {kind} for a batch of {count} images, as a list with one entry an image or, unless "
            f"they are boxes, along a first dimension of {count}; got shape {tuple(given.shape)}"
        )


def _warp_boxes(boxes: tv_tensors.BoundingBoxes, matrices: Tensor) -> Tensor:
    if tv_tensors.is_rotated_bounding_format(boxes.format):
        raise ValueError(
            f"a warped rectangle is no longer one, so boxes in {boxes.format.name} cannot be warped: "
            "pass their corners as KeyPoints"
        )
    convert, upright = v2.functional.convert_bounding_box_format, tv_tensors.BoundingBoxFormat.XYXY
    values = boxes.as_subclass(Tensor).to(torch.promote_types(boxes.dtype, torch.float32))
    # torchvision's boxes run along the edges of pixels, half a pixel from our centres.
    warped = warp_boxes(convert(values, boxes.format, upright)[None] - 0.5, matrices)[0] + 0.5
    warped = v2.functional.clamp_bounding_boxes(warped, upright, boxes.canvas_size, boxes.clamping_mode)
    return tv_tensors.wrap(_as_dtype(convert(warped, upright, boxes.format), boxes.dtype), like=boxes)


def _as_dtype(coordinates: Tensor, dtype: torch.dtype) -> Tensor:
    return (coordinates if dtype.is_floating_point else coordinates.round()).to(dtype)
