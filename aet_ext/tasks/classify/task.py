"""Classifying: one class for each image."""

import torch

from ..._support import messages
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import trains_on_labels
from ...config.schema import Config
from ...config.tables import Table
from ...inputs.annotations import Annotations, Examples
from ...inputs.inputs import Given, Inputs
from ...predictor import Predictor
from ...protocols.evaluate import choose_protocol, evaluate
from ...protocols.metrics import cautions, describe_scores, omissions
from ...protocols.protocol import Scores
from ...report.page import Sections
from ...runs.folder import RunFolder
from ..base import Finding, PredictRequest, Suggestion, Task
from ..job import Job
from ..open_run import OpenRun
from ..plan import Plan
from .audit import audit
from .class_shares import steer_pseudo_labels
from .fit import fit
from .monitor import ClassMonitor
from .predict import Prediction, count_labels, predict
from .predictor import ClassPredictor
from .suggest import suggest

# From so many labels a class, a network that learns them beats a head on one that does not.
_MANY_LABELS = 20


class Classify(Task):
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
        learns = trains_on_labels(config) or (config.head is not None and len(annotations.classes) > 1)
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
        return predictor.validation.error() if predictor.validation else None

    def describe_fit(self, predictor: Predictor) -> str:
        if (error := self.estimated_error(predictor)) is None:
            return ""
        return f"cross-validated accuracy {1 - error:.1%} on {len(predictor.left_out()):,} labels"

    def evaluate(
        self, run: OpenRun, given: Given, device: torch.device, protocol: str | None, changes: list[Table]
    ) -> Scores:
        predictor = run.predictor(device)
        name = protocol or ("classifier" if predictor.head else "knn")
        scores = evaluate(run.folder, predictor, choose_protocol(name, changes), run.inputs.to_score(given))
        for caution in omissions(scores) + cautions(scores):
            messages.warn(caution)
        return {"protocol": name} | scores

    def describe_scores(self, scores: Scores) -> str:
        return describe_scores(scores)

    def predict(self, run: OpenRun, request: PredictRequest, device: torch.device) -> Prediction:
        return predict(run, request, device)

    def describe_prediction(self, prediction: Prediction) -> str:
        return "\n".join([super().describe_prediction(prediction), *count_labels(prediction)])

    def suggest(self, predictor: Predictor, examples: Examples, count: int) -> list[Suggestion]:
        return suggest(predictor.space_for(examples.images), examples, count)

    def audit(self, predictor: Predictor, splits: list[Examples]) -> list[Finding]:
        return audit(predictor.networks, predictor.space_for(splits[0].images), splits)

    def report(self, run: RunFolder, predictor: Predictor, inputs: Inputs) -> Sections:
        from .report import examine  # Here, since it imports scikit-learn.

        return examine(run, predictor, inputs)
