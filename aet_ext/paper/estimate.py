"""How long a table will take, from a few small steps on a sample of its images."""

import torch

from .._support import messages
from .._support.seeds import Use, generator
from ..config.tables import merge
from ..images import ImageFormat
from ..inputs.annotations import Examples
from ..inputs.inputs import Inputs
from ..inputs.listing import Listing
from ..predictor import Predictor
from ..runs.folder import RECORD, RunFolder
from ..tasks.open_run import OpenRun
from ..tasks.plan.request import Request
from ..tasks.prepare import planned
from ..tasks.registry import CLASSIFY
from ..training.rehearsal import estimate_step, fixed_steps
from .measurement import digest
from .study import Study, Work

_SAMPLE_IMAGES = 128
# For all the timings of a table together, and the most for one.
_SECONDS, _SECONDS_EACH = 12.0, 2.0


class _Sampled(Inputs):
    """A plan counts every image, and only a few are read."""

    def __init__(self, whole: Inputs) -> None:
        vars(self).update(vars(whole))

    def load(self, listing: Listing, format: ImageFormat) -> Examples:
        rows = torch.randperm(len(listing), generator=generator(0, Use.EVALUATION))[:_SAMPLE_IMAGES]
        return super().load(listing.subset(rows), format)


def estimates(study: Study) -> dict[str, float]:
    """Seconds left for each run and each evaluation, by its folder's name without the hashes."""
    seconds: dict[str, float] = {}
    # Seeds and numbers of labels change no step's cost, so they share a network and its timings.
    kinds: dict[str, list[tuple[Work, float]]] = {}
    for work in study.all_work():
        steps_left, is_scored = _progress(study, work)
        seconds.setdefault(_folders(work)[0], 0)
        seconds[_folders(work)[1]] = 0
        if not is_scored:
            kinds.setdefault(digest(work.settings | {"seed": 0, "labels": 0}, ""), []).append(
                (work, steps_left)
            )
    timings = len(kinds) + sum(len({work.cell.protocol for work, _ in each}) for each in kinds.values())
    for number, alike in enumerate(kinds.values(), 1):
        names = ", ".join(dict.fromkeys(work.cell.protocol for work, _ in alike))
        messages.note(f"estimating {number} of {len(kinds)}: {alike[0][0].cell.preset}, scored by {names}")
        seconds |= _estimate(study, alike, min(_SECONDS_EACH, _SECONDS / timings))
    return seconds


def _estimate(study: Study, alike: list[tuple[Work, float]], allowed: float) -> dict[str, float]:
    learned, scored = (
        _Sampled(study.inputs[name]) for name in (study.table.train_data, study.table.test_data)
    )
    request = Request[OpenRun](preset=merge(alike[0][0].settings, {"labels": {"per_class": 1}}))
    job, _ = planned(CLASSIFY, learned, request.routed(CLASSIFY, learned), study.device, with_steps=False)
    job.network.eval()  # As it is scored. Only copies of it take steps.
    training = job.config.training
    limits = [60 * training.minutes] if training.minutes else []
    if (steps := fixed_steps(training, len(learned.catalog.train))) and any(left for _, left in alike):
        limits.append(steps * estimate_step(job.network, job.feed, training, allowed))
    counts, seconds = (len(scored.catalog.train), len(study.scored_split())), dict[str, float]()
    scoring = {
        name: each.estimate_seconds(
            Predictor(job.networks), scored.train(each.format(job.config.images.format())), *counts, allowed
        )
        for name, each in {work.cell.protocol: work.protocol for work, _ in alike}.items()
    }
    for work, left in alike:
        run, score = _folders(work)
        seconds |= {run: left * min(limits, default=0), score: scoring[work.cell.protocol]}
    return seconds


def _progress(study: Study, work: Work) -> tuple[float, bool]:
    """The share of its steps that is left, and whether it has been scored."""
    # A folder's full name takes a hash of every image, which is worth reading only if the run may be there.
    if not any(path.name.startswith(f"{work.run}-") for path in study.out.glob("runs/*")):
        return 1, False
    found = study.measurement(work)
    if found.result.exists():
        return 0, True
    run = RunFolder(found.run_folder) if (found.run_folder / RECORD).exists() else None
    return 1 - run.checkpoints.step() / run.config.steps if run else 1, False


def _folders(work: Work) -> tuple[str, str]:
    return f"runs/{work.run}", f"scores/{work.run}/{work.score}"
