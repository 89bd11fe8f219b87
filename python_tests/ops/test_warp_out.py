"""The warp into a tensor that the caller gives."""

from functools import partial

import pytest
import torch

from aet_ext.ops import warp, warp_perspective
from python_tests.ops.samples import LAYOUTS, assert_close, assert_same_bits, pixels, projective, shift

SIZE = (9, 21)


@pytest.fixture(params=["kernel", "twin"])
def either(request, monkeypatch):
    if request.param == "twin":
        monkeypatch.setattr(warp, "runs_kernel", lambda tensor: False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8, torch.int64])
def test_writes_the_result_and_nothing_beside_it(backend, dtype, layout):
    matrices = projective(2, (7, 12), SIZE).to(backend)
    modes = [{"mode": "nearest"}] if dtype == torch.int64 else [{}, {"mode": "bicubic"}, {"antialias": True}]
    for channels, source in [
        (1, "contiguous"),
        (3, "contiguous"),
        (3, "channels_last"),
        (9, "channels_last"),
    ]:
        images = LAYOUTS[source]((1 + 99 * pixels((2, channels, 7, 12))).to(backend, dtype))
        for options in modes:
            out = LAYOUTS[layout](images.new_zeros(2, channels, *SIZE))
            assert warp_perspective(images, matrices, SIZE, fill=7, out=out, **options) is out
            assert_same_bits(out, warp_perspective(images, matrices, SIZE, fill=7, **options))
            assert not out.zero_().new_empty(0).set_(out.untyped_storage()).any()


@pytest.mark.parametrize(
    ("channels", "layout"), [(3, "contiguous"), (3, "off_alignment"), (3, "channels_last"), (1, "contiguous")]
)
def test_a_result_too_large_for_the_caches(backend, channels, layout):
    images, matrices = pixels((1, channels, 32, 48)).to(backend), projective(1, (32, 48)).to(backend)
    count = 2**22 // images.numel() + 1
    out = LAYOUTS[layout](images.new_zeros(count, channels, 32, 48))
    warp_perspective(images.expand(count, -1, -1, -1), matrices, out=out)
    assert torch.equal(out, warp_perspective(images, matrices).expand_as(out))


@pytest.mark.usefixtures("either")
def test_parts_of_one_tensor_that_lie_apart(device):
    both = pixels((4, 3, *SIZE)).to(device)
    warp_perspective(both[:2], shift(1, 0).to(device), out=both[2:])
    assert torch.equal(both[2:, ..., 1:], both[:2, ..., :-1])


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda x: x.numpy().copy(), TypeError, "out to be a torch.Tensor"),
        (lambda x: x.double(), TypeError, "dtype of out to be one of float32; got torch.float64"),
        (lambda x: x.to("meta"), ValueError, "out on the device of images"),
        (lambda x: x.mT.clone(), ValueError, r"out of shape \(2, 3, 9, 21\), got \(2, 3, 21, 9\)"),
        (lambda x: x.new_empty(0), ValueError, "never resized"),
        (lambda x: x.clone().requires_grad_(), RuntimeError, "out requires one"),
        (lambda x: x[:1].clone().expand_as(x), ValueError, "its own memory"),
        (lambda x: x.clone().as_strided(x.shape, (567, 189, 20, 1)), ValueError, "its own memory"),
        (lambda x: x, ValueError, "apart from images"),
        (lambda x: x._base[1:], ValueError, "apart from images"),
        (lambda x: torch.from_numpy(x._base.numpy()[1:]), ValueError, "apart from images"),
    ],
)
def test_a_wrong_one_is_refused(make, error, message):
    images = pixels((3, 3, *SIZE))[:2]
    before = images.clone()
    with pytest.raises(error, match=message):
        warp_perspective(images, shift(1, 0), out=make(images))
    assert torch.equal(images, before)


@pytest.mark.usefixtures("either")
def test_it_may_not_hold_the_matrices_or_the_fill():
    images, out = pixels((1, 3, 3, 3)), torch.eye(3).repeat(1, 3, 1, 1)
    with pytest.raises(ValueError, match="apart from matrices"):
        warp_perspective(images, out[0, 2], out=out)
    with pytest.raises(ValueError, match="apart from fill"):
        warp_perspective(images, torch.eye(3), fill=out[0, 0, 0], out=out)


@pytest.mark.usefixtures("either")
def test_a_bad_matrix_leaves_it_as_it_was(device):
    images, out = pixels((2, 3, *SIZE)).to(device), torch.zeros(2, 3, *SIZE, device=device)
    with pytest.raises(ValueError, match="index 1 is singular"):
        warp_perspective(images, torch.stack([torch.eye(3), torch.ones(3, 3)]).to(device), out=out)
    assert not out.any()


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("name", ["images", "matrices"])
def test_no_gradient_is_lost_in_silence(name):
    inputs, out = {"images": pixels((1, 3, *SIZE)), "matrices": torch.eye(3)}, torch.empty(1, 3, *SIZE)
    inputs[name].requires_grad_()
    with pytest.raises(RuntimeError, match=f"{name} requires one"):
        warp_perspective(**inputs, out=out)
    with torch.no_grad():
        assert not warp_perspective(**inputs, out=out).requires_grad
    assert_close(out, inputs["images"])


@pytest.mark.usefixtures("either")
def test_a_backward_pass_that_saved_it_notices():
    out, weight = torch.ones(1, 3, *SIZE), torch.ones((), requires_grad=True)
    loss = (weight * out).sum()
    warp_perspective(pixels(out.shape), torch.eye(3), out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(partial(torch.compile, fullgraph=True, backend="aot_eager"), marks=pytest.mark.slow),
        lambda f: lambda x, m, out: torch.vmap(f)(x[None], m[None], out[None]),
        torch.inference_mode(),
    ],
    ids=["compiled", "vmap", "inference mode"],
)
@pytest.mark.kernels
def test_under_the_rest_of_torch(device, wrap):
    images, matrices = pixels((2, 3, *SIZE)).to(device), projective(2, SIZE).to(device)
    out = torch.zeros_like(images)
    wrap(lambda x, m, out: warp_perspective(x, m, validate=False, out=out))(images, matrices, out)
    assert_same_bits(out, warp_perspective(images, matrices))


@pytest.mark.parametrize(
    ("shape", "place"), [((0, 3, 5, 5), "cpu"), ((2, 0, 5, 5), "cpu"), ((2, 3, 5, 5), "meta")]
)
def test_nothing_to_write(shape, place):
    images, out = torch.empty(2, *shape, device=place)
    assert warp_perspective(images, torch.eye(3, device=place), out=out) is out
