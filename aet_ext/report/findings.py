"""What the page learns by running a run's model on images."""

import math
from dataclasses import dataclass, field

import torch

from .._support import messages
from .._support.errors import InputError
from .._support.messages import option
from ..data.inputs import Inputs
from ..data.splits import spread
from ..evaluation.baseline import score_beside, untrained_model
from ..evaluation.classifier import OwnClassifier
from ..evaluation.decoding import Decoding
from ..evaluation.evaluate import score
from ..evaluation.knn import KNN
from ..evaluation.metrics import cautions, omissions
from ..evaluation.protocol import Protocol, Scores
from ..evaluation.scored_split import ScoredSplit, scored_split
from ..models import Model
from ..models.autoencoding import Autoencoder
from ..models.classifier import Classifier
from ..runs.folder import RunFolder
from .advice import Advice, advise
from .feature_map import FeatureMap, feature_map
from .mistakes import Mistakes, mistakes
from .pictures import data_uri, thumbnail
from .sample import Gallery, Sample
from .warps import decoded_warps

_WARPS, _DECODED_IMAGES = 12, 512
_Z_95 = 1.96
_BASELINES = {
    "untrained": "untrained_accuracy",
    "labels alone": "labels_only_accuracy",
    "largest class": "majority_accuracy",
}


@dataclass(frozen=True)
class Accuracy:
    name: str
    trained: float
    baselines: dict[str, float]
    images: int

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for `trained`, which holds for few images too."""
        spare = _Z_95**2 / self.images
        reach = _Z_95 * math.sqrt((self.trained * (1 - self.trained) + spare / 4) / self.images)
        centre = self.trained + spare / 2
        return (centre - reach) / (1 + spare), (centre + reach) / (1 + spare)


@dataclass
class Findings:
    """A part stays empty where the run or the images do not allow it. `notes` says why."""

    notes: list[str] = field(default_factory=list)
    origin: str = ""
    omissions: list[str] = field(default_factory=list)
    accuracies: list[Accuracy] = field(default_factory=list)
    mistakes: Mistakes | None = None
    warps: list[tuple[str, ...]] = field(default_factory=list)
    decoding: Scores | None = None
    scores: Scores | None = None
    advice: Advice | None = None
    sampled: int = 0
    galleries: list[Gallery] = field(default_factory=list)
    map: FeatureMap | None = None


def examine(run: RunFolder, model: Model, device: torch.device, inputs: Inputs) -> Findings:
    found, split = Findings(), None
    splits = inputs.every_split(run.config.images.format())
    images = splits[0]
    if inputs.catalog.classes:
        try:
            split = scored_split(run, KNN(), inputs)
        except InputError as error:
            found.notes.append(f"No accuracy is shown: {error}")
    else:
        found.notes.append(
            "These images have no labels, so no accuracy is shown. To see whether training helped, label a "
            f"few and add {option('labels', ...)}."
        )
    bank, test = (split.train, split.test) if split else (images.subset([]), images.subset([]))
    # Not the labelled training images, which a classifier's features separate better than any others.
    sample = Sample([test, images.subset(images.labels < 0)] if len(test) else [images])
    decodes = isinstance(model, Autoencoder) and model.sampler.transform.has_matrices
    if decodes:
        assert isinstance(model, Autoencoder)
        rows = decoded_warps(model, sample.parts[0].read(spread(len(sample.parts[0]), _WARPS)))
        found.warps = [
            tuple(data_uri(thumbnail(view)) for view in views) for views in zip(*rows, strict=True)
        ]

    model = model.to(device)
    untrained = untrained_model(run, model, bank if len(bank) else images)
    if split:
        _score(found, model, untrained, split)
    found.advice = advise(model, splits, split)
    if decodes:
        shown = sample.parts[0]
        found.decoding = score_beside(
            Decoding(), model, None, bank, shown.subset(spread(len(shown), _DECODED_IMAGES))
        )
    if len(sample) > 2:
        messages.note(f"mapping the features of {len(sample):,} images")
        features = sample.features(model)
        found.sampled, found.map = len(sample), feature_map(sample, features)
        found.galleries = sample.galleries(features, sample.features(untrained))
    return found


def _score(found: Findings, model: Model, untrained: Model, split: ScoredSplit) -> None:
    test, found.origin = split.test, split.origin
    protocols: dict[str, Protocol] = {f"Nearest neighbours among {len(split.train):,} labelled images": KNN()}
    if isinstance(model, Classifier):
        if set(model.classes) & {test.classes[label] for label in test.labels.unique()}:
            protocols = {"Classifier": OwnClassifier()} | protocols
            found.mistakes = mistakes(model, test)
        else:
            found.notes.append(
                "The classifier is not scored: none of these images' classes is one of its own."
            )
    for name, protocol in protocols.items():
        scores = score(protocol, model, untrained, split)
        baselines = {title: scores[key] for title, key in _BASELINES.items() if key in scores}
        if not protocol.needs_bank:  # A classifier with random weights is no rival.
            del baselines["untrained"]
        found.accuracies.append(Accuracy(name, scores["accuracy"], baselines, len(test)))
        found.scores = found.scores or scores
    assert found.scores is not None
    found.omissions = omissions(found.scores)
    found.notes += cautions(found.scores)
