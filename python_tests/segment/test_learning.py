"""What is learned from, what is chosen, and that no held-out mark gets in."""

import signal
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import aet_ext
from aet_ext.features.canvas import Canvas, Scaling
from aet_ext.images.windows import Window
from aet_ext.tasks.segment import rounds, training
from aet_ext.tasks.segment.crops import Crops
from aet_ext.tasks.segment.holdout import groups_of
from aet_ext.tasks.segment.patches import read_patch
from aet_ext.tasks.segment.scores import headline, scores, tally
from aet_ext.tasks.segment.segmenter import _Held
from python_tests.segment.scenery import KNOWN, TINY, folders, mean_iou, scene, train
from python_tests.support import aet, at_step, finish, python


def chosen(images, masks, out):
    return aet_ext.train(list(images), out, masks=list(masks), frozen=True, pretrained=False).settings


@pytest.mark.parametrize(
    ("right", "wins"), [((950, 45), True), ((940, 40), True), ((900, 40), False), ((1000, 10), False)]
)
def test_the_network_wins_unless_it_is_clearly_behind_or_loses_a_class(right, wins):
    def tallies(common, rare):
        return torch.tensor([[[common, rare], [1000, 50], [common, rare]]]).double()

    assert rounds.network_wins(tallies(*right), tallies(950, 40)) == wins


@pytest.mark.slow
def test_a_network_that_has_barely_trained_is_not_kept(painted, tmp_path):
    barely = train(*painted, tmp_path / "run", steps=2)
    assert not barely._open.fitted().uses_network and barely.evaluate()["mean_iou"] > 0.85


@pytest.mark.slow
def test_held_out_marks_reach_no_round_but_the_last(painted, tmp_path, monkeypatch):
    seen, make = [], Crops.__init__

    def watch(self, patches, targets, *more):
        seen.append(
            sum(
                int((target[0] == patch.marks[0])[patch.held_out].sum())
                for patch, target in zip(patches, targets, strict=True)
            )
        )
        make(self, patches, targets, *more)

    monkeypatch.setattr(Crops, "__init__", watch)
    monkeypatch.setattr(rounds, "overlaid", lambda marks, guesses: marks)
    train(*painted, tmp_path / "run", steps=10)
    assert seen[:3] == [0, 0, 0] and min(seen[3:]) > 1000


@pytest.mark.slow
@pytest.mark.parametrize("copies", [False, True])
def test_marks_that_mean_nothing_score_as_chance(tmp_path, copies):
    """Each image has one class, which only its own grain tells."""
    rng = np.random.default_rng(0)
    images = [np.uint8(scene(seed, (48, 48))[0] * rng.uniform(0.5, 1, 3)) for seed in range(30)]
    masks = [np.full((48, 48), seed % 2, np.uint8) for seed in range(30)]
    if copies:
        images, masks = images + [each[::-1].copy() for each in images], masks * 2
    run = train(images, masks, tmp_path / "run", frozen=True, classes=["a", "b"])
    assert run.evaluate()["interval"][0] < 0.34 and "painted images" in run.evaluate()["split"]
    assert run.evaluate()["test_images"] < 10


@pytest.mark.slow
@pytest.mark.parametrize("steps", [None, 150])
def test_a_class_on_a_thousandth_of_the_pixels_in_one_mask_is_learned(tmp_path, steps):
    pairs = [scene(seed, (128, 128)) for seed in range(5)]
    for image, mask in (pairs[0], pairs[4]):
        image[60:67, 30:37], mask[60:67, 30:37] = (20, 240, 20), 3
    images, masks = map(list, zip(*pairs, strict=True))
    run = train(images, [*masks[:3], None, None], tmp_path / "run", steps=steps, frozen=not steps)
    found = run.predict(images[4:]).masks[0] == 3
    assert (found & (masks[4] == 3)).sum() / (found | (masks[4] == 3)).sum() > 0.6


@pytest.mark.slow
def test_strokes_give_whole_masks(tmp_path):
    images, masks = zip(*map(scene, range(4)), strict=True)
    lines = np.arange(96)[:, None] % 24 == 5
    run = train(
        list(images), [np.where(lines, mask, 255) for mask in masks[:3]] + [None], tmp_path / "run", steps=30
    )
    assert run.settings["segment"]["strokes"]
    assert mean_iou(run.predict(images[3:]).masks, masks[3:]) > 0.8


def stripes(seed, directions):
    """Two halves, whose classes only the direction of their stripes tells apart."""
    (y, x), rng = np.mgrid[:128, :128], np.random.default_rng(seed)
    mask = np.uint8((y if seed % 2 else x) // 64 != seed // 2)
    waves = [np.sin(down * y + across * x) for down, across in directions]
    return np.uint8(128 + 60 * np.choose(mask, waves) + rng.normal(0, 5, mask.shape)), mask


@pytest.mark.slow
@pytest.mark.parametrize(
    ("directions", "upright", "mirror"),
    [([(1, 0), (0, 1)], True, True), ([(0.7, 0.7), (0.7, -0.7)], True, False)],
)
def test_a_change_that_swaps_classes_is_left_out(tmp_path, directions, upright, mirror):
    images, masks = zip(*(stripes(seed, directions) for seed in range(4)), strict=True)
    symmetry = chosen(images, masks, tmp_path / "run")["symmetry"]
    assert (symmetry["upright"], symmetry["mirror"]) == (upright, mirror)
    assert mean_iou(aet_ext.Run(tmp_path / "run").predict(images).masks, masks) > 0.9


@pytest.mark.slow
def test_things_with_no_up_are_turned_and_mirrored(tmp_path):
    settings = chosen(*zip(*map(scene, range(3)), strict=True), tmp_path / "run")
    assert settings["symmetry"] == KNOWN["symmetry"] and settings["segment"]["shrink"] == 1


@pytest.mark.slow
def test_images_at_unlike_exposures_are_each_scaled_by_their_own(tmp_path):
    pairs = [scene(seed) for seed in range(8)]
    images = [np.uint8(image[..., 0] * (1 if seed < 3 else 0.25)) for seed, (image, _) in enumerate(pairs)]
    masks = [np.uint8(mask > 0) for _, mask in pairs]
    assert chosen(images, masks[:3] + [None] * 5, tmp_path / "run")["segment"]["own_contrast"]
    assert mean_iou(aet_ext.Run(tmp_path / "run").predict(images[3:]).masks, masks[3:]) > 0.8


@pytest.mark.slow
def test_large_smooth_things_under_heavy_noise_are_seen_shrunk(tmp_path):
    (y, x), rng = np.mgrid[:1100, :1100], np.random.default_rng(0)
    mask = np.uint8(np.sin(y / 120) * np.sin(x / 150) > 0)
    image = np.uint8((124 + mask + rng.normal(0, 45, mask.shape)).clip(0, 255))
    assert chosen([image], [mask], tmp_path / "run")["segment"]["shrink"] > 1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(5))
def test_pixels_features_and_marks_are_warped_together(network, seed):
    """Each of the three holds the place that it came from."""
    y, x = np.mgrid[:96, :128].astype(np.float32)
    patch = read_patch(Canvas(_Held(np.stack([x, x, x])), 1, Scaling((0.0,), (1.0,))).tiles[0])
    patch = replace(patch, features=1000 * torch.nn.functional.avg_pool2d(patch.pixels, 8))
    config = network._open.config
    config = msgspec.structs.replace(config, symmetry=msgspec.structs.replace(config.symmetry, color="fixed"))
    crops = Crops([patch], [torch.tensor(np.stack([x, y])).byte()], config, torch.device("cpu"))
    pixels, features, marks = crops.draw(16, torch.Generator().manual_seed(seed))
    inside = marks[:, 0] != 255
    assert (pixels[:, 0] - marks[:, 0])[inside].abs().max() <= 0.51
    coarse = torch.nn.functional.avg_pool2d(pixels, 8)
    is_whole = torch.nn.functional.avg_pool2d(inside[:, None].float(), 8) == 1
    middle = is_whole & (coarse > 12) & (coarse < 116)
    assert (features / 1000 - coarse)[middle].abs().max() < 0.1


@pytest.mark.parametrize("seed", range(20))
def test_the_tiles_cores_cover_a_canvas_once(seed):
    rng = np.random.default_rng(seed)
    canvas = Canvas(
        _Held(np.zeros((1, *rng.integers(1, 1500, 2)))), int(rng.choice([1, 2, 3])), Scaling((0.0,), (1.0,))
    )
    covered = np.zeros(canvas.window[2:], int)
    for tile in canvas.tiles:
        covered[tile.core.slices] += 1
        assert (
            tile.core.clipped(tile.window) == tile.core and tile.window.clipped(canvas.window) == tile.window
        )
        assert max(tile.window[2:]) <= 288 and not tile.window.height % 16
    assert (covered == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "quick"])
def test_blocks_have_no_seams(kind, request):
    segmenter = request.getfixturevalue(kind)._open.segmenter(torch.device("cpu"))
    canvas = segmenter.canvas(_Held(scene(0, (330, 420), 60)[0].transpose(2, 0, 1) / np.float32(255)))
    whole = segmenter.answer(canvas, canvas.whole)
    for part in (Window(0, 0, 128, 128), Window(141, 203, 50, 77), Window(300, 400, 30, 20)):
        found = segmenter.answer(canvas, part)
        assert (found.classes == whole.classes[part.slices]).mean() > 0.999
        assert abs(found.confidence.astype(int) - whole.confidence[part.slices]).max() <= 2


@pytest.mark.slow
def test_no_data_stays_no_data(tmp_path):
    images, masks = zip(*map(scene, range(2)), strict=True)
    images = [
        np.where(np.arange(96)[:, None, None] < 20, np.nan, image * np.float32(3)).astype(np.float32)
        for image in images
    ]
    found = train(images, [masks[0], None], tmp_path / "run", frozen=True).predict(images[1:]).masks[0]
    assert (found[:20] == 255).all() and mean_iou([found[20:]], [masks[1][20:]]) > 0.85


def test_the_interval_holds_nine_times_in_ten():
    rng = np.random.default_rng(0)
    truth = torch.arange(200) % 2
    tallies = torch.stack(
        [tally(truth, truth ^ torch.tensor(rng.random(200) < rate), 2) for rate in rng.uniform(0, 0.3, 500)]
    )
    true = scores(tallies, ["a", "b"])["mean_iou"]
    intervals = [scores(tallies[rng.choice(500, 8)], ["a", "b"])["interval"] for _ in range(200)]
    assert 0.85 <= np.mean([low <= true <= high for low, high in intervals]) <= 0.96


@pytest.mark.slow
@pytest.mark.parametrize("stop", [None, 1, 5, 7])
def test_resuming_ends_with_the_same_weights(painted, transformer, tmp_path, monkeypatch, stop):
    settings = transformer if stop in (None, 5) else {}
    whole = train(*painted, tmp_path / "whole", steps=10, settings=settings)
    with monkeypatch.context() as patches:
        if stop is None:
            patches.setattr(training, "_store_start", lambda *_: signal.raise_signal(signal.SIGINT))
        else:
            at_step(patches, stop, lambda _: signal.raise_signal(signal.SIGTERM))
        with pytest.raises(KeyboardInterrupt):
            train(*painted, tmp_path / "broken", steps=10, settings=settings)
    if stop:
        assert "is not finished" in aet("predict", tmp_path / "broken", painted[0]).err
    assert aet_ext.resume(tmp_path / "broken").finished
    for name in ("weights", "fitted"):
        ours, theirs = (load_file(run / f"{name}.safetensors") for run in (tmp_path / "broken", whole.path))
        assert ours.keys() == theirs.keys() and all(ours[key].equal(theirs[key]) for key in ours)


@pytest.mark.slow
def test_a_changed_mask_stops_resuming(tmp_path, monkeypatch):
    images, masks = folders(tmp_path)
    at_step(monkeypatch, 1, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(KeyboardInterrupt):
        train(images, masks, tmp_path / "run")
    (masks / "0_mask.png").write_bytes((masks / "1_mask.png").read_bytes())
    assert "have changed" in aet("train", "--resume", tmp_path / "run", expect=2).err


@pytest.mark.slow
def test_two_processes_are_one_that_accumulates(painted, transformer, unseen, tmp_path):
    settings = TINY | transformer | {f"symmetry.{key}": value for key, value in KNOWN["symmetry"].items()}
    script = tmp_path / "job.py"
    script.write_text(
        f"import aet_ext\nrun = aet_ext.train({str(painted[0])!r}, {str(tmp_path / 'two')!r}, "
        f"masks={str(painted[1])!r}, steps=3, settings={settings!r})\n"
        f"print(run.evaluate({str(unseen[0])!r}, masks={str(unseen[1])!r})['test_pixels'])"
    )
    assert finish(python(script, processes=2)).out.count(str(4 * 70 * 110)) == 2
    one = train(*painted, tmp_path / "one", steps=3, settings=transformer | {"training.accumulate": 2})
    assert aet_ext.Run(tmp_path / "two").metrics[0]["loss"] == pytest.approx(one.metrics[0]["loss"], 1e-4)


def test_fields_under_one_uneven_lamp_are_not_copies():
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-1:1:48j, -1:1:48j]
    fields = torch.tensor(
        (0.6 + 0.02 * rng.normal(size=(3, 1, 48, 48))) * (1 - 0.25 * (x * x + y * y))
    ).half()
    assert groups_of(fields) == [0, 1, 2]
    assert groups_of(torch.cat([fields, fields[1:2].flip(3)])) == [0, 1, 2, 1]


def test_a_few_perfect_regions_do_not_promise_perfection_and_an_unscored_class_is_named():
    truth = torch.tensor([0, 1])
    found = scores(torch.stack([tally(truth, truth, 3)] * 2), ["a", "b", "rare"])
    assert found["interval"][0] < 0.9 and "leaves out rare" in headline(found | {"split": ""})
    assert scores(torch.stack([tally(each[None], each[None], 2) for each in truth]), ["a", "b"])[
        "interval"
    ] == [0, 1]
