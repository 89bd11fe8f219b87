"""What a run starts from: its first weights, a parent's or a download, and its split of the labels."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from msgspec.structs import replace
from torch import Tensor, nn

from .._support import messages, processes
from .._support.files import atomic_file
from .._support.messages import option
from ..config.schema import Config
from ..config.tables import same
from ..data.inputs import Inputs
from ..engine.checkpoints import WEIGHTS
from ..models import Model
from ..runs.build import build_model, build_pretrained, pretrained_weights
from ..runs.folder import ANSWERS, PRETRAINED, RunFolder
from ..runs.record import INHERITED, Record, StoredSplit
from .batches import make_split, trains_on_labels
from .teaching import answers


@dataclass(frozen=True)
class Beginning:
    """It is gathered before there is a folder, so that a fault leaves nothing behind."""

    network: Model | None
    pretrained: Mapping[str, Tensor]
    split: StoredSplit
    parent: RunFolder | None
    answers: Tensor | None

    @staticmethod
    def of(
        record: Record,
        inputs: Inputs,
        parent: RunFolder | None,
        teacher: RunFolder | None,
        device: torch.device,
    ) -> "Beginning":
        config, classes = record.config, record.classes
        split, network = _stored_split(config, inputs, parent, teacher), None
        if config.frozen:
            if parent and config.has_network:
                parent.network_for_use()  # Its weights are copied, so they must be whole.
        elif parent:
            network = _model_from(parent, config, classes)
        else:
            network = build_model(config, classes, pretrained_weights(config))
        if parent and parent.config.pretrained and not config.pretrained:
            messages.warn(
                f"{parent.path} has a pretrained network, "
                f"and without {option('pretrained', True)} this run has not"
            )
        count = len(inputs.train(config.images.format()))
        taught = answers(teacher, inputs, count, device) if teacher else None
        return Beginning(network, _pretrained(config, parent), split, parent, taught)

    def store(self, run: RunFolder) -> None:
        """The split goes last, and so shows that the rest is there."""
        if processes.is_first():
            if self.pretrained:
                run.checkpoints.store(PRETRAINED, self.pretrained)
            if self.answers is not None:
                run.checkpoints.store(ANSWERS, {"answers": self.answers})
            if self.parent and run.config.frozen and run.config.has_network:
                with (
                    (self.parent.path / WEIGHTS).open("rb") as theirs,
                    atomic_file(run.path / WEIGHTS) as ours,
                ):
                    shutil.copyfileobj(theirs, ours)
            run.store_split(self.split)
        processes.from_first("the beginning is stored")


def _pretrained(config: Config, parent: RunFolder | None) -> Mapping[str, Tensor]:
    if config.pretrained is None:
        return {}
    theirs = parent and parent.config.pretrained
    if parent and theirs and replace(theirs, bfloat16=config.pretrained.bfloat16) == config.pretrained:
        return parent.pretrained_weights()
    size = "x".join(map(str, config.pretrained.size or ()))
    bands = config.images.channels
    mixing = (
        ""
        if bands in (1, 3)
        else f", whose {bands} channels are averaged in three runs as red, green and blue"
    )
    messages.note(f"frozen features from {config.pretrained.name}, on {size} images{mixing}")
    return build_pretrained(config, fetch=True).state_dict()


def _stored_split(
    config: Config, inputs: Inputs, parent: RunFolder | None, teacher: RunFolder | None
) -> StoredSplit:
    def known(rows: Tensor) -> dict[str, str]:
        part = images.subset(rows)
        return dict(zip(part.names, part.digests(), strict=True))

    # What the parent's network learned from labels is in these weights too.
    learned = parent.learned_by_network() if parent else {}
    inherited = {INHERITED + name: digest for name, digest in learned.items()}
    groups = set(parent.split().groups if parent and learned else ())
    theirs = teacher.split() if teacher else StoredSplit()
    inherited |= {f"{INHERITED}teacher: {name}": digest for name, digest in theirs.labeled.items()}
    groups |= set(theirs.groups)
    images = inputs.train(config.images.format())
    split = make_split(config, inputs, images, inherited.values(), theirs.held_out.values())
    labeled = split.labeled if trains_on_labels(config, images.classes) else split.labeled[:0]
    groups |= images.subset(labeled).present_groups()
    monitor = tuple(images.subset(split.monitor).names)
    return StoredSplit(known(labeled) | inherited, known(split.held_out), monitor, tuple(sorted(groups)))


def _model_from(parent: RunFolder, config: Config, classes: tuple[str, ...]) -> Model:
    def shapes(module: nn.Module) -> dict[str, torch.Size]:
        return {name: tensor.shape for name, tensor in module.state_dict().items()}

    trained = parent.network_for_use()
    if config.upright and not parent.config.upright:
        messages.warn(f"{parent.path} was trained with {option('upright', False)}, and this run is not")
    model = build_model(config, classes, trained.backbone.state_dict())
    taken = ["encoder.backbone"]
    same_transform = same(config.transform, parent.config.transform)
    theirs = trained.reusable_parts(same_transform)
    for name, ours in model.reusable_parts(same_transform).items():
        if name in theirs and shapes(ours) == shapes(theirs[name]):
            ours.load_state_dict(theirs[name].state_dict())
            taken.append(name)
    messages.note(f"starting from {parent.path}: {', '.join(taken)}")
    return model
