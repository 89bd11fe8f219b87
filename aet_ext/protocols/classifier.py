"""The accuracy of a run's own classifier (tables VIII to XI)."""

from pathlib import Path

from .._support.errors import InputError
from .._support.messages import option
from ..inputs.annotations import Examples
from ..predictor import Predictor
from .linear import Linear
from .metrics import classification_scores
from .protocol import Protocol, Scores

_MOST_LABELS_REFITTED = 5000


class OwnClassifier(Protocol, frozen=True):
    """Classes are matched by name. An image of a class that the run never had counts as a mistake."""

    needs_bank = False

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        if predictor.head is None:
            raise InputError(f"this run has no classifier; use {option('protocol', 'knn')}, or linear")
        present = [test.classes[label] for label in test.labels.unique()]
        unknown = [name for name in present if name not in predictor.classes]
        if unknown == present:
            raise InputError(
                f"none of these images' classes ({', '.join(present[:5])}) is one of the run's "
                f"({', '.join(predictor.classes[:5])}); {option('protocol', 'knn')} scores any classes"
            )
        answers = predictor.unseen_answers(test.images)
        scores = classification_scores(answers, predictor.classes, test.annotations)
        scores |= predictor.for_the_folder(test)
        if unscored := [name for name in predictor.classes if name not in present]:
            scores["unscored_classes"] = unscored
        return scores | ({"unknown_classes": unknown} if unknown else {})

    def rivals(self, predictor: Predictor, untrained: Predictor, learned: Examples, test: Examples) -> Scores:
        """A linear head that sees no unlabelled image: on a head's own features, or on untrained ones."""
        if baseline := predictor.baseline():
            alone = self.score(baseline, learned, test)
        elif learned.annotations.class_count > 1 and len(learned) <= _MOST_LABELS_REFITTED:
            alone = Linear().score(untrained, learned, test)
        else:
            return {}
        return {"labels_only_accuracy": alone["accuracy"]}
