"""Training for masks: a quick classifier that answers at once, and then a network that may replace it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from ..._support import messages, processes
from ..._support.errors import InputError
from ..._support.tensors import write_tensors
from ...heads.pixels import PixelClassifier
from ...images.windows import NOT_MARKED
from ...inputs.inputs import Inputs
from ...runs.folder import ANSWERS, FIRST, FITTED, PRETRAINED, RunFolder, lock
from ...runs.inputs import origin_of
from ...runs.record import TAUGHT, Record, StoredSplit
from ...training import loop
from ...training.trainer import Trainer
from ..plan.request import Request
from ..stored_run import require_unchanged, resumable, source_of, written_by
from .crops import CropFeed, Crops
from .evaluate import verdict
from .evidence import allowance_for
from .fitted import Fitted, number_of, pixel_side
from .job import Job, build_dense, build_network, fingerprint, is_student, open_marked
from .patches import sample
from .plan import fit_features, planned
from .rounds import Rounds, for_a_student, held_out_tallies, network_wins, overlaid
from .run import MaskRun
from .scores import mean_iou
from .segmenter import is_oriented, settings_of


def start(inputs: Inputs, request: Request[MaskRun], out: Path, device: torch.device) -> None:
    job, plan, legend = planned(inputs, request, device)
    teacher = request.teacher
    first, answers = _first(job, teacher)
    if not job.config.frozen:  # It checks the settings of the steps.
        Trainer(
            build_network(job.config).to(device),
            CropFeed(job.config, device, lambda _: ()),
            job.config.training,
        )
    record = Record(
        written_by=written_by(job.config),
        config=job.config,
        classes=legend.classes,
        source=origin_of(inputs, None, teacher.folder if teacher else None),
        fingerprint=fingerprint(job.scenes, list(plan.listing.lasting_names())),
        plan=plan.choices(),
        legend=legend,
    )
    processes.wait_for_all()  # Each must have found the folder unused before the first one fills it.
    with lock(out):
        run = RunFolder.create(out, record)
        _store_start(run, job, first, answers, teacher)
        _finish(run, job, first, answers)


def resume(run: MaskRun, inputs: Inputs, device: torch.device, open_run: Callable[[Path], MaskRun]) -> None:
    folder, config, listing = run.folder, run.config, inputs.catalog.train
    scenes = open_marked(inputs, listing, config.images.format())
    advice = "give them as they were, or start a new run"
    require_unchanged(folder, fingerprint(scenes, list(listing.lasting_names())), inputs.title, advice)
    if processes.from_first(folder.has_split):
        first, job = run.fitted(), Job(config, folder.record.classes, scenes, run.dense(device), device)
        stored = folder.tensors(ANSWERS) if is_student(config) else {}
        answers = [stored[str(number)] for number in range(len(stored))]
    else:
        path = folder.record.source.teacher
        teacher = open_run(source_of(folder, path)) if path else None
        dense = teacher.dense(device) if teacher else build_dense(config, fetch=True)
        job = Job(config, folder.record.classes, scenes, dense and dense.to(device), device)
        if not teacher:
            fit_features(job)
        first, answers = _first(job, teacher)
        _store_start(folder, job, first, answers, teacher)
    _finish(folder, job, first, answers)


def _first(job: Job, teacher: MaskRun | None) -> tuple[Fitted, list[torch.Tensor]]:
    """What is known before any step; and for a student, its teacher's answer for each patch."""
    count, oriented, seed = len(settings_of(job.config).learned), is_oriented(job.config), job.config.seed
    numbers = {scene: number_of(scene) for scene in job.painted}
    rows = [
        [numbers[job.canvases[canvas]], *window.scaled(canvas.shrink)]
        for canvas, window, _ in job.marked_tiles
    ]
    known = Fitted(
        tallies=torch.zeros(0, 3, count),
        thumbnails=job.thumbnails,
        windows=torch.tensor(rows, dtype=torch.int64).view(-1, 5),
        pixel_side=pixel_side(job.painted),
    )
    if teacher:
        messages.note(f"asking {teacher.path} about {len(job.marked + job.others):,} tiles")
        theirs = teacher.segmenter(job.device)
        answers = [overlaid(patch.marks, theirs.guess(patch)[0]) for patch in job.marked + job.others]
        if all((each[0] == NOT_MARKED).all() for each in answers):
            raise InputError("the images have no pixel with data to learn from")
        taught = teacher.fitted()
        both = {
            name: torch.cat([getattr(known, name), getattr(taught, name)])
            for name in ("thumbnails", "windows")
        }
        return replace(known, uses_network=True, pixel_side=taught.pixel_side, **both), answers  # type: ignore[arg-type]
    pixels, (patches, region) = sample(job.marked, count, oriented, seed), job.split
    untested = PixelClassifier.fit(pixels[~pixels.held_out], count, oriented, seed)
    tallies = held_out_tallies(job.segmenter(untested), patches, region)
    first = replace(
        known,
        projection=job.dense.projection if job.dense else None,
        quick=PixelClassifier.fit(pixels, count, oriented, seed),
        untested=untested,
        tallies=tallies,
        region=region,
        allowance=allowance_for(tallies, region, pixels, oriented),
    )
    return first, []


def _store_start(
    run: RunFolder, job: Job, first: Fitted, answers: list[torch.Tensor], teacher: MaskRun | None
) -> None:
    """The split goes last, and so shows that the rest is there."""
    if processes.is_first():
        if job.dense and not teacher:
            run.share(
                PRETRAINED, {f"backbone.{k}": v for k, v in job.dense.backbone.state_dict().items()}, None
            )
        if teacher:
            write_tensors(run.path / ANSWERS, {str(number): each for number, each in enumerate(answers)})
        write_tensors(run.path / FIRST, first.tensors())
        taught = (
            {TAUGHT + name: each for name, each in teacher.folder.split().labeled.items()} if teacher else {}
        )
        run.store_split(StoredSplit({scene.name: scene.digest() for scene in job.painted} | taught))
        if not (teacher or job.config.frozen):
            messages.note(f"{run.path} can be used from now on, and answers from the quick classifier")
    processes.from_first("the start is stored")


def _finish(run: RunFolder, job: Job, first: Fitted, answers: list[torch.Tensor]) -> None:
    with resumable(run):
        fitted = first if job.config.frozen else _with_network(run, job, first, answers)
        if processes.is_first():
            write_tensors(run.path / FITTED, replace(fitted, untested=None).tensors())
            for name in (FIRST, ANSWERS):
                (run.path / name).unlink(missing_ok=True)
        processes.from_first("the run is finished")
    messages.result(verdict(run, fitted))


def _with_network(run: RunFolder, job: Job, first: Fitted, answers: list[torch.Tensor]) -> Fitted:
    config, model = job.config, build_network(job.config).to(job.device)
    learned, tested = for_a_student(job, answers) if answers else ([], job.marked)
    if processes.from_first(run.trained):
        run.checkpoints.load_weights(model)
    else:
        crops_at: Callable[[int], list[Crops]]
        if first.untested:
            crops_at = Rounds(job, job.segmenter(first.untested), job.segmenter(model.teacher)).crops_at
        else:
            crops_at = _always(Crops(learned, [patch.marks for patch in learned], config, job.device))
        training, (height, width) = config.training, config.images.size
        messages.note(
            f"{config.model['method']} on {len(job.marked):,} painted tiles and {len(job.others):,} of "
            f"{sum(len(each.tiles) for each in job.canvases) - len(job.counts):,} others, "
            f"{training.steps:,} steps of {training.labeled_batch_size} + {training.batch_size} crops of "
            f"{height}x{width}, {training.precision} on {job.device}"
        )
        with loop.to_tensorboard(run.checkpoints, config.tensorboard) as listeners:
            loop.train(
                Trainer(model, CropFeed(config, job.device, crops_at), training),
                run.checkpoints,
                None,
                listeners,
            )
    if answers:
        return replace(first, tallies=held_out_tallies(job.segmenter(model.network), tested, 0))
    ours = held_out_tallies(job.segmenter(model.teacher), tested, first.region)
    wins = network_wins(ours, first.tallies)
    messages.note(
        f"on held-out marks the network has {mean_iou(ours.sum(0)):.1%} mean IoU, and the quick classifier "
        f"{mean_iou(first.tallies.sum(0)):.1%}: keeping the {'network' if wins else 'quick classifier'}"
    )
    return replace(first, tallies=ours, uses_network=True) if wins else first


def _always(crops: Crops) -> Callable[[int], list[Crops]]:
    return lambda _: [crops, crops]
