"""Python and the command reach the same functions, and Python's caller is left as it was."""

import csv
import json
import logging
import shutil
import signal
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext import InputError
from aet_ext.config import build
from aet_ext.config.arguments import options_of
from aet_ext.runs.migrations import OLD_MEANINGS
from python_tests.support import SMALL, aet, at_step, class_folder, finish, python, train


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return class_folder(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def table(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "labels.csv"
    rows = [f"{file.relative_to(data)},{file.parent.name}" for file in sorted(data.rglob("*.png"))[::2]]
    path.write_text("\n".join(["path,label", *rows]))
    return path


@pytest.fixture(scope="module")
def run(data, table, tmp_path_factory):
    return aet_ext.train(data, tmp_path_factory.mktemp("run"), labels=table, steps=4, settings=SMALL)


def same_weights(first, second):
    ours, theirs = (aet_ext.load(each).state_dict() for each in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_python_and_the_command_give_the_same_answers(run, data, table, tmp_path):
    train(data, tmp_path / "run", "--labels", table)
    assert same_weights(run, tmp_path / "run")
    printed = aet("evaluate", tmp_path / "run", data, "--labels", table, "--json").json()
    assert run.evaluate(data, labels=table) == printed

    aet("embed", run.path, data, "--out", tmp_path / "command.npz")
    for embedded in (run.embed(data), run.embed(data, out=tmp_path / "python.npz")):
        assert list(embedded.paths) == np.load(tmp_path / "command.npz")["paths"].tolist()
        np.testing.assert_array_equal(embedded.features, np.load(tmp_path / "command.npz")["features"])

    aet("predict", run.path, data, "--out", tmp_path / "labels.csv")
    predicted = run.predict(data)
    with (tmp_path / "labels.csv").open() as file:
        rows = [(row["path"], row["label"]) for row in csv.DictReader(file)]
    assert rows == list(zip(predicted.paths, predicted.labels, strict=True))
    assert predicted.classes == run.classes == ("across", "checked", "down")
    assert run.export(tmp_path / "w.pt", format="state-dict").exists() and run.report().exists()


def test_images_are_taken_in_any_form_and_keep_their_order(run, data):
    paths = sorted(data.rglob("*.png"))[::-5]
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths])
    tensor = torch.from_numpy(pixels).permute(0, 3, 1, 2)
    expected = aet_ext.load(run).predict(tensor).detach()
    forms = (
        paths,
        list(map(str, paths)),
        pd.Series(paths),
        [*map(Image.open, paths)],
        pixels,
        tensor,
        tensor / 255,
    )
    for form in forms:
        np.testing.assert_allclose(run.predict(form).probabilities, expected, atol=1e-5)


def test_labels_are_taken_in_any_form(run, data, table, tmp_path):
    series = pd.read_csv(table).set_index("path")["label"]
    in_order = [series.get(path) for path in run.embed(data).paths]
    for number, labels in enumerate((series, series.to_dict(), in_order)):
        again = aet_ext.train(data, tmp_path / str(number), labels=labels, steps=4, settings=SMALL)
        assert same_weights(run, again)
    # The run keeps labels that came from memory.
    assert "Classifier" in again.report().read_text()


def test_ctrl_c_saves_a_run_from_memory_which_resumes_exactly(tmp_path, monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(24, 16, 16, 3), dtype=np.uint8)
    keywords = {"labels": [0, 1, -1] * 8, "steps": 6, "settings": SMALL}
    whole = aet_ext.train(images, tmp_path / "whole", **keywords)
    with monkeypatch.context() as patch:
        at_step(patch, 3, lambda _: signal.raise_signal(signal.SIGINT))
        with pytest.raises(KeyboardInterrupt, match=r"aet_ext.resume\(.*data=\.\.\."):
            aet_ext.train(images, tmp_path / "broken", **keywords)
    with pytest.raises(InputError, match="in memory"):
        aet_ext.resume(tmp_path / "broken")
    monkeypatch.setattr("aet_ext.tasks.prepare.Plan", lambda *_: pytest.fail("resuming chose again"))
    assert same_weights(whole, aet_ext.resume(tmp_path / "broken", images, labels=keywords["labels"]))


def test_the_caller_s_state_is_left_alone(data, tmp_path, capsys):
    def state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
        generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()
        switches = torch.backends.cudnn.benchmark, torch.is_grad_enabled(), torch.get_num_threads()
        return handlers, generators, switches, Image.MAX_IMAGE_PIXELS, [*sys.path], [*logging.root.handlers]

    (tmp_path / "net.py").write_text("import torch\ndef make(): return torch.nn.Conv2d(3, 4, 3)")
    with torch.no_grad():
        before = state()
        run = aet_ext.train(data, tmp_path / "run", backbone=f"python:{tmp_path}/net.py:make", steps=2)
        run.evaluate(data, protocol="1fc", steps=2), run.predict(data, examples=data), run.report()
        assert state() == before
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_notes_and_bars_show_by_default_and_logging_turns_them_off(data, tmp_path):
    script = f"""
import logging, sys, aet_ext
aet_ext.train({str(data)!r}, {str(tmp_path / "loud")!r}, steps=1, settings={SMALL})
print("MARK", file=sys.stderr)
logging.getLogger("aet_ext").setLevel(logging.ERROR)
aet_ext.train({str(data)!r}, {str(tmp_path / "quiet")!r}, steps=1, settings={SMALL}).report()
"""
    loud, quiet = finish(python("-c", script)).err.split("MARK\n")
    assert "3 classes" in loud and "training: 100%" in loud and quiet == ""


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"method": "rotnet", "upright": False}, "upright=False needs"),
        ({"labels_per_class": 99}, "labels_per_class=99"),
        ({"method": "rotnett"}, "did you mean 'rotnet'"),
        ({"steps": 0}, "training.steps"),
        ({"size": "big"}, "images.size"),
        ({"settings": {"training.batchsize": 4}}, "did you mean 'batch_size'"),
        ({"settings": "seed=1"}, "expected a dict"),
        ({"settings": {"seed": object()}}, "expected numbers"),
        ({"device": "tpu"}, "device='tpu'"),
        ({"backbone": aet_ext.models.Small()}, "give a class"),
        ({"labels": ["a", "b"]}, "36"),
    ],
)
def test_bad_keywords_are_named_as_keywords(keywords, said, data, tmp_path):
    with pytest.raises(InputError) as caught:
        aet_ext.train(data, tmp_path / "run", **{"steps": 1} | keywords)
    assert said in str(caught.value) and " --" not in str(caught.value)
    assert not (tmp_path / "run").exists()


def test_a_key_that_an_old_run_lacks_keeps_its_old_meaning(run, tmp_path, monkeypatch):
    old = shutil.copytree(run, tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    del record["config"]["model"]["threshold"]
    (old / "run.json").write_text(json.dumps(record))
    monkeypatch.setitem(aet_ext.models.PseudoLabelSAT.__init__.__kwdefaults__, "threshold", 0.9)
    assert aet_ext.load(old).threshold == 0.7


def test_every_option_has_an_old_meaning(run):
    for name, factory in (build.METHODS | build.BACKBONES | build.TRANSFORMS).items():
        if name != "compose":
            assert options_of(factory, {}, name).keys() == OLD_MEANINGS.get(name, {}).keys(), name
    required = {"size", "channels", "schedule"}
    tables = {"model", "backbone", "transform", "images", "labels", "training", "preprocessing"}
    # An old run's symmetry is read from its other settings.
    assert run.settings.keys() - tables - {"symmetry"} == OLD_MEANINGS["config"].keys()
    for name in ("images", "labels", "training", "preprocessing"):
        assert run.settings[name].keys() - required == OLD_MEANINGS[name].keys(), name


@pytest.mark.slow
def test_calls_follow_one_another_under_torchrun(data, tmp_path):
    exact_fifth = SMALL | {"labels.stable_split": False}
    (tmp_path / "script.py").write_text(f"""
import os, aet_ext
run = aet_ext.train({str(data)!r}, {str(tmp_path / "run")!r}, steps=2, settings={exact_fifth})
counts = len(run.embed({str(data)!r}).features), run.evaluate({str(data)!r})["test_images"]
os.write(1, b"%d %d " % counts)  # In one piece, since both processes write.
""")
    assert finish(python(tmp_path / "script.py", processes=2)).out.split() == ["36", "6"] * 2
