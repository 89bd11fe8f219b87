"""From a uint8 batch to both normalised views and their transformations, drawing included."""

import numpy as np
import pytest
import torch

from aet_ext.transforms import PairSampler, Preprocessing, Projective, ViewSampler
from benchmarks.contenders import OURS, OURS_AVX2, choose_instruction_set, copy_of, cpu_only, peer
from benchmarks.plain import CORNERS, GREY, MEAN, SIDE, STD, PillowPairs, moved_corners

COUNT = 512


def with_pillow(images):
    pairs = PillowPairs(images)
    return lambda: torch.utils.data.default_collate([pairs[index] for index in range(COUNT)])


def with_torchvision(images):
    """One image at a time, since its transforms draw once for a whole batch."""
    v2 = peer("torchvision.transforms.v2", "torchvision")
    crop = v2.Compose([v2.RandomCrop(SIDE, padding=4), v2.RandomHorizontalFlip()])
    normalise = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    random = np.random.default_rng(0)

    def warp(image):
        return v2.functional.perspective(image, CORNERS.tolist(), moved_corners(random).tolist(), fill=GREY)

    def run():
        originals = [crop(image) for image in images]
        return normalise(torch.stack(originals)), normalise(torch.stack(list(map(warp, originals))))

    return run


def with_kornia(images):
    kornia, device = peer("kornia", "kornia"), images.device
    crop = torch.nn.Sequential(
        kornia.augmentation.RandomCrop((SIDE, SIDE), padding=4, cropping_mode="resample"),
        kornia.augmentation.RandomHorizontalFlip(),
    )
    normalise = kornia.enhance.Normalize(torch.tensor(MEAN, device=device), torch.tensor(STD, device=device))
    corners = torch.from_numpy(CORNERS).to(device) - 0.5
    turned = torch.stack([corners.roll(turns, 0) for turns in range(4)]) - (SIDE - 1) / 2

    def run():
        original = crop(images / 255)
        scale = 0.8 + 0.4 * torch.rand(COUNT, 1, 1, device=device)
        moved = turned[torch.randint(4, (COUNT,), device=device)] * scale + (SIDE - 1) / 2
        moved += torch.randint(-4, 5, (COUNT, 4, 2), device=device)
        matrices = kornia.geometry.get_perspective_transform(corners.expand(COUNT, 4, 2), moved)
        # Quicker than its padding_mode="fill", which samples twice.
        transformed = kornia.geometry.warp_perspective(original - GREY / 255, matrices, (SIDE, SIDE))
        return normalise(original), normalise(transformed + GREY / 255)

    return run


def with_ours(images):
    sampler = PairSampler(Projective())

    def run():
        pair = sampler(images)
        return pair.original, pair.transformed

    return run


CONTENDERS = {
    OURS: with_ours,
    OURS_AVX2: with_ours,
    "Pillow": with_pillow,
    "torchvision v2": with_torchvision,
    "kornia": with_kornia,
}


@pytest.mark.parametrize("contender", [*CONTENDERS, "copy"])
def test_pair_sampler(measure, device, contender):
    cpu_only(contender, device, OURS_AVX2, "Pillow", "torchvision v2")
    choose_instruction_set(contender)
    ramp = torch.linspace(0, 255, SIDE, device=device)
    images = torch.stack([*torch.meshgrid(ramp, ramp, indexing="ij"), ramp.outer(ramp) / 255])
    images = images.byte().repeat(COUNT, 1, 1, 1)
    if contender == "copy":
        run = copy_of(images.numel() * (1 + 2 * 4), device)
    else:
        run = CONTENDERS[contender](images)
        # Each draws for itself, so they agree in the mean picture over the batch.
        for view, expected in zip(run()[:2], with_ours(images)(), strict=True):
            assert (view.mean(0) - expected.mean(0)).abs().mean() < 0.15
            assert (view.std(0) - expected.std(0)).abs().mean() < 0.15
    measure(f"PairSampler {COUNT}x3x{SIDE}x{SIDE}", contender, run)


@pytest.mark.parametrize("contender", [OURS, "aet-ext, antialias=True"])
@pytest.mark.parametrize("crop", [64, 48])
def test_view_sampler(measure, device, crop, contender):
    images = torch.randint(256, (64, 3, 64, 64), dtype=torch.uint8, device=device)
    sampler = ViewSampler(Preprocessing(crop=(crop, crop)), antialias=contender != OURS)
    measure(f"ViewSampler 64x3x64x64 to {crop}x{crop}", contender, lambda: sampler(images))
