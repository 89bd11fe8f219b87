"""A classifier's part of the report."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ..._support import messages
from ..._support.errors import InputError
from ..._support.messages import option
from ...images import spread
from ...inputs.inputs import Inputs
from ...predictor import Predictor
from ...protocols.classifier import OwnClassifier
from ...protocols.decoding import corner_errors, decodes_warps
from ...protocols.evaluate import score
from ...protocols.knn import KNN
from ...protocols.metrics import cautions, omissions
from ...protocols.protocol import Protocol, Scores
from ...protocols.scored_split import ScoredSplit, scored_split
from ...report.feature_map import FeatureMap, feature_map
from ...report.page import Sections
from ...report.pictures import data_uri, thumbnail
from ...report.sample import Gallery, Sample
from ...report.warps import decoded_warps
from ...runs.folder import RunFolder
from .advice import Advice, advise
from .mistakes import Mistakes, mistakes

_WARPS, _DECODED_IMAGES = 12, 512
_TEMPLATE = Path(__file__).with_name("report.html")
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
    interval: list[float]


@dataclass(kw_only=True)
class ClassSections(Sections):
    """A part stays empty where the run or the images do not allow it. `notes` says why."""

    template: Path = _TEMPLATE
    features_saw_labels: bool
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


def examine(run: RunFolder, predictor: Predictor, inputs: Inputs) -> ClassSections:
    found = ClassSections(features_saw_labels=bool(run.split().learned_by_network(run.config)))
    split = own = None
    splits = inputs.every_split(run.config.images.format())
    examples = splits[0]
    if inputs.catalog.classes:
        with suppress(InputError):  # A student's classifier can be scored where its features cannot.
            split = scored_split(run, inputs, KNN())
        try:
            if predictor.head and (tested := predictor.left_out()):
                own = scored_split(run, inputs, None, tested)
            else:
                own = split or scored_split(run, inputs, KNN())  # With no split, this raises the cause.
        except InputError as error:
            found.notes.append(f"No accuracy is shown: {error}")
    else:
        found.notes.append(
            "These images have no labels, so no accuracy is shown. To see whether training helped, label a "
            f"few and add {option('labels', ...)}."
        )
    # Not the labelled training images, which a classifier's features separate better than any others.
    sample = Sample([split.test, examples.subset(examples.labels < 0)] if split else [examples])
    untrained = predictor.untrained((split.train if split else examples).images)
    if own:
        _score(found, predictor, untrained, split, own)
    found.advice = advise(predictor, splits, split)
    if decodes_warps(model := predictor.model()):
        shown = sample.parts[0].images
        rows = decoded_warps(model, shown.read(spread(len(shown), _WARPS)))
        found.warps = [
            tuple(data_uri(thumbnail(view)) for view in views) for views in zip(*rows, strict=True)
        ]
        found.decoding = corner_errors(model, shown.sample(_DECODED_IMAGES))
    if len(sample) > 2:
        messages.note(f"mapping the features of {len(sample):,} images")
        features = sample.features(predictor.vectors())
        found.sampled, found.map = len(sample), feature_map(sample, features)
        found.galleries = sample.galleries(features, sample.features(untrained.vectors()))
    return found


def _score(
    found: ClassSections,
    predictor: Predictor,
    untrained: Predictor,
    split: ScoredSplit | None,
    own: ScoredSplit,
) -> None:
    """`split` is for nearest neighbours, and `own` for the classifier."""
    test, found.origin = own.test, own.origin
    protocols: dict[str, Protocol] = {}
    if split:
        protocols[f"Nearest neighbours among {len(split.train):,} labelled images"] = KNN()
    if predictor.head:
        if set(predictor.classes) & set(test.annotations.names()):
            protocols = {"Classifier": OwnClassifier()} | protocols
            found.mistakes = mistakes(predictor, test)
        else:
            found.notes.append(
                "The classifier is not scored: none of these images' classes is one of its own."
            )
    for name, protocol in protocols.items():
        scores = score(protocol, predictor, untrained, split if split and protocol.needs_bank else own)
        baselines = {title: scores[key] for title, key in _BASELINES.items() if key in scores}
        if not protocol.needs_bank:  # A classifier with random weights is no rival.
            del baselines["untrained"]
        found.accuracies.append(
            Accuracy(name, scores["accuracy"], baselines, scores["test_images"], scores["interval"])
        )
        found.scores = found.scores or scores
    if found.scores:
        found.omissions = omissions(found.scores)
        found.notes += cautions(found.scores)
