"""Second derivatives, forward mode, `torch.func` and ONNX."""

from functools import partial

import pytest
import torch
from torch.func import grad, jacfwd, vmap

from aet_ext import ops
from aet_ext.ops import twins
from python_tests.ops.samples import (
    assert_close,
    assert_same_bits,
    corners,
    gradients,
    pixels,
    projective,
    seeded,
)


def case(name, device="cpu", dtype=torch.float64):
    """A function and its arguments, which differ from call to call."""
    a, b, c, d, noise = torch.rand(5, 2, 3)
    picture = [pixels((2, 2, 5, 6)), projective(2, (5, 6), (3, 4), reach=0.1)]
    warp = partial(ops.warp_perspective, size=(3, 4), fill=(0.2, 0.7))
    function, inputs = {
        "bilinear": (warp, picture),
        "bicubic": (partial(warp, mode="bicubic", padding="reflection", inverse=True), picture),
        "antialias": (partial(warp, antialias=True), picture),
        "homography": (ops.homography_from_points, list(corners((9, 9)) + torch.rand(2, 2, 4, 2))),
        "sample": (lambda *x: ops.reparameterize(*x[:2], noise=x[2], samples=3), [a, b, noise]),
        "loss": (ops.gaussian_nll, [a, b, c]),
        "fused": (lambda *x: ops.reparameterized_gaussian_nll(*x[:4], noise=x[4]), [a, b, c, d, noise]),
    }[name]
    return function, [x.to(device, dtype) for x in inputs]


each_case = pytest.mark.parametrize(
    "name", ["bilinear", "bicubic", "antialias", "homography", "sample", "loss", "fused"]
)


@each_case
def test_derivatives_of_every_kind_agree_with_finite_differences(device, name):
    function, inputs = case(name, device)
    inputs = [x.requires_grad_() for x in inputs]
    options = {"eps": 1e-7, "fast_mode": True, "nondet_tol": 1e-12, "check_batched_grad": name != "antialias"}
    assert torch.autograd.gradcheck(function, inputs, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@each_case
def test_a_gradient_that_can_be_differentiated_is_the_kernels(device, name):
    function, inputs = case(name, device)
    inputs = [x.requires_grad_() for x in inputs]
    plain, through_twin = (
        torch.autograd.grad(function(*inputs).sin().sum(), inputs, create_graph=x) for x in (False, True)
    )
    for result, expected in zip(through_twin, plain, strict=True):
        assert result.requires_grad
        assert_close(result, expected, atol=1e-10, rtol=1e-10)


def test_a_tensor_given_twice_counts_once_in_each_place():
    x = torch.tensor([0.5], requires_grad=True)
    # The loss is (x + x^2 exp(-x)) / 2.
    (first,) = torch.autograd.grad(ops.gaussian_nll(x, x, 2 * x), x, create_graph=True)
    assert_close(first, (1 + (2 * x - x**2) * (-x).exp()) / 2)
    assert_close(torch.autograd.grad(first, x)[0], (2 - 4 * x + x**2) * (-x).exp() / 2)


def test_a_second_derivative_sees_the_noise_that_the_kernel_drew(device):
    zeros = torch.zeros(9, device=device, requires_grad=True)
    sample = ops.reparameterize(zeros.detach(), zeros, generator=seeded(device, 0))
    (first,) = torch.autograd.grad(sample.sum(), zeros, create_graph=True)
    assert_close(torch.autograd.grad(first.sum(), zeros)[0], sample / 4)


@each_case
@pytest.mark.parametrize("mapped", ["all", "last"])
def test_vmap_and_gradients_for_each_sample_agree_with_a_loop(device, name, mapped):
    function, shared = case(name, device)
    first = 0 if mapped == "all" else len(shared) - 1
    samples = [shared[:first] + case(name, device)[1][first:] for _ in range(3)]
    stacked = shared[:first] + [torch.stack(x, 1) for x in zip(*samples, strict=True)][first:]
    dimensions = (None,) * first + (1,) * (len(shared) - first)
    expected = [gradients(lambda *x: function(*x).sin().sum(), x, torch.tensor(1.0)) for x in samples]

    assert_close(vmap(function, dimensions)(*stacked), torch.stack([function(*x) for x in samples]))
    each = vmap(grad(lambda *x: function(*x).sin().sum(), len(shared) - 1), dimensions)(*stacked)
    assert_close(each, torch.stack([x[-1] for x in expected]))
    *_, through = gradients(lambda *x: vmap(function, dimensions)(*x).sin().sum(), stacked, torch.tensor(1.0))
    assert_close(through, each.movedim(0, 1))


@each_case
def test_jacobians_agree(name):
    function, inputs = case(name)
    expected = torch.autograd.functional.jacobian(function, tuple(inputs))[1]
    assert_close(jacfwd(function, 1)(*inputs), expected)
    assert_close(torch.autograd.functional.jacobian(function, tuple(inputs), vectorize=True)[1], expected)


@pytest.mark.kernels
def test_vmap_of_the_warp_runs_the_kernel(device, monkeypatch):
    monkeypatch.setattr(twins, "warp_perspective", None)
    masks, fills = (
        torch.randint(9, (2, 3, 1, 2, 5, 6), device=device),
        torch.arange(6, device=device).view(3, 2),
    )
    warp = partial(ops.warp_perspective, matrices=projective(1, (5, 6), (3, 3)).to(device), mode="nearest")
    assert_same_bits(vmap(vmap(warp))(masks), warp(masks.flatten(0, 2)).view(masks.shape))
    expected = torch.stack([warp(x, fill=fill) for x, fill in zip(masks[0], fills, strict=True)])
    assert_same_bits(vmap(lambda x, fill: warp(x, fill=fill))(masks[0], fills), expected)


def test_vmap_deals_out_noise_as_it_is_told():
    zeros = torch.zeros(2, 2000)
    same, different = (vmap(ops.reparameterize, randomness=x)(zeros, zeros) for x in ("same", "different"))
    assert torch.equal(*same)
    assert_close(torch.cov(different), torch.eye(2), atol=0.1)


def test_bad_input_is_still_named_under_vmap():
    matrices, points = torch.eye(3).repeat(3, 2, 1, 1), corners((9, 9)).repeat(3, 2, 1, 1)
    matrices[2, 1], points[2, 1] = 5, 7
    with pytest.raises(ValueError, match=r"index 2 is singular: \[\[5.0"):
        vmap(grad(lambda m: ops.warp_perspective(torch.ones(3, 1, 2, 2), m).sum()), 1)(matrices)
    with pytest.raises(ValueError, match=r"index 2 have no homography.*destination \[\[7.0"):
        vmap(partial(ops.homography_from_points, points[:, 0]), 1)(points)


class EveryOperator(torch.nn.Module):
    def forward(self, images, source, destination):
        matrices = ops.homography_from_points(source, destination)
        warp = partial(ops.warp_perspective, matrices=matrices, size=(6, 7))
        mean, log_var = (
            warp(images, antialias=True, fill=(0.1, 0.2)),
            warp(images, mode="bicubic", padding="reflection"),
        )
        sample = ops.reparameterize(mean, log_var, noise=mean)
        fused = ops.reparameterized_gaussian_nll(mean, log_var, sample, mean, noise=log_var, reduction="none")
        boxes = ops.warp_boxes(source.view(-1, 2, 4), matrices[:, :2])
        results = matrices, mean, log_var, sample, fused, boxes, ops.gaussian_nll(mean, log_var, sample)
        return *results, ops.reparameterize(0 * images, 0 * images)


@pytest.mark.slow
def test_onnx_runtime_computes_the_same_at_another_batch_size():
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")

    def inputs(count, shrink):
        source = (corners((20, 24)) + torch.rand(count, 4, 2)).float()
        return pixels((count, 2, 20, 24)), source, (source + 3 * torch.rand(count, 4, 2)) / shrink

    model, batch = EveryOperator().eval(), {0: torch.export.Dim.DYNAMIC}
    program = torch.onnx.export(
        model, inputs(2, 2), dynamo=True, dynamic_shapes=[batch] * 3, verbose=False, optimize=False
    )
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    given = inputs(5, 5)
    *results, noise = session.run(
        None, {x.name: y.numpy() for x, y in zip(session.get_inputs(), given, strict=True)}
    )
    for result, expected in zip(results, model(*given)[:-1], strict=True):
        assert_close(result, expected, atol=1e-3, rtol=1e-3)
    assert noise.std() == pytest.approx(1, abs=0.1)
