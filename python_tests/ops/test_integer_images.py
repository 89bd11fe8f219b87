"""16-bit images in every mode, and masks, whose values must come through exactly."""

import pytest
import torch

from aet_ext.ops import twins, warp_perspective
from python_tests.ops.samples import (
    LAYOUTS,
    PADDINGS,
    assert_close,
    fixed_point_error,
    projective,
    shift,
    warp_on,
)

SIZE = (9, 21)


def any_values(shape, dtype):
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.uint16, torch.int16])
@pytest.mark.parametrize("options", [{}, {"mode": "bicubic"}, {"antialias": True}], ids=str)
@pytest.mark.parametrize(
    ("channels", "layout"), [(1, "contiguous"), (3, "channels_last"), (5, "every_other")]
)
def test_is_the_float_result_rounded_and_held_in_range(backend, channels, layout, options, dtype):
    images, matrices = any_values((2, channels, *SIZE), dtype), projective(2, SIZE, (7, 19))
    low, high = torch.iinfo(dtype).min, torch.iinfo(dtype).max
    warped = warp_on(backend, LAYOUTS[layout](images), matrices, fill=high, **options)
    assert warped.dtype == dtype
    expected = twins.warp_perspective(images.double(), matrices, fill=high, **options)
    assert_close(
        warped, expected.clamp(low, high), atol=0.5 + 2e-5 * (high - low) + fixed_point_error(images), rtol=0
    )


@pytest.mark.parametrize("fill", [200, 0.4])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize("channels", [2, 3, 4])
def test_uint8_is_the_rounding_of_the_same_float32(backend, channels, padding, fill):
    images, matrices = any_values((2, channels, *SIZE), torch.uint8), projective(2, SIZE)
    warped, exact = (
        warp_on(backend, x, matrices, padding=padding, fill=fill) for x in (images, images.float())
    )
    assert_close(warped, exact, atol=0.5001 + fixed_point_error(images), rtol=0)


@pytest.mark.parametrize(
    ("size", "to"), [((40, 32), (9, 16)), ((21, 75), (30, 49)), ((150, 170), (140, 160))]
)
def test_uint8_colours_are_within_a_level_in_every_layout(backend, size, to):
    images, matrices = any_values((3, 3, *size), torch.uint8), projective(3, size, to)
    options = {"size": to, "fill": (255, 0, 77)}
    warped = warp_on(backend, images, matrices, **options)
    assert_close(warped, twins.warp_perspective(images.double(), matrices, **options), atol=0.6, rtol=0)
    for layout in LAYOUTS.values():
        assert torch.equal(warp_on(backend, layout(images), matrices, **options), warped)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.int16])
def test_sixteen_bits_round_to_nearest(backend, dtype):
    images = torch.tensor([[[[30_000, 30_001, 30_000]]]]).to(dtype)
    warped = warp_on(backend, images, shift(-0.25, 0), padding="border")
    assert warped.flatten().tolist() == [30_000, 30_001, 30_000]


@pytest.mark.parametrize("dtype", [torch.bool, torch.int16, torch.uint16, torch.int32, torch.int64])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("channels", "layout"), [(1, "cut_out"), (3, "channels_last"), (2, "transposed")])
def test_a_mask_takes_the_pixels_that_an_image_takes(backend, channels, layout, padding, dtype):
    masks, matrices = any_values((2, channels, *SIZE), dtype), projective(2, SIZE)
    fills = any_values((channels,), dtype).tolist()
    warped = warp_on(backend, LAYOUTS[layout](masks), matrices, mode="nearest", padding=padding, fill=fills)

    numbered = torch.arange(SIZE[0] * SIZE[1]).view(SIZE).expand(masks.shape).float()
    taken = warp_on(backend, numbered, matrices, mode="nearest", padding=padding, fill=-1).long()
    assert (taken == -1).any() == (padding == "fill")
    assert warped.dtype == dtype
    for image, channel in torch.cartesian_prod(torch.arange(2), torch.arange(channels)).tolist():
        values = [*masks[image, channel].flatten().tolist(), fills[channel]]
        assert warped[image, channel].flatten().tolist() == [
            values[i] for i in taken[image, channel].flatten()
        ]


@pytest.mark.parametrize("warp", [warp_perspective, twins.warp_perspective], ids=["kernel", "twin"])
@pytest.mark.parametrize("form", [int, torch.tensor, lambda x: [x]])
def test_a_fill_that_no_float_can_hold(warp, form):
    masks = torch.full((1, 1, 1, 2), -(2**63))
    warped = warp(masks, shift(1, 0), mode="nearest", fill=form(2**62 + 1))
    assert warped.flatten().tolist() == [2**62 + 1, -(2**63)]
