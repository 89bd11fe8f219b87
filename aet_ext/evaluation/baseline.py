"""What a run's scores are set beside: the untrained network, and the labels alone."""

from pathlib import Path

import torch
from torch import Tensor

from .._support.seeds import Use, generator, reseed
from ..config.schema import Draft
from ..data import ImageSet
from ..inference.features import batch_size, device_of, pooled_features
from ..models import Classifier, Model
from ..models.batch_norm import momentum
from ..models.joined import Joined, JoinedClassifier
from ..runs.build import build_joined, build_model
from ..runs.folder import RunFolder
from .linear import Linear
from .metrics import classification_scores
from .protocol import Protocol, Scores

_CALIBRATION_IMAGES = 2048
_MOST_LABELS_REFITTED = 5000


def score_beside(
    protocol: Protocol,
    model: Model,
    untrained: Model | None,
    train: ImageSet,
    test: ImageSet,
    workspace: Path | None = None,
) -> Scores:
    """The model's scores and, from the same draws and the same amount of work, the untrained network's."""
    reseed(device_of(model), protocol.seed, Use.EVALUATION)
    scores = protocol.score(model, train, test, workspace)
    if untrained is None:
        return scores
    reseed(device_of(model), protocol.seed, Use.EVALUATION)
    baseline = protocol.at_the_budget_of(scores).score(untrained, train, test)
    return scores | {f"untrained_{key}": baseline[key] for key in ("accuracy", "scores") if key in baseline}


def untrained_model(run: RunFolder, model: Model, images: ImageSet) -> Model:
    """`model` before the run learned anything. A pretrained network was there already, and stays."""
    config, device = run.config, device_of(model)
    if not isinstance(model, Joined):
        return untrained_network(config, run.record.classes, images, device)
    pretrained = dict(model.sources.networks).get("pretrained")
    network = None if pretrained else untrained_network(config, run.network_classes, images, device)
    return build_joined(config, run.record.classes, pretrained, network).to(device)  # type: ignore[arg-type]


def labels_only_accuracy(model: Model, untrained: Model, learned: ImageSet, test: ImageSet) -> float | None:
    """A linear head that sees no unlabelled image: on a head's own features, or else on untrained ones."""
    if isinstance(model, JoinedClassifier):
        with torch.no_grad():
            logits = (model.labels_only(batch).softmax(1) for batch in pooled_features(model, test))
            return classification_scores(logits, model.classes, test)["accuracy"]
    if len(learned.labels.unique()) < 2 or len(learned) > _MOST_LABELS_REFITTED:
        return None
    return Linear().score(untrained, learned, test)["accuracy"]


def untrained_network(
    config: Draft, classes: tuple[str, ...], images: ImageSet, device: torch.device
) -> Model:
    """The run's network with random weights, and batch-norm statistics taken from `images`."""
    model = build_model(config, classes).to(device).eval()
    order = torch.randperm(len(images), generator=generator(config.seed, Use.EVALUATION))[
        :_CALIBRATION_IMAGES
    ]
    # Batch norm needs two values, and weighs each batch alike: so equal batches of at least two.
    order = order.repeat(2) if len(order) == 1 else order
    batches = order.tensor_split(max(1, len(order) // batch_size(images, device)))
    with torch.no_grad(), momentum(model, None) as norms:
        for norm in norms:
            norm.reset_running_stats()
            norm.train()
        for pixels in images.batches((rows, None) for rows in batches):
            _run_every_layer(model, pixels.to(device))
    return model.eval()


def _run_every_layer(model: Model, pixels: Tensor) -> None:
    mean = model.encode(pixels)
    model.encoder.around(mean)
    if trunk := model.top_layers():
        trunk(mean)
    if isinstance(model, Classifier) and all(part is not trunk for part in model.classifier.children()):
        model.classifier(mean)
