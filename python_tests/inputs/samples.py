"""Small made-up images, and short ways to read them back."""

from dataclasses import replace

import numpy as np
import tifffile
import torch
from PIL import Image

from aet_ext.images import ImageFormat, load_images, measure_range, survey
from aet_ext.inputs.discover import find_images
from aet_ext.runs import migrations  # noqa: F401  It registers the reader of format 1.

TINY = ImageFormat(8, 8, 3)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def write_images(root, *names, size=(8, 8)):
    """Each name gets its own noise, as a PNG whatever its suffix. Returns them as N x 3 x H x W."""
    pictures = noise(len(names), *size, 3)
    for name, picture in zip(names, pictures, strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(root / name, "PNG")
    return pictures.transpose(0, 3, 1, 2)


def write_tiffs(folder, stack, no_data=None):
    """One file for each C x H x W of `stack`."""
    folder.mkdir(parents=True, exist_ok=True)
    options = {"photometric": "minisblack", "metadata": {"axes": "CYX"}}
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data), True)]
    for number, planes in enumerate(stack):
        tifffile.imwrite(folder / f"{number:03}.tif", planes, extratags=tags, **options)


def numbered(count):
    return [f"{number:03}.png" for number in range(count)]


def labels_of(listing):
    return dict(zip(listing.names, listing.annotations.names(), strict=True))


def loaded_labels_of(examples):
    return dict(zip(examples.images.names, examples.annotations.names(), strict=True))


def pixels_of(images):
    return images.read(torch.arange(len(images))).numpy()


def load_as_found(listing, stretch=False, **options):
    found = survey(listing)
    format = ImageFormat(found.height, found.width, found.channels, reader="format-1" if stretch else "")
    if found.deep and not stretch:
        format = replace(format, range=measure_range(listing, format))
    return load_images(listing, format, **options)


def view(path, format=None, stretch=False):
    """One file as H x W x C from 0 to 255, at its own size and channels unless a format is given."""
    listing = find_images(path).train
    images = load_images(listing, format) if format else load_as_found(listing, stretch)
    return pixels_of(images)[0].transpose(1, 2, 0).astype(float) * (255 if images.format.range else 1)
