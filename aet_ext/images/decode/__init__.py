"""One image to upright pixels in a format, or to the reason why not."""

import io
import math
import os
import stat
import zlib
from dataclasses import replace
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image

from . import deep, pillow
from .image_format import CENTRE, LEVELS, BadImage, ImageFormat, check_fit, fit_picture, fit_planes
from .pillow import open_image
from .samples import Remark, Samples, alpha_is_data, to_levels
from .tiff import TIFF_STARTS, Tiff

Picture = Image.Image | Samples
Original = str | Picture  # A file's path, or an image in memory.
_SMALL_FILE = 1 << 22  # Bytes. Larger files are not read whole before their header has been judged.


class Header(NamedTuple):
    height: int  # Upright.
    width: int
    channels: int
    deep: bool = False  # Whether its values are of any other type than uint8.
    alpha: bool = False  # Whether transparency follows `channels`.
    keyed: bool = False  # Whether some colours are transparent, as in a palette.


class Decoded(NamedTuple):
    pixels: np.ndarray  # C x H x W, of the format's stored type.
    checksum: int  # Of a file's bytes.
    remarks: Remark
    aspect: float  # Width over height, before it was cut.


def unread_file(image: Image.Image) -> str | None:
    """The file behind an image fresh from `Image.open`. Reading that leaves the caller's image as it is."""
    path = getattr(image, "filename", None)
    unread = getattr(image, "tile", None) and not getattr(image, "decoderconfig", None) and image.tell() == 0
    return os.fsdecode(path) if unread and path and os.path.isfile(path) else None


def read_header(image: Original) -> Header:
    if isinstance(image, Image.Image):
        image = unread_file(image) or image
    if isinstance(image, Samples):
        channels, height, width = image.values.shape
        return Header(height, width, channels, image.values.dtype not in (np.uint8, bool))
    if isinstance(image, Image.Image):
        with AsBadImage():
            image.load()
            return _pillow_header(image)
    with AsBadImage(), opened(image) as file:
        start = file.read(6)
        if start == deep.NPY_START:
            return read_header(deep.read_npy(image))
        if start.startswith(TIFF_STARTS):
            return _tiff_header(Tiff(file))
        picture = open_image(file)
        header = _pillow_header(picture)
        if not deep.declared_white(picture, file):
            return header
        is_grey = deep.png_channels(file) < 3 if picture.format == "PNG" else header.channels == 1
        return header._replace(channels=1 if is_grey else 3, deep=True)


def decode(image: Original, format: ImageFormat, place: tuple[float, float] = CENTRE) -> Decoded:
    picture, checksum, remarks = read(image, format)
    if isinstance(picture, Image.Image):
        height, width = picture.height, picture.width
        check_fit(height, width, 1 if picture.mode == "L" else 3, format)
        if not (format.bands or format.range):
            if picture.mode == "RGB" and format.channels == 1:
                remarks |= Remark.GREYED
            return Decoded(fit_picture(picture, format, place), checksum, remarks, width / height)
        picture = pillow.as_samples(picture)
    channels, height, width = picture.values.shape
    check_fit(height, width, channels - (picture.alpha and not alpha_is_data(picture, format)), format)
    planes, more = to_levels(picture, format)
    pixels = fit_planes(planes, format, place)
    if format.range:
        pixels = np.rint(pixels * LEVELS).astype(np.uint16)
    return Decoded(pixels, checksum, remarks | more, width / height)


def read(image: Original, format: ImageFormat) -> tuple[Picture, int, Remark]:
    """The upright image, not yet fitted, with its file's checksum. A Pillow image is in mode L or RGB."""
    return READERS[format.reader].read(image, format)


class Reader:
    """How an original becomes a picture. A stored run may need the rules that it was trained by."""

    tiff = Tiff
    treatment = ""  # What the user is told that `develop` does to values beyond 8 bits.

    def read(self, image: Original, format: ImageFormat) -> tuple[Picture, int, Remark]:
        picture, checksum, remarks = self.load(image, format)
        picture, more = self.view(picture, format)
        return picture, checksum, remarks | more

    def load(self, image: Original, format: ImageFormat) -> tuple[Picture, int, Remark]:
        """Upright, and still with its transparency and its own colours."""
        checksum, remarks = 0, Remark.NONE
        if isinstance(image, Image.Image):
            image = unread_file(image) or image
        with AsBadImage():
            if isinstance(image, str):
                with opened(image) as file:
                    image, remarks = self._read_file(image, file, format)
                    file.seek(0)
                    while block := file.read(_SMALL_FILE):
                        checksum = zlib.crc32(block, checksum)
            elif isinstance(image, Image.Image):
                image = _loaded_upright(image)
        return image, checksum, remarks

    def view(self, image: Picture, format: ImageFormat) -> tuple[Picture, Remark]:
        remarks = Remark.NONE
        with AsBadImage():
            if isinstance(image, Image.Image) and not self.holds_data(image, format):
                if image.mode in ("LA", "RGBA") and pillow.as_samples(image.getchannel("A")).rarely_opaque():
                    remarks |= Remark.FADED
                image, more = pillow.as_viewed(image, format.background)
                return image, remarks | more
            samples = pillow.as_samples(image) if isinstance(image, Image.Image) else image
            if samples.values.dtype == bool:
                samples = replace(samples, values=samples.values * np.uint8(255))
            return self.develop(samples), remarks

    def holds_data(self, image: Image.Image, format: ImageFormat) -> bool:
        """Whether to take its values as they are, and not the colours that a viewer shows."""
        has_a_band_as_alpha = image.mode in ("LA", "RGBA") and len(image.mode) == format.given_channels
        return image.mode in pillow.DEEP_MODES or has_a_band_as_alpha

    def deep_white(self, image: Image.Image, file: BinaryIO) -> int | None:
        return deep.declared_white(image, file)

    def develop(self, samples: Samples) -> Samples:
        return pillow.deep_to_srgb(samples)

    def _read_file(self, path: str, file: BinaryIO, format: ImageFormat) -> tuple[Picture, Remark]:
        start = file.read(6)
        if start == deep.NPY_START:
            samples = deep.read_npy(path)
            pillow.check_pixel_limit(*samples.values.shape[1:])
            return samples, Remark.NONE
        if start.startswith(TIFF_STARTS):
            tiff = self.tiff(file)
            return tiff.read(), tiff.remarks
        image = open_image(file)
        if white := self.deep_white(image, file):
            samples = deep.read_deep(image, file, white)
            upright = pillow.upright_planes(samples.values, pillow.orientation(image))
            return replace(samples, values=upright, profile=image.info.get("icc_profile")), Remark.NONE
        # JPEG can decode at a fraction of its size. Twice what is needed leaves the filtering to the resize,
        # and six times leaves so little else that an ONNX file, which gets every pixel, answers the same.
        factor = (6 if format.whole else 2) * max(format.height, format.width) / min(image.size)
        if format.resize and factor <= 0.5 and image.format in ("JPEG", "MPO"):
            image.draft(None, (math.ceil(image.width * factor), math.ceil(image.height * factor)))
        return _loaded_upright(image), Remark.NONE


READERS = {"": Reader()}


def opened(path: str) -> BinaryIO:
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise BadImage("is not a regular file")
    if status.st_size > _SMALL_FILE:
        return open(path, "rb")
    with open(path, "rb", buffering=0) as file:  # A buffer would slow down tiny files.
        return io.BytesIO(file.readall())


class AsBadImage:
    """Decoders answer damage with a dozen kinds of exception."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, BadImage | MemoryError):
            raise BadImage(f"cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _pillow_header(image: Image.Image) -> Header:
    width, height = image.size[::-1] if pillow.orientation(image) >= 5 else image.size
    channels = 1 if pillow.is_grey(image) else 3
    alpha = image.mode in ("LA", "RGBA")
    return Header(
        height, width, channels, image.mode in pillow.DEEP_MODES, alpha, "transparency" in image.info
    )


def _tiff_header(tiff: Tiff) -> Header:
    header = Header(*tiff.upright_size, tiff.channels, tiff.dtype != np.uint8, tiff.alpha)
    if tiff.alpha:  # Writers mark any fourth channel so, infrared included.
        picture = tiff.sample()
        if (picture if isinstance(picture, Samples) else pillow.as_samples(picture)).rarely_opaque():
            return header._replace(channels=tiff.channels + 1, alpha=False)
    return header


def _loaded_upright(image: Image.Image) -> Image.Image:
    if not (image.height and image.width):
        raise BadImage("is empty")
    image.load()
    return pillow.upright(image, pillow.orientation(image))
