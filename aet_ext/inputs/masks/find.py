"""Lists images with their masks."""

import copy
import re
from dataclasses import replace
from pathlib import Path

import torch

from ..._support import messages
from ..._support.errors import InputError
from ...images.decode import Original
from ...images.windows import NOT_MARKED
from ..annotations import UNLABELLED
from ..discover import Given
from ..discover.walk import FolderRules
from ..listing import Catalog, Listing
from .drawn import DrawnMask, find_yolo_names, settle
from .fit import check_place, check_size, check_turns, upright_size
from .legend import CLEAR, Legend, listed, spelt
from .marks import Marks, Mask
from .matching import match
from .meaning import Meaning, decide
from .names import Names, find_names
from .painted import Painted, PaintedMask
from .rasters import Raster
from .sources import Sources, find_sources, split_images

_STAND_IN = ("marked pixels",)


class MaskCatalog(Catalog):
    @property
    def layout(self) -> str:
        sizes = [f"{len(listing):,} {name}" for name, listing in self.splits.items()]
        count = f"{len(self.train):,}" if list(self.splits) == ["train"] else " + ".join(sizes)
        return "; ".join([f"{self.description}: {count} image{'s' * (count != '1')}", *self.remarks])


def find_masks(given: Given) -> Catalog:
    """Every listing's annotations are `Marks`. With no `given.masks`, no image has one."""
    files = split_images(given)
    rules = copy.copy(given.rules or FolderRules())
    rules.not_images = files.not_images
    found = replace(given, no_labels=True, rules=rules).find()
    if found.classes and given.masks is not None:
        raise InputError(
            f"{messages.option('labels')} gives each image one class, and {messages.option('masks')} "
            "each pixel: give one of them"
        )
    remarks, legend, masks = [*found.remarks, *files.remarks], given.legend, dict[int, Mask]()
    if given.masks is not None:
        listings = found.splits.values()
        images = [each.originals.image(row) for each in listings for row in each.rows]
        names = [name for each in listings for name in each.names]
        sources = find_sources(given, files, images, names)
        legend, masks, reading = _read(given, sources, images, names)
        pairs = [f"{names[row]} with {sources.short[row]}" for row in sorted(masks)]
        pairing = (
            f"{len(masks):,} of {len(images):,} images {'has a mask' if len(masks) == 1 else 'have masks'}"
        )
        remarks = [f"{pairing}: {', '.join(pairs[:3])}{', ...' * (len(pairs) > 3)}", reading, *remarks]
        remarks += sources.remarks

    splits, start = {}, 0
    for split, listing in found.splits.items():
        splits[split] = _marked(listing, [masks.get(start + row) for row in range(len(listing))], legend)
        start += len(listing)
    catalog = MaskCatalog(found.description.replace("class folders", "folders"), splits, remarks)
    catalog.train = catalog.train if "train" in splits else _marked(catalog.train, [], legend)
    catalog.headers, catalog.places = found.headers, found.places
    return catalog


def _marked(listing: Listing, masks: list[Mask | None], legend: Legend | None) -> Listing:
    marked = torch.tensor([mask is not None for mask in masks], dtype=torch.bool)
    marks = Marks(
        labels=torch.where(marked, 0, UNLABELLED),
        classes=_STAND_IN if marked.any() else (),
        groups=listing.annotations.groups,
        group_names=listing.annotations.group_names,
        legend=legend,
        masks=tuple(mask for mask in masks if mask),
        places=marked.cumsum(0) * marked,
        checksums=torch.tensor(
            [int(mask.digest()[:15], 16) if mask else 0 for mask in masks], dtype=torch.int64
        ),
    )
    return replace(listing, annotations=marks)


def _read(
    given: Given, sources: Sources, images: list[Original], titles: list[str]
) -> tuple[Legend, dict[int, Mask], str]:
    """The legend, each row's mask, and how they were read."""
    ignore = None if given.ignore is None else str(given.ignore).strip()
    ignore = "none" if str(ignore).lower() == "none" and ignore else ignore
    names = find_names(tuple(given.classes), sources.folders)
    if not sources.drawings:
        folder = sources.folders[0] if sources.folders else Path()
        # Names from above `SegmentationObject/` are those of the masks beside it.
        is_apart = len(names.classes) != 2 and not names.typed and Path(names.origin).parent != folder
        if is_apart and re.search("(object|instance)s?$", folder.name.lower()):
            names = Names(("background", "object"), f"the name of {folder}")
        return _read_pixels(sources, images, titles, names, ignore, given.legend)
    drawn = {}
    for row, drawing in sources.drawings.items():
        name = f"{drawing.path} ({drawing.image})" if drawing.format == "COCO" else str(drawing.path)
        if drawing.size:
            check_size(name, drawing.size, images[row], titles[row])
        if size := drawing.size or upright_size(images[row]):
            drawn[row] = DrawnMask(drawing, name, images[row], size)
    formats = sorted({drawing.format for drawing in sources.drawings.values()})
    if "YOLO" in formats and not names.classes:
        names = find_yolo_names(sources.folders)
    legend, reading = settle(list(drawn.values()), names, ignore, given.legend, "YOLO" in formats)
    check_turns([(mask, images[row], titles[row]) for row, mask in drawn.items()])
    return legend, dict(drawn), f"{' and '.join(formats)} {reading}"


def _read_pixels(
    sources: Sources,
    images: list[Original],
    titles: list[str],
    names: Names,
    ignore: str | None,
    legend: Legend | None,
) -> tuple[Legend, dict[int, Mask], str]:
    rasters, clear = [], []
    with messages.progress("reading masks", len(sources.pixels), "mask", delay=2, leave=False) as bar:
        for row, source in sources.pixels.items():
            raster = Raster(source, str(source) if isinstance(source, Path) else f"masks[{row}]")
            check_size(raster.name, (raster.height, raster.width), images[row], titles[row])
            check_place(source, images[row], titles[row])
            rasters.append(raster)
            is_ours = raster.palette is not None and raster.clear == {NOT_MARKED}
            as_before = ignore is None and legend is not None and "none" in legend.ignored and not is_ours
            clear.append(set() if ignore == "none" or as_before else raster.clear)
            bar.update()
    check_turns([(each, images[row], titles[row]) for row, each in zip(sources.pixels, rasters, strict=True)])
    masks, under = Painted(rasters, clear), [images[row] for row in sources.pixels]
    meaning = match(masks, under, names, ignore, legend) if legend else decide(masks, under, names, ignore)
    table = {CLEAR: NOT_MARKED} | meaning.table
    painted = (PaintedMask(layer, table, meaning.numbered) for layer in masks.layers)
    return meaning.legend, dict(zip(sources.pixels, painted, strict=True)), _described(masks, meaning)


def _described(masks: Painted, meaning: Meaning) -> str:
    classes, table = meaning.legend.classes, meaning.table
    labelled = {value: number for value, number in sorted(table.items()) if number != NOT_MARKED}
    words = {
        value: "transparent or missing" if value == CLEAR else spelt(value)
        for value in {*masks.counts, *table}
    }
    if all(words[value] == classes[number] for value, number in labelled.items()):
        parts = [f"the classes are {listed(words[value] for value in labelled) or 'not marked'}"]
    else:
        parts = [listed(f"{words[value]} is {classes[number]}" for value, number in labelled.items())]
    rest = table.keys() - labelled.keys() if meaning.numbered else masks.counts.keys() - labelled.keys()
    parts += [f"each other value is one {classes[1]}"] if meaning.numbered else []
    rest_words = [words[value] for value in sorted(rest & masks.counts.keys())]
    rest_words += ["a blurred edge"] if masks.blurred else []
    return ", ".join(parts + [f"{' or '.join(rest_words)} is not labelled"] * bool(rest_words))
