"""Checks that each mask lies on its image."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from ..._support import messages
from ..._support.errors import InputError
from ...images.decode import Original, pillow, read_header
from ...images.decode.image_format import BadImage
from ...images.decode.tiff import TIFF_STARTS, Tiff
from ...images.windows import Window
from .evidence import upright_pixels
from .marks import Mask
from .rasters import Raster, open_map

Size = tuple[int, int]


def upright_size(image: Original) -> Size | None:
    """None for an image that cannot be read, which loading will report."""
    try:
        return read_header(image)[:2]
    except BadImage as error:
        if isinstance(image, str) and "past the limit" in str(error):
            with suppress(OSError), open_map(image) as file:
                return file.height, file.width
    return None


def check_size(mask: str, size: Size, image: Original, name: str) -> None:
    if (expected := upright_size(image)) in (None, size):
        return
    advice = "Save the mask at its image's size, resizing by the nearest neighbour"
    if expected == size[::-1] and _turn(image) > 4:
        advice = "The mask ignores the image's EXIF turn: turn it as a viewer shows the image"
    raise InputError(
        "the mask {} is {}x{}, but its image {} is {}x{}. {}".format(
            mask, *size, name, *expected or (), advice
        )
    )


def check_place(mask: object, image: Original, name: str) -> None:
    """A map of the same size may lie elsewhere."""
    paths = [str(each) for each in (mask, image) if isinstance(each, str | Path) and _is_tiff(each)]
    if len(paths) < 2:
        return
    with suppress(OSError), open_map(paths[0]) as ours, open_map(paths[1]) as theirs:
        if ours.transform.is_identity or theirs.transform.is_identity:
            return
        corners = np.array([[0, ours.width], [0, ours.height]])
        apart = np.abs(np.array(~theirs.transform * (ours.transform * tuple(corners))) - corners).max()
        if apart > 0.5:
            raise InputError(
                f"by their georeferences the mask {mask} lies {apart:,.1f} pixels off its image {name}. "
                "Resample it to the image's grid, by the nearest neighbour"
            )


def _is_tiff(path: str | Path) -> bool:
    return Path(path).suffix.lower() in (".tif", ".tiff")


def check_turns(pairs: Sequence[tuple[Mask | Raster, Original, str]]) -> None:
    """A half turn, a mirror or a square image keeps the size, so only the edges can tell."""
    turned = [
        (mask, image, name, turn)
        for mask, image, name in pairs
        if (turn := _turn(image)) > 1 and (turn < 5 or mask.height == mask.width)
    ]
    unsure = []
    for mask, image, name, turn in turned[:8]:
        with suppress(BadImage):
            step = max(1, max(mask.height, mask.width) // 512)
            grey = upright_pixels(image)[:, ::step, ::step].mean(0)
            classes = (
                mask.read() if isinstance(mask, Mask) else mask.stored(Window(0, 0, mask.height, mask.width))
            )
            as_is, as_stored = (
                _on_edges(each[::step, ::step], grey)
                for each in (classes, pillow.upright_planes(classes[None], turn)[0])
            )
            if as_stored > 1.3 * as_is:
                size = f"{mask.height}x{mask.width}"
                raise InputError(
                    f"the mask {mask.name} is {size} and so is its image {name}, but it fits only if it "
                    "ignores the image's EXIF turn: turn it as a viewer shows the image"
                )
            unsure += [] if as_is > 1.3 * as_stored or as_is == as_stored else [name]
    if unsure:
        messages.warn(f"{unsure[0]} has an EXIF turn, and its mask is taken to be drawn as a viewer shows it")


def _on_edges(classes: np.ndarray, grey: np.ndarray) -> float:
    """How much the image changes along the mask's outlines."""
    from scipy import ndimage

    outline = ndimage.morphological_gradient(classes, 3) != 0
    return float(ndimage.gaussian_gradient_magnitude(grey, 1.5)[outline].sum() / max(1, outline.sum()))


def _turn(image: Original) -> int:
    if isinstance(image, Image.Image):
        return pillow.orientation(image)
    if isinstance(image, str):
        with suppress(Exception), open(image, "rb") as file:  # Loading reports a damaged image.
            if file.read(4).startswith(TIFF_STARTS):
                return Tiff(file).orientation
            return pillow.orientation(pillow.open_image(file))
    return 1
