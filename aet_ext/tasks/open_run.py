"""A stored run with its task and its predictor: what every command but `train` works on."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO, Self, TypeVar

import numpy as np
import torch

from .._support import extras, messages, processes
from .._support.errors import InputError, choose
from .._support.messages import how_to_resume, option
from ..config.build import method_of
from ..export.arrays import Embedding, gather, write_features
from ..export.output import new_file
from ..export.state_dict import describe_state_dict, to_state_dict
from ..export.tables import write_table
from ..features.networks import Networks
from ..features.novelty import Novelty
from ..features.pretrained import PretrainedFeatures
from ..inputs.inputs import Given
from ..models import Model
from ..predictor import Predictor
from ..report.page import Sections, page
from ..runs.folder import FIRST, FITTED, RunFolder
from ..runs.inputs import RunInputs
from ..runs.networks import own_network, pretrained_network
from .base import Finding, Suggestion, Task
from .monitor import last_measurement, verdicts
from .plan.images import describe_images

_FORMAT_OF = {".onnx": "onnx", ".pt": "state-dict", ".pth": "state-dict", ".safetensors": "state-dict"}
T = TypeVar("T")


class OpenRun:
    """Each network is built when it is first needed, and again only if the run's files have changed."""

    def __init__(self, folder: RunFolder, task: Task) -> None:
        self.folder, self.task, self.inputs = folder, task, RunInputs(folder, task.read)
        self.path, self.config = folder.path, folder.config
        self._built: dict[str, tuple[object, Any]] = {}

    def own(self) -> Networks:
        return self._once("own", lambda: own_network(self.folder))

    def pretrained(self) -> PretrainedFeatures | None:
        return self._once("pretrained", lambda: pretrained_network(self.folder))

    def networks(self) -> Networks:
        return replace(self.own(), pretrained=self.pretrained())

    def predictor(self, device: torch.device) -> Predictor:
        predictor = self._once("predictor", lambda: self._load(self.networks))
        predictor.networks.to(device)
        return predictor.to(device)

    def novelty(self, predictor: Predictor, with_limit: bool) -> Novelty:
        """What the run has stored or, where that is too little, a measure of its training images."""
        if predictor.novelty and (len(predictor.novelty.usual) or not with_limit):
            return predictor.novelty
        if (own := self.inputs.given_or_own()) is None:
            raise InputError(
                f"novelty needs the training images of {self.path}, which are gone. A new run stores "
                f"what it needs: make one with {option('start_from', self.path)} and {option('frozen', True)}"
            )
        predictor.novelty = Novelty.fit(predictor.networks, own.train(self.config.images.format()).images)
        return predictor.novelty

    def model_for_users(self) -> Model:
        """On networks of its own, since the caller may change them."""

        def networks() -> Networks:
            own = own_network(self.folder, in_own_units=True)
            return replace(own, twin=None, pretrained=pretrained_network(self.folder))

        return self._load(networks).for_users()

    def warn_if_unfinished(self) -> Self:
        if not self.folder.finished:
            messages.warn(f"{self.path} is not finished: it is at step {self.folder.checkpoints.step():,}")
        return self

    def embed(
        self, given: Given, pool: int | None, device: torch.device, out: Path | None, overwrite: bool
    ) -> Embedding:
        """With `out`, the result maps that file."""
        with new_file(out, overwrite) as file:
            vectors = self.predictor(device).embedding(pool)
            parts = [part.images for part in self.inputs.find(given).every_split(self.config.images.format())]

            def names() -> Iterator[str]:
                return (name for part in parts for name in part.names)

            batches = (batch for part in parts for batch in vectors.batches(part))
            if out is None:
                return Embedding(list(names()), gather(batches, sum(map(len, parts))))
            placed = write_features(file, names, (batch.cpu().numpy() for batch in batches))
        paths, features = (
            np.memmap(out, mode="r", **each._asdict()) for each in processes.from_first(placed)
        )
        return Embedding(paths, features)  # type: ignore[arg-type]

    def suggest(
        self, given: Given, count: int, device: torch.device, file: BinaryIO | None
    ) -> list[Suggestion]:
        inputs = self.inputs.to_curate(given)
        examples = inputs.train(self.config.images.format())
        found = self.task.suggest(self.predictor(device), examples, count)
        # A new label needs its group too, or it could land on the other side from the rest of the group.
        group = [] if examples.annotations.groups is None else [inputs.catalog.headers["group"]]
        rows = ([each.path, "", each.predicted, *(each.group for _ in group)] for each in found)
        write_table(file, ["path", "label", "predicted", *group], rows)
        return found

    def audit(self, given: Given, device: torch.device, file: BinaryIO | None) -> list[Finding]:
        splits = self.inputs.to_curate(given).every_split(self.config.images.format())
        found = self.task.audit(self.predictor(device), splits)
        rows = ((each.finding, each.path, each.score, each.detail) for each in found)
        write_table(file, ["finding", "path", "score", "detail"], rows)
        return found

    def export(
        self, out: Path, format: str, pool: int | None, unknown: float | None, overwrite: bool
    ) -> list[str]:
        """It returns lines that say how to feed the file."""
        if choose(format, ("onnx", "state-dict"), "format") == "onnx":
            extras.require("onnx", option("format", "onnx"))
        elif pool or unknown:
            flag = option("pool" if pool else "unknown")
            raise InputError(f"{flag} is for {option('format', 'onnx')}; a state dict holds only weights")
        if _FORMAT_OF.get(out.suffix.lower(), format) != format:
            raise InputError(
                f"{option('out', out)} is named like another format than {option('format', format)}"
            )
        with new_file(out, overwrite) as file:
            if format == "onnx":
                predictor = self.predictor(torch.device("cpu"))
                limit = self.novelty(predictor, True).limit(unknown) if unknown else None
                content, lines = predictor.to_onnx(pool, limit)
            else:
                network = self.own().own or self.pretrained()
                assert network is not None
                is_safe = out.suffix.lower() == ".safetensors"
                content = to_state_dict(network.backbone.cpu(), as_safetensors=is_safe)
                lines = describe_state_dict(network, self.config)
            if file is not None:
                file.write(content)
        return [f"{out}: {len(content):,} bytes", *lines]

    def report(self, given: Given, device: torch.device) -> str:
        run, predictor = self.folder, self.predictor(device)
        if inputs := self.inputs.given_or_own(given):
            found = self.task.report(run, predictor, inputs)
        else:
            gone = (
                f"{run.record.source.data} is gone" if run.record.source.data else "The images were in memory"
            )
            again = messages.either("aet report RUN DATA", "run.report(data)")
            found = Sections(notes=[f"{gone}, so only the curves are shown. Name the images again: {again}"])
        if not run.finished:
            found.notes.append(
                f"The run is not finished: at step {run.checkpoints.step():,} of {run.config.steps:,}."
            )
        if last := last_measurement(run.checkpoints.metrics()):
            found.notes += verdicts(last, method_of(run.config))
        for note in found.notes:
            messages.warn(note)
        return page(run, found, describe_images(run.config))

    def _load(self, networks: Callable[[], Networks]) -> Predictor:
        if not self.config.head or self.folder.finished:
            built, tensors = networks(), self.folder.fitted()
        elif (self.path / FIRST).exists():
            built, tensors = (
                Networks(self.config, pretrained=pretrained_network(self.folder)),
                self.folder.tensors(FIRST),
            )
        else:
            raise InputError(f"{self.path} has no head yet; go on with: {how_to_resume(self.path)}")
        try:
            return self.task.predictor.load(built, self.folder.record.classes, tensors)
        except (KeyError, TypeError) as error:
            raise InputError(
                f"{self.path / FITTED} does not fit the model that the run describes: {error}"
            ) from None

    def _once(self, name: str, build: Callable[[], T]) -> T:
        stamp = self.folder.stamp()
        if name not in self._built or self._built[name][0] != stamp:
            self._built[name] = stamp, build()
        return self._built[name][1]
