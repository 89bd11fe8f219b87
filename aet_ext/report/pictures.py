"""Small images that travel inside the page."""

import base64
import io
from dataclasses import dataclass

from PIL import Image
from torch import Tensor

from .warps import to_pillow

_SIDE = 96
# Up to this side, an image is no larger without loss.
_LOSSLESS_SIDE = 40


@dataclass(frozen=True)
class Picture:
    uri: str
    name: str
    label: str | None = None


def thumbnail(pixels: Tensor) -> Image.Image:
    image = to_pillow(pixels.cpu())
    image.thumbnail((_SIDE, _SIDE))
    return image


def data_uri(image: Image.Image) -> str:
    kind = "png" if max(image.size) <= _LOSSLESS_SIDE else "jpeg"
    buffer = io.BytesIO()
    image.save(buffer, kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"
