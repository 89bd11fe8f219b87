"""A predictor whose answers are the probabilities of classes."""

from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from ...features.networks import Networks
from ...models import Classifier, Model
from ...predictor import Predictor

# The odds between two classes that rounding to bfloat16 might overturn.
_CLOSE_CALL = 2.0


class ClassPredictor(Predictor):
    """With nothing fitted in its place, the head is the network's own classifier. `scale` calibrates it."""

    output = "probabilities"

    def __init__(
        self, networks: Networks, classes: tuple[str, ...] = (), *, scale: float = 1.0, **parts: Any
    ) -> None:
        super().__init__(networks, classes, **parts)
        self.scale = scale
        if self.head is None and self.space is None and isinstance(networks.own, Classifier):
            self.head = networks.own.classifier

    @classmethod
    def load(
        cls, networks: Networks, classes: tuple[str, ...], tensors: Mapping[str, Tensor], **more: Any
    ) -> Self:
        return super().load(networks, classes, tensors, scale=float(tensors.get("scale", 1)), **more)

    def tensors(self) -> dict[str, Tensor]:
        return super().tensors() | {"scale": torch.tensor(self.scale)}

    def logits(self, features: Tensor) -> Tensor:
        return super().answer(features) * self.scale

    def answer(self, features: Tensor) -> Tensor:
        return self.logits(features).softmax(1)

    def is_close_call(self, answers: Tensor) -> Tensor:
        best = answers.topk(2).values
        return best[:, 0] < _CLOSE_CALL * best[:, 1]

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
