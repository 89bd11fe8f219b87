import shutil

import pytest
import torch

from aet_ext.config.build import build_model
from aet_ext.images import load_images
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.protocols.knn import KNN
from aet_ext.protocols.scored_split import scored_split
from aet_ext.runs.folder import RunFolder
from aet_ext.runs.networks import own_network
from aet_ext.training import loop
from aet_ext.training import rehearsal as trial
from python_tests.support import aet, class_folder, split_folder, train


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("evaluate")
    class_folder(root / "classes", 20)
    split_folder(root / "split")
    train(root / "classes", root / "avt", "--method", "avt")
    train(
        root / "classes",
        root / "supervised",
        "--method",
        "supervised",
        "--set",
        "backbone.width=8",
        steps=120,
    )
    return root


@pytest.mark.parametrize("options", [[], ["--protocol", "linear"], ["--protocol", "2fc", "--steps", 3]])
def test_json_is_one_repeatable_object_with_both_accuracies(options, root):
    scores, again = (
        aet("evaluate", root / "avt", root / "split", "--json", *options).json() for _ in range(2)
    )
    assert scores == again
    assert (scores["train_images"], scores["test_images"]) == (36, 12)
    # Each class has four of the twelve images.
    assert scores["accuracy"] == pytest.approx(sum(scores["recall"].values()) / 3)
    assert round(12 * scores["untrained_accuracy"], 9) in range(1, 13)


def test_without_splits_the_images_that_a_classifier_would_hold_out_are_scored(root):
    split = scored_split(RunFolder(root / "avt"), Inputs(Given(root / "classes")), KNN())
    assert set(split.test.images.names) == RunFolder(root / "supervised").split().held_out.keys()
    assert not set(split.train.images.names) & set(split.test.images.names)


def test_a_classifier_is_scored_on_what_its_run_held_out_even_after_the_folder_changes(root, tmp_path):
    stored = RunFolder(root / "supervised").split()
    assert not stored.held_out.keys() & (stored.labeled.keys() | set(stored.monitor))
    changed = shutil.copytree(root / "classes", tmp_path / "changed")
    for path in list(changed.rglob("*.png")):
        path.rename(path.with_name(f"new {path.name}"))
    shutil.copy(root / "split/test/down/down000.png", changed / "down")
    test = scored_split(RunFolder(root / "supervised"), Inputs(Given(changed)), KNN()).test
    assert {name.replace("new ", "") for name in test.images.names} == stored.held_out.keys()
    scores = aet("evaluate", root / "supervised", changed, "--json").json()
    assert scores["protocol"] == "classifier"
    assert scores["accuracy"] > 0.9 > scores["untrained_accuracy"]


def test_no_label_is_both_trained_on_and_scored(root, tmp_path):
    shutil.copytree(root / "split/train", tmp_path / "data/train")
    shutil.copytree(root / "classes", tmp_path / "data/test")
    result = aet("evaluate", root / "supervised", tmp_path / "data", "--json")
    trained_on = len(RunFolder(root / "supervised").split().labeled)
    assert result.json()["test_images"] == 60 - trained_on
    assert f"{trained_on} images whose labels the run was trained on" in result.err

    train(
        root / "split/train", tmp_path / "child", "--from", root / "supervised", "--set", "backbone.width=8"
    )
    assert (
        aet("evaluate", tmp_path / "child", tmp_path / "data", "--json").json()["test_images"]
        == 60 - trained_on
    )


def test_classes_are_matched_by_name_not_position(root, tmp_path):
    class_folder(tmp_path / "test", 5, seed=9, classes=["checked", "down", "zebra"])
    scores = aet("evaluate", root / "supervised", tmp_path, "--json").json()
    assert scores["unknown_classes"] == ["zebra"]
    assert 0.55 < scores["accuracy"] <= 2 / 3


def test_the_untrained_network_has_first_weights_and_calibrated_statistics(root):
    run = RunFolder(root / "avt")
    images = load_images(find_images(root / "classes").train, run.config.images.format())
    untrained = own_network(run).untrained(images)
    assert all(map(torch.equal, untrained.parameters(), build_model(run.config).parameters()))
    pixels = images.read(torch.arange(len(images)))
    calibrated = untrained.encode(pixels)
    torch.testing.assert_close(calibrated, untrained.train().encode(pixels), atol=0.02, rtol=0.02)


def test_decoding_needs_no_labels(root):
    assert (
        "corner error" in aet("evaluate", root / "avt", root / "classes/down", "--protocol", "decoding").out
    )


@pytest.mark.parametrize(
    ("run", "data", "options", "message"),
    [
        ("avt", "classes/down", [], "no labels"),
        ("avt", "split", ["--protocol", "classifier"], "has no classifier"),
        ("supervised", "split", ["--protocol", "decoding"], "needs a run of aet, avt or sat"),
        ("avt", "split", ["--protocol", "liner"], "did you mean 'linear'"),
        ("avt", "split", ["--set", "metrik=cosine"], "did you mean 'metric'"),
        ("avt", "split", ["--set", "k=[0]"], "k[0]"),
        ("avt", "split", ["--epochs", 3], "trains nothing"),
        ("avt", "split", ["--labels-per-class", 13], "has only 12"),
        ("supervised", "split", ["--labels-per-class", 2], "fits nothing"),
        ("avt", "split", ["--protocol", "2fc", "--set", "training.batch_size=1"], "1 at a time"),
        ("classes", "split", [], "is not a run"),
    ],
)
def test_bad_requests_exit_with_2(run, data, options, message, root):
    result = aet("evaluate", root / run, root / data, *options, expect=2)
    assert message in result.err
    assert not result.out


def test_a_parent_s_labels_are_neither_scored_nor_monitored_at_any_size(root, tmp_path):
    everything = ["--set", "labels.held_out=0", "--set", "labels.monitor=0"]
    train(root / "classes", tmp_path / "parent", "--method", "supervised", *everything)
    train(
        root / "classes", tmp_path / "child", "--method", "sat", "--from", tmp_path / "parent", "--size", 20
    )
    assert not RunFolder(tmp_path / "child").split().monitor
    assert (
        "trained on the labels of all" in aet("evaluate", tmp_path / "child", root / "classes", expect=2).err
    )


def test_an_unlabelled_test_folder_does_not_stand_in_for_held_out_labels(root, tmp_path):
    shutil.copytree(root / "classes", tmp_path / "data/train")
    shutil.copytree(root / "split/test/down", tmp_path / "data/test")
    train(tmp_path / "data", tmp_path / "run", "--method", "supervised")
    scores = aet("evaluate", tmp_path / "run", tmp_path / "data", "--json").json()
    assert (scores["split"], scores["test_images"]) == (
        "held out by the run",
        len(RunFolder(tmp_path / "run").split().held_out),
    )


def test_a_classifier_scores_all_of_a_separate_folder(root):
    assert aet("evaluate", root / "supervised", root / "split/test", "--json").json()["test_images"] == 12


def test_a_copy_of_an_image_is_never_both_fitted_on_and_scored(root, tmp_path):
    twice = shutil.copytree(root / "classes", tmp_path / "twice")
    for path in list(twice.rglob("*.png")):
        shutil.copy(path, path.with_name(f"copy {path.name}"))
    scored = scored_split(RunFolder(root / "avt"), Inputs(Given(twice)), KNN())
    bank, test = scored.train.images, scored.test.images
    assert not set(bank.digests()) & set(test.digests())
    assert len(bank) == 2 * (60 - len(set(test.digests())))

    train(twice, tmp_path / "run", "--method", "supervised")
    split = RunFolder(tmp_path / "run").split()
    labeled, monitor = (
        {name.replace("copy ", "") for name in names} for names in (split.labeled, split.monitor)
    )
    assert not labeled & monitor
    assert len(split.labeled) + len(split.monitor) + len(split.held_out) == 120


def test_the_untrained_heads_get_the_steps_that_the_minutes_gave_the_trained_ones(root, monkeypatch):
    seconds, steps, train_heads = iter([0.02, 0.01]), [], loop.train
    monkeypatch.setattr(trial, "seconds_per_step", lambda *_: next(seconds))
    monkeypatch.setattr(
        loop, "train", lambda each, *rest: (steps.append(each.steps), train_heads(each, *rest))
    )
    aet("evaluate", root / "avt", root / "split", "--protocol", "1fc", "--minutes", 0.001)
    assert steps == [3, 3]
