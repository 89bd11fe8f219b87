import json

import pytest
import torch
from PIL import Image

from aet_ext import load
from aet_ext.runs.folder import RunFolder
from python_tests.support import TINY, aet, class_folder, split_folder, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"))


def test_progress_and_choices_go_to_stderr_and_the_result_to_stdout(data, tmp_path):
    result = train(data, tmp_path)
    for expected in ("3 classes", "contrastive-aet on residual", "3x16x16", "4 steps of 8", "4/4 [00:"):
        assert expected in result.err
    assert result.out.startswith(f"{tmp_path}: contrastive-aet, 4 steps")


def test_minutes_and_epochs_become_stored_steps(data, tmp_path):
    aet("train", data, "--out", tmp_path / "a", "--minutes", 0.005, *TINY)
    assert (
        RunFolder(tmp_path / "a").checkpoints.step() == RunFolder(tmp_path / "a").config.training.steps >= 1
    )
    aet("train", data, "--out", tmp_path / "b", "--epochs", 2, *TINY)
    assert RunFolder(tmp_path / "b").config.training.steps == 2 * 36 / 8


def test_a_seed_decides_the_run_and_the_test_folder_plays_no_part(tmp_path):
    data = split_folder(tmp_path / "data")
    train(data, tmp_path / "a", "--method", "sat", "--device", "cpu")
    (data / "test/down/down000.png").write_bytes(b"not even an image")
    train(data, tmp_path / "b", "--method", "sat", "--device", "cpu")
    train(data, tmp_path / "c", "--method", "sat", "--device", "cpu", "--seed", 1)
    a, b, c = (load(tmp_path / name).classifier.linear.weight for name in "abc")
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


@pytest.mark.parametrize(
    ("mode", "size", "options", "expected"),
    [
        ("L", (28, 28), [], (1, 28, 28)),
        ("RGB", (400, 300), [], (3, 55, 73)),
        ("RGB", (640, 160), [], (3, 32, 128)),
        ("RGB", (400, 300), ["--size", "24x40"], (3, 24, 40)),
        ("RGB", (1, 1), [], (3, 1, 1)),
    ],
)
def test_a_single_image_is_enough_and_its_size_is_chosen_for_it(mode, size, options, expected, tmp_path):
    (tmp_path / "data").mkdir()
    Image.new(mode, size, "orange").save(tmp_path / "data/only.png")
    train(tmp_path / "data", tmp_path / "run", "--device", "cpu", *options)
    images = RunFolder(tmp_path / "run").config.images
    assert (images.channels, *images.size) == expected


def test_a_label_table_makes_pseudo_label_sat_the_default(data, tmp_path):
    rows = [
        f"{path.name},{'low' if path.name < 'checked006' else 'high'}"
        for path in sorted(data.rglob("*.png"))[::2]
    ]
    (tmp_path / "labels.csv").write_text("\n".join(["file,label", *rows]))
    result = train(data, tmp_path / "run", "--labels", tmp_path / "labels.csv")
    assert "pseudo-label-sat on residual" in result.err
    assert load(tmp_path / "run").classes == ("high", "low")


@pytest.mark.parametrize("more", [[], ["--labels-per-class", 2], ["--set", "model.turn_weight=2"]])
def test_no_up_reaches_either_default_method(more, data, tmp_path):
    result = train(data, tmp_path / "run", "--no-up", *more)
    assert load(tmp_path / "run").upright is False
    assert " --no-up on residual" in result.err
    exported = aet("export", tmp_path / "run", "--format", "state-dict", "--out", tmp_path / "weights.pt")
    assert ("does not turn images" in exported.out) == ("model.turn_weight=2" in more)


def test_a_preset_that_names_no_method_gets_the_default(data, tmp_path):
    assert "contrastive-aet" in train(data, tmp_path / "run", "--preset", "quick").out


def test_no_up_is_refused_by_a_method_that_needs_an_up(data, tmp_path):
    result = train(data, tmp_path / "run", "--no-up", "--method", "rotnet", expect=2)
    assert "contrastive-aet or pseudo-label-sat, not rotnet" in result.err


def test_an_automatic_graph_is_left_out_where_there_can_be_none(data, tmp_path):
    train(data, tmp_path / "run", "--device", "cpu", "--set", "training.cuda_graph=auto", steps=6)
    assert RunFolder(tmp_path / "run").finished


def test_a_bad_image_stops_before_there_is_a_run_unless_skipped(tmp_path):
    data = class_folder(tmp_path / "data")
    (data / "down/cut.png").write_bytes((data / "down/down000.png").read_bytes()[:200])
    assert "cut.png" in train(data, tmp_path / "run", expect=2).err
    assert not (tmp_path / "run").exists()
    assert "cut.png" in train(data, tmp_path / "run", "--skip-bad").err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["sat", "pseudo-label-sat", "supervised", "mean-teacher"])
def test_from_starts_at_the_other_run_s_encoder(method, data, tmp_path):
    train(data, tmp_path / "first", "--size", 12)
    frozen = "training.schedule.phases=[{start=0, rate=0}]"
    train(
        data,
        tmp_path / "second",
        "--from",
        tmp_path / "first",
        "--method",
        method,
        "--seed",
        5,
        "--set",
        frozen,
    )
    first, second = load(tmp_path / "first"), load(tmp_path / "second")
    assert second.preprocessing.size == (12, 12)
    assert all(map(torch.equal, first.encoder.backbone.parameters(), second.encoder.backbone.parameters()))
    other = ["--from", tmp_path / "first", "--set", "backbone.width=8"]
    assert "backbone.width = 4" in train(data, tmp_path / "third", *other, expect=2).err


def test_a_preset_file_can_compose_families_and_train_in_bfloat16(data, tmp_path):
    (tmp_path / "mine.toml").write_text(
        'extends = "quick-aet"\n[training]\nprecision = "bfloat16"\n[transform]\nname = "compose"\n'
        'parts = [{ name = "quarter-turn" }, { name = "affine", degrees = 10 }]\n'
    )
    train(data, tmp_path / "run", "--preset", tmp_path / "mine.toml")
    family = load(tmp_path / "run").sampler.transform.family
    assert (family.continuous, family.categories, family.parts[1].degrees) == (6, (4,), 10)


def test_tensorboard_gets_the_same_losses(data, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(data, tmp_path, "--tensorboard")
    logged = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("loss")
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert [event.value for event in logged] == pytest.approx([row["loss"] for row in rows])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--method", "atv"], "unknown --method 'atv'"),
        (["--preset", "cifar-avt"], "did you mean 'cifar10-avt'"),
        (["--preset", "absent.toml"], "absent.toml"),
        (["--set", "training.wieght_decay=0"], "did you mean 'weight_decay'"),
        (["--set", "trianing.steps=1"], "did you mean 'training'"),
        (["--set", "model.temperatur=1"], "did you mean 'temperature'"),
        (["--set", "training.schedule.phases=[{start=0, rte=1}]"], "did you mean 'rate'"),
        (["--set", "training.schedule.phases=[{start=0.5, rate=1}]"], "must start at 0"),
        (["--set", "training.batch_size=many"], "training.batch_size: Expected `int`"),
        (["--set", "training.weight_decay=nan"], "finite"),
        (["--set", "training.accumulate=3"], "cannot be shared equally"),
        (["--set", "training.schedule_for.decodr.phases=[{start=0, rate=1}]"], "'decodr'"),
        (["--method", "avt", "--set", "transform.shift=0.4"], "fold over"),
        (["--set", "preprocessing.mean=[0.5]"], "one channel for each"),
        (["--set", "preprocessing.crop=[20, 20]"], "does not fit"),
        (["--set", "backbone=3"], "backbone"),
        (["--method", "rotnet", "--set", "transform.name=affine"], "does not use one"),
        (["--method", "rotnet", "--size", "8x16"], "square"),
        (["--device", "cpu", "--set", "training.cuda_graph=true"], "on a GPU"),
        (["--size", 8, "--set", "training.batch_size=1"], "1 at a time"),
        (["--method", "sat", "--set", "model.variance_floor=0.1"], "only with variational"),
        (["--labels-per-class", 50], "has only"),
        (["--size", "big"], "HEIGHTxWIDTH"),
        (["--seed", "-1"], "--seed"),
        (["--minutes", 1], "not allowed with"),
        (["--device", "cuda:99"], "GPUs"),
        (["--device", "abacus"], "expected cpu"),
        (["--set", "training.epochs=1e308"], "training.epochs"),
        (["--from", "nowhere"], "nowhere is not a run"),
    ],
)
def test_bad_options_exit_with_2_name_the_cause_and_leave_no_run(options, message, data, tmp_path):
    assert message in train(data, tmp_path / "run", *options, expect=2).err
    assert not (tmp_path / "run").exists()


def test_bad_data_is_named(data, tmp_path):
    out = tmp_path / "run"
    assert "nowhere" in train(tmp_path / "nowhere", out, expect=2).err
    assert "two classes" in train(data / "down", out, "--method", "sat", expect=2).err
    assert (
        "cannot run on images of (3, 16, 16)"
        in aet("train", data, "--out", out, "--backbone", "alexnet", "--minutes", 1, expect=2).err
    )
    assert "give DATA and --out" in aet("train", data, expect=2).err


def test_from_takes_the_decoder_only_for_the_same_targets(data, tmp_path):
    train(data, tmp_path / "first", "--method", "avt")
    start = ["--from", tmp_path / "first", "--method", "avt"]
    taken = "encoder.backbone, encoder.log_var, turn_decoder"
    assert f"{taken}, decoder\n" in train(data, tmp_path / "same", *start).err
    assert f"{taken}\n" in train(data, tmp_path / "other", *start, "--set", "transform.name=affine").err
    assert "backbone" in train(data, tmp_path / "bad", *start, "--set", "backbone=nin", expect=2).err


def test_from_keeps_a_missing_up_and_the_heads_or_says_that_it_cannot(data, tmp_path):
    start = ["--from", tmp_path / "first"]
    train(data, tmp_path / "first", "--no-up")
    assert "projector, turn_decoder\n" in train(data, tmp_path / "same", *start).err
    assert not load(tmp_path / "same").upright
    assert "this run is not" in train(data, tmp_path / "other", *start, "--method", "rotnet").err


def test_tensorboard_is_asked_for_before_there_is_a_run(data, tmp_path, monkeypatch):
    monkeypatch.setattr("aet_ext._support.extras.installed", lambda _: False)
    assert "tensorboard extra" in train(data, tmp_path / "run", "--set", "tensorboard=true", expect=2).err
    assert not (tmp_path / "run").exists()


def test_a_test_folder_among_classes_is_not_trained_on(tmp_path):
    data = class_folder(tmp_path / "data", 2, classes=["across", "down", "Test"])
    assert "could be a class or a split" in train(data, tmp_path / "run", expect=2).err
