import csv
import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter, ImageOps

import aet_ext
from aet_ext.heads.pool import Pool
from aet_ext.tasks.classify.learning_curve import Point, with_twice_the_labels
from aet_ext.tasks.classify.suggest import choose_rows
from python_tests.support import aet, picture

pytestmark = pytest.mark.slow


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_rounds_of_suggestions_from_no_labels_on(clothes, features, tmp_path):
    (folder, truth), tables, run, asked = clothes, tmp_path / "labels", features.path, []
    for number in range(2):
        table = tables / f"round{number}.csv"
        aet("suggest", run, folder, "--count", 16, "--out", table)
        rows = rows_of(table)
        assert list(rows[0])[:2] == ["path", "label"] and not any(row["label"] for row in rows)
        asked += [row["path"] for row in rows]
        table.write_text(
            "path,label,predicted\n"
            + "".join(f"{row['path']},{truth[row['path']]},{row['predicted']}\n" for row in rows)
        )
        aet("train", folder, "--from", run, "--frozen", "--labels", tables, "--out", tmp_path / str(number))
        run = tmp_path / str(number)
    assert len(set(asked)) == 32 and {truth[name] for name in asked[:16]} == set(truth.values())
    predicted = aet_ext.Run(run).predict(folder)
    assert np.mean([truth[path] for path in predicted.paths] == np.array(predicted.labels)) > 0.8
    assert "--overwrite" in aet("suggest", run, folder, "--out", table, expect=2).err


def test_doubtful_images_are_asked_for_and_copies_only_once_each():
    angles = torch.linspace(0, 1.5, 300)
    features = torch.stack([angles.cos(), angles.sin()], 1)
    labels = torch.full((300,), -1).index_put((torch.tensor([0, 299]),), torch.tensor([0, 1]))
    head, none = Pool(features, 2).head(labels), torch.arange(0)
    assert ((choose_rows(features, labels, head, 3, none) - 150).abs() < 60).all()
    assert len(choose_rows(torch.ones(9, 2), torch.full((9,), -1), None, 4, none).unique()) == 4


def test_many_suggestions_are_distinct_and_have_the_drawn_ones_evenly_among_them():
    features = torch.nn.functional.normalize(torch.randn(900, 8, generator=torch.Generator().manual_seed(0)))
    rows = choose_rows(features, torch.full((900,), -1), None, 400, torch.arange(100))
    assert len(rows.unique()) == 400 and rows[:200][rows[:200] < 100].tolist() == [*range(50)]


def test_a_fully_labelled_folder_has_nothing_to_suggest(clothes, features):
    with pytest.raises(aet_ext.InputError, match="no_labels=True"):
        features.suggest(clothes[0], labels=clothes[1])


def test_an_audit_finds_what_was_planted(clothes, better_features, tmp_path):
    folder, rng = shutil.copytree(clothes[0], tmp_path / "data"), np.random.default_rng(0)
    labels, classes = dict(list(clothes[1].items())[:120]), sorted(set(clothes[1].values()))
    wrong = list(labels)[:8]
    labels |= {name: classes[classes.index(labels[name]) - 1] for name in wrong}
    first, second, third, fourth, fifth = (Image.open(folder / f"{row}.png") for row in range(200, 205))
    copies = {
        "saved.jpg": first,
        "larger.png": second.resize((56, 56)),
        "turned.png": third.rotate(90),
        "mirrored.png": ImageOps.mirror(fourth),
    }
    outliers = {
        "white.png": Image.new("L", (28, 28), 255),
        "noise.png": Image.fromarray(rng.integers(256, size=(28, 28), dtype=np.uint8)),
        "blurred.png": fifth.filter(ImageFilter.GaussianBlur(4)),
        "stripes.png": Image.fromarray(picture(0, rng, (28, 28))).convert("L"),
    }
    for name, image in (copies | outliers).items():
        image.save(folder / name)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{a},{b}\n" for a, b in labels.items()))
    aet(
        "train",
        folder,
        "--from",
        better_features.path,
        "--frozen",
        "--labels",
        tmp_path / "labels.csv",
        "--out",
        tmp_path / "run",
    )
    aet("audit", tmp_path / "run", folder, "--out", tmp_path / "findings.csv")
    rows = rows_of(tmp_path / "findings.csv")
    assert list(rows[0]) == ["finding", "path", "score", "detail"]
    for kind, planted in {"label": wrong, "duplicate": copies, "outlier": outliers}.items():
        found = [row for row in rows if row["finding"] == kind]
        assert sorted(found, key=lambda row: -float(row["score"])) == found
        missed = set(planted) - {row["path"] for row in found[: len(planted) + 4]}
        # These features are barely trained, and take some bags for pullovers.
        assert len(missed) <= (kind == "label"), kind
    page = aet_ext.Run(tmp_path / "run").report().read_text()
    assert all(
        text in page for text in ("Doubtful labels", "<small>white.png", "Label these next", "perhaps")
    )


def test_the_forecast_carries_the_last_gain_on_within_bounds():
    def forecast(*accuracies):
        return with_twice_the_labels([Point(2**number, each) for number, each in enumerate(accuracies)])

    assert [forecast(0.6, 0.7), forecast(0.8, 0.7), forecast(0.2, 0.9), forecast(1, 1)] == pytest.approx(
        [0.775, 0.7, 0.95, 1]
    )
    assert forecast(0.5) is None


def test_suggestions_can_be_put_beside_a_one_hot_table(clothes, features, tmp_path):
    (folder, truth), classes = clothes, sorted(set(clothes[1].values()))
    rows = [
        [name, *(str(int(label == each)) for each in classes)] for name, label in list(truth.items())[:30]
    ]
    (tmp_path / "first.csv").write_text("\n".join(map(",".join, [["path", *classes], *rows])))
    (tmp_path / "next.csv").write_text("path,label,predicted\n100.png,Bag,Trouser\n101.png,Bag,Bag\n")
    asked = features.suggest(folder, labels=tmp_path, label_column=",".join(classes), count=1000)
    assert len(asked) == 600 - 32
