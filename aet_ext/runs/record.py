"""What `run.json` and `split.json` hold, and how older ones are read."""

from typing import Any

import msgspec

from ..config.schema import Config
from ..config.tables import Settings, Table
from ..data.discover.label_table import NO_COLUMNS, Columns

FORMAT_VERSION = 2
INHERITED = "(from the parent run) "


class Origin(Settings, frozen=True):
    """Where a run's inputs were, for resuming and reports. Images given in memory leave `data` empty."""

    data: str | None
    labels: str | dict[str, str] | None = None
    start_from: str | None = None
    skip_bad: bool = False
    columns: Columns = NO_COLUMNS
    no_labels: bool = False
    table: str | None = None  # In place of `labels`, a DataFrame as CSV.
    teacher: str | None = None


class Record(Settings, frozen=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    written_by: str
    config: Config
    classes: tuple[str, ...]
    # Those of a frozen network that was trained with a classifier of its own.
    network_classes: tuple[str, ...] = ()
    source: Origin
    fingerprint: str


class StoredSplit(Settings, frozen=True):
    """Image names, each with a digest of its content, by which it is known again wherever it has moved."""

    labeled: dict[str, str] = {}
    held_out: dict[str, str] = {}
    monitor: tuple[str, ...] = ()
    # The groups that `labeled` has images of.
    groups: tuple[str, ...] = ()

    def inherited(self) -> dict[str, str]:
        return {name: digest for name, digest in self.labeled.items() if name.startswith(INHERITED)}


_VARIATIONAL = {"noise_scale": 1.0, "log_var_scale": 1.0, "variance_floor": 0.0, "likelihood_scale": 1.0}
_PLAIN_VIEWS = {"smallest_area": 1.0, "color_strength": 0.0, "gray_share": 0.0}
_DECODING = _PLAIN_VIEWS | {"decoding": "paper", "upright": True, "turn_weight": 0.0}
_STUDENT = {"upright": True, "smallest_area": 0.6, "color_strength": 0.1, "antialias": False}
_VIEWS = {"upright": True, "color_strength": 0.5, "gray_share": 0.1, "antialias": False}

# What a key means when a stored run lacks it, by table, or by the name of the class that takes it. A new
# option goes here with the value that behaves as before it existed, and no value here ever changes.
OLD_MEANINGS: dict[str, Table] = {
    "config": {
        "description": "",
        "unconfirmed": (),
        "seed": 0,
        "tensorboard": False,
        "pretrained": None,
        "head": None,
        "calibrate": False,
        "pool_head": False,
    },
    "images": {
        "resize": True,
        "random_window": False,
        "bands": (),
        "band_count": None,
        "dtype": None,
        "low": (),
        "high": (),
        "fill": (),
        "no_data": None,
        "stretch": True,
    },
    "labels": {"per_class": None, "first": False, "held_out": 0.2, "monitor": 0.1, "stable_split": False},
    "training": {
        "schedule_for": {},
        "steps": None,
        "epochs": None,
        "minutes": None,
        "epoch_size": None,
        "batch_size": 64,
        "labeled_batch_size": 16,
        "accumulate": 1,
        "optimizer": "sgd",
        "momentum": 0.9,
        "weight_decay": 0.0005,
        "bias_rate": 1.0,
        "muon_rows": None,
        "precision": "float32",
        "give_way": False,
        "compile": False,
        "cuda_graph": False,
        "checkpoint_seconds": 60.0,
    },
    "preprocessing": {"crop": None, "padding": 4, "flip": True, "mean": None, "std": None},
    "aet": _DECODING,
    "avt": _DECODING | _VARIATIONAL,
    "rotnet": _PLAIN_VIEWS,
    "sat": _DECODING
    | _VARIATIONAL
    | {"variational": True, "label_weight": 1.0, "entropy_weight": 0.1, "entropy_ramp": 0.0, "draws": 5},
    "contrastive-aet": _VIEWS
    | {"turn_weight": 2.0, "temperature": 0.2, "smallest_area": 0.3, "view_scale": 1.0, "voting_turns": 4}
    | {"head_pool": 4},
    "pseudo-label-sat": _VIEWS
    | {
        "threshold": 0.7,
        "guess_weight": 1.0,
        "turned_share": 0.25,
        "turn_weight": 1.0,
        "decay": 0.98,
        "smallest_area": 0.5,
        "cutout": 0.5,
        "class_shares": None,
    },
    "student": _STUDENT | {"feature_weight": 2.0},
    "feature-student": _STUDENT,
    "supervised": {"hidden_layers": 0},
    "mean-teacher": {
        "consistency_weight": 100.0,
        "consistency_ramp": 0.25,
        "decay": 0.999,
        "ramp_decay": 0.99,
        "input_noise": 0.15,
    },
    "residual": {"width": 32, "stages": 1, "blocks": 1, "stem": 0, "fixed_whitening": False},
    "small": {"width": 32, "stem": 0, "dense_top": False},
    "nin": {"he_init": True},
    "projective": {
        "scale": (0.8, 1.2),
        "shift": 0.125,
        "quarter_turns": True,
        "whole_pixels": True,
        "target_mean": (0.0, 0.0, 0.5, 0.0, 0.0, 0.5, 0.0, 0.0),
        "target_std": (1.0, 1.0, 0.625, 1.0, 1.0, 0.625, 0.48, 0.48),
    },
    "affine": {
        "degrees": 180.0,
        "translate": 0.2,
        "scale": (0.7, 1.3),
        "shear": 30.0,
        "whole_pixels": False,
        "shear_turns_axis": False,
        "bounded": False,
    },
    "flip": {"vertical": False},
}


def migrate(stored: Any) -> Record:
    """A record of any format, with nothing left for today's defaults to fill in."""
    config = msgspec.convert(stored, _Outline).config
    for name in ("images", "labels", "training", "preprocessing"):
        config[name] = OLD_MEANINGS[name] | msgspec.convert(config.get(name, {}), Table)
    for name in ("model", "backbone", "transform"):
        config[name] = _with_old_options(config.get(name, {}))
    return msgspec.convert(stored | {"config": OLD_MEANINGS["config"] | config}, Record)


class _Outline(msgspec.Struct):
    config: Table


def _with_old_options(stored: Any) -> Table:
    table = msgspec.convert(stored, Table)
    if table.get("name") == "compose":
        return table | {
            "parts": [_with_old_options(part) for part in msgspec.convert(table.get("parts"), list)]
        }
    old = OLD_MEANINGS.get(str(table.get("method", table.get("name"))), {})
    return table | {key: value for key, value in old.items() if key not in table}
