"""What was given as masks, as one file, array or drawing for each image that has one."""

import filecmp
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image

from ..._support import messages
from ..._support.errors import InputError, reading
from ..._support.files import common_folder
from ...images.decode import Original, unread_file
from ..discover import Given
from ..discover.folders import left_out
from ..discover.walk import FolderRules
from ..listing import split_named
from .formats import Drawing, read_drawings
from .pairing import Finder, Place, bare, says_mask
from .sorting import DRAWINGS, sort_files

_FORMATS = (
    "PNG, TIFF or another image, .npy, LabelMe's or COCO's JSON, GeoJSON, ImageJ's ROIs, or YOLO's text"
)


@dataclass
class Files:
    """What lies under the paths that were given."""

    root: Path | None = None  # Of the masks, or their one file.
    pictures: list[Path] = field(default_factory=list)
    drawings: list[Path] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    not_images: set[str] = field(default_factory=set)  # Paths below the folder of images.
    remarks: list[str] = field(default_factory=list)


@dataclass
class Sources:
    """By the row of the image, counted through all splits. There are pixels or drawings, never both."""

    pixels: dict[int, Path | np.ndarray | Image.Image] = field(default_factory=dict)
    drawings: dict[int, Drawing] = field(default_factory=dict)
    short: dict[int, str] = field(default_factory=dict)  # Names to print.
    folders: list[Path] = field(default_factory=list)  # Where the names of the classes may be, nearest first.
    remarks: list[str] = field(default_factory=list)


def split_images(given: Given) -> Files:
    """Finds the files of masks, and those under the folder of images that are no images."""
    rules, home, root = given.rules or FolderRules(), _as_path(given.images), _as_path(given.masks)
    files, own = Files(root), []
    if root and not root.exists():
        raise InputError(f"{given.masks} does not exist")
    inner = sort_files(home, rules) if home and home.is_dir() else None
    if root and root.is_dir():
        # A folder that holds the images too has masks only where names say so.
        shared = home is not None and home.resolve().is_relative_to(root.resolve())
        found = inner if inner and home and home.samefile(root) else sort_files(root, rules, not shared)
        files.pictures, files.drawings = ([root / p for p in each] for each in (found.masks, found.drawings))
        if shared and found.masks:  # So that one which has lost its image is not learned from as an image.
            named = [path for path in found.pictures if says_mask(PurePosixPath(path).stem)]
            files.pictures += [root / path for path in named if 2 * len(named) < len(found.pictures) + 1]
        files.others, own = (
            found.others,
            [*files.pictures, *files.drawings, *(root / p for p in found.extras)],
        )
        extras = [path for path in found.extras if not path.startswith("confidence/")]
        files.remarks += left_out(extras, "beside the masks")
    elif root:
        own = [root]
        (files.drawings if root.suffix.lower() in DRAWINGS else files.pictures).append(root)
    elif isinstance(given.masks, list | tuple):
        own = list(filter(None, map(_as_path, given.masks)))
    if inner and home:
        # A mask may be a link, so only folders are resolved.
        base = home.resolve()
        real = (path.parent.resolve() / path.name for path in own)
        files.not_images = {path.relative_to(base).as_posix() for path in real if path.is_relative_to(base)}
        unused = sorted({*inner.masks, *inner.extras} - files.not_images)
        files.remarks += left_out(unused, "other masks" if own else "masks")
        files.not_images |= {*unused, *(path for path in inner.drawings if not path.lower().endswith(".zip"))}
    return files


def find_sources(given: Given, files: Files, images: list[Original], names: list[str]) -> Sources:
    if (root := files.root) is None:
        return _in_order(given.masks, len(images))
    folder = root if root.is_dir() else root.parent
    is_named = all(isinstance(image, str) for image in images)
    if not is_named and root.is_file() and root.suffix.lower() == ".npy":
        with reading(root, "an array of masks"):
            sources = _in_order(np.load(root, mmap_mode="r", allow_pickle=False), len(images))
    elif is_named or (root.is_file() and len(images) == 1):
        sources = _by_name(given, files, folder, images, names)
    else:
        raise InputError(
            f"the images are arrays, with no names to pair the files of {root} by: "
            "give the masks as a list or a .npy file, in the images' order"
        )
    used = [*sources.pixels.values(), *(drawing.path for drawing in sources.drawings.values())]
    inside = [parent for path in used[:1] if isinstance(path, Path) for parent in path.parents]
    # Data sets keep the names above their splits, as in `train/masks`.
    above = Path(os.path.abspath(folder)).parents
    is_deep = any(split_named(each.name) for each in (folder, *above[:1]))
    sources.folders = [folder, *(p for p in inside if p.is_relative_to(folder)), *above[: 1 + is_deep]]
    return sources


def _by_name(given: Given, files: Files, folder: Path, images: list[Original], names: list[str]) -> Sources:
    paths = [
        Path(image if isinstance(image, str) else name) for image, name in zip(images, names, strict=True)
    ]
    home = _as_path(given.images)
    home = home.resolve() if home and home.is_dir() else common_folder(path.parent for path in paths)
    finder = Finder([Place.of(path, home, name) for path, name in zip(paths, names, strict=True)])
    real = folder.resolve()

    def place(path: Path, inner: str = "") -> Place:
        own = real / path.relative_to(folder)
        if not inner:
            return Place.of(own, real, str(path))
        named = PurePosixPath(inner.replace("\\", "/"))
        found = Place.of(own.with_name(named.name), real, f"of {inner} in {path}")
        hints = Place.of(named, PurePosixPath(named.anchor), "").above | Place.of(own / "a", real, "").above
        return found._replace(above=found.above | hints)

    def rows(places: list[Place]) -> list[int]:
        is_alone = files.root != folder and len(places) == len(images) == 1
        return [0] if is_alone else finder.pair(places)

    def is_copy(path: Path) -> bool:
        """Tools keep a copy of each image beside its shapes."""
        with suppress(OSError):
            return any(filecmp.cmp(path, paths[row], shallow=False) for row in finder.rows(place(path)))
        return False

    has_shapes = any(path.suffix.lower() != ".txt" or finder.rows(place(path)) for path in files.drawings)
    pictures = [path for path in files.pictures if not (has_shapes and is_copy(path))]
    drawings, places, unread = [], [], []
    for path in files.drawings:
        own = place(path)
        is_claimed = path == files.root or (not pictures and bool(bare(own.stem) and finder.rows(own)))
        try:
            found = read_drawings(path)
        except InputError:
            if is_claimed or not pictures:
                raise
            continue
        if found is None:
            unread += [path] if is_claimed else []
        elif is_claimed or path.stat().st_size:
            for drawing in found:
                by_content = drawing.format == "COCO" or (drawing.image and not finder.rows(own))
                drawings.append(drawing)
                places.append(place(path, drawing.image) if by_content else own)
    if unread:
        raise InputError(f"{unread[0]} is not a mask in a known format. Masks can be {_FORMATS}")
    pictures = _without_pickles(pictures, bool(drawings))
    sources = Sources()
    if pictures:
        sources.pixels = dict(zip(rows(list(map(place, pictures))), pictures, strict=True))
        for drawing, own in zip(drawings, places, strict=True):
            if set(finder.rows(own)) - sources.pixels.keys():
                raise InputError(
                    f"{folder} has masks of pixels, such as {pictures[0].name}, and for other images shapes, "
                    f"such as {drawing.path.name}: keep one kind"
                )
        sources.remarks += left_out([drawing.path.name for drawing in drawings], "drawn as shapes too")
    elif drawings:
        sources.drawings = dict(zip(rows(places), drawings, strict=True))
    else:
        hint = f", only files such as {files.others[0]!r}" if files.others else ""
        raise InputError(
            f"no masks in {files.root}{hint}. Beside its image a.png, a mask is named a_mask.png. "
            f"It can be {_FORMATS}"
        )
    sources.remarks += left_out(files.others, "not in a format of masks") if not files.not_images else []
    chosen = sources.pixels | {row: drawing.path for row, drawing in sources.drawings.items()}
    sources.short = {
        row: p.relative_to(folder).as_posix() for row, p in chosen.items() if isinstance(p, Path)
    }
    return sources


def _without_pickles(paths: list[Path], has_shapes: bool) -> list[Path]:
    """Cellpose writes `a_seg.npy` beside whatever else it exports."""
    pickles = []
    for path in (path for path in paths if path.name.lower().endswith("_seg.npy")):
        with reading(path, "a mask"), path.open("rb") as file:
            pickles += [path] if b"'|O'" in file.read(128) else []
    rest = [path for path in paths if path not in pickles]
    for path in pickles:
        if not has_shapes and not any(other.name.startswith(path.name[:-7]) for other in rest):
            raise InputError(
                f"{path} is Cellpose's pickle, which could run code if it were opened. "
                'Export it with "Save masks as PNG/tif" in Cellpose, or its --save_png'
            )
    return rest


def _in_order(masks: Any, count: int) -> Sources:
    if isinstance(masks, Image.Image) or getattr(masks, "ndim", 0) == 2:
        masks = [masks]
    if isinstance(masks, Mapping | set | bytes) or not isinstance(masks, Iterable):
        raise InputError(
            f"{messages.option('masks')} must be a path, or a list in the images' order, "
            f"not {type(masks).__name__}"
        )
    if len(items := list(masks)) != count:
        raise InputError(
            f"there are {len(items):,} masks for {count:,} images: give None for one with no mask"
        )
    sources = Sources()
    for row, item in enumerate(items):
        if isinstance(item, torch.Tensor):
            item = (item.float() if item.is_floating_point() else item).numpy(force=True)
        item = (isinstance(item, Image.Image) and unread_file(item)) or item
        if path := _as_path(item):
            sources.short[row], sources.folders = path.name, sources.folders or [*path.absolute().parents[:2]]
            if path.suffix.lower() not in DRAWINGS:
                sources.pixels[row] = _without_pickles([path], False)[0]
            elif len(found := read_drawings(path) or []) == 1:
                sources.drawings[row] = found[0]
            else:
                raise InputError(f"{path} is not the mask of one image. Masks can be {_FORMATS}")
        elif isinstance(item, np.ndarray | Image.Image):
            sources.pixels[row], sources.short[row] = item, f"masks[{row}]"
        elif item is not None:
            raise InputError(f"mask {row} is {type(item).__name__}, not an array, an image, a path or None")
    if bool(sources.pixels) == bool(sources.drawings):
        raise InputError("the list of masks must have pixels or files of shapes: one kind, and not only None")
    return sources


def _as_path(value: object) -> Path | None:
    return Path(os.path.expanduser(value)) if isinstance(value, str | os.PathLike) else None
