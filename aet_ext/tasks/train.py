"""The main job: from what a caller gave, through a plan, to a finished run."""

import signal
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import torch

from .. import __version__
from .._support import messages, processes
from .._support.errors import InputError, Interrupted
from .._support.messages import how_to_resume, option
from .._support.tensors import write_tensors
from ..features.networks import Networks
from ..inputs.inputs import Given, Inputs
from ..inputs.summary import say_split
from ..runs.folder import ANSWERS, FIRST, FITTED, PRETRAINED, RunFolder, lock, require_unused
from ..runs.inputs import origin_of
from ..runs.networks import by_own_recipe, own_network
from ..runs.record import Record
from ..training.checkpoints import WEIGHTS
from .job import Job
from .new_job import new_job, stored_job, with_own_network
from .open_run import OpenRun
from .plan.request import Request
from .prepare import prepare
from .registry import TASKS, find_task, open_run


def train_new(given: Given, request: Request, out: Path, device: torch.device) -> None:
    require_unused(out)
    if request.teacher:  # To score the student on.
        given = request.teacher.inputs.with_own_labels(given)
    inputs = Inputs(given, find_task(request.task_name(TASKS)).read)
    # A fault in any of this leaves no folder behind.
    job, plan = prepare(inputs, request, device)
    parent, teacher = (run.folder if run else None for run in (request.parent, request.teacher))
    pretrained = job.networks.pretrained
    library = pretrained and pretrained.settings.name.partition(":")[0]
    record = Record(
        written_by=f"aet-ext {__version__}, torch {torch.__version__}"
        + (f", {library} {version(library)}" if library in ("timm", "torchvision") else ""),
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


def train_on(run: OpenRun, given: Given, device: torch.device) -> None:
    """Goes on from the last checkpoint. `given` has the images and labels again, if they have moved."""
    folder, origin, checkpoints = run.folder, run.folder.record.source, run.folder.checkpoints
    if processes.from_first(checkpoints.weights_are_damaged()):
        with lock(run.path):
            step = processes.from_first(checkpoints.repair_weights() if processes.is_first() else None)
        messages.warn(
            f"the weights of {run.path} were damaged; they are repaired from the checkpoint of step {step:,}"
        )
    if folder.finished:
        return messages.note(f"{run.path} is finished already")
    with lock(run.path):
        given = given if given.labels is not None else replace(given, labels=run.inputs.own_labels)
        if (inputs := run.inputs.given_or_own(given, as_own=True)) is None:
            gone = f"{origin.data} is gone" if origin.data else f"{run.path} was given its images in memory"
            raise InputError(f"{gone}; name the images again: {how_to_resume(run.path, with_data=True)}")
        if inputs.train(run.config.images.format()).fingerprint() != folder.record.fingerprint:
            same_method = f" {option('method', run.config.model['method'])}" if run.config.has_network else ""
            raise InputError(
                f"the images or labels of {inputs.title} have changed since {run.path} began, so it cannot "
                f"resume; start a new run from its weights with {option('start_from', run.path)}{same_method}"
            )
        has_start = processes.from_first(folder.has_split)
        if has_start and processes.from_first(folder.trained or checkpoints.step() > 0):
            job = stored_job(run, inputs, device, own_network(folder))
        elif has_start:  # Only its first weights have to be made again.
            job = stored_job(run, inputs, device, Networks(run.config))
            job = with_own_network(job, run.config, _source(run, origin.start_from))
        else:
            parent, teacher = _source(run, origin.start_from), _source(run, origin.teacher)
            job = new_job(run.task, run.config, inputs, device, parent, teacher)
            job = with_own_network(job, run.config, parent)
            if (fetched := job.networks.pretrained) is not None:
                job.networks = replace(job.networks, pretrained=by_own_recipe(folder, fetched.backbone))
            _store_start(folder, job, parent.folder if parent else None)
        _finish(folder, job)


def _source(run: OpenRun, path: str | None) -> OpenRun | None:
    if path and not Path(path).exists():
        raise InputError(f"{run.path} stopped before its first checkpoint, so it needs {path}, which is gone")
    return open_run(Path(path)) if path else None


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
    try:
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
    except KeyboardInterrupt as error:
        advice = how_to_resume(run.path, with_data=run.record.source.data is None)
        number = error.signal_number if isinstance(error, Interrupted) else signal.SIGINT
        raise Interrupted(f"{str(error) or 'interrupted'}; go on with: {advice}", number) from None
