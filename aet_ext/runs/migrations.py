"""Older runs as today's. Their files are never rewritten."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch import Tensor

from ..config.tables import Table
from ..features.pretrained import Recipe, can_follow, recipes
from ..images.decode import READERS
from ..inputs.discover.walk import FolderRules
from ..models.backbones.external import External
from .format_1 import Format1Folders, Format1Reader, Format2Folders
from .record import Record

# What a key means when a stored run lacks it, by table, or by the name of the class that takes it. A new
# option goes there with the value that behaves as before it existed, and no value there ever changes.
OLD_MEANINGS: dict[str, Table] = json.loads(Path(__file__).with_name("old_meanings.json").read_bytes())
READERS["format-1"] = Format1Reader()

_FORMAT_2_TENSORS = {
    "model/encoder.backbone.layers.features.whitenings.": "space.",
    "model/encoder.backbone.layers.features.": "space.",
    "model/classifier.1.": "head.",
    "model/": "",
    "pool_head/whitening.": "space.0.",
    "pool_head/linear.": "head.",
    "novelty/": "novelty.",
}


class _Outline(msgspec.Struct):
    config: Table


def migrate_record(stored: Any) -> Record:
    """A record of any format, with nothing left for today's defaults to fill in."""
    config = msgspec.convert(stored, _Outline).config
    for name in ("images", "labels", "training", "preprocessing"):
        config[name] = OLD_MEANINGS[name] | msgspec.convert(config.get(name, {}), Table)
    if config.get("pretrained"):
        config["pretrained"] = OLD_MEANINGS["pretrained"] | msgspec.convert(config["pretrained"], Table)
    if config["images"].pop("stretch", None) is False:  # How format 2 said that it had its own rules.
        config["images"]["reader"] = ""
    for name in ("model", "backbone", "transform"):
        config[name] = _with_old_options(config.get(name, {}))
    upright, mirror = config["model"].get("upright", True), config["preprocessing"]["flip"]
    config.setdefault("symmetry", {"upright": upright, "mirror": mirror})
    return msgspec.convert(stored | {"config": OLD_MEANINGS["config"] | config}, Record)


def migrate_fitted(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`fitted.safetensors` under the names of `Predictor.tensors`."""
    renamed = {"space.shares": torch.ones(1)} if "pool_head/linear.weight" in tensors else {}
    for name, tensor in tensors.items():
        old = next((old for old in _FORMAT_2_TENSORS if name.startswith(old)), "")
        renamed[_FORMAT_2_TENSORS.get(old, "") + name.removeprefix(old)] = tensor
    return renamed


def recipe_of(record: Record, backbone: External, fitted: Mapping[str, Tensor]) -> Recipe | None:
    """The run's, if the library can still follow it. Format 2 stored none, so its head's width tells."""
    settings, whitening = record.config.pretrained, fitted.get("space.0.weight")
    assert settings is not None
    if record.recipe:
        return record.recipe if can_follow(backbone, settings, record.recipe) else None
    known = (each for each in recipes(backbone, settings) if each.reading != "tokens")
    fitting = (each for each in known if whitening is None or each.width == whitening.shape[1])
    return next(fitting, None)


def ends_by_fitting(record: Record) -> bool:
    """Before format 3, a run with nothing to fit wrote no file to say that it was finished."""
    config = record.config
    return record.format_version >= 3 or config.calibrate or config.pool_head or config.head is not None


def folder_rules(record: Record) -> FolderRules:
    return {1: Format1Folders, 2: Format2Folders}.get(record.format_version, FolderRules)()


def _with_old_options(stored: Any) -> Table:
    table = msgspec.convert(stored, Table)
    if table.get("name") == "compose":
        return table | {
            "parts": [_with_old_options(part) for part in msgspec.convert(table.get("parts"), list)]
        }
    old = OLD_MEANINGS.get(str(table.get("method", table.get("name"))), {})
    return table | {key: value for key, value in old.items() if key not in table}
