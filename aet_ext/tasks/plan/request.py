"""From a caller's keywords to one table of the settings that were given."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec
import torch

from ..._support import user_code
from ..._support.errors import InputError, choose
from ..._support.messages import option
from ...config.arguments import takes
from ...config.build import METHODS, STUDENTS, find_method, methods_taking
from ...config.tables import Table, convert, merge, read_preset, with_options
from ...inputs.inputs import Inputs
from ...training import PRESETS
from ..base import Task
from ..open_run import OpenRun

_FREE_WHEN_FROZEN = {"task", "labels", "seed", "head", "pretrained", "images", "description", "calibrate"}
DEFAULT_NETWORK = "timm:vit_small_patch14_dinov2.lvd142m"


@dataclass(frozen=True)
class Request:
    """The keywords of `aet_ext.train` that decide the route. `options` has all the others, as layers.

    `preset` is a name or a file, or a table that has been read already.
    """

    options: Sequence[Table] = ()
    method: str | None = None
    preset: str | Table | None = None
    draws_labels: bool = False  # Whether `labels_per_class` was given.
    upright: bool = True
    pretrained: bool = False
    frozen: bool = False
    parent: OpenRun | None = None
    teacher: OpenRun | None = None

    def task_name(self, known: Iterable[str]) -> str:
        """By default that of the teacher or the parent, or else the first that is `known`."""
        named = merge(self._read(self.preset or {}), *self.options).get("task")
        return named or next(
            (run.config.task for run in (self.teacher, self.parent) if run), next(iter(known))
        )

    def settings(self, task: Task, inputs: Inputs) -> Table:
        """The options, in order, on top of their preset or of the default one for their method."""
        if self.teacher:
            return self._for_student(task, self.teacher)
        options = self.options if self.method is None else [{"model": {"method": self.method}}, *self.options]
        if self.frozen:
            if self.preset is not None:
                raise InputError(
                    f"{option('frozen', True)} trains no network, so it takes no {option('preset')}"
                )
            # A pretrained network takes images as they come, and a parent has had its say on their "up".
            return self._with_head(merge({}, *options))

        # A table may give only groups or splits.
        has_labels = inputs.given.labels is not None and bool(
            inputs.catalog.classes or not inputs.given.columns.named()
        )
        given = self._on_preset(options, task.default_method(has_labels or self.draws_labels))
        if (name := convert(given["model"], Table, "model").get("method")) in tuple(STUDENTS):
            raise InputError(f"the method {name} needs {option('teacher', ...)}")
        names_backbone = "name" in convert(given.get("backbone", {}), Table, "backbone")
        if self.pretrained and (
            names_backbone or (self.parent and self.parent.config.backbone.get("pretrained"))
        ):
            given = merge(given, {"backbone": {"pretrained": True}})
        elif self.pretrained:
            # Features that have seen no label can be cross-validated, and outlive a change of labels.
            given = self._with_head(self._on_preset(options, task.default_method(False)))
        if self.upright:
            return given
        if not takes(find_method(name := given["model"].get("method")), "upright"):
            able = " or ".join(methods_taking("upright"))
            raise InputError(f"{option('upright', False)} needs the method {able}, not {name}")
        return merge(given, {"model": {"upright": False}})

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

    def _for_student(self, task: Task, teacher: OpenRun) -> Table:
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
        upright = {} if self.upright else {"upright": False}
        return given | {"model": {"upright": teacher.config.upright} | given["model"] | upright}

    def _with_head(self, given: Table) -> Table:
        """With the tables that `pretrained` and `frozen` stand for."""
        if not (self.pretrained or self.parent):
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
        if self.frozen and (unused := sorted(given.keys() - free)):
            raise InputError(
                f"{option('frozen', True)} trains no network, so no setting of [{unused[0]}] applies"
            )
        return merge(tables, given)
