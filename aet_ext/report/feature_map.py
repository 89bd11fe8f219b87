"""Features in two dimensions, drawn as dots by class and as a mosaic of the images."""

from collections import Counter
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from PIL import Image, ImageOps
from sklearn.manifold import TSNE
from torch import Tensor

from ..features.space import principal_axes
from .pictures import data_uri
from .sample import Sample

COLOURS = 10
_COMPONENTS = 50
_FEWEST_FOR_TSNE = 100
_CELLS, _CELL_PIXELS = 20, 44


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    colour: int | None
    title: str


@dataclass(frozen=True)
class FeatureMap:
    """Dots lie in [0, 100]. `legend` names each colour's class; `others` says what grey stands for."""

    method: str
    dots: list[Dot]
    legend: list[str]
    others: str
    mosaic: str


def feature_map(sample: Sample, features: Tensor) -> FeatureMap:
    points, method = _project(features)
    low, high = points.aminmax(dim=0)
    points = (points - low) / (high - low).clamp(min=1e-12)
    counts = Counter(label for label in sample.labels if label is not None)
    legend = sorted(label for label, _ in counts.most_common(COLOURS))
    others = ["other classes"] if len(counts) > COLOURS else []
    if None in sample.labels:
        others.append("no label")
    dots = [
        Dot(round(100 * x, 1), round(100 * y, 1), legend.index(label) if label in legend else None, name)
        for (x, y), label, name in zip(points.tolist(), sample.labels, sample.names, strict=True)
    ]
    # Grey goes underneath.
    dots.sort(key=lambda dot: dot.colour is not None)
    return FeatureMap(method, dots, legend, " or ".join(others), _mosaic(points, sample.thumbnails))


def _project(features: Tensor) -> tuple[Tensor, str]:
    unit = F.normalize(features)
    centred = unit - unit.mean(0)
    components = F.pad(
        centred @ principal_axes(centred, _COMPONENTS)[1], (0, 1)
    )  # One feature needs a second.
    if len(features) < _FEWEST_FOR_TSNE or not components[:, 0].any():
        return components[:, :2], "the first two principal components"
    return torch.from_numpy(TSNE(max_iter=500, random_state=0).fit_transform(components.numpy())), "t-SNE"


def _mosaic(points: Tensor, thumbnails: list[Image.Image]) -> str:
    """Each cell of a grid shows the image that lies nearest to its centre."""
    places = points * (_CELLS - 1)
    cells = places.round().long()
    picture = Image.new("RGB", (_CELLS * _CELL_PIXELS,) * 2, "white")
    for row in (places - cells).norm(dim=1).argsort(descending=True).tolist():
        left, top = (cells[row] * _CELL_PIXELS + 1).tolist()
        picture.paste(ImageOps.fit(thumbnails[row], (_CELL_PIXELS - 2,) * 2), (left, top))
    return data_uri(picture)
