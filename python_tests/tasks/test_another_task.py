"""A new task needs its own file and one line of registration."""

import csv

import numpy as np
import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext.predictor import Predictor
from aet_ext.tasks.registry import TASKS
from python_tests.support import SMALL, aet, train
from python_tests.tasks.measure import Measure, Numbers

GREYS = np.random.default_rng(0).uniform(40, 200, 120).round(2)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(TASKS, "measure", Measure())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Noise around a grey level, which the table gives for the first 80 images."""
    folder, rng = tmp_path_factory.mktemp("measure"), np.random.default_rng(1)
    (folder / "photos").mkdir()
    for number, grey in enumerate(GREYS):
        pixels = rng.normal(grey, 10, (16, 16, 3)).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / "photos" / f"{number:03}.png")
    rows = (f"{number:03}.png,{grey}\n" for number, grey in enumerate(GREYS[:80]))
    (folder / "values.csv").write_text("path,label\n" + "".join(rows))
    return folder


def test_it_works_through_the_commands(folder, tmp_path):
    photos, labels, run = folder / "photos", ["--labels", folder / "values.csv"], tmp_path / "run"
    train(photos, run, *labels, "--set", "task=measure")

    scores = aet("evaluate", run, photos, *labels, "--json").json()
    assert scores["test_images"] == len(aet_ext.Run(run)._folder.split().held_out) > 5
    assert scores["mean_error"] < 20  # Naming the mean would be 40 off.

    assert "120 rows" in aet("predict", run, photos, "--out", tmp_path / "values.csv").out
    with (tmp_path / "values.csv").open() as table:
        predicted = np.array([float(row["value"]) for row in csv.DictReader(table)])
    assert np.abs(predicted - GREYS)[80:].mean() < 20

    assert "cannot suggest" in aet("suggest", run, photos, "--out", tmp_path / "next.csv", expect=2).err


def test_a_head_that_would_be_lost_is_refused(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(Measure, "fit", lambda _, job: Predictor(job.networks, head=torch.nn.Linear(1, 1)))
    with pytest.raises(TypeError, match="would not be saved"):
        aet_ext.train(folder / "photos", tmp_path, steps=1, settings=SMALL | {"task": "measure"})


def test_hiding_a_row_hides_all_that_is_known_of_it():
    known = Numbers(torch.tensor([0, 0]), ("value",), values=torch.tensor([3.0, 4.0])).only(torch.tensor([1]))
    assert (known.labels.tolist(), known.values.tolist()) == ([-1, 0], [0, 4])


@pytest.mark.slow
def test_it_gets_frozen_features_a_report_and_an_onnx_file_for_nothing(folder, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    photos = folder / "photos"
    features = aet_ext.train(photos, tmp_path / "features", steps=2, settings=SMALL)
    keywords = {"labels": folder / "values.csv", "start_from": features, "frozen": True}
    run = aet_ext.train(photos, tmp_path / "run", settings={"task": "measure"}, **keywords)
    assert run.report().exists()

    pixels = np.asarray(Image.open(photos / "100.png")).transpose(2, 0, 1)[None]
    session = onnxruntime.InferenceSession(run.export(tmp_path / "model.onnx"))
    (answers,) = session.run(["answers"], {"images": pixels})
    assert answers[0, 0] == pytest.approx(float(run.predict(photos).values[100]), abs=0.01)
