"""A picture of each image, with the evidence for and against its label laid over it."""

import itertools
import os
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..._support import messages, processes
from ..._support.errors import InputError
from ..._support.files import below, common_folder
from ..._support.messages import option
from ...features.base import device_of
from ...images import ImageFormat, Images
from ...images.decode import Original, decode, read
from ...images.decode.image_format import LEVELS, BadImage
from ...images.originals import Files
from ...ops import warp_perspective
from ...report.pictures import to_pillow
from ...transforms import Preprocessing
from ..base import PredictRequest
from .evidence import evidence
from .predictor import ClassPredictor
from .sorting import check_new_folder, safe_name

_SIDE = 512
# These differ in lightness too, and under every common colour blindness.
_FOR, _AGAINST, _MOST_OPAQUE = (255, 176, 0), (0, 90, 255), 0.75
_LONGEST_NAME = 240  # Bytes. Most disks allow 255, and a number and the suffix have to fit.


def check_heatmaps(folder: Path, request: PredictRequest) -> None:
    flag, place = option("heatmaps", folder), folder.resolve()
    for given in filter(None, (request.images, request.examples)):
        check_new_folder(flag, folder, given.images)
    other = request.sort_into and request.sort_into.resolve()
    if other and (place.is_relative_to(other) or other.is_relative_to(place)):
        raise InputError(f"{flag} and {option('sort_into', request.sort_into)} need folders apart")
    if request.out and place.is_relative_to(request.out.resolve()):
        raise InputError(f"{flag} needs a folder where {option('out', request.out)} will be a file")
    processes.wait_for_all()  # Each must have found it empty before the first one writes there.


def write_heatmaps(folder: Path, predictor: ClassPredictor, parts: Sequence[Images], labels: Tensor) -> None:
    shares = zip(parts, labels.split([len(part) for part in parts]), strict=True)
    found = (each for part, own in shares for each in heatmaps(predictor, part, own))
    with messages.progress("heat maps", len(labels), "image", leave=False) as bar:
        for name, (picture, heat) in zip(_distinct(_names(parts)), found, strict=True):
            if processes.is_first():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("xb") as file:
                    overlay(picture, heat).save(file, "png", compress_level=1)
            bar.update()


def heatmaps(
    predictor: ClassPredictor, images: Images, labels: Tensor
) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Each whole, upright image at a size that can be judged, and the `evidence` at each of its pixels."""
    # One image at a time in each process, which bounds what backpropagation keeps.
    turns = [rows for rows in torch.arange(len(images)).split(processes.count()) if len(rows)]
    batches = images.batches((processes.own_rows(rows), None) for rows in turns)
    for rows, (pixels,) in zip(turns, batches, strict=True):
        own = evidence(predictor, pixels.to(device_of(predictor)), int(labels[processes.own_rows(rows)]))
        for row, heat in zip(rows.tolist(), processes.all_rows(own[None], len(rows)).cpu(), strict=True):
            try:
                yield _enlarged(images.originals.image(images.rows[row]), images.format, heat)
            except BadImage as error:
                raise InputError(f"{images.names[row]} was readable at the start, but now {error}") from error


def overlay(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """On grey, so that all colour is evidence. Strong heat is scaled down, but weak heat never up."""
    opacity = np.abs(heat) * (255 * _MOST_OPAQUE / max(1, np.abs(heat).max()))
    shown = picture.convert("L").convert("RGB")
    for colour, where in ((_FOR, heat > 0), (_AGAINST, heat < 0)):
        shown.paste(colour, mask=Image.fromarray((opacity * where).round().astype(np.uint8)))
    return shown


def _enlarged(original: Original, form: ImageFormat, heat: Tensor) -> tuple[Image.Image, np.ndarray]:
    """`heat` covers the window that `form` cuts from the image, or pads it to."""
    whole, window = read(original, form)[0], (form.height, form.width)
    size = whole.size[::-1] if isinstance(whole, Image.Image) else whole.values.shape[1:]
    del whole
    height, width = (max(1, round(side * _SIDE / max(size))) for side in size)
    pixels = decode(original, replace(form, height=height, width=width, resize=True, whole=True)).pixels
    picture = to_pillow(torch.tensor(pixels / LEVELS if form.range else pixels))
    fitting = Preprocessing(size=window, whole=form.whole) if form.resize else Preprocessing(crop=window)
    to_window, to_picture = (
        torch.tensor(each._to_view(size)[0]).double()
        for each in (fitting, Preprocessing(size=(height, width), whole=True))
    )
    matrix = (to_picture @ to_window.inverse()).float()
    return picture, warp_perspective(heat[None, None], matrix, (height, width))[0, 0].numpy()


def _names(parts: Sequence[Images]) -> Iterator[PurePath]:
    """Files that were given as a list are named from the folder that holds them all."""
    for part in parts:
        if not isinstance(files := part.originals, Files):
            yield from (PurePath(*map(safe_name, name.split("/"))) for name in part.names)
        elif len(part):
            paths = [Path(os.path.abspath(files.path(row))) for row in range(len(files))]
            above = {path.parent for path in paths} | (set() if files.is_listed else {files.root})
            root = common_folder(above)
            yield from (below(paths[row], root) for row in part.rows)


def _distinct(names: Iterator[PurePath]) -> Iterator[PurePath]:
    """With `.png` added, and before it a number where some disk would take one name for another."""
    wanted = list(names)
    taken = {_as_compared(folder) for name in wanted for folder in name.parents}
    for name in wanted:
        stem = name.name
        while len(os.fsencode(stem)) > _LONGEST_NAME:
            stem = stem[:-1]
        options = (name.with_name(f"{stem}{f'~{n}' if n > 1 else ''}.png") for n in itertools.count(1))
        free = next(each for each in options if _as_compared(each) not in taken)
        taken.add(_as_compared(free))
        yield free


def _as_compared(name: PurePath) -> str:
    return unicodedata.normalize("NFC", name.as_posix()).casefold()
