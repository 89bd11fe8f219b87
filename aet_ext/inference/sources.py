"""Any model's features as one or more sources, before anything is fitted to them, through the cache."""

import copy
from collections.abc import Iterator

import torch
from torch import Tensor

from .._support import messages, processes
from .._support.errors import InputError
from ..data import ImageSet
from ..engine.devices import bfloat16_is_faster
from ..models import Model
from ..models.joined import FeatureSource, Joined, OwnSource
from .feature_cache import FeatureCache, key_of, keys_of

# Images that are looked up at once, and those that go through a network at once.
_CHUNK, _BATCH = 256, {"cpu": 32, "cuda": 256}
_MOST_CHUNK_VALUES = 2**25
_QUIET_SECONDS = 3.0


class Extractor:
    """Runs a model's sources. Processes share the work, and each gets every row, on the CPU."""

    def __init__(self, model: Model, *, exact: bool = False) -> None:
        """`exact` keeps to float32."""
        self.model, self.device = model, next(model.parameters()).device
        sources = model.sources.networks.values() if isinstance(model, Joined) else [OwnSource(model)]
        self._sources = [_CachedSource(source, self.device, exact) for source in sources]  # type: ignore[arg-type]

    @property
    def is_approximate(self) -> bool:
        return any(source.halved for source in self._sources)

    def batches(self, images: ImageSet) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Each batch's pixels, and its features from each source."""
        size = min(_CHUNK, 1 + _MOST_CHUNK_VALUES // torch.Size(images.format.shape).numel())
        requests = ((rows, None) for rows in torch.arange(len(images)).split(size * processes.count()))
        with messages.progress("encoding", len(images), "image", delay=_QUIET_SECONDS, leave=False) as bar:
            for pixels in images.batches(requests):
                yield pixels, self.of(pixels)
                bar.update(len(pixels))

    def all(self, images: ImageSet) -> list[Tensor]:
        return [torch.cat(parts) for parts in zip(*(parts for _, parts in self.batches(images)), strict=True)]

    def of(self, pixels: Tensor) -> list[Tensor]:
        keys = keys_of(pixels)
        return [source.features(pixels, keys) for source in self._sources]


class _CachedSource:
    def __init__(self, source: FeatureSource, device: torch.device, exact: bool) -> None:
        self.source, self.device = source, device
        self.halved = source.tolerates_bfloat16 and not exact and bfloat16_is_faster(device)
        self.cache = FeatureCache(key_of(source, f"{source.recipe()} {device.type} {self.halved}"))
        self._running: FeatureSource | None = None

    def features(self, pixels: Tensor, keys: list[bytes]) -> Tensor:
        known = processes.from_first(self.cache.read(keys) if processes.is_first() else {})
        if missing := [row for row, key in enumerate(keys) if key not in known]:
            own = processes.own_rows(torch.tensor(missing)).split(_BATCH[self.device.type])
            found = processes.all_rows(
                torch.cat([self._run(pixels[rows]) for rows in own]), len(missing)
            ).cpu()
            if not found.isfinite().all():
                raise InputError("the model's features are not finite")
            new = [keys[row] for row in missing]
            if processes.is_first():
                self.cache.write(new, found)
            known |= zip(new, found, strict=True)
        return torch.stack([known[key] for key in keys])

    @torch.no_grad()
    def _run(self, pixels: Tensor) -> Tensor:
        if self._running is None:
            self._running = copy.deepcopy(self.source).bfloat16() if self.halved else self.source
        pixels = pixels.to(self.device)
        return self._running(pixels if pixels.is_floating_point() else pixels / 255)
