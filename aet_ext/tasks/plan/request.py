"""From a caller's keywords to one table of the settings that were given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Generic

import msgspec
import torch

from ..._support import messages, user_code
from ..._support.errors import InputError, choose
from ..._support.messages import option
from ...config.arguments import takes
from ...config.build import METHODS, STUDENTS, find_method, methods_taking
from ...config.schema import LabelSettings
from ...config.tables import Table, convert, merge, read_preset, with_options
from ...inputs.inputs import Inputs
from ...training import PRESETS
from ..base import R
from ..open_run import OpenRun

if TYPE_CHECKING:
    from ..image_task import ImageTask

_FREE_WHEN_FROZEN = {
    *("task", "labels", "seed", "head", "pretrained", "images", "description", "calibrate"),
    *("symmetry", "find_symmetry"),
}
_NAMING_A_ROUTE = {"model", "backbone", "transform", "pool_head"}
DEFAULT_NETWORK = "timm:vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class Request(Generic[R]):
    """The keywords of `aet_ext.train` that decide the route. `options` has all the others, as layers.

    `preset` is a name or a file, or a table that has been read already.
    """

    options: Sequence[Table] = ()
    method: str | None = None
    preset: str | Table | None = None
    upright: bool | None = None
    pretrained: bool | None = None
    frozen: bool = False
    parent: R | None = None
    teacher: R | None = None
    task: str = ""
    # Whether a head is fitted, and whether a network may follow a frozen one. `routed` sets them.
    with_head: bool = False
    may_train: bool = False
    takes_folders: bool = False  # Whether class folders choose the method, as a table of labels does.

    def routed(self, task: "ImageTask", inputs: Inputs) -> "Request[R]":
        """With the route decided. A caller who names none gets the best."""
        said, parent = merge({}, *self.options), self.parent and self.parent.config
        if self.teacher:
            return self
        inherits = bool(parent and parent.pretrained) and self.pretrained is not False
        if self.frozen:
            pretrained = self.pretrained or (parent is None and self.pretrained is None)
            return replace(self, pretrained=pretrained, with_head=True)
        if self.method or self.preset is not None or said.keys() & _NAMING_A_ROUTE:
            return replace(self, pretrained=self.pretrained or (inherits and not _names_backbone(said)))
        wants_steps = bool(said.keys() - _FREE_WHEN_FROZEN - {"training"} or _beside_length(said))
        if parent and parent.head and not wants_steps and not (parent.has_network and "training" in said):
            if "training" in said:
                messages.note("no length applies, since the parent run has no network of its own to train")
            options = [{key: value for key, value in said.items() if key != "training"}]
            return replace(self, options=options, frozen=True, with_head=True)
        if parent:
            return replace(self, pretrained=self.pretrained or inherits, with_head=bool(parent.head))
        if self.pretrained is False:
            with_head = task.suits_a_head(inputs.catalog.train.annotations, self.per_class)
            return replace(self, with_head=with_head, takes_folders=True)
        is_open = not (wants_steps or self.pretrained)
        return replace(self, pretrained=True, with_head=True, frozen=is_open, may_train=is_open)

    @property
    def leaves_the_download_open(self) -> bool:
        """Whether the caller asked for nothing that needs pretrained weights."""
        asked = self.pretrained is not None or self.frozen or self.parent or self.preset is not None
        return not (asked or merge({}, *self.options).keys() & {"pretrained", *_NAMING_A_ROUTE})

    @property
    def per_class(self) -> int | None:
        return convert(merge({}, *self.options).get("labels", {}), LabelSettings, "labels").per_class

    def task_name(self, known: Iterable[str], claimed: str | None) -> str:
        """By default the one that `claimed` the annotations, a teacher's or parent's, or the first."""
        named = merge(self._read(self.preset or {}), *self.options).get("task")
        return (
            named
            or claimed
            or next((run.config.task for run in (self.teacher, self.parent) if run), next(iter(known)))
        )

    def settings(self: "Request[OpenRun]", task: "ImageTask", inputs: Inputs) -> Table:
        """The options, in order, on top of their preset or of the default one for their method."""
        given = self._for_student(task, self.teacher) if self.teacher else self._for_route(task, inputs)
        if self.upright is None:
            return given
        given = merge(given, {"symmetry": {"upright": self.upright}})
        if self.frozen:
            return given
        if takes(find_method(name := given["model"].get("method")), "upright"):
            return merge(given, {"model": {"upright": self.upright}})
        if not self.upright:
            able = " or ".join(methods_taking("upright"))
            raise InputError(f"{option('upright', False)} needs the method {able}, not {name}")
        return given

    def _for_route(self, task: "ImageTask", inputs: Inputs) -> Table:
        options = self.options if self.method is None else [{"model": {"method": self.method}}, *self.options]
        if self.frozen:
            if self.preset is not None:
                raise InputError(
                    f"{option('frozen', True)} trains no network, so it takes no {option('preset')}"
                )
            return self._with_head(merge({}, *options))

        # A table may give only groups or splits.
        has_labels = inputs.given.labels is not None and bool(
            inputs.catalog.classes or not inputs.given.columns.named()
        )
        has_labels = has_labels or (self.takes_folders and len(inputs.catalog.classes) > 1)
        given = self._on_preset(options, task.default_method(has_labels or bool(self.per_class)))
        if (name := convert(given["model"], Table, "model").get("method")) in tuple(STUDENTS):
            raise InputError(f"the method {name} needs {option('teacher', ...)}")
        if self.pretrained and (
            _names_backbone(given) or (self.parent and self.parent.config.backbone.get("pretrained"))
        ):
            given = merge(given, {"backbone": {"pretrained": True}})
        elif self.pretrained or self.with_head:
            # Features that have seen no label can be cross-validated, and outlive a change of labels.
            given = self._with_head(self._on_preset(options, task.default_method(False)))
        return given

    def _read(self, preset: str | Table) -> Table:
        return read_preset(preset, PRESETS) if isinstance(preset, str) else preset

    def _on_preset(self, options: Sequence[Table], method: str, usual: str | None = None) -> Table:
        """`method` and the `usual` preset are for a caller who names none."""
        if (preset := usual if self.preset is None else self.preset) is None:
            is_own = user_code.is_named(self.method)
            preset = (
                "quick" if is_own else f"quick-{choose(self.method or method, METHODS, option('method'))}"
            )
        return merge({"model": {"method": method}}, with_options(self._read(preset), *options))

    def _for_student(self, task: "ImageTask", teacher: OpenRun) -> Table:
        method = task.student_method(teacher.predictor(torch.device("cpu")))
        given = self._on_preset([{"model": {"method": method}}, *self.options], method, "student")
        ruled_out = {
            "method": self.method or given["model"].get("method") != method,
            "pretrained": self.pretrained or "pretrained" in given or "head" in given,
            "frozen": self.frozen,
        }
        for name in filter(ruled_out.get, ruled_out):
            raise InputError(
                f"{option('teacher', ...)} trains a network in its own way, so it takes no {option(name)}"
            )
        return given

    def _with_head(self, given: Table) -> Table:
        """With the tables that `pretrained` and `frozen` stand for."""
        if self.frozen and not (self.pretrained or self.parent):
            raise InputError(
                f"{option('frozen', True)} trains no network, so it needs the features of "
                f"{option('pretrained', True)} or of {option('start_from', ...)}"
            )
        tables: Table = {"head": {"frozen": self.frozen}, "labels": {"monitor": 0.0}}
        if self.pretrained:
            backbone = convert(given.pop("backbone", {}), Table, "backbone") if self.frozen else {}
            inherited = msgspec.to_builtins(self.parent and self.parent.config.pretrained)
            tables["pretrained"] = backbone or inherited or {"name": DEFAULT_NETWORK}
        free = _FREE_WHEN_FROZEN - ({"images"} if self.parent else set())
        free |= {"training"} if self.may_train else set()
        if self.frozen and (unused := sorted(given.keys() - free)):
            cause = (
                f"{option('start_from', ...)} keeps its networks" if self.parent else "it trains no network"
            )
            raise InputError(f"this run fits only a head: {cause}, so no setting of [{unused[0]}] applies")
        return merge(tables, given)


def _names_backbone(given: Table) -> bool:
    return "name" in convert(given.get("backbone", {}), Table, "backbone")


def _beside_length(given: Table) -> set[str]:
    return convert(given.get("training", {}), Table, "training").keys() - {"steps", "epochs", "minutes"}
