"""A stored run of masks, with its segmenter."""

from pathlib import Path
from typing import BinaryIO

import torch
from torch import nn

from ..._support import messages
from ..._support.errors import InputError
from ..._support.messages import how_to_resume, option
from ..._support.tensors import load_into, under
from ...export.arrays import Embedding, embedding_of
from ...export.output import new_file
from ...export.state_dict import to_state_dict
from ...export.tables import write_table
from ...features.dense import DenseFeatures
from ...images import Scene
from ...inputs.inputs import Given, Inputs
from ...inputs.masks import Legend, Mask
from ...report.page import page
from ...runs.folder import FIRST, FITTED, PRETRAINED
from ..base import Finding, Suggestion
from ..plan.images import describe_images
from ..stored_run import StoredRun
from . import curate
from .fitted import Fitted
from .job import Job, build_dense, build_network, open_marked
from .report import MaskSections, examine
from .segmenter import Segmenter, is_oriented, settings_of


class MaskRun(StoredRun):
    @property
    def legend(self) -> Legend:
        if self.folder.record.legend is None:
            raise InputError(f"{self.path} is damaged: its record has no legend")
        return self.folder.record.legend

    def fitted(self) -> Fitted:
        def load() -> Fitted:
            if not (name := next((each for each in (FITTED, FIRST) if (self.path / each).exists()), None)):
                raise InputError(
                    f"{self.path} has nothing to answer with yet; go on with: {how_to_resume(self.path)}"
                )
            try:
                return Fitted.load(self.folder.tensors(name), is_oriented(self.config))
            except (KeyError, TypeError) as error:
                raise InputError(
                    f"{self.path / name} does not fit the model that the run describes: {error}"
                ) from None

        return self._once("fitted", load)

    def has_outlines(self) -> bool:
        return self.fitted().uses_network and settings_of(self.config).outlines

    def dense(self, device: torch.device) -> DenseFeatures | None:
        dense = self._once("dense", self._load_dense)
        return dense and dense.to(device)

    def segmenter(self, device: torch.device) -> Segmenter:
        return self._once("segmenter", lambda: self._load(device)).to(device)

    def model_for_users(self) -> nn.Module:
        return MaskRun(self.folder, self.task).segmenter(torch.device("cpu"))

    def scenes(self, inputs: Inputs) -> dict[Scene, Mask | None]:
        """Of every split."""
        parts = (each for each in inputs.catalog.splits.values() if each)
        format = self.config.images.format()
        return {scene: mask for part in parts for scene, mask in open_marked(inputs, part, format).items()}

    def embed(
        self, given: Given, pool: int | None, device: torch.device, out: Path | None, overwrite: bool
    ) -> Embedding:
        if pool:
            raise InputError(f"{option('pool')} does not apply to a run of masks")
        with new_file(out, overwrite) as file:
            segmenter, scenes = self.segmenter(device), list(self.scenes(self.inputs.find(given)))
            with messages.progress(
                "encoding", len(scenes), "image", delay=2, leave=False, iterable=scenes
            ) as bar:
                rows = (curate.describe(segmenter, scene)[None] for scene in bar)
                found = embedding_of(lambda: (scene.name for scene in scenes), rows, len(scenes), out, file)
        return found()

    def suggest(
        self, given: Given, count: int, device: torch.device, file: BinaryIO | None
    ) -> list[Suggestion]:
        inputs = self.inputs.find(self.inputs.with_own_masks(given))
        if not inputs.catalog.train:
            raise InputError(f"{inputs.title} has no training images to paint")
        scenes = open_marked(inputs, inputs.catalog.train, self.config.images.format())
        found = curate.suggest(
            self.segmenter(device), scenes, set(self.folder.split().labeled.values()), count
        )
        rows = ([each.path, each.predicted, *map(str, each.place or ())] for each in found)
        write_table(file, ["path", "doubted", "x", "y"], rows)
        return found

    def audit(self, given: Given, device: torch.device) -> list[Finding]:
        scenes = self.scenes(self.inputs.find(self.inputs.with_own_masks(given)))
        return curate.audit(Job(self.config, self.legend.classes, scenes, self.dense(device), device))

    def export(
        self, out: Path, format: str, pool: int | None, unknown: float | None, overwrite: bool
    ) -> list[str]:
        self._check_format(out, format)
        if pool or unknown:
            raise InputError(f"{option('pool' if pool else 'unknown')} does not apply to a run of masks")
        if self.config.pretrained:
            small = messages.either(
                f"aet train IMAGES --teacher {self.path} --out SMALL", "train(images, out, teacher=run)"
            )
            raise InputError(
                f"{self.path} needs its pretrained network tile by tile, which no file for any size can do. "
                f"Teach a small network, and export that: {small}"
            )
        with new_file(out, overwrite) as file:
            segmenter = self.segmenter(torch.device("cpu"))
            if format == "onnx":
                from .onnx_masks import to_onnx  # It needs the extra.

                content, lines = to_onnx(segmenter)
            else:
                content = to_state_dict(segmenter, as_safetensors=out.suffix.lower() == ".safetensors")
                lines = ["the weights of the model that aet_ext.load gives"]
            if file is not None:
                file.write(content)
        return [f"{out}: {len(content):,} bytes", *lines]

    def report(self, given: Given, device: torch.device) -> str:
        if inputs := self.inputs.given_or_own(self.inputs.with_own_masks(given)):
            found = examine(self.folder, self.fitted(), self.segmenter(device), inputs)
        else:
            found = MaskSections(notes=self._without_images().notes)
        found.notes += self._unfinished()
        for note in found.notes:
            messages.warn(note)
        return page(self.folder, found, describe_images(self.config), {})

    def _load_dense(self) -> DenseFeatures | None:
        """From the run's own copy, so that nothing is downloaded."""
        if (dense := build_dense(self.config, fetch=False)) and (projection := self.fitted().projection):
            load_into(
                dense.backbone, under("backbone.", self.folder.tensors(PRETRAINED)), self.path / PRETRAINED
            )
            dense.use(projection)
        return dense

    def _load(self, device: torch.device) -> Segmenter:
        head: nn.Module | None = self.fitted().quick
        if head is None or self.fitted().uses_network:
            self.folder.checkpoints.load_weights(model := build_network(self.config))
            head = model.network
        return Segmenter(self.config, self.legend.classes, self.dense(device), head)
