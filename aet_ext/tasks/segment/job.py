"""A run of masks in the making: its scenes, their marks and their features, each read once."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from ..._support.errors import InputError
from ..._support.messages import option
from ...config.build import build_pretrained, seeded
from ...config.schema import Config
from ...features.canvas import Canvas, Tile
from ...features.dense import DenseFeatures
from ...images import ImageFormat, Scene, open_scenes
from ...images.windows import NOT_MARKED
from ...inputs.inputs import Inputs
from ...inputs.listing import Listing
from ...inputs.masks import Marks, Mask
from ...models.unet import SelfTraining, UNet
from .holdout import groups_of, hold_out, thumbnails
from .patches import Patch, choose_marked, count_marks, in_turn, read_patches, within
from .segmenter import Segmenter, scaling_of, settings_of

# The shares of the steps after which the network guesses anew. The last round learns every mark.
ROUNDS = (0.3, 0.6)

Marked = Mapping[Scene, Mask | None]


@dataclass(eq=False)
class Job:
    """`dense` is what the patches are encoded by, which for a student is its teacher's."""

    config: Config
    classes: tuple[str, ...]
    scenes: Marked
    dense: DenseFeatures | None
    device: torch.device

    @cached_property
    def canvases(self) -> dict[Canvas, Scene]:
        shrink, scaling = settings_of(self.config).shrink, scaling_of(self.config)
        return {Canvas(scene, shrink, scaling): scene for scene in self.scenes}

    @cached_property
    def masks(self) -> dict[Canvas, Mask]:
        return {canvas: mask for canvas, scene in self.canvases.items() if (mask := self.scenes[scene])}

    @cached_property
    def counts(self) -> dict[Tile, np.ndarray]:
        return count_marks(self.masks)

    @cached_property
    def marked_tiles(self) -> list[Tile]:
        return choose_marked(self.counts, settings_of(self.config).marked_pixels) if self.counts else []

    @cached_property
    def painted(self) -> list[Scene]:
        """Those whose marks are learned."""
        return list(dict.fromkeys(self.canvases[tile.canvas] for tile in self.marked_tiles))

    @cached_property
    def thumbnails(self) -> Tensor:
        return thumbnails(self.painted, self.config.images.channels)

    @cached_property
    def split(self) -> tuple[list[Patch], int]:
        """The patches with marks, and the side of their held-out regions, or 0 for whole images."""
        learned, groups = settings_of(self.config).learned, groups_of(self.thumbnails)
        patches = read_patches(self.marked_tiles, self.masks, learned, self.dense)
        patches = [replace(patch, group=groups[patch.group]) for patch in patches]
        if patches and all((patch.marks[0] == NOT_MARKED).all() for patch in patches):
            raise InputError("every mark lies where its image has no data")
        return hold_out(patches, len(learned)) if patches else ([], 0)

    @property
    def marked(self) -> list[Patch]:
        return self.split[0]

    @cached_property
    def others(self) -> list[Patch]:
        """From tiles with no marks, of all the images in turn."""
        tiles = in_turn(tile for canvas in self.canvases for tile in canvas.tiles if tile not in self.counts)
        return read_patches(within(settings_of(self.config).unmarked_pixels, tiles), {}, (), self.dense)

    def with_config(self, config: Config) -> "Job":
        """With nothing read yet."""
        return replace(self, config=config)

    def segmenter(self, head: nn.Module) -> Segmenter:
        dense = self.dense if self.config.pretrained else None
        return Segmenter(self.config, self.classes, dense, head).to(self.device)


def open_marked(inputs: Inputs, listing: Listing, format: ImageFormat) -> dict[Scene, Mask | None]:
    marks = listing.annotations
    assert isinstance(marks, Marks)
    return {
        scene: marks.mask(scene.position)
        for scene in open_scenes(listing, format, skip_bad=inputs.given.skip_bad)
    }


def fingerprint(scenes: Marked, names: Sequence[str]) -> str:
    """It survives moving or copying the folder."""
    lines = (
        f"{names[scene.position]} {scene.digest()} {mask and mask.digest()}" for scene, mask in scenes.items()
    )
    return hashlib.sha256("\0".join(lines).encode(errors="backslashreplace")).hexdigest()


def build_dense(config: Config, *, fetch: bool) -> DenseFeatures | None:
    if config.pretrained is None:
        return None
    if not config.pretrained.name.startswith("timm:"):
        raise InputError(f"masks need one of timm's vision transformers, or {option('pretrained', False)}")
    return DenseFeatures(build_pretrained(config, fetch=fetch, any_size=True), config.pretrained)


def is_student(config: Config) -> bool:
    return config.model.get("method") == "student"


def round_ends(config: Config) -> list[int]:
    return [] if is_student(config) else [max(1, round(share * config.steps)) for share in ROUNDS]


def build_network(config: Config) -> SelfTraining:
    settings = settings_of(config)
    count, takes_features = len(settings.learned), config.pretrained is not None
    with seeded(config), torch.enable_grad():
        network = UNet(
            config.images.channels, count + settings.outlines, settings.width, takes_features=takes_features
        )
    model = SelfTraining(
        network, count, round_ends(config), config.steps, settings.strokes and not is_student(config)
    )
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
