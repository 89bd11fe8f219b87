"""A whole training step, input included, against plain PyTorch on the same cores."""

import os
import statistics
import timeit

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from aet_ext import AET, AVT, SAT
from aet_ext._support.devices import bfloat16_is_faster, keep_freed_memory
from aet_ext.config.schema import Training
from aet_ext.config.tables import convert
from aet_ext.images import ImageFormat, load_images
from aet_ext.inputs.discover import find_images
from aet_ext.models import NIN, ContrastiveAET, PseudoLabelSAT, Small
from aet_ext.models.backbones import Residual
from aet_ext.training.feed import Feed, Stream
from aet_ext.training.trainer import Trainer
from benchmarks.contenders import OURS
from benchmarks.plain import PillowPairs, PlainModel

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
MODELS = {
    "AET, small": lambda: AET(Small()),
    "AVT, small": lambda: AVT(Small()),
    "SAT, small": lambda: SAT(10, Small()),
    "AET, NIN": lambda: AET(NIN()),
}
DEFAULTS = {
    "contrastive AET": lambda: ContrastiveAET(Residual(fixed_whitening=True), view_scale=0.75, head_pool=2),
    "pseudo-label SAT": lambda: PseudoLabelSAT(10, Residual(fixed_whitening=True)),
}
LABELED = 16
LABELS = torch.arange(4096) % 10
# Steps are timed in runs of this many, so that a loader's queue cannot hide its cost.
STEPS = 8
# Past compiling and capturing.
WARM_UP = 5
WORKERS = max(1, CORES // 2)
# Loader workers, whether the user knew to ask for channels-last and the fused optimiser, and torch's threads.
PLAIN = {
    "plain, no workers": (0, False, CORES),
    "plain, no workers, tuned": (0, True, CORES),
    "plain, workers": (WORKERS, False, CORES),
    "plain, workers, tuned": (WORKERS, True, CORES),
    "plain, workers on their own, tuned": (WORKERS, True, max(1, CORES - WORKERS)),
}
OPTIONS = {
    OURS: {},
    "aet-ext, CUDA graph": {"cuda_graph": True},
    "aet-ext, CUDA graph, compiled": {"cuda_graph": True, "compile": True},
}


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    path = tmp_path_factory.mktemp("step") / "images.npz"
    np.savez(
        path,
        images=np.random.default_rng(0).integers(0, 256, (4096, 3, 32, 32), np.uint8),
    )
    return load_images(find_images(path).train, ImageFormat(32, 32, 3))


def our_steps(model, images, batch_size, device, **options):
    streams = [
        Stream(images, batch_size - LABELED * model.uses_labels),
        Stream(images, LABELED, LABELS[: len(images)]),
    ]
    precision = "bfloat16" if device.type == "cuda" else "float32"
    settings = {"steps": 10**9, "optimizer": "adamw", "schedule": {"phases": [{"start": 0, "rate": 1e-3}]}}
    trainer = Trainer(
        model.to(device, memory_format=torch.channels_last),
        Feed(streams[: 1 + model.uses_labels], 0, device),
        convert(settings | {"precision": precision} | options, Training),
    )
    return trainer.run(range(trainer.steps))


def plain_steps(model, images, batch_size, device, workers, tuned):
    layout = torch.channels_last if tuned else torch.contiguous_format
    model = PlainModel(model).to(device, memory_format=layout)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=tuned or None)
    pairs = PillowPairs(images.read(torch.arange(len(images))))
    endless = torch.utils.data.RandomSampler(pairs, replacement=True, num_samples=10**9)
    labels = LABELS[:LABELED].to(device)
    on_gpu = device.type == "cuda"
    for batch in torch.utils.data.DataLoader(
        pairs, batch_size, sampler=endless, num_workers=workers, pin_memory=on_gpu
    ):
        original, transformed, target = (tensor.to(device, non_blocking=True) for tensor in batch)
        optimizer.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=on_gpu and tuned):
            loss = model(
                *(view.contiguous(memory_format=layout) for view in (original, transformed)), target, labels
            )
        loss.backward()
        optimizer.step()
        yield loss


def check_same_loss(model, images):
    pixels, labels = images.read(torch.arange(8)), LABELS[:3]
    output = model.eval()(*([pixels, pixels[:3], labels] if model.uses_labels else [pixels]))
    pair = output.pair
    torch.testing.assert_close(
        PlainModel(model).eval()(pair.original, pair.transformed, pair.target, labels), output.loss
    )
    model.train()


@pytest.mark.parametrize("contender", [*OPTIONS, *PLAIN])
@pytest.mark.parametrize("name", MODELS)
def test_step(name, contender, images, measure, remark, benchmark, device):
    if device.type == "cpu" and (name.endswith("NIN") or "CUDA" in contender):
        pytest.skip("NIN's step and CUDA graphs are timed on a GPU")
    if device.type == "cuda" and contender in PLAIN and contender != "plain, workers, tuned":
        pytest.skip("on a GPU, only the tuned plain step with workers is timed")
    if "compiled" in contender and not name.endswith("NIN"):
        pytest.skip("compiling takes a minute, so only NIN's step is timed with it")
    torch.set_num_threads(CORES)
    torch.backends.cudnn.benchmark = True
    model, batch_size = MODELS[name](), 512 if device.type == "cuda" else 64
    check_same_loss(model, images)
    if contender in PLAIN:
        workers, tuned, threads = PLAIN[contender]
        torch.set_num_threads(threads)
        steps = plain_steps(model, images, batch_size, device, workers, tuned)
    else:
        steps = our_steps(model, images, batch_size, device, **OPTIONS[contender])
    for _ in range(WARM_UP):
        next(steps)
    count = STEPS if device.type == "cpu" else 1
    measure(
        f"{count} x step of {batch_size} pairs, {name}, {CORES} cores",
        contender,
        lambda: [next(steps) for _ in range(count)],
        least_rounds=3,
    )
    if benchmark.stats:
        pairs = count * batch_size * benchmark.extra_info["calls"] / benchmark.stats.stats.median
        remark(f"{name}, {device.type}, {contender}: {pairs:,.0f} pairs a second")
    if contender != OURS:
        steps.close()


@pytest.mark.parametrize("contender", [OURS, "float32"])
@pytest.mark.parametrize("name", DEFAULTS)
def test_step_of_a_default_method(name, contender, images, measure, remark, benchmark, device):
    """As `aet train` takes it, beside the same step without bfloat16."""
    torch.set_num_threads(CORES)
    keep_freed_memory()
    model = DEFAULTS[name]()
    precision = "bfloat16" if bfloat16_is_faster(device) and "float32" not in contender else "float32"
    steps = our_steps(
        model, images, 64 + LABELED * model.uses_labels, device, optimizer="muon", precision=precision
    )
    for _ in range(WARM_UP):
        next(steps)
    measure(f"step of {name}, {CORES} cores", contender, lambda: next(steps), least_rounds=40)
    if benchmark.stats:
        rate = benchmark.extra_info["calls"] / benchmark.stats.stats.median
        remark(f"{name}, {device.type}, {contender}: {rate:,.1f} steps a second in {precision}")


@pytest.mark.parametrize("name", [name for name in MODELS if name.endswith("small")])
def test_share_outside_the_network(name, images, benchmark, remark):
    """Making the pairs, sampling and the loss, forward and backward, beside the whole step on the CPU."""
    torch.set_num_threads(CORES)
    model, pixels = MODELS[name](), images.read(torch.arange(64))
    steps = our_steps(model, images, 64, torch.device("cpu"))
    representation = model.encoder(model.sampler(pixels).original)
    posterior = model.decoder(representation.mean, representation.mean)
    leaves = [
        None if t is None else t.detach().requires_grad_()
        for t in (representation.mean, representation.log_var, posterior.mean, posterior.log_var)
    ]
    representation, posterior = type(representation)(*leaves[:2]), type(posterior)(*leaves[2:])

    logits = torch.randn(64, 10, requires_grad=True)

    def outside():
        target = model.sampler(images.read(torch.arange(64))).target
        for _ in range(2 + model.uses_labels if model.variational else 0):
            torch.autograd.grad(representation.sample(), leaves[:2], leaves[0])
        loss = posterior.nll(target) if model.variational else posterior.error(target)
        if model.uses_labels:
            known, unknown = logits[:LABELED], logits[LABELED:]
            loss = loss + F.cross_entropy(known, LABELS[:LABELED])
            loss = loss + 0.1 * F.cross_entropy(unknown, unknown.softmax(1))
        loss.backward()

    benchmark.group = "pairs, sampling and loss of one step, cpu"
    # A whole step goes before each round, so that both are timed under the same load, with a step's caches.
    whole = []
    benchmark.pedantic(
        outside, setup=lambda: whole.append(timeit.timeit(steps.__next__, number=1)), rounds=60
    )
    if benchmark.stats:
        share = benchmark.stats.stats.median / statistics.median(whole)
        remark(f"{name}, cpu: pairs, sampling and loss are {share:.1%} of the step")
