"""The operators as citizens of torch: opcheck, torch.compile and other modes."""

from functools import partial

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from aet_ext import ops
from aet_ext.ops.views import sample_crops, sample_views
from python_tests.ops.samples import LAYOUTS, assert_close, corners, gradients, pixels, projective

RAW = torch.ops.aet_ext


def raw_arguments(name, device, dtype):
    def leaf(tensor):
        return tensor.to(device).requires_grad_(not name.endswith(("backward", "into")))

    images, matrices = LAYOUTS["channels_last"](pixels((2, 3, 5, 6), dtype)), projective(2, (5, 6))
    points = [leaf((corners((9, 9)) + torch.rand(2, 4, 2)).float()) for _ in range(2)]
    a, b, c, d, noise = (leaf(torch.rand(3, 4).to(dtype)) for _ in range(5))
    key, three = torch.tensor(7, device=device), torch.ones(3, device=device)
    warp = (leaf(images.clone()), leaf(matrices.clone()), three, 0.0, 0, 1, True)
    crop = (images.to(device), torch.ones(2, 3, dtype=torch.int32, device=device), three, three)
    return {
        "invertible": [(matrices.to(device),)],
        "warp_perspective": [(*warp, 4, 7)],
        "warp_perspective_into": [(torch.zeros(2, 3, 4, 7).to(warp[0]), *warp[:-1])],
        "warp_perspective_backward": [(images.to(device), *warp, x, not x, True) for x in (False, True)],
        "sample_views": [(*crop, matrices.to(device), 0.5, 4, 7, dtype, True)],
        "sample_crops": [(*crop, 4, 7, dtype, False)],
        "homography_from_points": [tuple(points)],
        "homography_from_points_backward": [(matrices.to(device), *points)],
        "reparameterize": [(a, b, key, 1.0), (a, b, noise, 0.5)],
        "reparameterize_backward": [(a, b, key, 1.0, False), (a, b, noise, 0.5, True)],
        "gaussian_nll": [(a, b, c, None, None, 1, True), (a, b, c, d, key, 0, False)],
        "gaussian_nll_backward": [(a.sum(), a, b, c, None, None, 1, 3), (a, a, b, c, d, key, 0, 13)],
    }[name]


DIFFERENTIABLE = ["warp_perspective", "homography_from_points", "reparameterize", "gaussian_nll"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    "name",
    [
        "invertible",
        "warp_perspective_into",
        "sample_views",
        "sample_crops",
        *DIFFERENTIABLE,
        *(f"{x}_backward" for x in DIFFERENTIABLE),
    ],
)
@pytest.mark.kernels
def test_opcheck(device, name, dtype):
    for arguments in raw_arguments(name, device, dtype):
        assert set(torch.library.opcheck(getattr(RAW, name).default, arguments).values()) == {"SUCCESS"}


def every_operator(images, source, destination, log_var):
    count, _, height, width = images.shape
    matrices = ops.homography_from_points(source, destination, validate=False)
    warped = ops.warp_perspective(images, matrices, (height, width), fill=(0.1, 0.2, 0.3), validate=False)
    warped = ops.warp_perspective(warped, matrices[0, :2], padding="border", validate=False)
    warped = ops.warp_perspective(
        warped, matrices, mode="bicubic", validate=False, antialias=True, inverse=True
    )
    crops, ones = images.new_ones((count, 3), dtype=torch.int32), images.new_ones(3)
    _, target = sample_views(
        images.detach(), crops, matrices.detach(), (height, width), mean=ones, std=ones, fill=0.5
    )
    noise = sample_crops(images.detach(), crops, (height, width), mean=ones, std=ones)
    sample = ops.reparameterize(warped, log_var, samples=2, noise=noise)
    fused = ops.reparameterized_gaussian_nll(warped, log_var, target, log_var, noise=noise, reduction="none")
    return ops.gaussian_nll(sample, log_var, target) + fused.mean()


def inputs_for_every_operator(device, count=2, size=(6, 7)):
    points = [(corners(size) + torch.rand(count, 4, 2)).float() for _ in range(2)]
    images = LAYOUTS["channels_last"](pixels((count, 3, *size)))
    return [x.to(device) for x in (images, *points, torch.rand_like(images))]


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "dynamic"), [("inductor", False), ("aot_eager", True)])
def test_compiles_as_one_graph(device, compiler, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(every_operator, fullgraph=True, backend=compiler, dynamic=dynamic)
    for arguments in [(), (5, (9, 11))] if dynamic else [()]:
        inputs = inputs_for_every_operator(device, *arguments)
        for result, expected in zip(
            gradients(compiled, inputs), gradients(every_operator, inputs), strict=True
        ):
            assert_close(result, expected)


@pytest.mark.parametrize(
    "wrap",
    [
        partial(torch.compile, fullgraph=True, backend="aot_eager"),
        lambda f: partial(checkpoint, f, use_reentrant=False),
    ],
    ids=["compiled", "checkpointed"],
)
def test_noise_is_fresh_for_each_call_and_the_same_in_its_backward(device, wrap):
    draw_twice = wrap(lambda m, v: torch.stack([ops.reparameterize(m, v), ops.reparameterize(m, v)]))
    zeros = [torch.zeros(50, device=device) for _ in range(2)]
    samples, _, grad_log_var = gradients(draw_twice, zeros, torch.ones(2, 50))
    assert_close(grad_log_var, samples.sum(0) / 2)
    assert (samples[0] != samples[1]).all()
    assert (samples != gradients(draw_twice, zeros)[0]).all()


@pytest.mark.kernels
def test_a_backward_operator_refuses_to_be_differentiated():
    x = torch.ones(3, requires_grad=True)
    grad, _ = RAW.reparameterize_backward(x, x, x, 1.0, False)
    with pytest.raises(NotImplementedError, match="reparameterize_backward has no derivative"):
        grad.sum().backward()


@pytest.mark.kernels
def test_changing_a_saved_input_in_place_is_noticed(device):
    mean, log_var = torch.zeros(4, device=device), torch.zeros(4, device=device, requires_grad=True)
    loss = ops.gaussian_nll(mean, log_var, mean)
    mean += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_mode_and_meta_tensors(device):
    inputs = inputs_for_every_operator(device)
    with torch.inference_mode():
        loss = every_operator(*inputs)
    assert_close(loss, every_operator(*inputs))
    assert every_operator(*(x.to("meta") for x in inputs)).is_meta
