"""An `ImageTask`'s training: through a plan and a job to a finished run."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from .._support import messages, processes
from .._support.messages import option
from .._support.tensors import write_tensors
from ..features.networks import Networks
from ..inputs.inputs import Inputs
from ..inputs.summary import say_split
from ..runs.folder import ANSWERS, FIRST, FITTED, PRETRAINED, RunFolder, lock
from ..runs.inputs import origin_of
from ..runs.networks import by_own_recipe, own_network
from ..runs.record import Record
from ..training.checkpoints import WEIGHTS
from .job import Job
from .new_job import new_job, stored_job, with_own_network
from .open_run import OpenRun
from .plan.request import Request
from .prepare import prepare
from .stored_run import require_unchanged, resumable, source_of, written_by

if TYPE_CHECKING:
    from .image_task import ImageTask


def start(
    task: "ImageTask", inputs: Inputs, request: Request[OpenRun], out: Path, device: torch.device
) -> None:
    job, plan = prepare(task, inputs, request, device)
    parent, teacher = (run.folder if run else None for run in (request.parent, request.teacher))
    pretrained = job.networks.pretrained
    record = Record(
        written_by=written_by(job.config),
        config=job.config,
        classes=job.classes,
        network_classes=parent.network_classes if parent and job.config.frozen else (),
        source=origin_of(inputs, parent, teacher),
        fingerprint=job.examples.fingerprint(),
        plan=plan.choices(),
        recipe=pretrained.recipe if pretrained else None,
    )
    processes.wait_for_all()  # Each must have found the folder unused before the first one fills it.
    with lock(out):
        run = RunFolder.create(out, record)
        _store_start(run, job, parent)
        _finish(run, job)


def resume(run: OpenRun, inputs: Inputs, device: torch.device, open_run: Callable[[Path], OpenRun]) -> None:
    folder, origin = run.folder, run.folder.record.source

    def source(path: str | None) -> OpenRun | None:
        return open_run(source_of(folder, path)) if path else None

    same_method = f" {option('method', run.config.model['method'])}" if run.config.has_network else ""
    advice = f"start a new run from its weights with {option('start_from', run.path)}{same_method}"
    require_unchanged(folder, inputs.train(run.config.images.format()).fingerprint(), inputs.title, advice)
    has_start = processes.from_first(folder.has_split)
    if has_start and processes.from_first(folder.trained or folder.checkpoints.step() > 0):
        job = stored_job(run, inputs, device, own_network(folder))
    elif has_start:  # Only its first weights have to be made again.
        job = stored_job(run, inputs, device, Networks(run.config))
        job = with_own_network(job, run.config, source(origin.start_from))
    else:
        parent, teacher = source(origin.start_from), source(origin.teacher)
        job = new_job(run.task, run.config, inputs, device, parent, teacher)
        job = with_own_network(job, run.config, parent)
        if (fetched := job.networks.pretrained) is not None:
            job.networks = replace(job.networks, pretrained=by_own_recipe(folder, fetched.backbone))
        _store_start(folder, job, parent.folder if parent else None)
    _finish(folder, job)


def _store_start(run: RunFolder, job: Job, parent: RunFolder | None) -> None:
    """The split goes last, and so shows that the rest is there."""
    if processes.is_first():
        if job.networks.pretrained:
            run.share(PRETRAINED, job.networks.pretrained.state_dict(), parent)
        if job.networks.own and job.config.frozen:
            run.share(
                WEIGHTS, job.network.state_dict(), parent, step=parent.checkpoints.step() if parent else 0
            )
        if job.answers is not None:
            write_tensors(run.path / ANSWERS, {"answers": job.answers})
        if job.first and not job.config.frozen:
            write_tensors(run.path / FIRST, job.first.tensors())
            messages.note(
                f"{run.path} can be used from now on, and answers from the pretrained network alone"
            )
        run.store_split(job.stored)
    processes.from_first("the start is stored")


def _finish(run: RunFolder, job: Job) -> None:
    """Takes the steps that are left, and fits the predictor."""
    with resumable(run):
        if job.task.learns(job.config, job.examples.annotations):
            say_split(job.examples.annotations, job.split)
        if not run.trained:
            job.take_steps(run.checkpoints)
        if not processes.from_first(run.finished):
            predictor = job.first if job.first and job.config.frozen else job.task.fit(job)
            if processes.is_first():
                write_tensors(run.path / FITTED, predictor.tensors())
                (run.path / FIRST).unlink(missing_ok=True)
            processes.from_first("the run is finished")
            if verdict := job.task.describe_fit(predictor):
                messages.result(verdict)
