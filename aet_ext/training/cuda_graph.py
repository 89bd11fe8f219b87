"""A whole training step as one CUDA graph, so that a small network does not wait for Python."""

import gc
from collections.abc import Callable

import torch
from torch import Tensor

Terms = dict[str, Tensor]

# Enough for cuDNN to choose its algorithms and for the optimiser to make its state.
_EAGER_STEPS = 3


class CapturedStep:
    """Calls `step` a few times, then records it and replays it on each new batch.

    Transformations and noise are fresh on every replay, since all come from torch's generator on the device.
    """

    def __init__(self, step: Callable[[list[Tensor]], Terms]) -> None:
        self.step, self.calls = step, 0
        self.stream = torch.cuda.Stream()
        self.graph = torch.cuda.CUDAGraph()
        self.inputs: list[Tensor] = []
        self.terms: Terms = {}

    def __call__(self, batch: list[Tensor]) -> Terms:
        self.calls += 1
        if self.calls in (1, _EAGER_STEPS + 1):
            # A discarded trainer is in a cycle with its graph. Until that is collected it holds a step's
            # memory, and freeing a graph in the middle of a capture spoils the capture.
            gc.collect()
        if self.calls <= _EAGER_STEPS:
            return self._on_the_side(batch)
        if not self.inputs:
            self.inputs = [tensor.clone() for tensor in batch]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.terms = self.step(self.inputs)
        for recorded, tensor in zip(self.inputs, batch, strict=True):
            recorded.copy_(tensor)
        self.graph.replay()
        return {name: value.clone() for name, value in self.terms.items()}

    def _on_the_side(self, batch: list[Tensor]) -> Terms:
        """Autograd ties a parameter to the stream that first used it, which must be the one captured."""
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            terms = self.step(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        return terms
