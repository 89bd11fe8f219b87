"""The accuracy of a run's own classifier (tables VIII to XI)."""

from pathlib import Path

import torch

from .._support.errors import InputError
from ..data import ImageSet
from ..inference.features import apply, device_of
from ..models import Model
from ..models.classifier import Classifier
from .protocol import Protocol, Scores


class OwnClassifier(Protocol, frozen=True):
    """Classes are matched by name. An image of a class that the run never had counts as a mistake."""

    needs_bank = False

    def score(self, model: Model, train: ImageSet, test: ImageSet, workspace: Path | None = None) -> Scores:
        if not isinstance(model, Classifier):
            raise InputError("this run has no classifier; use --protocol knn or --protocol linear")
        numbers = {name: number for number, name in enumerate(model.classes)}
        present = [test.classes[label] for label in test.labels.unique()]
        unknown = [name for name in present if name not in numbers]
        if unknown == present:
            raise InputError(
                f"none of these images' classes ({', '.join(present[:5])}) is one of the run's "
                f"({', '.join(model.classes[:5])}); --protocol knn scores its features on any classes"
            )
        truth = torch.tensor([numbers.get(name, -1) for name in test.classes])[test.labels]
        predicted = torch.cat(
            list(apply(lambda pixels: model.predict(pixels).argmax(1), test, device_of(model)))
        )
        scores: Scores = {"accuracy": (predicted.cpu() == truth).double().mean().item()}
        return scores | ({"unknown_classes": unknown} if unknown else {})
