"""From a configuration to a model. A new method, backbone or transformation is one line in a table here."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from .. import models, transforms
from .._support import user_code
from .._support.errors import InputError, Stopped, choose
from .._support.files import as_path
from .._support.messages import option, setting
from .._support.seeds import Use, derive
from ..models.backbones import external_names
from ..models.backbones.external import External
from ..models.classifier import Classifier
from ..models.student import Student, StudentClassifier
from ..transforms.units import Units
from .arguments import construct, options_of, takes
from .schema import Config
from .tables import Table, convert

METHODS: dict[str, type[models.Model]] = {
    "aet": models.AET,
    "avt": models.AVT,
    "sat": models.SAT,
    "contrastive-aet": models.ContrastiveAET,
    "pseudo-label-sat": models.PseudoLabelSAT,
    "supervised": models.Supervised,
    "dat": models.DAT,
    "rotnet": models.RotNet,
    "mean-teacher": models.MeanTeacher,
}
# What `teacher` trains. They cannot be asked for by name.
STUDENTS: dict[str, type[models.Model]] = {"student": StudentClassifier, "feature-student": Student}
BACKBONES: dict[str, Callable[..., models.Backbone]] = {
    "residual": models.Residual,
    "small": models.Small,
    "nin": models.NIN,
    "alexnet": models.AlexNet,
    "conv13": models.Conv13,
}
TRANSFORMS: dict[str, Callable[..., transforms.Transformation]] = {
    "projective": transforms.Projective,
    "window": transforms.Window,
    "affine": transforms.Affine,
    "quarter-turn": transforms.QuarterTurn,
    "flip": transforms.Flip,
    "compose": transforms.Compose,
}


class NoWeights(Stopped):
    """A download has failed."""


def method_of(config: Config) -> type[models.Model]:
    return find_method(config.model.get("method"))


def find_method(name: Any) -> type[models.Model]:
    method = STUDENTS[name] if name in tuple(STUDENTS) else _find(METHODS, name, "method")
    if not (isinstance(method, type) and issubclass(method, models.Model)):
        raise InputError(f"the method {name} must be a subclass of aet_ext.models.Model")
    return method


def name_of_method(method: user_code.Code) -> str:
    return next((name for name, ours in METHODS.items() if ours is method), None) or user_code.name_of(method)


def trains_on_labels(config: Config) -> bool:
    """Whether labels shape the run's own network."""
    return not config.frozen and method_of(config).uses_labels


def spell_out(config: Config) -> Config:
    """`config` checked, with every default written in, so that a later default cannot change a stored run."""
    method = method_of(config)
    if config.transform and not takes(method, "transform"):
        raise InputError(
            f"[transform] is set, but the method {config.model['method']} does not use one; "
            f"these do: {', '.join(methods_taking('transform'))}"
        )
    return msgspec.structs.replace(
        config,
        model=spell_model(config.model),
        backbone=_spell_backbone(config.backbone),
        transform=_spell_transform(config.transform, "transform") if takes(method, "transform") else {},
        preprocessing=options_of(transforms.Preprocessing, config.preprocessing, "preprocessing"),
    )


def spell_model(table: Table) -> Table:
    return _spell_choice(find_method(table.get("method")), table, "model", "method")


def build_model(
    config: Config,
    classes: tuple[str, ...] = (),
    backbone_weights: Mapping[str, Tensor] | None = None,
    *,
    in_own_units: bool = False,
) -> models.Model:
    """The model with the weights that its seed gives, on the CPU. Torch's own generator is left as it was.

    A pretrained backbone is random here too, so that loading a run and its untrained baseline fetch nothing.
    `in_own_units` is for users, who feed it images as their files hold them, and not batches of `Images`.
    """
    config = spell_out(config)
    units = units_of(config) if in_own_units else None
    with seeded(config), torch.enable_grad():
        backbone = _build_backbone(config, pretrained=False)
        if backbone_weights is not None:
            backbone.load_state_dict(backbone_weights)
        parts = {
            "num_classes": len(classes),
            "backbone": backbone,
            "transform": _build_transform(config.transform) if config.transform else None,
            "preprocessing": construct(
                transforms.Preprocessing,
                config.preprocessing,
                "preprocessing",
                size=config.network_images.size,
                whole=config.images.format().whole,
                units=units,
            ),
        }
        model = construct(method_of(config), config.model, "model", **parts)
    if isinstance(model, Classifier):
        if not hasattr(model, "classifier"):
            raise InputError(f"the method {config.model['method']} must set self.classifier")
        model.classes = classes
    return model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def build_pretrained(config: Config, *, fetch: bool, any_size: bool = False) -> External:
    """The frozen network. Its weights are still to be loaded unless `fetch`, which may download."""
    network = config.pretrained
    assert network is not None and network.size is not None
    options = {"name": network.name, "in_channels": 3, "size": network.size, "pretrained": fetch}
    remedy = (
        f"\nWith no connection, copy its weights file here and add {setting('pretrained.weights', 'FILE')}; "
        f"or train with {option('pretrained', False)}"
    )
    weights = _weights_file(network.weights) if fetch else None
    with seeded(config), torch.no_grad(), _fetching(network.name, remedy) if fetch else nullcontext():
        backbone = construct(
            external_names.create, options, "pretrained", weights=weights, any_size=any_size, blank=True
        )
    return backbone if isinstance(backbone, External) else External(backbone, 3, network.size)


def pretrained_weights(config: Config) -> Mapping[str, Tensor] | None:
    """What a new run's backbone starts from, if it is pretrained. Only this may download."""
    if not config.backbone.get("pretrained"):
        return None
    with seeded(config), _fetching(config.backbone["name"]):
        return _build_backbone(config, pretrained=True).state_dict()


@contextmanager
def seeded(config: Config) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive(config.seed, Use.WEIGHTS))
        yield


@contextmanager
def _fetching(name: str, remedy: str = "") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Each library's download fails in its own way.
        raise NoWeights(f"cannot get the pretrained weights of {name}: {error}{remedy}") from error


def _weights_file(given: str | None) -> Path | None:
    """A folder is one that a hub's model was copied into."""
    if given is None:
        return None
    path = as_path(given, "pretrained.weights")
    path = path / "model.safetensors" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"pretrained.weights: {path} does not exist")
    return path


def units_of(config: Config) -> Units | None:
    format = config.images.format()
    return Units(format) if format.range or format.bands else None


def _spell_backbone(table: Table) -> Table:
    if external_names.is_external(table.get("name")):
        for key in table:
            choose(key, ["name", "pretrained"], "key in [backbone]")
        pretrained = convert(table.get("pretrained", False), bool, "backbone.pretrained")
        return {"name": table["name"], "pretrained": pretrained}
    if table.get("pretrained"):
        raise InputError(
            f"the backbone {table.get('name')} has no pretrained weights; "
            f"choose one that has, such as {option('backbone', 'torchvision:resnet18')}"
        )
    try:
        choose(table.get("name"), BACKBONES, "backbone.name")
    except InputError as error:
        raise InputError(f"{error}, torchvision:NAME, timm:NAME, python:FILE.py:NAME") from None
    return _spell_choice(BACKBONES[table["name"]], table, "backbone")


def _build_backbone(config: Config, *, pretrained: bool) -> models.Backbone:
    name, images = config.backbone["name"], config.network_images
    if not external_names.is_external(name):
        return construct(BACKBONES[name], config.backbone, "backbone", in_channels=images.channels)
    crop = config.preprocessing.get("crop")
    shape = {"in_channels": images.channels, "size": tuple(crop or images.size)}
    return construct(external_names.create, {"name": name, "pretrained": pretrained}, "backbone", **shape)


def _spell_transform(table: Table, where: str) -> Table:
    table = {"name": "projective"} | table
    if table["name"] != "compose":
        return _spell_choice(_find(TRANSFORMS, table["name"], f"{where}.name"), table, where)
    for key in table:
        choose(key, ["name", "parts"], f"key in [{where}]")
    parts = convert(table.get("parts"), list[dict[str, Any]], f"{where}.parts")
    return {"name": "compose", "parts": [_spell_transform(part, f"{where}.parts") for part in parts]}


def _build_transform(table: Table) -> transforms.Transformation:
    if table["name"] == "compose":
        return construct(
            transforms.Compose, {"parts": [_build_transform(p) for p in table["parts"]]}, "transform"
        )
    return construct(_find(TRANSFORMS, table["name"], "transform.name"), table, "transform")


def methods_taking(argument: str) -> list[str]:
    return [name for name, method in METHODS.items() if takes(method, argument)]


def _find(known: Mapping[str, Callable[..., Any]], name: Any, what: str) -> Callable[..., Any]:
    return user_code.find(name) if user_code.is_named(name) else known[choose(name, known, what)]


def _spell_choice(factory: Callable[..., Any], table: Table, where: str, key: str = "name") -> Table:
    return {key: table[key]} | options_of(factory, {k: v for k, v in table.items() if k != key}, where)
