"""Classifying: one class for each image."""

from typing import Any

import torch

from ..._support import messages
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import trains_on_labels
from ...config.schema import Config
from ...config.tables import Table, plain
from ...heads.calibration import FEWEST_LABELS
from ...inputs.annotations import Annotations, Examples
from ...inputs.inputs import Given, Inputs
from ...predictor import Predictor
from ...protocols.evaluate import choose_protocol, evaluate
from ...protocols.metrics import between, cautions, classification_scores, describe_scores, omissions
from ...protocols.protocol import Scores
from ...protocols.scored_split import CROSS_VALIDATED, HELD_OUT
from ...report.page import Sections
from ...runs.folder import RunFolder
from ..base import Finding, PredictRequest, Suggestion
from ..image_task import ImageTask
from ..job import Job
from ..open_run import OpenRun
from ..plan import Plan
from .audit import audit
from .class_shares import steer_pseudo_labels
from .fit import fit
from .live import LiveClassifier
from .monitor import ClassMonitor
from .predict import Prediction, describe_counts, predict, summarise
from .predictor import ClassPredictor
from .suggest import suggest
from .validation import Validation

# From so many labels a class, a network that learns them beats a head on one that does not.
_MANY_LABELS = 20


class Classify(ImageTask):
    predictor, monitor, cross_validates = ClassPredictor, ClassMonitor, True

    def default_method(self, labelled: bool) -> str:
        return "pseudo-label-sat" if labelled else super().default_method(labelled)

    def suits_a_head(self, annotations: Annotations, per_class: int | None) -> bool:
        classes = annotations.class_count
        return classes > 1 and (per_class or len(annotations.rows) / classes) < _MANY_LABELS

    def student_method(self, teacher: Predictor) -> str:
        return "student" if teacher.head else super().student_method(teacher)

    def choose(self, plan: Plan) -> None:
        config = plan.config
        if config.model["method"] == "pseudo-label-sat" and not (config.upright or config.head):
            plan.choose("with no \"up\", a head on an image's turns beats the network's own", pool_head=True)
        if plan.config.pool_head and (config.head or config.pretrained or not trains_on_labels(config)):
            raise InputError("pool_head is for a method that learns from labels, in a run with no other head")

    def learns(self, config: Config, annotations: Annotations) -> bool:
        learns = trains_on_labels(config) or bool(
            config.head and len(annotations.classes) > 1 and len(annotations.rows)
        )
        if (learns or config.labels.per_class) and annotations.class_count < 2:
            raise InputError(
                f"labels of at least two classes are needed: use class folders, or {option('labels', ...)}"
            )
        return learns

    def adapt(self, plan: Plan, job: Job) -> None:
        steer_pseudo_labels(plan, job)

    def fit(self, job: Job) -> Predictor:
        return fit(job)

    def estimated_error(self, predictor: Predictor) -> float | None:
        assert isinstance(predictor, ClassPredictor)
        validation = predictor.validation
        enough = validation and len(validation.labels) >= FEWEST_LABELS
        return 1 - validation.estimate().accuracy if validation and enough else None

    def describe_fit(self, predictor: Predictor) -> str:
        assert isinstance(predictor, ClassPredictor)
        if predictor.validation is None:
            return ""
        if not (count := len(predictor.validation.labels)):
            return "the accuracy is unknown, since no label could be tested"
        found = predictor.validation.estimate()
        return (
            f"estimated accuracy {found.accuracy:.1%} (90% interval {between(found.low, found.high)}), "
            f"from {count:,} {'cross-validated' if predictor.validation_alone else 'held-out'} labels"
        )

    def evaluate(
        self, run: OpenRun, given: Given, device: torch.device, protocol: str | None, changes: list[Table]
    ) -> Scores:
        predictor = run.predictor(device)
        assert isinstance(predictor, ClassPredictor)
        name = protocol or ("classifier" if predictor.head else "knn")
        chosen, validation = choose_protocol(name, changes), predictor.validation
        is_own = given.images is None and given.labels is None and not given.columns.named()
        # A network with nothing held out has tested only the labels that calibrated it.
        is_stored = predictor.validation_alone or run.folder.split().held_out
        if is_own and name == "classifier" and validation and is_stored:
            messages.note("this is the run's own estimate; name the images to score a test split")
            scores = _stored_scores(predictor, validation) | {"settings": plain(chosen, "settings")}
        else:
            scores = evaluate(run.folder, predictor, chosen, run.inputs.to_score(given))
        for caution in omissions(scores) + cautions(scores):
            messages.warn(caution)
        return {"protocol": name} | scores

    def describe_scores(self, scores: Scores) -> str:
        return describe_scores(scores)

    def predict(self, run: OpenRun, request: PredictRequest, device: torch.device) -> Prediction:
        return predict(run, request, device)

    def describe_prediction(self, prediction: Prediction) -> str:
        return "\n".join([super().describe_prediction(prediction), *describe_counts(prediction)])

    def summarise(self, prediction: Prediction) -> dict[str, Any]:
        return super().summarise(prediction) | summarise(prediction)

    def suggest(self, predictor: Predictor, examples: Examples, count: int) -> list[Suggestion]:
        return suggest(predictor.space_for(examples.images), examples, count)

    def audit(self, predictor: Predictor, splits: list[Examples]) -> list[Finding]:
        return audit(predictor.networks, predictor.space_for(splits[0].images), splits)

    def live(self, inputs: Inputs, pretrained: bool | None, device: torch.device) -> LiveClassifier:
        return LiveClassifier(self, inputs, pretrained, device)

    def report(self, run: RunFolder, predictor: Predictor, inputs: Inputs) -> Sections:
        from .report import examine  # Here, since it imports scikit-learn.

        return examine(run, predictor, inputs)


def _stored_scores(predictor: ClassPredictor, validation: Validation) -> Scores:
    """From what training found, so that no image is needed."""
    classes, alone = predictor.classes, predictor.validation_alone
    if not len(validation.labels):
        messages.warn("no label could be tested, which takes two in a class: the accuracy is a guess's")
        return {"accuracy": 1 / len(classes), "interval": [0.0, 1.0], "test_images": 0, "left_out": {}}
    tested = Annotations(validation.labels, classes, validation.groups)
    scores = classification_scores([validation.probabilities], classes, tested) | validation.scores()
    if unscored := [name for name in classes if name not in scores["recall"]]:
        scores["unscored_classes"] = unscored
    return scores | {
        **({"labels_only_accuracy": alone.estimate().accuracy} if alone else {}),
        "train_images": 0,
        "test_images": len(validation.labels),
        "left_out": {},
        "split": CROSS_VALIDATED if alone else HELD_OUT,
    }
