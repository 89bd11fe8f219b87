"""The accuracy of a run's own classifier (tables VIII to XI)."""

from pathlib import Path

from .._support.errors import InputError
from .._support.messages import option
from ..data import ImageSet
from ..inference.features import probabilities
from ..models import Model
from ..models.classifier import Classifier
from .metrics import classification_scores
from .protocol import Protocol, Scores


class OwnClassifier(Protocol, frozen=True):
    """Classes are matched by name. An image of a class that the run never had counts as a mistake."""

    needs_bank = False

    def score(self, model: Model, train: ImageSet, test: ImageSet, workspace: Path | None = None) -> Scores:
        if not isinstance(model, Classifier):
            raise InputError(f"this run has no classifier; use {option('protocol', 'knn')}, or linear")
        present = [test.classes[label] for label in test.labels.unique()]
        unknown = [name for name in present if name not in model.classes]
        if unknown == present:
            raise InputError(
                f"none of these images' classes ({', '.join(present[:5])}) is one of the run's "
                f"({', '.join(model.classes[:5])}); {option('protocol', 'knn')} scores any classes"
            )
        scores = classification_scores(probabilities(model, test), model.classes, test)
        if unscored := [name for name in model.classes if name not in present]:
            scores["unscored_classes"] = unscored
        return scores | ({"unknown_classes": unknown} if unknown else {})
