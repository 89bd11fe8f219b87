"""The formats besides TIFF that hold more than Pillow keeps: deep PNG, PPM and JPEG 2000, and `.npy`."""

from typing import BinaryIO

import numpy as np
from PIL import Image

from ..._support.errors import InputError
from .image_format import MOST_CHANNELS, BadImage
from .pillow import DEEP_MODES
from .samples import Samples

NPY_START = b"\x93NUMPY"
_CODESTREAM_START = b"\xff\x4f\xff\x51"
_PNG_CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # By colour type.


def declared_white(image: Image.Image, file: BinaryIO) -> int | None:
    """The brightest value that a file's header allows, if that is past 8 bits."""
    file.seek(0)
    white = 255
    if image.format == "PNG":
        white = 2 ** file.read(25)[24] - 1
    elif image.format == "PPM" and image.mode not in ("1", "F"):
        import netpbmfile

        white = netpbmfile.NetpbmFile(file).maxval
    elif image.format == "JPEG2000":
        _, found, header = file.read(1 << 20).partition(_CODESTREAM_START)
        white = 2 ** (header[38] % 128 + 1) - 1 if found else white  # The first component's precision.
    return white if white > 255 else None


def png_channels(file: BinaryIO) -> int:
    """Pillow calls deep grey with alpha RGBA."""
    file.seek(25)
    return _PNG_CHANNELS[file.read(1)[0]]


def read_deep(image: Image.Image, file: BinaryIO, white: int) -> Samples:
    """As stored: not yet upright."""
    import imagecodecs
    import netpbmfile

    file.seek(0)
    if image.format == "PPM":
        values = netpbmfile.NetpbmFile(file).asarray().astype(np.uint16)
        values = values[0] if values.ndim == (3 if image.mode in DEEP_MODES else 4) else values
    elif image.format == "PNG":  # A transparent colour would come back as one more channel.
        values = np.atleast_3d(imagecodecs.png_decode(file.read()))[..., : png_channels(file)]
    else:
        values = imagecodecs.jpeg2k_decode(file.read())
    planes = np.atleast_3d(values).transpose(2, 0, 1)
    return Samples(planes, alpha=len(planes) in (2, 4), white=white)


def read_npy(path: str) -> Samples:
    """Mapped, so that no value is read yet."""
    try:
        values = one_channels_first(np.load(path, mmap_mode="r", allow_pickle=False), "")
    except InputError as error:
        raise BadImage(str(error).strip()) from error
    return Samples(np.asarray(values))


def one_channels_first(array: np.ndarray, name: str) -> np.ndarray:
    """One image as C x H x W."""
    _check_array(array, name, (2, 3), "H x W, H x W x C or C x H x W")
    if array.ndim == 2:
        return array[None]
    return array if _channels_are_first(array.shape, name) else array.transpose(2, 0, 1)


def channels_first(array: np.ndarray, name: str) -> np.ndarray:
    """Many images as N x C x H x W."""
    _check_array(array, name, (3, 4), "N x H x W, N x H x W x C or N x C x H x W")
    if array.ndim == 4:
        return array if _channels_are_first(array.shape, name) else array.transpose(0, 3, 1, 2)
    count, height, width = array.shape
    if width <= 4 or (count == height > 2 * width and width <= MOST_CHANNELS):
        raise InputError(
            f"{name} has the ambiguous shape {array.shape}: one H x W x C image, or many grey ones? "
            "Give array[None] for the first, array[:, None] for the second"
        )
    return array[:, None]


def _check_array(array: np.ndarray, name: str, dimensions: tuple[int, int], layouts: str) -> None:
    if array.dtype.kind not in "buif" or array.dtype.itemsize > 8:
        raise InputError(f"{name} holds {array.dtype}, where images need real numbers")
    if array.ndim not in dimensions or not array.size:
        raise InputError(f"{name} has the shape {array.shape}; expected {layouts}")


def _channels_are_first(shape: tuple[int, ...], name: str) -> bool:
    """They are the one end that is small enough; else what leaves a square; else by far the shortest side."""
    first, middle, last = shape[-3:]
    if (first <= 4) != (last <= 4):
        return first <= 4
    if first > 4 and (first == middle) != (last == middle):
        return last == middle
    if max(first, last) > MOST_CHANNELS or (
        first > 4 and 2 * min(first, last) <= min(middle, max(first, last))
    ):
        return first < last
    raise InputError(
        f"{name} has the ambiguous shape {shape}: do the channels come before the rows, or last? "
        "Save such images as TIFF files, which say so"
    )
