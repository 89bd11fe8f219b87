"""Generated images with their masks: bright discs and striped squares on a noisy ground."""

import numpy as np
import timm
import torch
from PIL import Image

import aet_ext

NAMES = ("background", "disc", "square")
TINY = {"segment.width": 8, "images.size": [32, 32], "training.precision": "float32"}
TINY |= {"training.batch_size": 4, "training.labeled_batch_size": 4}
# With these given, nothing is tested for.
KNOWN = {"symmetry": {"upright": False, "mirror": True, "color": "free"}}


def scene(seed, size=(96, 96), things=6):
    rng, (y, x) = np.random.default_rng(seed), np.mgrid[: size[0], : size[1]]
    image, mask = rng.normal(70, 8, (*size, 3)), np.zeros(size, np.uint8)
    for number in range(things):
        down, across = y - rng.integers(size[0]), x - rng.integers(size[1])
        inside = np.maximum(abs(down), abs(across)) < 9 if number % 2 else np.hypot(down, across) < 9
        look = (60 * ((x + y) // 2 % 2))[..., None] + (40, 90, 130) if number % 2 else (150, 90, 20)
        image = np.where(inside[..., None], 70 + look * np.ones(3) + rng.normal(0, 8, image.shape), image)
        mask[inside] = 1 + number % 2
    return image.clip(0, 255).astype(np.uint8), mask


def folders(root, count=6, painted=3, first_seed=0, **options):
    for part in ("images", "masks"):
        (root / part).mkdir(parents=True)
    for number in range(count):
        image, mask = scene(first_seed + number, **options)
        Image.fromarray(image).save(root / "images" / f"{number}.png")
        if number < painted:
            Image.fromarray(mask).save(root / "masks" / f"{number}_mask.png")
    (root / "classes.txt").write_text("\n".join(NAMES))
    return root / "images", root / "masks"


def train(images, masks, out, *, steps=6, settings=None, **keywords):
    """With no download, and a network so small that a step takes milliseconds."""
    settings = KNOWN | ({} if keywords.get("frozen") else TINY) | (settings or {})
    keywords = (
        {} if "pretrained.name" in settings or "teacher" in keywords else {"pretrained": False}
    ) | keywords
    steps = None if keywords.get("frozen") else steps
    return aet_ext.train(images, out, masks=masks, steps=steps, settings=settings, **keywords)


def tiny_transformer(folder):
    """The settings of one with random weights."""
    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit").state_dict(), folder / "vit.pt")
    return {
        "pretrained.name": "timm:test_vit",
        "pretrained.weights": str(folder / "vit.pt"),
        "pretrained.bfloat16": False,
    }


def mean_iou(answers, truths):
    from sklearn.metrics import jaccard_score

    found, true = (np.concatenate([each.ravel() for each in masks]) for masks in (answers, truths))
    return jaccard_score(
        true[true != 255], found[true != 255], labels=np.unique(true[true != 255]), average="macro"
    )
