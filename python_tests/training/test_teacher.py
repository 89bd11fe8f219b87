import shutil
import signal

import numpy as np
import pytest
import torch

import aet_ext
from aet_ext.runs.folder import RunFolder
from python_tests.support import SMALL, aet, at_step, class_folder, finish, python, train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"), per_class=40)


@pytest.fixture(scope="module")
def features(data, tmp_path_factory):
    return aet_ext.train(data, tmp_path_factory.mktemp("features"), steps=60, settings=SMALL)


@pytest.fixture(scope="module")
def teacher(data, features, tmp_path_factory):
    return aet_ext.train(data, tmp_path_factory.mktemp("teacher"), start_from=features, frozen=True)


def test_a_student_answers_as_its_teacher_on_images_with_no_labels(data, teacher, tmp_path):
    files = sorted(data.rglob("*.png"))
    settings = SMALL | {"backbone.width": 8, "training.batch_size": 16}
    student = aet_ext.train(
        files, tmp_path / "run", no_labels=True, teacher=teacher, steps=200, settings=settings
    )
    new = class_folder(tmp_path / "new", seed=5)
    assert student.classes == teacher.classes
    assert np.mean(np.array(student.predict(new).labels) == np.array(teacher.predict(new).labels)) > 0.9
    assert aet_ext.load(student).predict(torch.rand(2, 3, 16, 16)).shape == (2, 3)
    assert student.report().exists()


def test_a_student_is_scored_only_on_what_its_teacher_held_out(data, features, tmp_path, monkeypatch):
    seen, settings = [], {"labels.held_out": 0.2}
    teacher = aet_ext.train(data, tmp_path / "teacher", start_from=features, frozen=True, settings=settings)
    at_step(monkeypatch, 2, lambda trainer: seen.extend(trainer.feed.streams[0].images.digests()))
    train(data, tmp_path / "run", "--teacher", teacher.path)
    held_out = RunFolder(teacher.path).split().held_out
    assert len(seen) == 120 - len(held_out) < 120
    assert not set(seen) & set(held_out.values())
    assert aet_ext.Run(tmp_path / "run").evaluate(data)["test_images"] == len(held_out)


def test_a_student_gets_no_credit_for_a_label_that_its_teacher_needed(data, features, tmp_path):
    files, tosses = sorted(data.rglob("*.png")), np.random.default_rng(0).integers(2, size=120)
    teacher = aet_ext.train(files, tmp_path / "teacher", labels=tosses, start_from=features, frozen=True)
    student = aet_ext.train(files, tmp_path / "run", labels=tosses, teacher=teacher, steps=4, settings=SMALL)
    ours, theirs = (run._open.predictor(torch.device("cpu")).validation for run in (student, teacher))
    right = (theirs.probabilities.argmax(1) == theirs.labels)[[theirs.rows()[each] for each in ours.rows()]]
    assert 10 < len(right) < 40 and not (ours.probabilities.argmax(1) == ours.labels)[~right].any()
    assert student.evaluate(files, labels=tosses)["interval"] == student.evaluate()["interval"]


def test_a_student_resumes_exactly_without_its_teacher(data, teacher, tmp_path, monkeypatch):
    copy = shutil.copytree(teacher.path, tmp_path / "teacher")
    train(data, tmp_path / "whole", "--teacher", copy, steps=8)
    with monkeypatch.context() as patch:
        at_step(patch, 3, lambda trainer: signal.raise_signal(signal.SIGINT))
        train(data, tmp_path / "broken", "--teacher", copy, steps=8, expect=130)
    shutil.rmtree(copy)
    aet("train", "--resume", tmp_path / "broken")
    whole, broken = (aet_ext.load(tmp_path / name).state_dict().values() for name in ("whole", "broken"))
    assert all(map(torch.equal, whole, broken))


def test_a_teacher_with_no_classifier_teaches_its_features(data, features, tmp_path):
    student = aet_ext.train(data, tmp_path, teacher=features, steps=100, upright=False, settings=SMALL)
    assert student.metrics[-1]["loss"] < 0.85 * student.metrics[0]["loss"]
    assert student.evaluate(data)["protocol"] == "knn"
    assert student.settings["model"]["upright"] is False


def test_two_processes_distil(data, teacher, tmp_path):
    options = ["--teacher", teacher.path, "--steps", 2, "--set", "training.batch_size=7"]
    result = finish(python("-m", "aet_ext", "train", data, "--out", tmp_path / "run", *options, processes=2))
    assert "training.batch_size is 8 and not 7" in result.err
    assert "broadcast_buffers" not in result.err
    assert RunFolder(tmp_path / "run").finished


@pytest.mark.parametrize(
    "options", [["--method", "avt"], ["--frozen"], ["--pretrained"], ["--set", "model.method=aet"]]
)
def test_what_a_teacher_rules_out_is_named(options, data, teacher, tmp_path):
    assert (
        "--teacher RUN trains a network in its own way"
        in train(data, tmp_path, "--teacher", teacher.path, *options, expect=2).err
    )


def test_a_student_needs_a_teacher_that_is_a_run(data, tmp_path):
    assert "needs --teacher RUN" in train(data, tmp_path, "--set", "model.method=student", expect=2).err
    assert "is not a run" in train(data, tmp_path, "--teacher", data, expect=2).err
