"""How well transformations are decoded on held-out images, and whether AVT's variances are honest."""

from pathlib import Path
from statistics import NormalDist
from typing import TypeGuard

import torch
from torch import Tensor

from .._support.errors import InputError
from .._support.messages import option
from .._support.seeds import Use, reseed
from ..features.base import apply, device_of
from ..images import Images
from ..inputs.annotations import Examples
from ..models import Model
from ..models.autoencoding import Autoencoder
from ..predictor import Predictor
from ..transforms._geometry import UNIT_CORNERS, project
from .protocol import Protocol, Scores

_LEVELS = (0.5, 0.9, 0.95)


class Decoding(Protocol, frozen=True):
    """One transformation an image. An image's error is its four corners' mean distance from the truth."""

    needs_labels = False
    needs_bank = False

    def score(
        self, predictor: Predictor, train: Examples, test: Examples, workspace: Path | None = None
    ) -> Scores:
        if not isinstance(model := predictor.model(), Autoencoder):
            raise InputError(
                f"{option('protocol', 'decoding')} measures corners, so it needs a run of aet, avt or sat"
            )
        if not model.sampler.transform.has_matrices:
            raise InputError("decoded corners can be measured only if the transformation defines to_matrices")
        return corner_errors(model, test.images, self.seed)


def decodes_warps(model: Model | None) -> TypeGuard[Autoencoder]:
    return isinstance(model, Autoencoder) and model.sampler.transform.has_matrices


def corner_errors(model: Autoencoder, images: Images, seed: int = 0) -> Scores:
    reseed(device_of(model), seed, Use.EVALUATION)
    measured = torch.cat(list(apply(lambda pixels: _measure(model, pixels), images, device_of(model))))
    true, decoded = measured[:, :16].unflatten(1, (2, 4, 2)).unbind(1)
    errors = (decoded - true).norm(dim=2).mean(1)
    guessing = (true.mean(0) - true).norm(dim=2).mean(1)
    # A decoded matrix can be all but singular, which the median shrugs off and the mean does not.
    scores: Scores = {
        "corner_error": {"mean": errors.mean().item(), "median": errors.median().item()},
        "corner_error_of_guessing": {"mean": guessing.mean().item(), "median": guessing.median().item()},
    }
    if (deviations := measured[:, 16:]).numel():
        reach = {level: NormalDist().inv_cdf((1 + level) / 2) for level in _LEVELS}
        scores["coverage"] = {
            str(level): (deviations <= z).float().mean().item() for level, z in reach.items()
        }
    return scores


def _measure(model: Autoencoder, pixels: Tensor) -> Tensor:
    """For each image: the true corners, the decoded ones, and each target's error in deviations."""
    output = model.autoencode(pixels)
    pair, posterior = output.pair, output.posterior
    assert pair is not None and posterior is not None
    height, width = pair.original.shape[2:]
    corners = pair.matrices.new_tensor(UNIT_CORNERS) * pair.matrices.new_tensor([width, height]) - 0.5
    decoded = model.sampler.transform.to_matrices(posterior.mode(), (height, width))
    columns = [project(matrices, corners).flatten(1) for matrices in (pair.matrices, decoded)]
    if posterior.log_var is not None:
        error = pair.target[:, : posterior.mean.shape[1]] - posterior.mean
        columns.append(error.abs() * torch.exp(-posterior.log_var / 2))
    return torch.cat(columns, dim=1)
