import subprocess
import sys

import pytest
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

from aet_ext.transforms import Affine, Flip, RandomWarp

SIZE = (60, 80)


class Mirror(Flip):
    def draw(self, count, size, *, device="cpu", generator=None):
        target = torch.ones(count, 1)
        return self.to_matrices(target, size), target


def boxes_of(rows, format="XYXY", size=SIZE):
    return tv_tensors.BoundingBoxes(torch.tensor(rows), format=format, canvas_size=size)


@pytest.mark.parametrize("format", ["XYXY", "XYWH", "CXCYWH"])
@pytest.mark.parametrize("row", [[20, 22, 30, 34], [20.5, 22.25, 30.0, 34.0]], ids=["whole", "fractional"])
def test_a_mirroring_is_torchvisions(format, row):
    sample = {
        "image": tv_tensors.Image(torch.randint(256, (3, *SIZE), dtype=torch.uint8)),
        "mask": tv_tensors.Mask(torch.randint(2**40, SIZE)),
        "instances": tv_tensors.Mask(torch.rand(2, *SIZE) < 0.5),
        "boxes": boxes_of([row], format),
        "keypoints": tv_tensors.KeyPoints(torch.tensor(row).view(1, 2, 2), canvas_size=SIZE),
        "labels": torch.tensor([7]),
    }
    result, expected = v2.Compose([RandomWarp(Mirror())])(sample), v2.RandomHorizontalFlip(1)(sample)
    for name in sample:
        assert type(result[name]) is type(expected[name])
        assert vars(result[name]) == vars(expected[name])
        torch.testing.assert_close(result[name], expected[name])


@pytest.mark.parametrize("count", [2, 6])
def test_each_image_of_a_batch_takes_its_own_targets_along(count):
    torch.manual_seed(0)
    masks = torch.zeros(count, *SIZE, dtype=torch.int64)
    masks[:, 20:36, 30:54] = 3
    images = torch.stack([masks / 3, torch.zeros(masks.shape)], 1)
    images[:, 1, 25, 41] = 1
    keypoints = tv_tensors.KeyPoints(torch.tensor([[[41.0, 25]]] * count), canvas_size=SIZE)
    targets = [
        {"boxes": boxes_of([[30.0, 20, 54, 36]]), "masks": tv_tensors.Mask(x[None] > 0), "id": 5}
        for x in masks
    ]

    images, (masks, keypoints), targets = RandomWarp(mask_fill=-1)(
        images, (tv_tensors.Mask(masks), keypoints), targets
    )
    assert len(keypoints.unique(dim=0)) == count
    assert (masks == -1).any()
    for image, mask, point, target in zip(images, masks, keypoints, targets, strict=True):
        assert ((image[0] > 0.5) != (mask == 3)).sum() < 10
        assert torch.equal(target["masks"][0], mask == 3)
        assert (
            target["boxes"] - masks_to_boxes(mask[None] == 3) - torch.tensor([0, 0, 1, 1])
        ).abs().max() < 1.5
        assert (point[0].flip(0) - torch.tensor(divmod(image[1].argmax().item(), SIZE[1]))).abs().max() < 1
        assert target["id"] == 5


def test_boxes_are_cut_to_the_canvas_and_an_image_may_have_none():
    doubling = RandomWarp(Affine(degrees=0, translate=0, scale=(2, 2), shear=0))
    empty = tv_tensors.BoundingBoxes(torch.zeros(0, 4), format="XYXY", canvas_size=SIZE)
    targets = [(boxes_of([[10.0, 20, 50, 55]]), tv_tensors.Mask(torch.ones(1, *SIZE)))]
    targets += [(empty, tv_tensors.Mask(torch.ones(0, *SIZE)))]
    _, (first, second) = doubling(torch.zeros(2, 3, *SIZE), targets)
    assert first[0].tolist() == [[0, 10, 60, 60]]
    assert [x.shape for x in second] == [(0, 4), (0, *SIZE)]


def test_its_options_reach_the_image():
    shrinking = Affine(degrees=0, translate=0, scale=(0.2, 0.2), shear=0)
    stripes = (torch.arange(SIZE[1]) % 2).float().expand(1, *SIZE)
    warped = RandomWarp(shrinking, fill=9, antialias=True)(stripes)
    assert warped[0, 0, 0] == 9
    assert (warped[0, 27:33, 35:45] - 0.5).abs().max() < 0.1
    assert RandomWarp(shrinking, mode="nearest", padding="border", fill=9)(stripes).unique().tolist() == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("other", "error", "message"),
    [
        (Image.new("L", (4, 4)), TypeError, "v2.ToImage"),
        (tv_tensors.Mask(torch.zeros(2, 5, 5)), ValueError, r"Mask on a canvas .* \(60, 80\); got \(5, 5\)"),
        (tv_tensors.Mask(torch.zeros(3, *SIZE)), ValueError, "Mask for a batch of 2 images"),
        (boxes_of([[0, 0, 1, 1]] * 2), ValueError, "BoundingBoxes for a batch of 2 images, as a list"),
        ([boxes_of([[0.0, 0, 1, 1, 30]], "XYWHR")] * 2, ValueError, "XYWHR cannot be warped"),
    ],
)
def test_what_does_not_fit_is_named(other, error, message):
    with pytest.raises(error, match=message):
        RandomWarp()(torch.zeros(2, 3, *SIZE), other)


def test_a_sample_needs_an_image():
    with pytest.raises(TypeError, match="found no image"):
        RandomWarp()(boxes_of([[0, 0, 1, 1]]))


def test_the_other_transforms_do_not_import_torchvision():
    code = "import sys, aet_ext.transforms; sys.exit('torchvision' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
