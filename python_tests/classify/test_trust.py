"""Ways in which a good-looking score can be wrong, each with what the user must be told."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import balanced_accuracy_score, recall_score

import aet_ext
from python_tests.support import SMALL, aet, class_folder, train

pytestmark = pytest.mark.slow
HOLDING_OUT = {"labels.held_out": 0.2}


def first(truth, count):
    return dict(list(truth.items())[:count])


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(256, size=(count, 8, 8), dtype=np.uint8)


def test_unequal_classes_show_their_recall_and_the_majority(tmp_path):
    labels = np.array(["common"] * 380 + ["rare", "scarce"] * 10)
    np.savez(tmp_path / "data.npz", x_train=noise(400), y_train=labels, x_test=noise(400, 1), y_test=labels)
    train(tmp_path / "data.npz", tmp_path / "run", "--method", "supervised", steps=60)
    scores = aet("evaluate", tmp_path / "run", tmp_path / "data.npz", "--json").json()
    predicted = aet_ext.Run(tmp_path / "run").predict(noise(400, 1)).labels
    assert scores["accuracy"] == scores["majority_accuracy"] == 0.95
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert list(scores["recall"].values()) == recall_score(labels, predicted, average=None).tolist()
    said = aet("evaluate", tmp_path / "run", tmp_path / "data.npz").err
    assert (
        "Never predicted: rare, scarce" in said and "no better than always naming the largest class" in said
    )
    assert "+0.0 points" in aet_ext.Run(tmp_path / "run").report().read_text()


def test_a_patient_lies_on_one_side_and_marked_rows_are_never_trained_on(clothes, tmp_path):
    folder, truth = clothes
    patient = {name: f"p{row // 6}" for row, name in enumerate(first(truth, 240))}
    side = {name: "test" if row >= 210 else "train" for row, name in enumerate(patient)}
    rows = [
        f"{name},{truth[name] if row % 6 else ''},{patient[name]},{side[name]}"
        for row, name in enumerate(patient)
    ]
    table = tmp_path / "labels.csv"
    table.write_text("\n".join(["path,label,patient,split", *rows]))
    said = train(folder, tmp_path / "run", "--labels", table, "--split-column", "none").err
    assert "the column 'patient'" in said and "--group-column none" in said
    stored = aet_ext.Run(tmp_path / "run")._folder.split()
    sides = [{patient[name] for name in names} for names in (stored.labeled, stored.monitor, stored.held_out)]
    assert all(sides) and sum(map(len, sides)) == len(set.union(*sides)) == 40
    # Other images of patients that were trained on are no fair test either.
    later = [f"{name},{truth[name]},{patient[name]}" for name in list(patient)[::6]]
    (tmp_path / "later.csv").write_text("\n".join(["path,label,patient", *later]))
    scores = aet("evaluate", tmp_path / "run", folder, "--labels", tmp_path / "later.csv", "--json").json()
    assert (
        scores["left_out"]["of groups that the run was trained on"]
        == len(sides[0])
        == 40 - scores["test_images"]
    )

    train(folder, tmp_path / "split", "--labels", table, "--split-column", "split")
    assert {side[name] for name in aet_ext.Run(tmp_path / "split")._folder.split().labeled} == {"train"}


def test_an_image_keeps_its_side_when_labels_change(clothes, features, tmp_path):
    folder, truth = clothes
    before = first(truth, 300) | dict.fromkeys(first(truth, 15), "Bag")
    runs = [
        aet_ext.train(folder, tmp_path / "a", labels=before, steps=1, settings=SMALL),
        aet_ext.train(folder, tmp_path / "b", labels=first(truth, 360), steps=1, seed=5, settings=SMALL),
        aet_ext.train(
            folder,
            tmp_path / "c",
            labels=first(truth, 360),
            start_from=features,
            frozen=True,
            settings=HOLDING_OUT,
        ),
    ]
    held_out = [run._folder.split().held_out.keys() & before.keys() for run in runs]
    assert held_out[0] == held_out[1] == held_out[2] and 45 < len(held_out[0]) < 75


def test_copies_on_both_sides_are_counted(clothes, features, tmp_path):
    for row, name in enumerate(first(clothes[1], 20)):
        for split, suffix in (("train", ".png"), ("test", ".jpg")):
            (folder := tmp_path / split / str(row % 2)).mkdir(parents=True, exist_ok=True)
            Image.open(clothes[0] / name).save(folder / f"{row}{suffix}")
    assert features.evaluate(tmp_path)["near_copies"] == 20
    assert "20 of the 20 scored images are near-copies" in aet("evaluate", features.path, tmp_path).err
    assert features.evaluate(clothes[0], labels=first(clothes[1], 100))["near_copies"] <= 1


@pytest.fixture(scope="module")
def classifier(clothes, features, tmp_path_factory):
    out = tmp_path_factory.mktemp("classifier")
    keywords = {"start_from": features, "frozen": True, "settings": HOLDING_OUT}
    return aet_ext.train(clothes[0], out, labels=first(clothes[1], 100), **keywords)


def test_one_held_out_image_among_new_ones_drops_none(clothes, classifier, caplog):
    folder, truth = clothes
    held_out = next(iter(classifier._folder.split().held_out))
    labels = dict(list(truth.items())[300:]) | {held_out: truth[held_out]}
    scores = classifier.evaluate(folder, labels=labels)
    assert scores["test_images"] == 301 and sum(scores["left_out"].values()) == 299
    own = classifier.evaluate(folder, labels=first(truth, 100))
    assert own["test_images"] + sum(own["left_out"].values()) == 600
    assert "images on the training side" in caplog.text


@pytest.mark.parametrize("kind", ["head", "examples"])
def test_blank_images_and_noise_are_novel(kind, clothes, classifier, features, tmp_path, caplog):
    run = classifier if kind == "head" else features
    examples = {} if kind == "head" else {"examples": clothes[0], "labels": first(clothes[1], 100)}
    odd = [
        Image.new("L", (28, 28), 255),
        Image.fromarray(noise(16).reshape(32, 32)),
        Image.open(clothes[0] / "000.png").resize((4, 4)),
    ]
    assert (run.predict(odd, details=True, **examples).novelty > 1).all()
    caplog.clear()
    usual = run.predict(clothes[0], details=True, out=tmp_path / "details.csv", **examples)
    assert (usual.novelty > 1).mean() < 0.03 and "unlike" not in caplog.text
    run.predict(odd, out=tmp_path / "plain.csv", **examples)
    assert "3 of 3 images checked are unlike" in caplog.text

    assert (tmp_path / "plain.csv").read_text().splitlines()[0] == "path,label,confidence"
    with (tmp_path / "details.csv").open() as file:
        row = next(csv.DictReader(file))
    assert list(row) == ["path", "label", "confidence", "runner_up", "novelty", *usual.classes, "given"]
    assert sorted(usual.classes, key=lambda name: -usual.probabilities[0, usual.classes.index(name)])[:2] == [
        row["label"],
        row["runner_up"],
    ]


def test_a_run_of_the_first_format_measures_novelty_against_its_data(tmp_path, monkeypatch):
    stored = Path(__file__).parents[1] / "compatibility/format-1"
    run = aet_ext.Run(shutil.copytree(stored / "runs/supervised", tmp_path / "run"))
    with pytest.raises(aet_ext.InputError, match="novelty needs the training images"):
        run.predict(stored / "data", details=True)
    monkeypatch.chdir(stored)
    assert run.predict(torch.ones(1, 3, 16, 16), details=True).novelty[0] > 1


def test_an_overconfident_network_is_calibrated(clothes, tmp_path):
    folder, truth = clothes
    # A third of the labels say nothing, so a network that learns 40 by heart is too sure.
    rng, classes = np.random.default_rng(0), sorted(set(truth.values()))
    labels = {
        name: str(rng.choice(classes)) if rng.random() < 0.4 else label for name, label in truth.items()
    }
    settings = {
        "backbone.width": 8,
        "training.batch_size": 16,
        "training.weight_decay": 0,
        "labels.held_out": 0.5,
        "preprocessing.padding": 0,
    }
    run = aet_ext.train(
        folder,
        tmp_path,
        labels=labels,
        labels_per_class=10,
        method="supervised",
        steps=250,
        settings=settings,
    )
    calibrated = run.evaluate(folder, labels=labels)["calibration_error"]
    (tmp_path / "fitted.safetensors").unlink()
    assert not run.finished
    assert calibrated < 0.6 * run.evaluate(folder, labels=labels)["calibration_error"]
    assert aet_ext.resume(run).evaluate(folder, labels=labels)["calibration_error"] == calibrated


def test_classes_with_one_label_or_none_are_named_or_noticed(clothes, features, tmp_path, caplog):
    folder, truth = clothes
    lone = next(name for name, label in truth.items() if label == "Bag")
    labels = {name: label for name, label in first(truth, 200).items() if label in ("Trouser", "Pullover")}
    run = aet_ext.train(folder, tmp_path, labels=labels | {lone: "Bag"}, start_from=features, frozen=True)
    assert "Bag has one label" in caplog.text and "classes with no label" in caplog.text
    assert run.evaluate(folder, labels=labels | {lone: "Bag"})["unscored_classes"] == ["Bag"]


def test_folders_named_by_patient_need_not_be_classes(tmp_path):
    data = class_folder(tmp_path / "data", 4, classes=[f"patient_{number:02}" for number in range(8)])
    assert "--no-labels" in train(data, tmp_path / "taken").err
    result = train(data, tmp_path / "run", "--no-labels")
    assert "has not helped" not in result.out and aet_ext.Run(tmp_path / "run").classes == ()


def test_trained_images_are_noticed_in_another_kind_of_file(clothes, classifier):
    known = first(clothes[1], 100)
    scores = classifier.evaluate(
        [np.asarray(Image.open(clothes[0] / name)) for name in known], labels=[*known.values()]
    )
    assert scores["near_copies"] >= len(classifier._folder.split().labeled) > 60


def test_labels_added_later_keep_groups_apart_or_are_warned_of(clothes, features, tmp_path, caplog):
    (folder, truth), tables = clothes, tmp_path / "labels"
    rows = [f"{name},{label},p{row % 20}" for row, (name, label) in enumerate(first(truth, 200).items())]
    tables.mkdir()
    (tables / "first.csv").write_text("\n".join(["path,label,patient", *rows[:100]]))
    keywords = {"labels": tables, "group_column": "patient", "start_from": features, "frozen": True}
    run = aet_ext.train(folder, tmp_path / "run", **keywords, settings=HOLDING_OUT)
    asked = run.suggest(folder, count=3, out=tmp_path / "next.csv")
    assert (tmp_path / "next.csv").read_text().startswith("path,label,predicted,patient")

    (tables / "first.csv").write_text("\n".join(["path,label,patient", *rows]))
    scores = run.evaluate(folder, labels=tables, protocol="knn")
    assert scores["train_images"] == 200 - 2 * scores["test_images"]

    (tables / "first.csv").write_text("\n".join(["path,label,patient", *rows[:100]]))
    (tables / "next.csv").write_text(
        "path,label,patient\n" + "".join(f"{each.path},Bag,\n" for each in asked)
    )
    aet_ext.train(folder, tmp_path / "again", **keywords)
    assert "3 labelled images have no group" in caplog.text
