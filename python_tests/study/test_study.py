import itertools
import json

import numpy as np
import pytest

import aet_ext
from aet_ext._support.errors import InputError
from aet_ext.config.build import METHODS
from aet_ext.config.tables import preset_names
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.models import ContrastiveAET
from aet_ext.runs.folder import RunFolder
from benchmarks.study.comparison import Comparison, _as_resolved
from benchmarks.study.fixmatch import FixMatch
from benchmarks.study.pace import CPU, compare
from benchmarks.study.plan import PLANS, read_plan
from benchmarks.study.report import table
from benchmarks.study.simclr import SimCLR
from benchmarks.study.variants import write_variant
from python_tests.support import class_folder, finish, python, split_folder

TINY = "backbone.width = 4, training = { batch_size = 8, labeled_batch_size = 4 }"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return split_folder(tmp_path_factory.mktemp("study") / "stripes", train=20)


def write_plan(path, lines, presets):
    methods = [f'{name} = {{ preset = "{name}", {TINY} }}' for name in presets]
    head = ['description = "Tiny."', "minutes = 0.001", "validation = false"]
    path.write_text("\n".join([*head, *lines, "[methods]", *methods]))
    return path


@pytest.mark.slow
def test_one_command_runs_the_plans_and_a_second_redoes_only_what_is_missing(data, tmp_path):
    unlabeled = ["seeds = [0, 1]", "turned = true", 'protocols = ["knn", "linear"]']
    labeled = ["seeds = [0]", "labels_per_class = 4", 'protocols = ["classifier"]']
    plans = [
        write_plan(tmp_path / "none.toml", unlabeled, ["quick-aet", "simclr"]),
        write_plan(tmp_path / "few.toml", labeled, ["quick-supervised", "fixmatch"]),
    ]
    out = tmp_path / "out"
    command = ["-m", "benchmarks.study", *plans, "--data", data, "--out", out]
    printed = finish(python(*command, "--workers", 2)).out

    rows = json.loads((out / "none-stripes.json").read_text())["rows"]
    assert list(rows) == ["quick-aet", "simclr", "untrained"]
    (folder,) = out.glob("runs/simclr-seed1-*")
    (result,) = out.glob(f"scores/{folder.name}/linear-*/result.json")
    assert rows["simclr"]["scores"]["linear"][1] == 100 * json.loads(result.read_text())["accuracy"]
    assert RunFolder(folder).checkpoints.step() == rows["simclr"]["steps"]
    assert "| fixmatch |" in printed and (out / "few-stripes.png").read_bytes().startswith(b"\x89PNG")

    result.unlink()
    written = {path: path.stat().st_mtime_ns for path in out.glob("runs/*/*.safetensors")}
    again = finish(python(*command))
    assert again.out == printed and again.err.count("== ") == 1
    assert len(written) == 18 and all(path.stat().st_mtime_ns == then for path, then in written.items())


def test_a_probe_gets_only_the_plans_labels_and_a_changed_default_is_another_run(data, tmp_path, monkeypatch):
    lines = ["seeds = [0]", "labels_per_class = 2", 'protocols = ["linear"]']
    plan = read_plan(str(write_plan(tmp_path / "plan.toml", lines, ["quick-contrastive-aet"])))
    monkeypatch.setattr("benchmarks.study.pace.Pace.steps", lambda *_: 1)
    monkeypatch.setattr("benchmarks.study.comparison.add_peers", lambda: None)
    (before,) = Comparison(plan, data, tmp_path).entries[0].tasks
    assert before.scores(CPU)["train_images"] == 6
    monkeypatch.setitem(ContrastiveAET.__init__.__kwdefaults__, "temperature", 0.7)
    assert Comparison(plan, data, tmp_path).entries[0].tasks[0].run_folder != before.run_folder


@pytest.mark.parametrize("method", ["avt", "rotnet", "contrastive-aet"])
def test_a_method_is_what_the_command_would_train(data, tmp_path, monkeypatch, method):
    plan = write_plan(tmp_path / "plan.toml", ["seeds = [0]", 'protocols = ["knn"]'], [f"quick-{method}"])
    monkeypatch.setattr("benchmarks.study.pace.Pace.steps", lambda *_: 1)
    monkeypatch.setattr("benchmarks.study.comparison.add_peers", lambda: None)
    (task,) = Comparison(read_plan(str(plan)), data, tmp_path).entries[0].tasks
    ours = task.finished_run(CPU).config
    run = aet_ext.train(data, tmp_path / "run", method=method, steps=1, settings={"backbone.width": 4})
    theirs = RunFolder(run.path).config
    assert (ours.model, ours.backbone, ours.transform) == (theirs.model, theirs.backbone, theirs.transform)


def test_validation_is_cut_from_the_training_images_alone(data, tmp_path):
    whole, cut = (np.load(write_variant(data, tmp_path, validation=v, turned=False)) for v in (False, True))
    assert len(whole["x_test"]) == 12 and np.bincount(cut["y_test"]).tolist() == [2, 2, 2]
    both = np.concatenate([cut["x_train"], cut["x_test"]])
    assert sorted(image.tobytes() for image in both) == sorted(image.tobytes() for image in whole["x_train"])


def test_turned_images_are_the_same_ones_each_time_in_all_four_turns(data, tmp_path):
    upright = np.load(write_variant(data, tmp_path, validation=False, turned=False))
    turned, again = (np.load(write_variant(data, tmp_path / n, validation=False, turned=True)) for n in "ab")
    for name in ("x_train", "x_test"):
        matches = np.stack(
            [(np.rot90(upright[name], k, (2, 3)) == turned[name]).all((1, 2, 3)) for k in range(4)]
        )
        assert matches.any(0).all() and matches.any(1).sum() >= (4 if name == "x_train" else 2)
        assert np.array_equal(turned[name], again[name])
    assert np.array_equal(turned["y_train"], upright["y_train"])


def test_data_that_cannot_serve_is_refused(tmp_path):
    wide = class_folder(tmp_path / "wide", size=(16, 24))
    with pytest.raises(InputError, match="square"):
        write_variant(wide, tmp_path, validation=True, turned=True)
    with pytest.raises(InputError, match="no test split"):
        write_variant(wide, tmp_path, validation=False, turned=False)


def test_a_drifting_machine_does_not_change_a_methods_cost():
    slowness = (1.02**tick for tick in itertools.count())
    _, ratio = compare(lambda: next(slowness), lambda: 3 * next(slowness))
    assert ratio == pytest.approx(3, rel=0.025)


def test_the_table_has_the_mean_and_the_sample_deviation():
    rows = {"a": {"steps": 1200, "scores": {"knn": [60, 62, 64]}}, "b": {"steps": 5, "scores": {"knn": [7]}}}
    assert table(rows, ("knn",)).splitlines()[2:] == ["| a | 1,200 | 62.0 ± 2.0 |", "| b | 5 | 7.0 |"]


@pytest.mark.parametrize("name", preset_names(PLANS))
def test_the_shipped_plans_leave_the_network_the_same_for_every_method(name, monkeypatch):
    plan = read_plan(name)
    monkeypatch.setitem(METHODS, "simclr", SimCLR)
    monkeypatch.setitem(METHODS, "fixmatch", FixMatch)
    inputs = Inputs(Given(np.zeros((4, 32, 32, 3), np.uint8)))
    networks = [
        _as_resolved(plan.settings(method), inputs, plan.minutes)["backbone"] for method in plan.methods
    ]
    # What goes on top of the encoder is each method's own.
    assert all(each | {"dense_top": None} == networks[0] | {"dense_top": None} for each in networks)


@pytest.mark.parametrize("change", ["seed = 1", "training.steps = 9"])
def test_a_method_cannot_take_its_own_seed_or_length(tmp_path, change):
    (tmp_path / "plan.toml").write_text(f'extends = "turned"\n[methods.SimCLR]\n{change}')
    with pytest.raises(InputError, match="hold for every method"):
        read_plan(str(tmp_path / "plan.toml")).settings("SimCLR")
