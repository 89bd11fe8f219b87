import json
import shutil
import signal
import statistics

import numpy as np
import pytest
import torch

from aet_ext.config.tables import merge, read_preset
from aet_ext.inputs.discover import find_images
from aet_ext.paper.budget import read_budget
from aet_ext.paper.results import describe_orderings, orderings
from aet_ext.paper.study import Study
from aet_ext.paper.table import NUMERALS, Cell, read_table
from aet_ext.protocols.probes import Probes
from aet_ext.runs.folder import RunFolder
from aet_ext.training import PRESETS, trainer
from python_tests.support import aet, class_folder, split_folder

# AlexNet stays, since tables V to VII name its layers.
TINY = """
description = "two steps"
seeds = 2

[[runs]]
presets = ["*"]
settings.training = { steps = 2, batch_size = 2, labeled_batch_size = 2 }

[[runs]]
presets = ["cifar10-*", "svhn-*"]
settings = { backbone = { name = "small", width = 2 }, images.size = [8, 8] }

# Batch norm on two vectors gives gradients that the paper's rates would blow the weights up with.
[[runs]]
presets = ["imagenet-*"]
settings.training = { steps = 1, schedule.phases = [{ start = 0, rate = 1e-6 }] }

[[protocols]]
presets = ["heads", "conv", "1fc-2fc", "rotnet-*", "few-labels", "imagenet-*", "places-*"]
settings.training = { steps = 2, batch_size = 2 }
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("reproduce")
    (root / "tiny.toml").write_text(TINY)
    (root / "data/cifar10").mkdir(parents=True)
    rng = np.random.default_rng(0)
    # Table IV takes 1,000 labels a class.
    for name, count in (("train", 2020), ("test", 20)):
        images = rng.integers(0, 256, (count, 3, 8, 8), np.uint8)
        np.savez(root / f"data/cifar10/{name}.npz", images=images, labels=np.arange(count) % 2)
    split_folder(root / "data/svhn", train=101, test=2, size=(8, 8))
    for name in ("imagenet", "places205"):
        class_folder(root / "data" / name / "train", 2, (256, 280), classes=["across", "down"])
        class_folder(root / "data" / name / "val", 1, (260, 256), seed=1, classes=["across", "down"])
    yield root
    shutil.rmtree(root)


def reproduce(root, table, *options, out="out", expect=0):
    place = ["--data", root / "data", "--out", root / out]
    return aet("reproduce", table, *place, "--budget", root / "tiny.toml", *options, expect=expect)


@pytest.mark.slow
@pytest.mark.parametrize("numeral", NUMERALS)
def test_every_table_runs_through(numeral, root):
    printed = reproduce(root, numeral).out
    assert printed == (root / f"out/table-{numeral}.md").read_text(encoding="utf-8")
    assert printed.splitlines()[0].endswith("(reduced budget: two steps)")
    table = read_table(numeral)
    results = json.loads((root / f"out/table-{numeral}.json").read_text())
    for row, found in zip(table.rows, results["rows"], strict=True):
        assert len(row.paper) == len(table.columns)
        assert len(found["ours"]) == (len(table.columns) if row.preset else 0)
        assert (f"{row.name} (quoted)" in printed) == (row.preset is None)
        for column, cell in zip(table.columns, found["ours"], strict=False):
            assert len(cell["values"]) == min(2, column.seeds)
            assert 0 <= cell["mean"] == statistics.fmean(cell["values"]) <= 100


def test_a_cell_is_what_aet_evaluate_gives_for_its_run(root):
    reproduce(root, 3)
    cell = json.loads((root / "out/table-III.json").read_text())["rows"][2]["ours"][1]
    run = root / "out/runs" / cell["runs"][0]
    assert run.name.startswith("cifar10-aet-seed0")
    scores = aet("evaluate", run, root / "data/cifar10", "--protocol", "paper-knn", "--json").json()
    assert cell["mean"] == pytest.approx(100 * (1 - scores["scores"]["5"]))


def test_sat_and_dat_get_the_same_saved_balanced_labels(root):
    reproduce(root, "xi")
    rows = json.loads((root / "out/table-XI.json").read_text())["rows"]
    dat, sat = (RunFolder(root / "out/runs" / row["ours"][0]["runs"][0]).split().labeled for row in rows)
    assert dat == sat
    assert len(sat) == 2 * 100


@pytest.mark.slow
def test_work_is_shared_reused_and_resumed(root, monkeypatch):
    take, steps = trainer.Trainer._step, []

    def counted(self, step, batch):
        if self.steps == 1:  # A rehearsal.
            return take(self, step, batch)
        steps.append(step)
        if len(steps) in (3, 8):
            signal.raise_signal(signal.SIGINT)
        return take(self, step, batch)

    monkeypatch.setattr(trainer.Trainer, "_step", counted)
    for expect in (130, 130, 0):
        broken = reproduce(root, "II", out="again", expect=expect)
    assert len(steps) == 4 * 2 + 6 * 2
    reproduce(root, "III", out="again")
    assert len(steps) == 20
    assert broken.out == reproduce(root, "II").out
    assert reproduce(root, "II", "--dry-run", out="again").out.count("done") == 11


def test_a_dry_run_lists_the_work_and_does_none(root):
    result = reproduce(root, "III", "--dry-run", out="dry")
    assert len(listed := result.out.splitlines()) == 4 + 4 + 1
    assert "0:00:" in listed[0]
    assert "estimating 4 of 4: cifar10-avt, scored by paper-knn" in result.err
    assert not (root / "dry").exists()


def test_orderings_compare_each_pair_of_measured_rows():
    def row(name, paper, ours):
        return {"name": name, "paper": [paper], "quoted": False, "ours": [{"mean": ours}]}

    rows = [row("a", "9.5 ± 0.1", 30), row("b", "8", 20), row("c", "12", 25)]
    found = {(p["ahead"], p["behind"]): p["held"] for p in orderings(rows, ["x"], lower_is_better=True)}
    assert found == {("b", "a"): True, ("b", "c"): True, ("a", "c"): False}
    assert orderings(rows[:2], ["x"], lower_is_better=False)[0]["ahead"] == "a"


def test_only_the_paper_s_own_budget_is_not_called_reduced():
    assert not read_budget(None).further([], None, {}, {}).reduced
    assert read_budget(None).further(["seeds 2"], 2, {}, {}).reduced
    assert read_budget("cpu").reduced


def test_bad_requests_are_named(root):
    assert "unknown table 'XII'" in reproduce(root, "XII", expect=2).err
    assert "--seeds says" in reproduce(root, "III", "--set", "seed=5", expect=2).err
    alone = ["--data", root / "data/svhn", "--out", root / "x"]
    assert "needs two data sets" in aet("reproduce", "VII", *alone, expect=2).err
    assert "without an account" in aet("reproduce", "V", *alone, "--download", expect=2).err
    assert (
        "no test or val"
        in aet("reproduce", "I", "--data", root / "data/svhn/train", "--out", "x", expect=2).err
    )


def test_orderings_that_failed_are_listed_once_for_each_pair_of_rows():
    compared = [
        {"column": column, "ahead": "A", "behind": behind, "held": held}
        for column, behind, held in [("x", "B", False), ("x", "C", True), ("y", "B", False)]
    ]
    assert describe_orderings(compared) == [
        "1 of the paper's 3 orderings of two rows held. These did not:",
        "",
        "- A ahead of B: x, y",
    ]
    assert describe_orderings(compared[1:2]) == ["1 of the paper's 1 orderings of two rows held."]


def test_the_cpu_budget_trains_each_method_as_aet_train_does_for_an_hour():
    for preset in {row.preset for numeral in NUMERALS for row in read_table(numeral).rows} - {None}:
        paper, ours = (read_budget(each).run_settings(preset) for each in (None, "cpu"))
        if preset.startswith("imagenet"):
            assert ours == paper
            continue
        usual = read_preset(f"quick-{paper['model']['method']}", PRESETS)
        assert ours["model"] == usual["model"] | {
            key: paper["model"][key]
            for key, only in (("entropy_weight", "no-entmin"), ("hidden_layers", "nonlinear"))
            if preset.endswith(only)
        }
        assert ours.get("symmetry", {}).get("mirror", True) == paper["preprocessing"]["flip"]
        if preset != "cifar10-random":
            assert ours["training"] == merge(usual["training"], {"minutes": 60})


def test_the_gpu_budget_leaves_no_rate_of_another_length_behind():
    def peak(schedule):
        return max(max(phase["rate"], phase.get("end_rate", 0)) for phase in schedule["phases"])

    for preset in {row.preset for numeral in NUMERALS for row in read_table(numeral).rows} - {None}:
        paper, reduced = (read_budget(each).run_settings(preset)["training"] for each in (None, "gpu"))
        for schedule in reduced.get("schedule_for", {}).values():
            assert schedule.get("length") == reduced["schedule"].get("length"), preset
        assert reduced["optimizer"] == paper["optimizer"], preset
        assert peak(reduced["schedule"]) == peak(paper["schedule"]), preset


@pytest.mark.parametrize("budget", [None, "cpu", "gpu"])
def test_no_table_takes_the_first_labels_because_names_sort_like_images_together(budget):
    budget = read_budget(budget)
    for table in map(read_table, NUMERALS):
        for cell in (cell for row in table.rows for cell in table.cells(row)):
            assert not budget.run_settings(cell.preset).get("labels", {}).get("first")
            assert not budget.protocol_settings(cell.protocol).get("first_labels")


@pytest.mark.parametrize("first", [False, True])
def test_table_iv_gives_heads_and_supervised_runs_the_same_labels(first, root, tmp_path, monkeypatch):
    fitted, score = [], Probes.score

    def noting(self, predictor, train, *rest):
        fitted.append(set(train.images.names))
        return score(self, predictor, train, *rest)

    monkeypatch.setattr(Probes, "score", noting)
    in_order = """
    [[runs]]
    presets = ["*"]
    settings.labels.first = true
    [[protocols]]
    presets = ["few-labels"]
    settings.first_labels = true
    """
    (tmp_path / "budget.toml").write_text(TINY + in_order * first)
    device, budget = torch.device("cpu"), read_budget(str(tmp_path / "budget.toml"))
    study = Study(read_table("IV"), budget, root / "data", tmp_path, device)
    supervised, heads = (
        study.measurement(study.work(Cell(*cell, 20, 1), seed=1))
        for cell in (("cifar10-supervised-few", "classifier", None), ("cifar10-avt", "few-labels", "conv"))
    )
    heads.finished_run(device)
    heads.scores(device)
    supervised.finished_run(device)
    names = set(RunFolder(supervised.run_folder).split().labeled)
    assert len(names) == 40
    assert fitted == [names]
    assert (names == set(list(find_images(root / "data/cifar10").train.names)[:40])) == first


def test_the_best_epoch_stands_beside_the_last(root, tmp_path):
    (tmp_path / "epochs.toml").write_text(
        TINY.replace("batch_size = 2 }\n", "batch_size = 2, epoch_size = 2 }\n")
    )
    place = ["--data", root / "data", "--out", tmp_path, "--budget", tmp_path / "epochs.toml"]
    assert ", best " in aet("reproduce", "II", *place).out
    cell = json.loads((tmp_path / "table-II.json").read_text())["rows"][2]["ours"][1]
    (log,) = (tmp_path / "scores" / cell["runs"][0]).glob("*/metrics.jsonl")
    errors = [100 * (1 - json.loads(line)["scores"]["2fc"]) for line in log.read_text().splitlines()]
    assert len(errors) == 2
    assert (cell["mean"], cell["best_epoch"]) == pytest.approx((errors[-1], min(errors)))


def test_rotnet_s_heads_follow_its_own_schedules():
    table = read_table("II")
    protocols = [read_budget(None).protocol_settings(cell.protocol) for cell in table.cells(table.rows[0])]
    drops = [[phase["start"] for phase in each["training"]["schedule"]["phases"][1:]] for each in protocols]
    assert drops == [[100, 150], [100, 150], [20, 40, 45], [35, 70, 85]]
