"""The training loop: progress, metrics, checkpoints and stopping, around `Trainer`'s steps."""

import math
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager

import torch
from torch import Tensor

from .._support import messages, processes
from .._support.errors import HANG_UP, Interrupted, Stopped, stopping_signals
from .checkpoints import Checkpoints, Metrics
from .trainer import Trainer

# Reading a loss waits for the device, so losses are read this seldom.
LOG_STEPS = 25


def train(
    trainer: Trainer,
    checkpoints: Checkpoints | None = None,
    measure: Callable[[], Metrics] | None = None,
    listeners: Sequence[Callable[[Metrics], None]] = (),
    measure_every: int | None = None,
) -> None:
    """Takes the steps that are left. `measure` scores the model every so many steps, and at the end."""
    model, steps = trainer.model, trainer.steps
    first, logged, losses = checkpoints.restore(model, trainer.optimizer) if checkpoints else (0, 0, [])
    if not processes.is_first():
        checkpoints, listeners = None, ()
    if checkpoints:
        checkpoints.cut_log(logged)
        listeners = (checkpoints.log, *listeners)

    interval = max(1, min(LOG_STEPS, steps // LOG_STEPS))
    measure_every = measure_every or steps
    saved_at = time.monotonic()
    with (
        _signals() as received,
        messages.progress("training", steps, "step", initial=first) as bar,
        closing(trainer.run(range(first, steps))) as taken,
    ):
        for step, terms in enumerate(taken, first + 1):
            losses.append(terms)
            measuring = step % measure_every == 0 or step == steps
            # Several processes must stop at the same step, so they agree when they pool their losses.
            stopping = bool(received) and processes.count() == 1
            if measuring or step % interval == 0:
                row = {"step": step, "rate": trainer.rate(step - 1), **_pool(losses, step)}
                bar.set_postfix(loss=f"{row['loss']:.3f}", refresh=False)
                if measuring and measure:
                    _check_weights(trainer, step)
                    row |= _measure(trainer, measure)
                for listener in listeners:
                    listener(row)
                stopping = processes.from_first(bool(received))
            due = time.monotonic() - saved_at >= trainer.settings.checkpoint_seconds
            if checkpoints and step < steps and (stopping or due):
                _check_weights(trainer, step)
                checkpoints.save(model, trainer.optimizer, step, losses)
                saved_at = time.monotonic()
            bar.update()
            if stopping and step < steps:
                raise _interrupted(received, step, steps, checkpoints)
        _check_weights(trainer, steps)
        processes.share_buffers(model)
        if checkpoints:
            checkpoints.save(model, trainer.optimizer, steps, losses)
    model.eval()
    if processes.from_first(bool(received)):
        raise _interrupted(received, steps, steps, checkpoints)


def _pool(losses: list[dict[str, Tensor]], step: int) -> Metrics:
    """Each term's mean over the waiting steps and the processes. Empties `losses`."""
    names = list(losses[-1])
    means = torch.stack([torch.stack([terms[name] for name in names]) for terms in losses]).mean(0)
    row = dict(zip(names, processes.average(means).tolist(), strict=True))
    losses.clear()
    if not math.isfinite(row["loss"]):
        raise _diverged("the loss", step)
    return row


def _measure(trainer: Trainer, measure: Callable[[], Metrics]) -> Metrics:
    processes.share_buffers(trainer.model)
    trainer.model.eval()
    row = measure()
    trainer.model.train()
    return row


def _check_weights(trainer: Trainer, step: int) -> None:
    tensors = trainer.model.state_dict().values()
    if not torch.stack([tensor.isfinite().all() for tensor in tensors]).all():
        raise _diverged("a weight", step)


def _interrupted(received: list[int], step: int, steps: int, checkpoints: Checkpoints | None) -> Interrupted:
    saved = f", and saved in {checkpoints.folder}" if checkpoints else ""
    return Interrupted(
        f"stopped at step {step:,} of {steps:,}{saved}", received[0] if received else signal.SIGTERM
    )


def _diverged(what: str, step: int) -> Stopped:
    return Stopped(
        f"{what} was no longer finite by step {step}, so training stopped; the last good checkpoint, "
        "if there was one, is kept. Start again with lower rates in training.schedule, with "
        "training.precision=float32 or, for a variational model, with model.variance_floor=0.01"
    )


@contextmanager
def _signals() -> Iterator[list[int]]:
    """Notes a first Ctrl-C, SIGTERM or SIGHUP, so that the step can be saved. A second one acts at once."""
    received: list[int] = []
    numbers = stopping_signals()
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, *numbers) if numbers}

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, handler)

    def note(number: int, _frame: object) -> None:
        received.append(number)
        restore()
        if number == HANG_UP:  # A terminal that closes sends one, and its shell another.
            signal.signal(number, note)

    for number in previous:
        signal.signal(number, note)
    try:
        yield received
    finally:
        restore()


@contextmanager
def to_tensorboard(checkpoints: Checkpoints, wanted: bool) -> Iterator[list[Callable[[Metrics], None]]]:
    if not (wanted and processes.is_first()):
        yield []
        return
    from torch.utils.tensorboard import SummaryWriter

    def write(row: Metrics) -> None:
        for name in row.keys() - {"step"}:
            writer.add_scalar(name, row[name], row["step"])

    with SummaryWriter(str(checkpoints.folder / "tensorboard"), purge_step=checkpoints.step() + 1) as writer:
        yield [write]
