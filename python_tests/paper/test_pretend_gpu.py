"""The pretended GPU finds planted faults of each kind, and passes what a card allows."""

import threading

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from aet_ext.models import Output
from aet_ext.training.cuda_graph import CapturedStep
from benchmarks.gpu.pretend import Faults, pretend_gpu


def card(*shape):
    return torch.ones(shape, device="cuda")


def captured(action):
    tensor = card(3)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        action(tensor)


def in_a_thread(action):
    (thread := threading.Thread(target=action)).start()
    thread.join()


def swallowed(action):
    try:
        action()
    except Exception:
        return


class ForgetsTheDevice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor):
        return tensor + 1

    @staticmethod
    def backward(ctx, gradient):
        return gradient * torch.ones(3)


def gradient():
    (layer := nn.Linear(3, 2).cuda())(card(1, 3)).sum().backward()
    return layer.weight.grad


PLANTED = {
    "a sum": ("both", lambda: card(3) + torch.ones(3)),
    "a view": ("both", lambda: card(3, 3).T[0] @ torch.ones(3)),
    "a layer left behind": ("both", lambda: nn.Linear(3, 2)(card(1, 3))),
    "a stack of numbers": ("both", lambda: torch.stack([card(), torch.ones(())])),
    "the card indexes the host": ("both", lambda: torch.ones(3)[card(2).long()]),
    "values from the host": ("both", lambda: card(3).__setitem__(card(2).long(), torch.ones(2))),
    "a total on the host": ("both", lambda: torch.zeros(()).add_(card())),
    "in a thread": ("both", lambda: in_a_thread(lambda: card(3) + torch.ones(3))),
    "in a backward pass": ("both", lambda: ForgetsTheDevice.apply(card(3).requires_grad_()).sum().backward()),
    "caught by the caller": ("both", lambda: swallowed(lambda: card(3) + torch.ones(3))),
    "numpy": ("numpy", lambda: card(3).numpy()),
    "a gradient to numpy": ("numpy", lambda: gradient().numpy()),
    "the host's generator": ("generator", lambda: torch.rand(3, device="cuda", generator=torch.Generator())),
    "the card's generator": ("generator", lambda: torch.rand(3, generator=torch.Generator("cuda"))),
    "a product of integers": ("no CUDA kernel", lambda: card(2, 2).long() @ card(2, 2).long()),
    "item": ("waits", lambda: captured(lambda each: each.sum().item())),
    "a branch": ("waits", lambda: captured(lambda each: bool(each.any()))),
    "a list": ("waits", lambda: captured(lambda each: each.tolist())),
    "a mask": ("waits", lambda: captured(lambda each: each[each > 0])),
    "an inverse": ("waits", lambda: captured(lambda each: each.diag().inverse())),
    "a constant": ("copies", lambda: captured(lambda each: each.new_tensor([1, 2]))),
    "a list of rows": ("copies", lambda: captured(lambda each: each[[0, 2]])),
    "an upload": ("copy to the card", lambda: captured(lambda each: torch.ones(3).to(each.device))),
    "a download": ("copy to the host", lambda: captured(lambda each: each.cpu())),
    "a draw on the host": ("no replay draws", lambda: captured(lambda each: each * torch.rand(()))),
}


@pytest.mark.parametrize(("words", "fault"), PLANTED.values(), ids=PLANTED)
def test_a_planted_fault_is_reported_with_its_line(words, fault):
    with pytest.raises(Faults, match=rf"{words}.*\n.*test_pretend_gpu.py:\d+"), pretend_gpu():
        fault()


def test_what_a_card_allows_passes_and_the_pretence_ends():
    had_one = torch.cuda.is_available()
    with pretend_gpu():
        tensor, rows = card(3) * torch.tensor(2.0), torch.tensor([0, 2])
        tensor[:2] = torch.zeros(2)
        assert tensor[rows].cpu().numpy().tolist() == [0, 2]
        assert (str(tensor.device), tensor.is_cuda, rows.is_cuda) == ("cuda:0", True, False)
        assert gradient().is_cuda and not torch.zeros_like(tensor, device="cpu").is_cuda
        (leaf := torch.ones(3, requires_grad=True)).cuda().sum().backward()
        assert leaf.grad.is_cpu
        captured(lambda each: F.one_hot(each.long(), 2).masked_fill(each[:, None] > 0, 1))
        with torch.autocast("cuda", torch.bfloat16):
            product = card(2, 2) @ card(2, 2)
            assert (product.dtype, product.softmax(1).dtype) == (torch.bfloat16, torch.float32)
    assert torch.cuda.is_available() == had_one
    assert tensor.is_cpu


@pytest.mark.slow
def test_a_replay_takes_new_tensors_and_keeps_old_numbers():
    with pretend_gpu():
        total, factor, draws = card() * 0, 1, set()

        def step(batch):
            return {"total": total.add_(batch[0].sum() * factor), "draw": torch.rand((), device="cuda")}

        graph = CapturedStep(step)
        for number in range(6):
            factor = 1000 if number > 3 else 1
            draws.add(graph([card(1) * number])["draw"].item())
        assert (total.item(), len(draws)) == (sum(range(6)), 6)


class Traced(nn.Module):
    def __init__(self, on_a_card):
        super().__init__()
        self.layer, self.on_a_card = nn.Linear(3, 2), on_a_card

    def forward(self, values):
        if torch.compiler.is_compiling() and values.is_cuda:
            values = self.on_a_card(values)
        return Output(self.layer(values).sum())


@pytest.mark.slow
def test_compiling_traces_the_branches_for_a_card():
    with pretend_gpu():
        assert torch.compile(Traced(torch.sin).cuda())(card(1, 3)).loss.is_cuda
        with pytest.raises(Exception, match=r"two different devices|same device"):
            torch.compile(Traced(lambda values: values + torch.ones(3)).cuda())(card(1, 3))
