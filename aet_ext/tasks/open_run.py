"""A stored run of an `ImageTask`, with its networks and its predictor."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import torch

from .._support import messages
from .._support.errors import InputError
from .._support.messages import how_to_resume, option
from ..config.build import method_of
from ..export.arrays import Embedding, embedding_of
from ..export.output import new_file
from ..export.state_dict import describe_state_dict, to_state_dict
from ..export.tables import write_table
from ..features.networks import Networks
from ..features.novelty import Novelty
from ..features.pretrained import PretrainedFeatures
from ..inputs.inputs import Given
from ..models import Model
from ..predictor import Predictor
from ..report.page import page
from ..runs.folder import FIRST, FITTED
from ..runs.networks import own_network, pretrained_network
from .base import Finding, Suggestion
from .monitor import last_measurement, verdicts
from .plan.images import describe_images
from .stored_run import StoredRun

if TYPE_CHECKING:
    from .image_task import ImageTask


class OpenRun(StoredRun):
    task: "ImageTask"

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
        def networks() -> Networks:
            own = own_network(self.folder, in_own_units=True)
            return replace(own, twin=None, pretrained=pretrained_network(self.folder))

        return self._load(networks).for_users()

    def embed(
        self, given: Given, pool: int | None, device: torch.device, out: Path | None, overwrite: bool
    ) -> Embedding:
        """With `out`, the result maps that file."""
        with new_file(out, overwrite) as file:
            vectors = self.predictor(device).embedding(pool)
            parts = [part.images for part in self.inputs.find(given).every_split(self.config.images.format())]

            def names() -> Iterator[str]:
                return (name for part in parts for name in part.names)

            encode = partial(vectors.compute, exact=vectors.is_coarse)
            batches = (batch for part in parts for batch in vectors.batches(part, encode))
            found = embedding_of(names, batches, sum(map(len, parts)), out, file)
        return found()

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

    def audit(self, given: Given, device: torch.device) -> list[Finding]:
        splits = self.inputs.to_curate(given).every_split(self.config.images.format())
        return self.task.audit(self.predictor(device), splits)

    def export(
        self, out: Path, format: str, pool: int | None, unknown: float | None, overwrite: bool
    ) -> list[str]:
        self._check_format(out, format)
        if format != "onnx" and (pool or unknown):
            flag = option("pool" if pool else "unknown")
            raise InputError(f"{flag} is for {option('format', 'onnx')}; a state dict holds only weights")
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
        inputs = self.inputs.given_or_own(given)
        found = self.task.report(run, predictor, inputs) if inputs else self._without_images()
        found.notes += self._unfinished()
        if last := last_measurement(run.checkpoints.metrics()):
            found.notes += verdicts(last, method_of(run.config))
        for note in found.notes:
            messages.warn(note)
        gauges = method_of(run.config).gauges if run.checkpoints.metrics() else {}
        return page(run, found, describe_images(run.config), gauges)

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
