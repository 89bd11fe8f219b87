"""A picture of originals, their warps, and the warps as the model decoded them."""

from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from .._support.seeds import Use, reseed
from ..features.base import device_of
from ..images import Images, spread
from ..models import Model
from ..models.autoencoding import Autoencoder
from .pictures import to_pillow

_ROWS = ("original", "warped", "decoded")
_COLUMNS = 10
_TILE, _GAP, _MARGIN = 84, 6, 84


def decoded_warps(model: Autoencoder, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Crops of `pixels`, random warps of them, and the crops under the decoded warps, all in [0, 1]."""
    with torch.no_grad():
        reseed(device_of(model), 0, Use.EVALUATION)
        output = model.autoencode(pixels := pixels.to(device_of(model)))
    pair, posterior = output.pair, output.posterior
    assert pair is not None and posterior is not None
    mean, std = (values[:, None, None] for values in model.preprocessing._statistics(pixels))
    original, warped = pair.original * std + mean, pair.transformed * std + mean
    matrices = model.sampler.transform.to_matrices(posterior.mode(), (original.shape[2], original.shape[3]))
    # An undecided model can decode a singular matrix, which is rightly drawn as a blank.
    return original, warped, model.sampler._warp(original, matrices)


def save_warp_picture(model: Model, images: Images, out: Path) -> None:
    assert isinstance(model, Autoencoder)
    rows = decoded_warps(model, images.read(spread(len(images), _COLUMNS)))
    height, width = rows[0].shape[2:]
    tile = (max(1, round(width * _TILE / height)), _TILE)
    picture = Image.new(
        "RGB", (_MARGIN + len(rows[0]) * (tile[0] + _GAP), _GAP + len(rows) * (_TILE + _GAP)), "white"
    )
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(16)
    for number, (title, row) in enumerate(zip(_ROWS, rows, strict=True)):
        top = _GAP + number * (_TILE + _GAP)
        pen.text((_GAP, top + _TILE // 2 - 10), title, fill="black", font=font)
        for column, image in enumerate(row):
            picture.paste(
                to_pillow(image).resize(tile, Image.Resampling.NEAREST),
                (_MARGIN + column * (tile[0] + _GAP), top),
            )
    picture.save(out)
