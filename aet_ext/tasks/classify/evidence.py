"""Where in an image the evidence for a class lies: gradient times activation, at the maps that are pooled."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..._support.errors import InputError
from ...features.base import finite
from .predictor import ClassPredictor

# A map with fewer cells a side says too little of where things are.
_FEWEST_CELLS = 4
# A narrower margin counts as this one, in log-odds, so that a close call does not magnify noise.
_LEAST_MARGIN = 3.0


@torch.enable_grad()
def evidence(predictor: ClassPredictor, image: Tensor, label: int) -> Tensor:
    """`H x W`: how much more each place speaks for `label` than the image's average place. 1 is strong."""
    image = (image if image.is_floating_point() else image / 255)[None]
    first, margin, cells = _shared_out(predictor, image, label)
    # A second look, half a cell further on, places a thing that lies on the border between cells.
    height, width = first.shape
    down, right = (side // (2 * count) for side, count in zip(first.shape, cells, strict=True))
    moved = F.pad(image, (right, 0, down, 0), "reflect")[:, :, :height, :width]
    second = _shared_out(predictor, moved, label)[0][None, down:, right:]
    both = (first + F.pad(second, (0, right, 0, down), "replicate")[0]) / 2
    # Strong is the whole margin on half a row of cells. A finer grid's noise grows as its rows do.
    return finite(both / (2 * math.sqrt(math.prod(cells)) * max(margin, _LEAST_MARGIN)), "heat maps")


def _shared_out(predictor: ClassPredictor, image: Tensor, label: int) -> tuple[Tensor, float, list[int]]:
    """Log-odds for each unit of the image's area, the label's margin, and the coarsest grid."""
    image = image.detach().requires_grad_()
    with _watching(predictor) as seen:
        logits = predictor.logits(_features(predictor, image))[0]
    if not seen:
        raise InputError("this run's model does not answer from its backbone's maps, so it has no heat maps")
    margin = logits[label] - torch.cat([logits[:label], logits[label + 1 :]]).logsumexp(0)
    slopes = torch.autograd.grad(margin, [each for _, each in seen], retain_graph=True, allow_unused=True)
    heat = image.new_zeros(image.shape[2:])
    for (view, features), slope in zip(seen, slopes, strict=True):
        if slope is None:
            continue
        shares = (slope * (features - features.mean((2, 3), keepdim=True))).sum(1, keepdim=True)
        density = F.interpolate(shares.detach().float() * shares.numel(), view.shape[2:], mode="bicubic")
        heat += _on_image(density, view, image)
    cells = [max(_FEWEST_CELLS, min(each.shape[axis] for _, each in seen)) for axis in (2, 3)]
    return heat, margin.item(), cells


def _features(predictor: ClassPredictor, image: Tensor) -> Tensor:
    """Lengths are held fixed. A thing that dominates a unit vector would otherwise cancel its own slope."""
    if (space := predictor.space) is None:
        return predictor.features(image)
    parts = (
        whiten(source(image)) for source, whiten in zip(space.sources.values(), space.whitenings, strict=True)
    )
    scaled = zip(parts, space.shares.sqrt(), strict=True)
    return torch.cat([part * share / part.detach().norm().clamp(min=1e-12) for part, share in scaled], 1)


def _on_image(values: Tensor, view: Tensor, image: Tensor) -> Tensor:
    """Backpropagation undoes whichever scaling, crop, padding, turn and mirror made `view` of `image`."""
    total, weight = (
        torch.autograd.grad(view, image, each.expand_as(view), retain_graph=True)[0].sum((0, 1))
        for each in (values, torch.ones_like(values))
    )
    return torch.where(weight > 0, total / weight, 0)


@contextmanager
def _watching(predictor: ClassPredictor) -> Iterator[list[tuple[Tensor, Tensor]]]:
    """Collects each map that is pooled, with the view of the image that it came from."""
    seen: list[tuple[Tensor, Tensor]] = []
    inner: list[Tensor] = []

    def at_tap(_: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> Tensor:
        # Cut loose, so that what a layer passes on to later ones is not counted twice.
        output = output.detach().requires_grad_()
        if output.ndim == 4:
            seen.append((given[0], output))
        return output

    def at_backbone(_: nn.Module, given: tuple[Tensor, ...], output: Tensor) -> None:
        """A network that ends in a vector or a tiny map is read where it last had a finer one."""
        if output.requires_grad:  # Passes that only choose a turn have no gradient.
            view = given[0]
            maps = [each for each in (*inner, output) if each is not view and min(each.shape[2:]) > 1]
            fine = [each for each in maps if min(each.shape[2:]) >= _FEWEST_CELLS]
            seen.append((view, (fine or maps or [view])[-1]))

    own, pretrained = predictor.networks.own, predictor.networks.pretrained
    with ExitStack() as hooks:
        if pretrained:
            hooks.enter_context(pretrained.tap.register_forward_hook(at_tap))
        whole = [own.backbone] if own else []
        whole += [pretrained.backbone] if pretrained and pretrained.recipe.reading == "last" else []
        for backbone in whole:
            hooks.enter_context(backbone.register_forward_pre_hook(lambda *_: inner.clear()))
            hooks.enter_context(backbone.register_forward_hook(at_backbone))
            for layer in backbone.modules():
                if isinstance(layer, nn.Conv2d):
                    hooks.enter_context(layer.register_forward_pre_hook(lambda _, given: inner.extend(given)))
        yield seen
