import csv
import shutil

import numpy as np
import pytest
import torch

import aet_ext
from python_tests.support import aet


def predict(run, images, out, *arguments, more=",given"):
    aet("predict", run, images, "--out", out, *arguments)
    with out.open(newline="", encoding="utf-8") as file:
        assert file.readline() == f"path,label,confidence{more}\r\n"
        return list(csv.reader(file))


def test_a_classifier_gives_its_own_answers_for_every_split(classifier_run, data, tmp_path, pixels):
    paths, labels, confidences, given = zip(*predict(classifier_run, data, tmp_path / "p.csv"), strict=True)
    assert list(given) == [path.split("/")[1] * path.startswith("train/") for path in paths]
    assert len(set(paths)) == 48
    model = aet_ext.load(classifier_run)
    with torch.no_grad():
        best = model.predict(pixels(data, paths)).max(1)
    assert list(labels) == [model.classes[number] for number in best.indices]
    assert list(map(float, confidences)) == pytest.approx(best.values.tolist(), abs=1e-4)


def test_the_fitted_head_is_scikit_learns_logistic_regression(unlabelled_run, data, tmp_path):
    linear_model = pytest.importorskip("sklearn.linear_model")
    rows = predict(unlabelled_run, data, tmp_path / "p.csv", "--examples", data)
    aet("embed", unlabelled_run, data, "--out", tmp_path / "f.npz")
    saved = np.load(tmp_path / "f.npz")
    features, paths = saved["features"], saved["paths"]
    # The test split's labels are not fitted on.
    fitted = np.char.startswith(paths, "train/")
    std = features[fitted].std(0)
    features = (features - features[fitted].mean(0)) / np.maximum(std, std.mean() / 100)
    truth = np.array([path.split("/")[1] for path in paths])
    theirs = linear_model.LogisticRegression(C=0.01, tol=1e-7).fit(features[fitted], truth[fitted])
    assert [row[1] for row in rows] == theirs.predict(features).tolist()
    # Calibration multiplies all logits by one factor.
    ours = np.log(aet_ext.Run(unlabelled_run).predict(data, examples=data).probabilities)
    ours, logits = ours - ours.mean(1, keepdims=True), theirs.decision_function(features)
    np.testing.assert_allclose(ours * logits.std() / ours.std(), logits, atol=3e-2)


def test_formulas_stay_text_and_paths_still_open(unlabelled_run, data, tmp_path):
    images = tmp_path / "images"
    images.mkdir()
    names = {"=1+1.png": "=1+1", "@a.png": "<b>", '-b,"c".png': "-2", "+1.png": "-1+1", "plain é.png": "@x"}
    for name, source in zip(names, sorted((data / "test").rglob("*.png"))[::2], strict=False):
        shutil.copy(source, images / name)
    with (tmp_path / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("path", "label"), *names.items()])
    rows = predict(unlabelled_run, images, tmp_path / "p.csv", "--labels", tmp_path / "labels.csv")
    assert {path: label for path, label, _, given in rows if label == given} == {
        "./=1+1.png": "'=1+1",
        "./@a.png": "<b>",
        './-b,"c".png': "-2",
        "./+1.png": "'-1+1",
        "plain é.png": "'@x",
    }
    assert all((images / row[0]).is_file() for row in rows)


def test_examples_take_the_place_of_a_classifier(classifier_run, data, tmp_path):
    for old, new in (("across", "flat"), ("down", "upright")):
        shutil.copytree(data / "train" / old, tmp_path / "examples" / new)
    rows = predict(
        classifier_run,
        data / "test" / "down",
        tmp_path / "p.csv",
        "--examples",
        tmp_path / "examples",
        more="",
    )
    assert {row[1] for row in rows} == {"upright"}


def test_with_nothing_to_classify_by_it_says_what_to_give(unlabelled_run, data, tmp_path):
    arguments = ("predict", unlabelled_run, data, "--out", tmp_path / "p.csv")
    assert "--examples" in aet(*arguments, expect=2).err
    assert "two classes" in aet(*arguments, "--examples", data / "train" / "down", expect=2).err
    assert not list(tmp_path.iterdir())
