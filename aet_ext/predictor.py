"""`Predictor`: the one way from images to a run's features and answers."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from ._support.errors import InputError
from ._support.tensors import prefixed, under
from .config.build import seeded, units_of
from .features.base import Features, device_of, finite
from .features.networks import Networks
from .features.novelty import Novelty
from .features.own import POOL, LayerFeatures, PooledMaps, pooled
from .features.space import FeatureSpace, LinearMap
from .images import Images
from .inputs.annotations import Examples
from .models import Backbone, Model
from .transforms import Preprocessing

_HEADS = ("head", "labels_only")


class Predictor(nn.Module):
    """Networks, and what was fitted on them. A task subclasses it where its answers need more.

    Attributes:
        representation: What `embed` gives and the protocols score: the space of a run that is a head on
            frozen features, and otherwise its own network's map.
        features: What `head` reads: the space if there is one, and otherwise that map.
        head: From `features` to `answer`'s input. A run with nothing to predict has none. A `LinearMap` is
            saved, and for any other fitted module a subclass extends `tensors` and `load`.
        labels_only: If `head` learned from unannotated images too, its baseline that did not.
    """

    # What the answers are called in an ONNX file.
    output: ClassVar[str] = "answers"

    def __init__(
        self,
        networks: Networks,
        classes: tuple[str, ...] = (),
        *,
        space: FeatureSpace | None = None,
        head: nn.Module | None = None,
        labels_only: nn.Module | None = None,
        novelty: Novelty | None = None,
    ) -> None:
        super().__init__()
        self.networks, self.classes, self.novelty = networks, classes, novelty
        self.space, self.head, self.labels_only, self.config = space, head, labels_only, networks.config
        own = None if networks.own is None or (space and self.config.head) else LayerFeatures(networks.own)
        representation = own or space
        assert representation is not None
        self.representation: Features = representation
        self.features: Features = space or representation
        self.to(device_of(self.features)).eval()

    @classmethod
    def load(
        cls, networks: Networks, classes: tuple[str, ...], tensors: Mapping[str, Tensor], **more: Any
    ) -> Self:
        """From what `tensors` returned. `more` is a subclass's own."""
        space, novelty = under("space.", tensors), under("novelty.", tensors)
        heads = {name: LinearMap(**part) for name in _HEADS if (part := under(f"{name}.", tensors))}
        return cls(
            networks,
            classes,
            space=FeatureSpace.load(networks.sources, space) if space else None,
            novelty=Novelty.load(networks, novelty) if novelty else None,
            **heads | more,
        )

    def tensors(self) -> dict[str, Tensor]:
        """What was fitted, without the networks' weights."""
        heads = {
            name: head.state_dict() for name in _HEADS if isinstance(head := getattr(self, name), LinearMap)
        }
        if self.head and "head" not in heads and type(self).tensors is Predictor.tensors:
            raise TypeError(f"a head of {type(self.head).__name__} would not be saved: use a LinearMap")
        return prefixed(
            heads
            | {
                "space": self.space.tensors() if self.space else {},
                "novelty": self.novelty.tensors() if self.novelty else {},
            }
        )

    def answer(self, features: Tensor) -> Tensor:
        if self.head is None:
            raise InputError("this run has nothing to predict with")
        return self.head(features)

    def is_close_call(self, features: Tensor, errors: Tensor) -> Tensor:
        """Which answers might be otherwise without rounding. It takes what `with_errors` returns."""
        return features.new_ones(len(features), dtype=torch.bool)

    def forward(self, images: Tensor) -> Tensor:
        return self.answer(self.features(images))

    def answers(self, images: Images, *, exact: bool = False) -> Iterator[Tensor]:
        """`forward` of each batch, on the CPU. Unless all are `exact`, close calls are made again exactly."""

        def settled(pixels: Tensor) -> Tensor:
            if exact or self.space is None or self.space.precision == "float32":
                return self.answer(self.features.compute(pixels, exact=True))
            features, errors = self.space.with_errors(pixels)
            if (close := self.is_close_call(features, errors)).any():
                features[close] = self.space.compute(pixels[close], exact=True)
            return self.answer(features)

        return (finite(batch, self.output).cpu() for batch in self.features.batches(images, settled))

    def unseen_answers(self, images: Images) -> Iterator[Tensor]:
        """`answers`, but for an image whose label was learned, that of a fit which left it out."""
        return self.answers(images)

    def left_out(self) -> set[str]:
        """The digests of the images that `unseen_answers` has such answers for."""
        return set()

    def for_the_folder(self, scored: Examples) -> dict[str, Any]:
        """If those are the run's own annotations, the scores to replace by an estimate for its folder."""
        return {}

    def vectors(self, pool: int = POOL, layer: str | None = None, draws: int = 0) -> Features:
        """The representation, or another layer, averaged down to at most `pool` x `pool` and flattened."""
        chosen = LayerFeatures(self.model(), layer, pool, draws)
        return self.representation if self.representation is self.space else chosen

    def embedding(self, pool: int | None) -> Features:
        """What `embed` gives. A space has no map, so with `pool` its sources' maps stand in."""
        if pool and self.space and self.representation is self.space:
            return PooledMaps([self.networks.sources[name] for name in self.space.sources], pool)
        return self.vectors(pool or POOL)

    def space_for(self, images: Images) -> FeatureSpace:
        """In which to fit a head: the representation if it is such a space, or one fitted to `images`."""
        if isinstance(self.representation, FeatureSpace):
            return self.representation
        return FeatureSpace.fit(self.networks, images)

    def with_head(self, head: nn.Module, classes: tuple[str, ...]) -> Self:
        """With another head, which reads the representation."""
        space = self.space if self.representation is self.space else None
        return type(self)(self.networks, classes, space=space, head=head, novelty=self.novelty)

    def baseline(self) -> Self | None:
        """With `labels_only` as its head."""
        return None if self.labels_only is None else self.with_head(self.labels_only, self.classes)

    def untrained(self, images: Images) -> Self:
        """As it was before the run learned anything. A pretrained network was there already, and stays."""
        pretrained = self.networks.pretrained
        networks = Networks(
            self.config, None if pretrained else self.networks.untrained(images), None, pretrained
        )
        if not isinstance(self.representation, FeatureSpace):
            return type(self)(networks, self.classes)
        width, components = self.representation.whitenings[0].get_parameter("weight").T.shape
        with seeded(self.config):
            whitening = LinearMap(**nn.Linear(width, components).state_dict())
            head = nn.Linear(components, len(self.classes)) if self.head else None
        return type(self)(
            networks, self.classes, space=FeatureSpace(networks.sources, [whitening], [1]), head=head
        )

    def model(self, *, in_own_units: bool = False) -> Model:
        """The representation as a `Model`, which is what `aet_ext.load` and the paper's probes hand on."""
        if isinstance(self.representation, LayerFeatures):
            return self.representation.network
        assert self.space is not None
        images, width = self.config.images, self.space.width
        layers = {"features": nn.Sequential(self.space, nn.Unflatten(1, (width, 1, 1)))}
        # Each source crops and normalises in its own way.
        unit = Preprocessing(
            size=images.size,
            whole=images.format().whole,
            mean=(0.0,) * images.channels,
            std=(1.0,) * images.channels,
            units=units_of(self.config) if in_own_units else None,
        )
        return Model(Backbone(layers, in_channels=images.channels, out_channels=width), unit).eval()

    def for_users(self) -> Model:
        """What `aet_ext.load` returns. It takes these networks over."""
        return self.model(in_own_units=True)

    def to_onnx(self, pool: int | None, novelty_limit: float | None = None) -> tuple[bytes, list[str]]:
        """The file's content, and lines that say how to feed it."""
        from .export.onnx_model import to_onnx  # It needs the extra.

        names = [self.output, "features"] if self.head else ["features"]
        names += [] if novelty_limit is None else ["unknown"]
        outputs = _Outputs(self, pool, novelty_limit)
        return to_onnx(outputs, names, self.config.images, self.classes if self.head else ())


class _Outputs(nn.Module):
    def __init__(self, predictor: Predictor, pool: int | None, novelty_limit: float | None) -> None:
        super().__init__()
        self.predictor, self.pool, self.novelty_limit = predictor, pool or POOL, novelty_limit
        self.maps = maps if isinstance(maps := predictor.embedding(pool), PooledMaps) else None

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        predictor = self.predictor
        representation = predictor.representation(images)
        embedding = self.maps(images) if self.maps else pooled(representation, self.pool)
        unknown = []
        if predictor.novelty and self.novelty_limit is not None:
            unknown.append(predictor.novelty.of_pixels(images) > self.novelty_limit)
        if predictor.head is None:
            return embedding, *unknown
        features = (
            representation if predictor.features is predictor.representation else predictor.features(images)
        )
        return predictor.answer(features), embedding, *unknown
