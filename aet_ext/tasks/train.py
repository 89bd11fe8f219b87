"""The main job: from what a caller gave to the task that makes a run of it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from .._support import messages, processes
from .._support.errors import InputError
from .._support.messages import how_to_resume, option
from ..inputs.inputs import Given, Inputs
from ..runs.folder import lock, require_unused
from .plan.request import Request
from .registry import TASKS, find_task, open_run
from .stored_run import StoredRun


def train_new(given: Given, request: Request[Any], out: Path, device: torch.device) -> None:
    require_unused(out)
    name = request.task_name(TASKS, next((name for name, task in TASKS.items() if task.claims(given)), None))
    task = find_task(name)
    for keyword, run in {"start_from": request.parent, "teacher": request.teacher}.items():
        if run and type(task.open(run.folder)) is not type(run):
            raise InputError(
                f"{option(keyword, run.path)} was trained to {run.config.task}, and not to {name}"
            )
    if request.teacher:  # To score the student on.
        given = request.teacher.inputs.with_own_labels(given)
    inputs = Inputs(given, task.read)
    if not len(inputs.catalog.train):
        raise InputError(f"{inputs.title} has no training images; test and val are never trained on")
    task.train(inputs, replace(request, task=name), out, device)


def train_on(run: StoredRun, given: Given, device: torch.device) -> None:
    """Goes on from the last checkpoint. `given` has the images and annotations again, if they have moved."""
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
        given = given if given.masks is not None else replace(given, masks=origin.masks)
        if (inputs := run.inputs.given_or_own(given, as_own=True)) is None:
            gone = f"{origin.data} is gone" if origin.data else f"{run.path} was given its images in memory"
            raise InputError(f"{gone}; name the images again: {how_to_resume(run.path, with_data=True)}")
        run.task.resume(run, inputs, device, open_run)
