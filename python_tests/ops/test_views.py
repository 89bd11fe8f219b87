import pytest
import torch

from aet_ext.ops import twins, warp_perspective
from aet_ext.ops.views import sample_crops, sample_views
from python_tests.ops.samples import LAYOUTS, assert_close, assert_same_bits, pixels, projective

GREY = 128 / 255


def statistics(channels, device):
    return {"mean": torch.rand(channels).to(device), "std": (0.5 + torch.rand(channels)).to(device)}


def random_crops(count, reach):
    return torch.cat(
        [torch.randint(-reach, reach + 1, (count, 2)), torch.arange(count)[:, None] % 2], 1
    ).int()


def test_is_pad_crop_flip_warp_normalise(backend):
    images, crops = pixels((6, 3, 20, 35), torch.uint8).to(backend), random_crops(6, 4).to(backend)
    matrices, normal = projective(6, (18, 33)).to(backend), statistics(3, backend)
    padded = torch.nn.functional.pad(images / 255, (4, 4, 4, 4))
    windows = [
        x[:, 4 + top :, 4 + left :][:, :18, :33]
        for x, (left, top, _) in zip(padded, crops.tolist(), strict=True)
    ]
    cropped = torch.stack([x.flip(2) if index % 2 else x for index, x in enumerate(windows)])

    views = sample_views(images, crops, matrices, (18, 33), fill=GREY, **normal)
    for view, expected in zip(views, (cropped, warp_perspective(cropped, matrices, fill=GREY)), strict=True):
        assert view.is_contiguous(memory_format=torch.channels_last)
        assert_close(view, (expected - normal["mean"].view(3, 1, 1)) / normal["std"].view(3, 1, 1), atol=2e-5)
    assert_same_bits(sample_crops(images, crops, (18, 33), **normal), views[0])


def assert_like_twin(images, crops, matrices, size, dtype=torch.float32, channels_last=True, atol=1e-4):
    options = {"fill": GREY, **statistics(images.shape[1], images.device)}
    inputs = images, crops.to(images.device), matrices.to(images.device), size
    views = sample_views(*inputs, dtype=dtype, channels_last=channels_last, **options)
    for view, expected in zip(
        views, twins.sample_views(*inputs, dtype=torch.float64, **options), strict=True
    ):
        assert view.dtype == dtype
        assert view.is_contiguous(
            memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )
        assert_close(
            view, expected, atol=1e-13 if dtype == torch.float64 else atol, rtol=torch.finfo(dtype).eps
        )


@pytest.mark.parametrize("result", [torch.float32, torch.float64, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("source", [torch.uint8, torch.float32, torch.float64, torch.float16, torch.bfloat16])
def test_any_precision(backend, source, result):
    assert_like_twin(
        pixels((2, 3, 9, 21), source).to(backend), random_crops(2, 3), projective(2, (8, 19)), (8, 19), result
    )


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4, 13])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "every_other"])
def test_any_layout(backend, layout, channels, channels_last):
    images = LAYOUTS[layout](pixels((4, channels, 9, 21), torch.uint8).to(backend))
    assert_like_twin(images, random_crops(4, 6), projective(4, (9, 17)), (9, 17), channels_last=channels_last)


@pytest.mark.parametrize(
    ("count", "size"), [(0, (4, 4)), (2, (1, 1)), (2, (1, 40)), (2, (40, 3)), (2, (260, 258))]
)
def test_any_size(backend, count, size):
    images = pixels((count, 3, 250, 30), torch.uint8).to(backend)
    assert_like_twin(images, random_crops(count, 2), projective(count, size), size, atol=1e-3)


@pytest.mark.slow
def test_a_thin_tile_that_reads_the_whole_crop(backend):
    matrices = torch.tensor([[[0.0, 0, 300], [0, 300, 0], [1, 0, 0.5]]]).repeat(2, 1, 1)
    images = torch.linspace(0, 1, 2100, device=backend).expand(2, 1, 600, 2100)
    assert_like_twin(images, torch.zeros(2, 3).int(), matrices, (600, 2100), atol=2e-2)


def test_crops_far_outside_are_black(backend):
    crops = torch.tensor(
        [[2**31 - 1, 0, 1], [-(2**31), 0, 1], [0, 2**31 - 1, 0], [0, -(2**31), 0], [9, 0, 0], [-5, 0, 1]]
    )
    ones, zero = torch.ones(6, 1, 9, 9, device=backend), torch.zeros(1, device=backend)
    assert not sample_crops(ones, crops.to(backend, torch.int32), (5, 5), mean=zero, std=zero + 1).any()


def test_the_identity_repeats_the_original_and_a_bad_matrix_gives_fill(backend):
    matrices = torch.stack([torch.eye(3), torch.full((3, 3), torch.nan), torch.ones(3, 3)]).to(backend)
    images, normal = pixels((3, 3, 9, 21), torch.uint8).to(backend), statistics(3, backend)
    original, transformed = sample_views(
        images, random_crops(3, 3).to(backend), matrices, (9, 21), fill=GREY, **normal
    )
    assert_close(transformed[0], original[0], atol=2e-7, rtol=0)
    assert_close(transformed[1:], ((GREY - normal["mean"]) / normal["std"]).view(3, 1, 1).expand(2, 3, 9, 21))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"images": torch.zeros(2, 3, 5, 5, requires_grad=True)}, ValueError, "no gradient reaches images"),
        ({"matrices": torch.zeros(2, 3, 3, requires_grad=True)}, ValueError, "no gradient reaches matrices"),
        ({"images": torch.zeros(2, 5, 5, 3)}, ValueError, r"N x C x H x W images of shape \(2, 5, 5, 3\)"),
        ({"crops": torch.zeros(2, 3).long()}, TypeError, "int32; got torch.int64"),
        ({"crops": torch.zeros(1, 3).int()}, ValueError, r"crops of shape \(2, 3\)"),
        ({"matrices": torch.eye(3)}, ValueError, r"matrices of shape \(2, 3, 3\)"),
        ({"dtype": torch.uint8}, TypeError, "got torch.uint8"),
    ],
)
def test_says_what_was_expected_and_what_came(arguments, error, message):
    good = {"images": torch.zeros(2, 3, 5, 5), "crops": random_crops(2, 1), "matrices": projective(2, (5, 5))}
    with pytest.raises(error, match=message):
        sample_views(**good | arguments, size=(5, 5), fill=GREY, **statistics(3, "cpu"))
