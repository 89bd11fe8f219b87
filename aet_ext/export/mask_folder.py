"""From a model's answers, band by band, to each scene's mask, areas and objects, in a folder or in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._support import messages, processes
from .._support.errors import InputError
from ..images import Scene
from ..images.windows import NOT_MARKED
from .mask_names import Names, name_files, refuse_clashes
from .masks import Colour, Write, mask_writer, palette, png_writer, read_picture, sidecar, tiff_writer
from .objects import SPECK
from .output import unwinding_on_signals
from .own_folder import OwnFolder
from .scene_objects import SceneObjects
from .segmentation import Lazy, Segmentation, Tables, write_rows

_CLASSES, _AREAS, _OBJECTS = "classes.txt", "areas.csv", "objects.csv"


class Band(NamedTuple):
    """Some rows of a scene, at its full width. Each array is uint8."""

    classes: np.ndarray  # NOT_MARKED where there is no data.
    confidence: np.ndarray
    edges: np.ndarray | None  # The probability of an object's outline.


@dataclass
class _Found:
    """In one scene."""

    pixels: np.ndarray  # Of each class.
    measures: np.ndarray = field(default_factory=lambda: np.zeros(0))
    specks: int = 0
    pictures: dict[str, np.ndarray] = field(default_factory=dict)  # By kind, if there is no folder.


def write_masks(
    scenes: Sequence[Scene],
    bands_of: Callable[[Scene], Iterator[Band]],
    classes: tuple[str, ...],
    *,
    colours: Sequence[Sequence[int]] = (),
    background: int | None,
    gaps: Sequence[int] = (),
    out: Path | None,
    overwrite: bool,
    objects: bool,
    details: bool,
) -> Segmentation:
    """`bands_of` goes from top to bottom. Each process gets other scenes, so it may wait for no other."""
    kinds = [kind for kind, wanted in zip(Names._fields, (True, objects, details), strict=True) if wanted]
    folder = None if out is None else _Folder(out, scenes, kinds, palette(len(classes), colours), overwrite)
    counted = [number for number in range(len(classes)) if number != background] if objects else None
    own = _own_share(scenes)

    def work() -> dict[int, _Found] | InputError:
        total = sum(scenes[number].height * scenes[number].width for number in own)
        with messages.progress("drawing masks", total, "pixel", unit_scale=True, delay=1) as progress:

            def bands(scene: Scene) -> Iterator[Band]:
                for band in bands_of(scene):
                    yield band
                    progress.update(band.classes.size)

            try:
                return {
                    n: _draw(scenes[n], bands(scenes[n]), len(classes), counted, details, folder) for n in own
                }
            except InputError as error:  # Every process must hear of it.
                if processes.count() == 1:
                    raise
                return error

    with unwinding_on_signals(f"{out} has only whole masks, and no tables" if out else "there is no result"):
        by_number: dict[int, _Found] = {}
        for share in processes.from_each(work):
            if isinstance(share, InputError):
                raise share
            by_number |= share
        found, tables = [by_number[number] for number in range(len(scenes))], Tables(scenes, classes)
        unused = {classes[number] for number in gaps}
        areas = [row for row in tables.areas([each.pixels for each in found]) if row["class"] not in unused]
        rows = tables.objects([each.measures for each in found]) if objects else None
        if folder and processes.is_first():
            with folder.new_file(_CLASSES) as file:
                file.write("".join(f"{name}\n" for name in classes).encode())
            if rows is not None:
                with folder.new_file(_OBJECTS) as file:
                    write_rows(file, tables.object_columns, rows)
            with folder.new_file(_AREAS) as file:
                write_rows(file, tables.area_columns, areas)
    processes.wait_for_all()
    if specks := sum(each.specks for each in found):
        messages.note(
            f"{specks:,} specks are in the masks and areas, but not among the objects: each is less than "
            f"1/{SPECK} of the upper quartile of its class's objects in its image"
        )
    pictures = {
        kind: folder.pictures(kind) if folder else [each.pictures[kind] for each in found] for kind in kinds
    }
    paths = [scene.name for scene in scenes]
    return Segmentation(
        paths, classes, pictures["mask"], areas, rows, pictures.get("objects"), pictures.get("confidence")
    )


class _Folder(OwnFolder):
    def __init__(
        self, path: Path, scenes: Sequence[Scene], kinds: list[str], colours: list[Colour], overwrite: bool
    ) -> None:
        super().__init__(path)
        self._names, self._colours = dict(zip(scenes, name_files(scenes), strict=True)), colours
        self._sidecars = {scene: sidecar(scene) for scene in scenes}
        real = path.resolve()
        for scene in scenes:
            if scene.path and Path(scene.path).resolve().is_relative_to(real):
                raise InputError(
                    f"{messages.option('out', path)} holds images that were given, such as {scene.name!r}; "
                    "name a new folder beside them"
                )
        files = [(getattr(self._names[scene], kind), scene) for scene in scenes for kind in kinds]
        files += [(f"{name}.aux.xml", scene) for name, scene in files if self._sidecar(name, scene)]
        tables = [_CLASSES, _AREAS, *[_OBJECTS] * ("objects" in kinds)]
        refuse_clashes([*((name, "the tables") for name in tables), *((n, scene.name) for n, scene in files)])
        # What an earlier prediction said of these images would contradict the new masks.
        wanted = {*tables, *(name for name, _ in files)}
        earlier = {
            each
            for mask, *others in self._names.values()
            for name in (*others, *(os.path.splitext(mask)[0] + suffix for suffix in (".png", ".tif")))
            for each in (name, f"{name}.aux.xml")
        }
        self.claim(sorted(wanted), [_AREAS, _OBJECTS, _CLASSES, *(earlier - wanted)], overwrite)

    @contextmanager
    def writer(self, scene: Scene, kind: str) -> Iterator[Write]:
        name = getattr(self._names[scene], kind)
        if content := self._sidecar(name, scene):
            with self.new_file(f"{name}.aux.xml") as file:
                file.write(content)
        with self.new_file(name) as file:
            writers = {
                "mask": mask_writer(file, scene, self._colours),
                "objects": tiff_writer(file, scene, "int32"),
                "confidence": png_writer(file, scene),
            }
            with writers[kind] as write:
                yield write

    def pictures(self, kind: str) -> Sequence[np.ndarray]:
        root, names = self.path.absolute(), [getattr(each, kind) for each in self._names.values()]
        return Lazy(len(names), lambda number: read_picture(root / names[number]))

    def _sidecar(self, name: str, scene: Scene) -> bytes:
        return self._sidecars[scene] if name.endswith(".tif") else b""


def _own_share(scenes: Sequence[Scene]) -> list[int]:
    """The largest first, each to the process with the fewest pixels so far."""
    sizes, loads, own = [scene.height * scene.width for scene in scenes], [0] * processes.count(), []
    for number in sorted(range(len(scenes)), key=lambda number: -sizes[number]):
        rank = loads.index(min(loads))
        loads[rank] += sizes[number]
        own += [number] * (rank == processes.rank())
    return sorted(own)


def _draw(
    scene: Scene,
    bands: Iterator[Band],
    class_count: int,
    counted: list[int] | None,
    details: bool,
    folder: _Folder | None,
) -> _Found:
    found = _Found(np.zeros(class_count, np.int64))

    def writer(kind: str) -> AbstractContextManager[Write]:
        return folder.writer(scene, kind) if folder else _kept(found.pictures, kind)

    objects, rows = None if counted is None else SceneObjects(scene.height, scene.width, counted), 0
    with ExitStack() as stack:
        write_mask = stack.enter_context(writer("mask"))
        write_confidence = stack.enter_context(writer("confidence")) if details else None
        for band in bands:
            counts, rows = np.bincount(band.classes.ravel(), minlength=256), rows + len(band.classes)
            fits = (
                band.classes.dtype == np.uint8
                and band.classes.shape[1] == scene.width
                and rows <= scene.height
            )
            if not fits or counts[class_count:NOT_MARKED].any():
                raise ValueError(f"a band of {scene.name} does not fit its size or its classes")
            found.pixels += counts[:class_count]
            write_mask(band.classes)
            if write_confidence:
                write_confidence(np.where(band.classes == NOT_MARKED, 0, band.confidence).astype(np.uint8))
            if objects:
                objects.add(band.classes, band.edges)
        if rows != scene.height:
            raise ValueError(f"the bands of {scene.name} have {rows} of its {scene.height} rows")
    if objects:
        with writer("objects") as write:
            found.measures, found.specks = objects.finish(write)
    return found


@contextmanager
def _kept(pictures: dict[str, np.ndarray], kind: str) -> Iterator[Write]:
    bands: list[np.ndarray] = []
    yield lambda band: bands.append(band.copy())
    pictures[kind] = np.concatenate(bands)
