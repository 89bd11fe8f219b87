"""Inputs and comparisons that the operators' tests share."""

from functools import partial

import torch

from aet_ext.ops import _library, twins, warp_perspective

PADDINGS = ["fill", "border", "reflection"]
OPENCV_BORDERS = {"fill": "BORDER_CONSTANT", "border": "BORDER_REPLICATE", "reflection": "BORDER_REFLECT_101"}


def corners(size):
    height, width = size
    return torch.tensor([[0, 0], [width, 0], [width, height], [0, height]], dtype=torch.float64) - 0.5


def projective(count, size, to=None, reach=0.2):
    """Float32 matrices that turn a picture by quarters and move its corners by up to `reach` of a side."""
    to = to or size
    moved = torch.stack([corners(to).roll(index, 0) for index in range(count)] or [corners(to)])[:count]
    moved += reach * (2 * torch.rand(count, 4, 2) - 1) * torch.tensor(to[::-1])
    return twins.homography_from_points(corners(size).expand(count, 4, 2), moved).float()


def shift(x, y):
    return torch.tensor([[1.0, 0, x], [0, 1, y], [0, 0, 1]])


def pixels(shape, dtype=torch.float32):
    return torch.randint(256, shape, dtype=dtype) if dtype == torch.uint8 else torch.rand(shape).to(dtype)


def fixed_point_error(images):
    """In levels, before rounding. AVX2 warps uint8 colour images in fixed point."""
    return 0.05 * (
        _library.instruction_set == "avx2" and images.dtype == torch.uint8 and images.shape[1] == 3
    )


def assert_close(result, expected, atol=1e-5, rtol=1e-5):
    """Whatever the device and precision of each."""
    result, expected = (torch.as_tensor(x).detach().cpu().double() for x in (result, expected))
    torch.testing.assert_close(result, expected, atol=atol, rtol=rtol, equal_nan=True)


def assert_same_bits(result, expected):
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
    assert torch.equal(
        *(x.detach().cpu().flatten().contiguous().view(torch.uint8) for x in (result, expected))
    )


def gradients(function, inputs, weights=None):
    """The result, then the gradient of each input. `weights` defaults to the same values on any device."""
    inputs = [tensor.detach().requires_grad_() for tensor in inputs]
    result = function(*inputs)
    if weights is None:
        weights = (torch.arange(result.numel()).cos() * 8).round().view(result.shape) / 8
    return result.detach(), *torch.autograd.grad(result, inputs, weights.to(result))


def warp_on(device, images, matrices, *arguments, **options):
    return warp_perspective(images.to(device), matrices.to(device), *arguments, **options).cpu()


def assert_like_twin(device, images, matrices, tolerance=1e-3, **options):
    """The warp and both its gradients, to a fraction of the largest value of each."""
    results = gradients(partial(warp_perspective, **options), [images.to(device), matrices.to(device)])
    expected = gradients(partial(twins.warp_perspective, **options), [images.double(), matrices.double()])
    for result, reference, like in zip(results, expected, [images, images, matrices], strict=True):
        assert result.dtype == like.dtype
        assert_close(result, reference, atol=tolerance * reference.abs().max().item(), rtol=0)


def drawn_key(device, seed):
    """The key that an operator draws from `seeded(device, seed)`."""
    return torch.randint(2**63 - 1, (), device=device, generator=seeded(device, seed)).cpu()


def seeded(device, seed):
    return torch.Generator(device).manual_seed(seed)


LAYOUTS = {
    "contiguous": lambda x: x,
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT.contiguous().mT,
    "every_other": lambda x: x.repeat_interleave(2, -1)[..., ::2],
    "cut_out": lambda x: torch.nn.functional.pad(x, (1, 2, 3, 4))[..., 3:-4, 1:-2],
    "cut_from_channels_last": lambda x: LAYOUTS["channels_last"](x.repeat(1, 2, 1, 1))[:, x.shape[1] :],
    "off_alignment": lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape),
}
