"""The accuracy of a run's own classifier (tables VIII to XI)."""

from pathlib import Path

import torch

from .._support.errors import InputError
from .._support.messages import option
from ..data import ImageSet
from ..inference.features import probabilities
from ..models import Model
from ..models.classifier import Classifier
from .protocol import Protocol, Scores


class OwnClassifier(Protocol, frozen=True):
    """Classes are matched by name. An image of a class that the run never had counts as a mistake."""

    needs_bank = False

    def score(self, model: Model, train: ImageSet, test: ImageSet, workspace: Path | None = None) -> Scores:
        if not isinstance(model, Classifier):
            raise InputError(f"this run has no classifier; use {option('protocol', 'knn')}, or linear")
        numbers = {name: number for number, name in enumerate(model.classes)}
        present = [test.classes[label] for label in test.labels.unique()]
        unknown = [name for name in present if name not in numbers]
        if unknown == present:
            raise InputError(
                f"none of these images' classes ({', '.join(present[:5])}) is one of the run's "
                f"({', '.join(model.classes[:5])}); {option('protocol', 'knn')} scores any classes"
            )
        truth = torch.tensor([numbers.get(name, -1) for name in test.classes])[test.labels]
        predicted = torch.cat([batch.argmax(1) for batch in probabilities(model, test)])
        scores: Scores = {"accuracy": (predicted == truth).double().mean().item()}
        return scores | ({"unknown_classes": unknown} if unknown else {})
