"""Where a run's classifier goes wrong."""

from collections import Counter
from dataclasses import dataclass

import torch

from ..data import ImageSet
from ..inference.features import probabilities
from ..models.classifier import Classifier
from .pictures import Card, pictures

_MOST_CLASSES = 20
_MOST_MISTAKES = 12


@dataclass(frozen=True)
class Mistakes:
    """`counts[true, predicted]` covers all images; `classes` are those that the page has room for."""

    classes: list[str]
    class_count: int
    counts: Counter[tuple[str, str]]
    totals: Counter[str]
    wrong: int
    most_confident: list[Card]


def mistakes(model: Classifier, images: ImageSet) -> Mistakes:
    best = [batch.max(1) for batch in probabilities(model, images)]
    confidence, numbers = (torch.cat(column) for column in zip(*best, strict=True))
    # By name: the images may have classes that the run never had, or lack some.
    true = [images.classes[label] for label in images.labels.tolist()]
    predicted = [model.classes[number] for number in numbers.tolist()]
    wrong = [row for row in confidence.argsort(descending=True).tolist() if true[row] != predicted[row]]

    involved = Counter(name for row in wrong for name in (true[row], predicted[row]))
    classes = sorted({*true, *predicted}, key=lambda name: (-involved[name], name))
    shown = wrong[:_MOST_MISTAKES]
    worst = [
        Card(picture, f"labelled {true[row]}, but called {predicted[row]} at {confidence[row]:.0%}")
        for row, picture in zip(shown, pictures(images.subset(shown)), strict=True)
    ]
    counts = Counter(zip(true, predicted, strict=True))
    return Mistakes(sorted(classes[:_MOST_CLASSES]), len(classes), counts, Counter(true), len(wrong), worst)
