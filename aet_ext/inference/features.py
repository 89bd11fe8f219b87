"""Running a frozen model over an image set, in bounded memory and across processes."""

from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from .._support import messages, processes
from .._support.errors import InputError, Stopped, choose
from ..data import ImageSet
from ..models import Model
from ..models.classifier import Classifier
from ..models.joined import Joined, JoinedClassifier
from .sources import Extractor

POOL = 4
# The odds between two classes that rounding to bfloat16 might overturn.
_CLOSE_CALL = 2.0
_QUIET_SECONDS = 3.0
# Pixels in a batch: on a CPU, few enough that a layer's output stays in the cache; on a GPU, that NIN's
# layers take under 1 GiB.
_BATCH_PIXELS = {"cpu": 2**17, "cuda": 2**19}


def device_of(model: torch.nn.Module) -> torch.device:
    return next(model.parameters()).device


def batch_size(images: ImageSet, device: torch.device) -> int:
    return max(8, _BATCH_PIXELS[device.type] // (images.format.height * images.format.width))


def apply(function: Callable[[Tensor], Tensor], images: ImageSet, device: torch.device) -> Iterator[Tensor]:
    """`function` of each batch, in order. Processes share the work, and each gets every row once."""
    batches = torch.arange(len(images)).split(batch_size(images, device) * processes.count())
    requests = ((processes.own_rows(rows), None) for rows in batches)
    with messages.progress("encoding", len(images), "image", delay=_QUIET_SECONDS, leave=False) as bar:
        for rows, pixels in zip(batches, images.batches(requests), strict=True):
            try:
                with torch.no_grad():
                    own = function(pixels.to(device))
            except torch.OutOfMemoryError:
                raise Stopped(
                    f"{device} ran out of memory on {len(pixels):,} images, while encoding and not training. "
                    f"Free the card of other programs, or use {messages.option('device', 'cpu')}"
                ) from None
            yield processes.all_rows(own, len(rows))
            bar.update(len(rows))


def layer_name(model: Model, name: str | None) -> str:
    """`name`, checked; by default the layer that `encode` returns."""
    return model.representation_layer if name is None else choose(name, model.layer_names, "layer")


def pooled(features: Tensor, side: int) -> Tensor:
    """A feature map averaged down to at most `side` x `side`, as a vector."""
    if features.ndim == 4:
        features = F.adaptive_avg_pool2d(
            features, (min(side, features.shape[2]), min(side, features.shape[3]))
        )
    return features.flatten(1)


def pooled_features(
    model: Model, images: ImageSet, *, layer: str | None = None, pool: int = POOL, draws: int = 0
) -> Iterator[Tensor]:
    name = layer_name(model, layer)
    if isinstance(model, Joined):
        yield from (_combined(model, parts) for _, parts in Extractor(model).batches(images))
        return

    def extract(pixels: Tensor) -> Tensor:
        return pooled(model.features(model.preprocessing.prepare(pixels), [name], draws=draws)[name], pool)

    for features in apply(extract, images, device_of(model)):
        if not features.isfinite().all():
            raise InputError(f"the model's {name} features are not finite")
        yield features


def probabilities(model: Classifier, images: ImageSet) -> Iterator[Tensor]:
    """Each batch's `N x classes`, on the CPU."""
    own = (
        _settled(model, images)
        if isinstance(model, JoinedClassifier)
        else apply(model.predict, images, device_of(model))
    )
    for batch in own:
        if not batch.isfinite().all():
            raise InputError("the model's probabilities are not finite")
        yield batch.cpu()


@torch.no_grad()
def _settled(model: JoinedClassifier, images: ImageSet) -> Iterator[Tensor]:
    """Close calls are made again in float32, so that the labels are those of the model and its ONNX file."""
    quick, exact = Extractor(model), Extractor(model, exact=True)
    for pixels, parts in quick.batches(images):
        shares = model.classify(_combined(model, parts))
        best = shares.topk(2).values
        close = processes.from_first((best[:, 0] < _CLOSE_CALL * best[:, 1]).cpu())
        if quick.is_approximate and close.any():
            shares[close] = model.classify(_combined(model, exact.of(pixels[close])))
        yield shares


@torch.no_grad()
def _combined(model: Joined, parts: list[Tensor]) -> Tensor:
    return model.sources.combine([part.to(device_of(model)) for part in parts])


def standardiser(features: Tensor) -> Callable[[Tensor], Tensor]:
    """Gives each column the mean 0 and deviation 1 that it would have in `features`."""
    mean, std = column_statistics(features)
    return lambda values: (values - mean) / std


def column_statistics(features: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's mean, and the standard deviation to divide it by."""
    std, mean = torch.std_mean(features, dim=0, correction=0)
    # A unit that is all but dead in this sample would otherwise outweigh the rest whenever it fires.
    return mean, std.clamp(min=max(1e-2 * float(std.mean()), 1e-12))
