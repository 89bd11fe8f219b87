"""Where a run's classifier goes wrong."""

from collections import Counter
from dataclasses import dataclass

import torch

from ...inputs.annotations import Examples
from ...predictor import Predictor
from ...report.pictures import Card, pictures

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


def mistakes(predictor: Predictor, test: Examples) -> Mistakes:
    best = [batch.max(1) for batch in predictor.unseen_answers(test.images)]
    confidence, numbers = (torch.cat(column) for column in zip(*best, strict=True))
    # By name: the images may have classes that the run never had, or lack some.
    true = [test.classes[label] for label in test.labels.tolist()]
    predicted = [predictor.classes[number] for number in numbers.tolist()]
    wrong = [row for row in confidence.argsort(descending=True).tolist() if true[row] != predicted[row]]

    involved = Counter(name for row in wrong for name in (true[row], predicted[row]))
    classes = sorted({*true, *predicted}, key=lambda name: (-involved[name], name))
    shown = wrong[:_MOST_MISTAKES]
    worst = [
        Card(picture, f"labelled {true[row]}, but called {predicted[row]} at {confidence[row]:.0%}")
        for row, picture in zip(shown, pictures(test.subset(shown)), strict=True)
    ]
    counts = Counter(zip(true, predicted, strict=True))
    return Mistakes(sorted(classes[:_MOST_CLASSES]), len(classes), counts, Counter(true), len(wrong), worst)
