"""As much of `torch.compile` as needs no card: tracing on tensors that have shapes and no values."""

import copy

import torch
from torch import Tensor, nn
from torch._subclasses import FakeTensorMode


def trace(model: nn.Module, batch: tuple[Tensor, ...], bfloat16: bool, **options: object) -> None:
    """Dynamo follows the CUDA branches, under CUDA's autocast. The backward pass needs a CPU's tensors."""
    for device, backend in (("cuda", "eager"), ("cpu", "aot_eager_default_partitioner")):
        mode = FakeTensorMode()
        fakes = {id(each): _fake(each, mode, device) for each in (*model.parameters(), *model.buffers())}
        twin, arguments = copy.deepcopy(model, fakes), [_fake(each, mode, device) for each in batch]
        torch.compiler.reset()
        with mode, torch.autocast(device, torch.bfloat16, bfloat16, cache_enabled=False):
            torch.compile(twin, backend=backend, **options)(*arguments)


def _fake(tensor: Tensor, mode: FakeTensorMode, device: str) -> Tensor:
    with mode:
        fake = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=device)
        return nn.Parameter(fake, tensor.requires_grad) if isinstance(tensor, nn.Parameter) else fake
