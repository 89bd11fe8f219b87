"""Segmenting: one class for each pixel."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from ..._support import messages
from ..._support.errors import InputError
from ..._support.messages import option
from ...config.tables import Table
from ...export.mask_folder import write_masks
from ...export.segmentation import Segmentation
from ...inputs.inputs import Given, Inputs
from ...inputs.listing import Catalog
from ...inputs.masks import find_masks
from ...protocols.protocol import Scores
from ...runs.folder import RunFolder
from ..base import PredictRequest, Task
from ..plan.request import Request
from . import training
from .evaluate import cautions, evaluate, own_estimate, verdict, warn_of_another_scale
from .live import LiveSegmenter
from .run import MaskRun
from .scores import describe


class Segment(Task[MaskRun]):
    def claims(self, given: Given) -> bool:
        return given.masks is not None

    def read(self, given: Given) -> Catalog:
        if given.labels is not None or given.columns.named():
            raise InputError(
                f"a run of masks reads no table of labels, groups or splits: use {option('masks', ...)}"
                " alone, and put the images that it must not learn from in a folder named test"
            )
        return find_masks(given)

    def open(self, folder: RunFolder) -> MaskRun:
        return MaskRun(folder, self)

    def train(self, inputs: Inputs, request: Request[MaskRun], out: Path, device: torch.device) -> None:
        training.start(inputs, request, out, device)

    def resume(
        self, run: MaskRun, inputs: Inputs, device: torch.device, open_run: Callable[[Path], Any]
    ) -> None:
        training.resume(run, inputs, device, open_run)

    def evaluate(
        self, run: MaskRun, given: Given, device: torch.device, protocol: str | None, changes: list[Table]
    ) -> Scores:
        if protocol or any(changes):
            raise InputError("masks are scored in one way, with no protocol, length or settings")
        if given.images is not None or given.masks is not None or given.labels is not None:
            inputs = run.inputs.to_score(run.inputs.with_own_masks(given))
            return evaluate(run.folder, run.fitted(), run.segmenter(device), inputs)
        if (found := own_estimate(run.folder, run.fitted())) is None:
            raise InputError(
                f"{run.path} has no estimate of its own: {verdict(run.folder, run.fitted())}. "
                f"Name some images, and {option('masks', ...)}"
            )
        for caution in cautions(run.folder, run.fitted()):
            messages.warn(caution)
        return found

    def describe_scores(self, scores: Scores) -> str:
        return describe(scores)

    def predict(self, run: MaskRun, request: PredictRequest, device: torch.device) -> Segmentation:
        for keyword in ("examples", "unknown", "sort_into", "heatmaps"):
            if getattr(request, keyword) is not None:
                flag = option(keyword) + (f" or {option('labels')}" if keyword == "examples" else "")
                raise InputError(f"{flag} is for a classifier, and {run.path} draws masks")
        if request.out and request.out.suffix.lower() in (".csv", ".png", ".tif", ".tiff"):
            raise InputError(
                f"{option('out', request.out)}: expected a folder, for the masks and their tables"
            )
        scenes = list(run.scenes(run.inputs.find(request.images)))
        warn_of_another_scale(run.fitted(), scenes)
        return write_masks(
            scenes,
            run.segmenter(device).bands,
            run.legend.classes,
            colours=run.legend.colours,
            background=run.legend.background,
            gaps=run.legend.gaps,
            out=request.out,
            overwrite=request.overwrite,
            objects=request.objects,
            details=request.details,
        )

    def live(self, inputs: Inputs, pretrained: bool | None, device: torch.device) -> LiveSegmenter:
        return LiveSegmenter(inputs, pretrained, device)

    def describe_prediction(self, prediction: Segmentation) -> str:
        found = self.summarise(prediction)
        lines = [f"{found['images']:,} mask{'s' * (found['images'] != 1)}"]
        for name, area in found["areas"].items():
            objects = f", {found['objects'][name]:,} objects" if name in found.get("objects", ()) else ""
            lines.append(f"{area['share']:>8.1%}  {name}{objects}")
        return "\n".join(lines)

    def summarise(self, prediction: Segmentation) -> dict[str, Any]:
        pixels = Counter[Any]()
        for row in prediction.areas:
            pixels[row["class"]] += row["pixels"]
        areas = {
            name: {"pixels": count, "share": count / max(1, pixels.total())} for name, count in pixels.items()
        }
        objects = (
            {}
            if prediction.objects is None
            else {"objects": Counter(row["class"] for row in prediction.objects)}
        )
        return super().summarise(prediction) | {"areas": areas} | objects
