"""A predictor whose answers are the probabilities of classes."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..._support.tensors import prefixed, under
from ...features.networks import Networks
from ...images import Images
from ...inputs.annotations import Examples
from ...models import Classifier, Model
from ...predictor import Predictor
from .given import GivenLabels
from .validation import Validation

# Below this confidence, rounding to bfloat16 might move a probability by 0.01.
_SURE = 0.95
_KEPT = {"validation": Validation, "validation_alone": Validation, "given": GivenLabels}


class ClassPredictor(Predictor):
    """With nothing fitted in its place, the head is the network's own classifier. `scale` calibrates it."""

    output = "probabilities"

    def __init__(
        self,
        networks: Networks,
        classes: tuple[str, ...] = (),
        *,
        scale: float = 1.0,
        validation: Validation | None = None,
        validation_alone: Validation | None = None,
        given: GivenLabels | None = None,
        **parts: Any,
    ) -> None:
        super().__init__(networks, classes, **parts)
        self.scale, self.given = scale, given
        self.validation, self.validation_alone = validation, validation_alone
        if self.head is None and self.space is None and isinstance(networks.own, Classifier):
            self.head = networks.own.classifier

    @classmethod
    def load(
        cls, networks: Networks, classes: tuple[str, ...], tensors: Mapping[str, Tensor], **more: Any
    ) -> Self:
        more |= {name: kind(**part) for name, kind in _KEPT.items() if (part := under(f"{name}.", tensors))}
        return super().load(networks, classes, tensors, scale=float(tensors.get("scale", 1)), **more)

    def tensors(self) -> dict[str, Tensor]:
        kept = prefixed({name: vars(part) for name in _KEPT if (part := getattr(self, name))})
        return super().tensors() | kept | {"scale": torch.tensor(self.scale)}

    def left_out(self) -> set[str]:
        return set(self.validation.rows()) if self.validation else set()

    def for_the_folder(self, scored: Examples) -> dict[str, Any]:
        if self.validation is None or len(scored) > len(self.validation.labels):
            return {}
        known, numbers = self.validation.rows(), {name: number for number, name in enumerate(self.classes)}
        rows = torch.tensor([known.get(digest, -1) for digest in scored.images.digests()])
        labels = torch.tensor([numbers.get(name or "", -1) for name in scored.annotations.names()])
        is_own = (rows >= 0).all() and (labels >= 0).all()
        return self.validation.relabelled(rows, labels).scores() if is_own else {}

    def unseen_answers(self, images: Images) -> Iterator[Tensor]:
        if self.validation is None:
            return self.answers(images)
        known = self.validation.rows()
        rows = torch.tensor([known.get(digest, -1) for digest in images.digests()], dtype=torch.long)
        answers = torch.zeros(len(rows), len(self.classes))
        answers[rows >= 0] = self.validation.probabilities[rows[rows >= 0]]
        if (rows < 0).any():
            answers[rows < 0] = torch.cat(list(self.answers(images.subset(rows < 0))))
        return iter([answers])

    def baseline(self) -> Self | None:
        if alone := super().baseline():
            alone.validation = self.validation_alone
        return alone

    def logits(self, features: Tensor) -> Tensor:
        return super().answer(features) * self.scale

    def answer(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(1)

    def is_close_call(self, features: Tensor, errors: Tensor) -> Tensor:
        if not self.features.is_coarse:
            return self.answer(features).amax(1) < _SURE
        assert self.head is not None
        logits, weight = self.head(features), self.head.get_parameter("weight")
        top, best = logits.max(1, keepdim=True)
        reach = errors[:, None] * torch.cdist(weight[best[:, 0]], weight)
        return (top - logits < reach).scatter(1, best, False).any(1)

    def for_users(self) -> Model:
        """A `Classifier` if there is a head, whose `predict` answers as the commands do."""
        model = super().for_users()
        if self.head is None:
            return model
        if self.representation is self.space:
            model = Classifier(model.backbone, model.preprocessing)
            model.classifier, model.classes = nn.Sequential(nn.Flatten(), self.head), self.classes
            return model.eval()
        if self.space is not None:  # So that they move to a device with it.
            model.add_module("pool_head", nn.ModuleList([self.space.whitenings, self.head]))
        vars(model)["predict"] = self.forward
        return model
