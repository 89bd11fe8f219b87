"""A random sample of a folder that needs no record: the images with the lowest lots.

Suggestions ask for some images in the order of their lots. Those that were so labelled are found again
from the labels alone, in whatever form they come back.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ..images import Images
from .annotations import Examples

# The share of the images asked for that are taken to get a label, and the odds that chance explains them.
_ANSWERED, _ODDS = 0.9, 1e-3


def by_lot(images: Images) -> Tensor:
    """The rows in an order that depends only on their contents."""
    lots = images.checksums().astype("uint64") * 2654435761 % 2**32
    return torch.from_numpy(lots.argsort(kind="stable"))


def drawn(order: Tensor, is_labelled: Tensor) -> int:
    """How many of the first rows of `order` were asked for: so many have labels that it is no chance."""
    if not 0 < (usual := float(is_labelled.double().mean())) < _ANSWERED:
        return 0
    yes, no = math.log(_ANSWERED / usual), math.log((1 - _ANSWERED) / (1 - usual))
    evidence, last = torch.where(is_labelled[order], yes, no).cumsum(0).max(0)
    return int(last) + 1 if evidence > -math.log(_ODDS) else 0


def sample(order: Tensor, is_labelled: Tensor) -> Tensor:
    """Which rows have a label because of their lot."""
    return is_labelled & torch.zeros_like(is_labelled).index_fill(0, order[: drawn(order, is_labelled)], True)


def drawn_images(folder: Examples, some: Images) -> Tensor:
    """Which of `some` of the folder's images are in its sample."""
    rows = folder.images.rows[sample(by_lot(folder.images), folder.labels >= 0).numpy()]
    return torch.from_numpy(np.isin(some.rows, rows))


def next_rows(order: Tensor, is_labelled: Tensor, count: int) -> Tensor:
    """Those to ask for now. One that was asked for and passed over is not asked for again."""
    rest = order[drawn(order, is_labelled) :]
    return rest[~is_labelled[rest]][:count]
