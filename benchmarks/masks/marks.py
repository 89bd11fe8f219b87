"""Which training images are painted in a draw, and how."""

import random
import shutil
import zlib
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.morphology import dilation, disk, erosion, skeletonize

NOT_MARKED, MOST_STROKED = 255, 0.05
_PAINTED, _FEWEST_PIXELS, _SQUARE = 3, 300, 64


def class_count(root: Path) -> int:
    return len((root / "classes.txt").read_text().split())


def mask_of(image: Path) -> np.ndarray:
    return np.array(Image.open(image.parents[1] / "masks" / f"{image.stem}.png"))


def painted(root: Path, draw: int) -> list[Path]:
    """Someone who paints three images sees to it that every class is there."""
    images, choosing, count = (
        sorted((root / "train/images").iterdir()),
        random.Random(draw),
        class_count(root),
    )
    while True:
        chosen = choosing.sample(images, _PAINTED)
        pixels = sum(np.bincount(mask_of(image).ravel(), minlength=count)[:count] for image in chosen)
        if np.min(pixels) > _FEWEST_PIXELS:
            return chosen


def strokes(image: Path, count: int) -> np.ndarray:
    """Lines three pixels wide along each class's middle, in half of the image's squares, or in fewer."""
    mask = mask_of(image)
    lots = np.random.default_rng(zlib.crc32(image.name.encode())).random(
        [-(-side // _SQUARE) for side in mask.shape]
    )
    lots = np.kron(lots, np.ones((_SQUARE, _SQUARE)))[: mask.shape[0], : mask.shape[1]]
    lines = [skeletonize(erosion(mask == number, disk(1))) for number in range(count)]
    for share in np.arange(0.5, 0, -0.05):
        marks = np.full_like(mask, NOT_MARKED)
        for number, line in enumerate(lines):
            some = line & (lots < share)
            marks[dilation(some if some.any() else line, disk(1)) & (mask == number)] = number
        if (marks != NOT_MARKED).mean() <= MOST_STROKED:
            return marks
    raise ValueError(f"the strokes of {image} cover too much")


def write_marks(root: Path, draw: int, kind: str, folder: Path) -> Path:
    """`kind` is "masks", "objects" or "strokes"."""
    folder = folder / f"{root.name}-{draw}-{kind}"
    if not (folder / "classes.txt").exists():
        folder.mkdir(parents=True, exist_ok=True)
        for image in painted(root, draw):
            if kind == "strokes":
                Image.fromarray(strokes(image, class_count(root))).save(folder / f"{image.stem}.png")
            else:
                shutil.copy(next((root / "train" / kind).glob(f"{image.stem}.*")), folder)
        shutil.copy(root / "classes.txt", folder)
    return folder
