"""The untrained network, and a protocol's scores beside its own."""

from pathlib import Path

import torch
from torch import Tensor

from .._support import messages
from .._support.seeds import Use, generator, reseed
from ..config.schema import Config
from ..data import ImageSet
from ..inference.features import batch_size, device_of
from ..models import Classifier, Model
from ..models.batch_norm import momentum
from ..runs.build import build_model
from .protocol import Protocol, Scores

_CALIBRATION_IMAGES = 2048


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
    messages.note("scoring the untrained network")
    reseed(device_of(model), protocol.seed, Use.EVALUATION)
    baseline = protocol.at_the_budget_of(scores).score(untrained, train, test)
    return scores | {f"untrained_{key}": baseline[key] for key in ("accuracy", "scores") if key in baseline}


def untrained_model(
    config: Config, classes: tuple[str, ...], images: ImageSet, device: torch.device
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
