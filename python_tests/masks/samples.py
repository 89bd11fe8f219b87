import numpy as np
import pytest
from PIL import Image
from skimage import draw

from aet_ext import InputError
from aet_ext.inputs.discover import Given
from aet_ext.inputs.masks import find_masks

SHAPE = (72, 96)
COLOURS = np.array([(0, 0, 0), (200, 30, 30), (20, 180, 240), (240, 230, 40)], np.uint8)


def blobs(seed=0, classes=3, shape=SHAPE):
    """Two discs of each class but 0, which touch nothing."""
    rng, mask = np.random.default_rng(seed), np.zeros(shape, np.uint8)
    for number, cell in enumerate(rng.permutation(12)[: 2 * classes - 2]):
        centre = np.multiply(divmod(cell, 4), 24) + 12 + rng.integers(-1, 2, 2)
        mask[draw.disk(tuple(centre), 9, shape=shape)] = 1 + number // 2
    return mask


def photo(mask, seed=0):
    noise = np.random.default_rng(seed).normal(0, 8, (*mask.shape, 3))
    shades = np.array([(60, 70, 60), (190, 90, 80), (90, 120, 210), (200, 200, 90)])
    return (shades[np.minimum(mask, 3)] + noise).clip(0, 255).astype(np.uint8)


def paletted(mask, colours=COLOURS):
    picture = Image.fromarray(mask.astype(np.uint8))
    picture.putpalette(np.ravel(colours).astype(np.uint8).tobytes().ljust(768 * (mask.max() == 255), b"\0"))
    return picture


def save(path, picture, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (picture if isinstance(picture, Image.Image) else Image.fromarray(picture)).save(path, **options)
    return path


def folders(root, truths, stored=None, suffix=".png", **options):
    for number, (truth, mask) in enumerate(zip(truths, stored or truths, strict=True)):
        save(root / "images" / f"{number}.png", photo(truth, number))
        save(root / "masks" / f"{number}{suffix}", mask, **options)
    return root / "images", root / "masks"


def marks_of(images, masks, **options):
    return find_masks(Given(images, masks=masks, **options)).train.annotations


def arrays_of(marks):
    return [marks.mask(row).read() for row in marks.rows]


def refusal(images, masks, **options):
    with pytest.raises(InputError) as caught:
        marks_of(images, masks, **options)
    return str(caught.value)
