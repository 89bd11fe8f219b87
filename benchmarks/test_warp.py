"""The warp and the four-point solver, on the paper's projective transformations."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.profiler import ProfilerActivity, profile

from aet_ext.ops import homography_from_points, twins, warp_perspective
from aet_ext.transforms import Projective
from benchmarks.contenders import (
    OURS,
    OURS_AVX2,
    THREAD_COUNTS,
    choose_instruction_set,
    copy_of,
    cpu_only,
    gpu_only,
    peer,
)

SMALL, LARGE = (512, 3, 32, 32), (64, 3, 224, 224)
ODD, GREY, MAPS = (128, 3, 67, 101), (512, 1, 28, 28), (16, 96, 48, 48)
HUGE, HUGE_GREY = (1024, 3, 224, 224), (3072, 1, 224, 224)
OTHERS = [(256, 3, 96, 96), ODD, GREY, (1, 3, 224, 224)]
BACKWARD = [(shape, "images and matrices") for shape in (SMALL, LARGE, ODD, GREY, HUGE)] + [
    (shape, leaf) for shape in (SMALL, LARGE) for leaf in ("images", "matrices")
]


def describe(shape):
    return "x".join(map(str, shape))


def inputs(shape, device, dtype=torch.float32):
    images = torch.rand(shape, device=device)
    matrices, _ = Projective().draw(shape[0], shape[2:], device=device)
    return (255 * images).byte() if dtype == torch.uint8 else images, matrices.float().contiguous()


def with_kornia(images, matrices, mode="bilinear"):
    warp = peer("kornia", "kornia").geometry.transform.warp_perspective
    return lambda: warp(images, matrices, images.shape[2:], mode)


def grid_of(images, matrices):
    height, width = images.shape[2:]
    sides = (torch.arange(side, dtype=matrices.dtype, device=images.device) for side in (height, width))
    v, u = torch.meshgrid(*sides, indexing="ij")
    mapped = torch.stack([u, v, torch.ones_like(u)], -1).flatten(0, 1) @ torch.linalg.inv_ex(matrices)[0].mT
    x, y, w = mapped.view(-1, height, width, 3).unbind(-1)
    return torch.stack([x / w * (2 / (width - 1)) - 1, y / w * (2 / (height - 1)) - 1], -1)


def grid_sample(images, matrices):
    return F.grid_sample(images, grid_of(images, matrices), align_corners=True)


def with_opencv(images, matrices, mode="bilinear", reuse=False):
    cv2 = peer("cv2", "OpenCV")
    cv2.setNumThreads(1)
    flags = {"bilinear": cv2.INTER_LINEAR, "bicubic": cv2.INTER_CUBIC}[mode]
    pictures, maps = images.permute(0, 2, 3, 1).contiguous().numpy(), matrices.double().numpy()
    kept = np.empty_like(pictures)

    def run():
        results = kept if reuse else np.empty_like(pictures)
        for picture, matrix, result in zip(pictures, maps, results, strict=True):
            cv2.warpPerspective(
                picture, matrix, (picture.shape[1], picture.shape[0]), dst=result, flags=flags
            )
        return torch.from_numpy(results).permute(0, 3, 1, 2)

    return run


def with_compile(images, matrices):
    compiled = torch.compile(grid_sample, dynamic=False)
    return lambda: compiled(images, matrices)


def with_ours(images, matrices, mode="bilinear"):
    return lambda: warp_perspective(images, matrices, mode=mode)


CONTENDERS = {
    OURS: with_ours,
    OURS_AVX2: with_ours,
    "aet-ext, channels-last": lambda x, m: with_ours(x.contiguous(memory_format=torch.channels_last), m),
    "aet-ext, validate=False": lambda x, m: lambda: warp_perspective(x, m, validate=False),
    "kornia": with_kornia,
    "OpenCV": with_opencv,
    "grid_sample": lambda x, m: lambda: grid_sample(x, m),
    "torch.compile": with_compile,
}


def forward(measure, device, shape, dtype, contender):
    cpu_only(contender, device, "OpenCV", OURS_AVX2)
    choose_instruction_set(contender)
    images, matrices = inputs(shape, device, dtype)
    if contender == "copy":
        run = copy_of(2 * images.nbytes, device)
    else:
        run = CONTENDERS[contender](images, matrices)
        # Before version 4.11, OpenCV rounds its weights to 1/32.
        expected = twins.warp_perspective(images[:8].double(), matrices[:8])
        assert (run()[:8] - expected).abs().max() < 0.04 * images.max()
    measure(f"warp {describe(shape)} {str(dtype).removeprefix('torch.')}", contender, run)


@pytest.mark.parametrize(
    "contender", [OURS, OURS_AVX2, "aet-ext, channels-last", "kornia", "OpenCV", "grid_sample", "copy"]
)
@pytest.mark.parametrize("shape", [SMALL, LARGE, *OTHERS], ids=describe)
def test_warp_float32(measure, device, shape, contender):
    forward(measure, device, shape, torch.float32, contender)


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "OpenCV", "copy"])
@pytest.mark.parametrize("shape", [SMALL, LARGE, ODD, GREY], ids=describe)
def test_warp_uint8(measure, device, shape, contender):
    forward(measure, device, shape, torch.uint8, contender)


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "OpenCV", "copy"])
def test_warp_into(measure, device, contender):
    cpu_only(contender, device, "OpenCV", OURS_AVX2)
    choose_instruction_set(contender)
    images, matrices = inputs(LARGE, device)
    out = torch.empty_like(images)
    run = partial(warp_perspective, images, matrices, out=out)
    if contender == "OpenCV":
        run = with_opencv(images, matrices, reuse=True)
    if contender == "copy":
        run = partial(out.copy_, images)
    else:
        assert (run()[:8] - twins.warp_perspective(images[:8].double(), matrices[:8])).abs().max() < 0.04
    measure(f"warp {describe(LARGE)} float32 with out=", contender, run)


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "grid_sample", "grid_sample, channels first"])
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "and backward"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
def test_feature_maps(measure, device, dtype, backward, contender):
    """`grid_sample` has its grid ready, and runs in each layout. Its grid has the dtype of the maps."""
    cpu_only(contender, device, OURS_AVX2)
    choose_instruction_set(contender)
    if (contender, dtype, device.type) == ("grid_sample", torch.bfloat16, "cpu"):
        pytest.skip("on the CPU, grid_sample gives NaN for channels-last bfloat16")
    maps, matrices = inputs(MAPS, device)
    layout = torch.contiguous_format if "channels first" in contender else torch.channels_last
    maps = maps.to(dtype, memory_format=layout).requires_grad_(backward)
    warp, tolerance = with_ours(maps, matrices), 0.01
    if contender.startswith("grid_sample"):
        warp = partial(F.grid_sample, maps, grid_of(maps, matrices).to(dtype), align_corners=True)
        tolerance = 0.01 if dtype == torch.float32 else 0.1
    assert (warp()[:2] - twins.warp_perspective(maps[:2].double(), matrices[:2])).abs().mean() < tolerance
    grad = torch.rand_like(warp())
    name = str(dtype).removeprefix("torch.")
    case = f"warp {describe(MAPS)} {name}, channels-last{', and backward to images' * backward}"
    measure(case, contender, (lambda: torch.autograd.grad(warp(), maps, grad)) if backward else warp)


@pytest.mark.parametrize(
    "contender", [OURS, "aet-ext, validate=False", "kornia", "grid_sample", "torch.compile", "copy"]
)
@pytest.mark.parametrize("shape", [HUGE, HUGE_GREY], ids=describe)
def test_warp_past_the_gpu_cache(measure, device, shape, contender):
    gpu_only(device)
    forward(measure, device, shape, torch.float32, contender)


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "kornia", "OpenCV"])
def test_bicubic(measure, device, contender):
    cpu_only(contender, device, "OpenCV", OURS_AVX2)
    choose_instruction_set(contender)
    images, matrices = inputs(LARGE, device)
    run = CONTENDERS[contender](images, matrices, "bicubic")
    assert (
        run()[:4] - twins.warp_perspective(images[:4].double(), matrices[:4], mode="bicubic")
    ).abs().max() < 0.06
    measure(f"bicubic warp {describe(LARGE)} float32", contender, run)


def supersampled(images, matrices, side, samples):
    """The mean of `samples` x `samples` bilinear samples a pixel, by `grid_sample`."""
    steps = (torch.arange(side * samples, device=images.device) + 0.5) / samples - 0.5
    to_grid = images.new_tensor(
        [[2 / (images.shape[3] - 1), 0, -1], [0, 2 / (images.shape[2] - 1), -1], [0, 0, 1]]
    )
    by_u, by_v, constant = (to_grid @ torch.linalg.inv_ex(matrices)[0])[:, :, None, None].unbind(-1)
    mapped = by_u * steps + (by_v * steps[:, None] + constant)
    grid = (mapped[:, :2] / mapped[:, 2:]).permute(0, 2, 3, 1)
    return F.avg_pool2d(F.grid_sample(images, grid, align_corners=True), samples)


def photograph(device):
    """Mirrored out to 512 x 512, so that none of its detail is lost."""
    picture = torch.tensor(peer("sklearn.datasets", "scikit-learn").load_sample_image("china.jpg"))
    return F.pad(
        picture.permute(2, 0, 1)[None, ..., :512].to(device) / 255, (0, 0, 0, 85), "reflect"
    ).contiguous()


def shrinking(count, factor, device):
    """The paper's projective transformations of 512 x 512 images, made `factor` times smaller."""
    shift = (1 / factor - 1) / 2
    smaller = torch.tensor([[1 / factor, 0, shift], [0, 1 / factor, shift], [0, 0, 1]], device=device)
    return smaller @ inputs((count, 1, 512, 512), device)[1]


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "grid_sample 4x4"])
@pytest.mark.parametrize("factor", [2, 4, 8])
def test_antialias(measure, remark, device, factor, contender):
    cpu_only(contender, device, OURS_AVX2)
    choose_instruction_set(contender)
    side, matrices = 512 // factor, shrinking(4, factor, device)
    case = f"antialiased warp 4x3x512x512, shrunk by {factor}"
    warp = partial(warp_perspective, size=(side, side), antialias=True)
    if contender.startswith("grid_sample"):
        warp = partial(supersampled, side=side, samples=4)
    noise = torch.rand(4, 3, 512, 512, device=device)
    for name, image in [("a photograph", photograph(device)), ("white noise", noise[:1])]:
        # Four samples a source pixel along each side.
        errors = [warp(image, m) - supersampled(image, m, side, 4 * factor) for m in matrices.split(1)]
        decibels = min(-10 * error.square().mean().log10().item() for error in errors)
        assert decibels > 25
        remark(f"{case}, {device.type}, {contender}: at least {decibels:.1f} dB on {name}")
    measure(case, contender, lambda: warp(noise, matrices))


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "grid_sample 4x4"])
def test_antialias_and_backward(measure, device, contender):
    cpu_only(contender, device, OURS_AVX2)
    choose_instruction_set(contender)
    leaves = [
        x.requires_grad_() for x in (torch.rand(1, 3, 512, 512, device=device), shrinking(1, 4, device))
    ]
    warp = (
        partial(warp_perspective, size=(128, 128), antialias=True)
        if contender.startswith(OURS)
        else partial(supersampled, side=128, samples=4)
    )
    case = "antialiased warp 1x3x512x512, shrunk by 4, and backward to images and matrices"
    measure(case, contender, lambda: torch.autograd.grad(warp(*leaves).sum(), leaves))


def peak_megabytes(run, device):
    """The most that torch's allocator holds during `run`, beyond what it held before."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        run()
        return (torch.cuda.max_memory_allocated() - before) / 1e6
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        run()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return np.cumsum([event.nbytes() for event in sorted(events, key=lambda e: e.start_ns())]).max() / 1e6


@pytest.mark.parametrize("contender", [OURS, OURS_AVX2, "kornia", "grid_sample", "copy"])
@pytest.mark.parametrize(
    ("shape", "leaves"),
    [pytest.param(shape, leaves, id=f"{describe(shape)}-{leaves}") for shape, leaves in BACKWARD],
)
def test_warp_forward_and_backward(measure, remark, device, shape, leaves, contender):
    cpu_only(contender, device, OURS_AVX2)
    if shape == HUGE:
        gpu_only(device)
    choose_instruction_set(contender)
    images, matrices = inputs(shape, device)
    grad = torch.rand_like(images)
    case = f"warp {describe(shape)} and backward to {leaves}"
    if contender == "copy":
        return measure(case, contender, copy_of((3 + len(leaves.split("and"))) * images.nbytes, device))
    wanted = [
        x.requires_grad_() for name, x in [("images", images), ("matrices", matrices)] if name in leaves
    ]
    warp = CONTENDERS[contender](images, matrices)

    def run():
        return torch.autograd.grad(warp(), wanted, grad)

    twin = twins.warp_perspective(images[:8].double(), matrices[:8])
    for result, expected in zip(run(), torch.autograd.grad(twin, wanted, grad[:8].double()), strict=True):
        assert (result[:8] - expected[:8]).norm() < 0.05 * expected[:8].norm()
    if contender in (OURS, "kornia"):
        remark(f"peak memory, {case}, {device.type}, {contender}: {peak_megabytes(run, device):.1f} MB")
    measure(case, contender, run)


@pytest.mark.parametrize("contender", THREAD_COUNTS)
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "and backward"])
@pytest.mark.parametrize("shape", [SMALL, LARGE], ids=describe)
def test_warp_threads(measure, device, shape, backward, contender):
    cpu_only(contender, device, *THREAD_COUNTS)
    torch.set_num_threads(THREAD_COUNTS[contender])
    leaves = [tensor.requires_grad_(backward) for tensor in inputs(shape, device)]
    warp, grad = with_ours(*leaves), torch.rand(shape)
    run = (lambda: torch.autograd.grad(warp(), leaves, grad)) if backward else warp
    if contender.startswith("copy"):
        run = copy_of((5 if backward else 2) * grad.nbytes, device)
    measure(f"threads: warp {describe(shape)}{' and backward' * backward}", contender, run)


@pytest.mark.parametrize("contender", [OURS, "kornia", "OpenCV"])
def test_homography_from_points(measure, device, contender):
    cpu_only(contender, device, "OpenCV")
    source = torch.tensor([[0.0, 0], [31, 0], [31, 31], [0, 31]], device=device).repeat(512, 1, 1)
    destination = source + 8 * torch.rand_like(source) - 4
    solve = homography_from_points
    if contender == "kornia":
        solve = peer("kornia", "kornia").geometry.transform.get_perspective_transform
    elif contender == "OpenCV":
        one = peer("cv2", "OpenCV").getPerspectiveTransform

        def solve(first, second):
            return torch.from_numpy(np.stack(list(map(one, first.numpy(), second.numpy()))))

    expected = twins.homography_from_points(source, destination)
    torch.testing.assert_close(solve(source, destination).float(), expected, atol=1e-3, rtol=1e-3)
    measure("homography_from_points 512", contender, lambda: solve(source, destination))
