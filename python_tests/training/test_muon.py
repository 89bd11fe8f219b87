import pytest
import torch
from torch import nn

from aet_ext.training.optimizers import Muon, orthogonalise


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("shape", [(32, 27), (16, 144), (1, 9)])
@pytest.mark.parametrize("scale", [1e-6, 1e3])
def test_singular_vectors_stay_and_singular_values_come_near_one(shape, scale):
    left, _, right = torch.linalg.svd(torch.randn(shape, dtype=torch.float64), full_matrices=False)
    values = torch.linspace(1, 0.05, min(shape), dtype=torch.float64)
    core = left.T @ orthogonalise(scale * (left * values)[None] @ right)[0] @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-5, rtol=0)
    assert core.diag().min() > 0.6 and core.diag().max() < 1.21


def test_a_dead_channel_gives_zeros_and_not_subnormal_numbers():
    matrix = torch.randn(4, 9)
    matrix[2] = 1e-40
    assert not orthogonalise(matrix[None])[0, 2].any()
    assert not orthogonalise(torch.zeros(1, 4, 9)).any()


def test_filters_move_as_in_torchs_muon_and_the_rest_as_in_adamw():
    layer = nn.Conv2d(4, 8, 3).to(memory_format=torch.channels_last)
    start = layer.weight.detach().flatten(1).clone()
    matrix, bias = nn.Parameter(start.clone()), nn.Parameter(layer.bias.detach().clone())
    shared = {"lr": 0.05, "weight_decay": 1.0}
    optimizers = [
        Muon(layer.parameters(), betas=(0.8, 0.999), fused=True, **shared),
        torch.optim.Muon([matrix], momentum=0.8, ns_steps=4, adjust_lr_fn="match_rms_adamw", **shared),
        torch.optim.AdamW([bias], betas=(0.8, 0.999), **shared),
    ]
    for _ in range(5):
        layer.weight.grad, layer.bias.grad = torch.randn_like(layer.weight), torch.randn(8)
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(layer.bias, bias)
    # Torch's works in bfloat16.
    assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()


def test_groups_of_filters_move_as_layers_of_their_own_would():
    whole = nn.Parameter(torch.randn(12, 4, 3, 3))
    parts = [nn.Parameter(part.detach().clone()) for part in whole.split(4)]
    whole.grad = torch.randn_like(whole)
    for part, gradient in zip(parts, whole.grad.split(4), strict=True):
        part.grad = gradient.clone()
    Muon([{"params": [whole], "muon_rows": 5}], lr=0.1).step()
    Muon(parts, lr=0.1).step()
    torch.testing.assert_close(whole, torch.cat(parts))


def test_its_state_can_be_saved_and_loaded():
    layer = nn.Conv2d(2, 3, 3)
    layer(torch.randn(1, 2, 3, 3)).sum().backward()
    first, second = Muon(layer.parameters()), Muon(layer.parameters())
    first.step()
    second.load_state_dict(first.state_dict())
    assert torch.equal(second.state[layer.weight]["average"], first.state[layer.weight]["average"])
