"""Small images that travel inside the page."""

import base64
import io
from dataclasses import dataclass, replace

import torch
from PIL import Image
from torch import Tensor

from ..images import load_images
from ..inputs.annotations import Examples

_SIDE, _JUDGED_SIDE = 96, 192
# Up to this side, an image is no larger without loss.
_LOSSLESS_SIDE = 40


@dataclass(frozen=True)
class Picture:
    uri: str
    name: str
    label: str | None = None


@dataclass(frozen=True)
class Card:
    picture: Picture
    remark: str


def pictures(examples: Examples) -> list[Picture]:
    """The images read again at a size that can be judged, whatever the model takes."""
    if not len(images := examples.images):
        return []
    form = images.format
    height, width = (max(1, round(_JUDGED_SIDE * side / max(form.shape[1:]))) for side in form.shape[1:])
    large = load_images(images, replace(form, height=height, width=width, resize=True), stream=True)
    uris = (data_uri(to_pillow(pixels)) for pixels in large.read(torch.arange(len(large))))
    return list(map(Picture, uris, images.names, examples.annotations.names()))


def to_pillow(image: Tensor) -> Image.Image:
    """A `C x H x W` image, uint8 or in [0, 1]. Of other than one or three channels, it shows up to three."""
    if image.is_floating_point():
        image = (image * 255).round().clamp(0, 255).to(torch.uint8)
    return Image.fromarray(image[shown_channels(len(image))].permute(1, 2, 0).contiguous().cpu().numpy())


def shown_channels(count: int) -> list[int]:
    return [min(channel, count - 1) for channel in range(3)]


def thumbnail(pixels: Tensor) -> Image.Image:
    image = to_pillow(pixels)
    image.thumbnail((_SIDE, _SIDE))
    return image


def data_uri(image: Image.Image) -> str:
    kind = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
