"""The figures that a user would publish: the accuracy, the counts and what is unknown."""

import csv
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps

import aet_ext
from python_tests.support import SMALL, aet, picture, texture

pytestmark = pytest.mark.slow


def head(features, images, out, labels, **keywords):
    return aet_ext.train(images, out, labels=labels, start_from=features, frozen=True, **keywords)


@pytest.fixture(scope="module")
def given(clothes):
    return dict(list(clothes[1].items())[:80])


@pytest.fixture(scope="module")
def run(clothes, features, given, tmp_path_factory):
    return head(features, clothes[0], tmp_path_factory.mktemp("head"), given)


def test_a_run_scores_itself_with_no_images_as_it_does_with_them(run, clothes, given):
    alone, again = aet("evaluate", run.path, "--json").json(), run.evaluate(clothes[0], labels=given)
    for key in ("accuracy", "interval", "recall", "labels_only_accuracy", "test_images"):
        assert alone[key] == again[key], key
    truth = np.mean(np.array(run.predict(clothes[0]).labels) == list(clothes[1].values()))
    assert alone["test_images"] == 80 and alone["interval"][0] <= truth <= alone["interval"][1]
    assert "90% interval" in aet("evaluate", run.path).out


def test_a_run_with_nothing_to_score_says_so(features, tmp_path):
    assert "no labels to score against" in aet("evaluate", features.path, expect=2).err
    in_memory = head(features, np.zeros((4, 28, 28), np.uint8), tmp_path, None)
    assert "images were in memory" in aet("evaluate", in_memory.path, expect=2).err


def test_suggested_labels_do_not_pass_for_a_random_sample(clothes, features, tmp_path):
    (folder, truth), labels = clothes, {}
    for _ in range(3):
        asked = features.suggest(folder, labels=labels or None, count=20)
        labels |= {each.path: truth[each.path] for each in asked}
    run = head(features, folder, tmp_path, labels)
    scores, real = run.evaluate(), np.mean(np.array(run.predict(folder).labels) == list(truth.values()))
    assert scores["interval"][0] <= real <= scores["interval"][1]
    assert abs(scores["accuracy"] - real) < abs(scores["accuracy_on_labels"] - real)


@pytest.mark.parametrize("tie", ["copies", "mirrors", "patients"])
def test_arbitrary_labels_score_no_better_than_chance(tie, features, tmp_path, caplog):
    (tmp_path / "photos").mkdir()
    for number in range(60):
        image = texture(number).convert("L")
        other = {"copies": image, "mirrors": ImageOps.mirror(image), "patients": image.crop((6, 0, 64, 58))}
        for name, each in ((f"{number}a.png", image), (f"{number}b.png", other[tie])):
            each.resize((28, 28)).save(tmp_path / "photos" / name)
    scores = []
    for seed in range(5):
        tosses, grouped = np.random.default_rng(seed).choice(["x", "y"], 60), tie == "patients"
        rows = [f"{n}{side}.png,{tosses[n]}" + f",p{n}" * grouped for n in range(60) for side in "ab"]
        (tmp_path / "labels.csv").write_text("\n".join(["path,label" + ",patient" * grouped, *rows]))
        run = head(features, tmp_path / "photos", tmp_path / str(seed), tmp_path / "labels.csv")
        scores.append(run.evaluate())
    assert np.mean([each["accuracy"] for each in scores]) < 0.6
    assert sum(each["interval"][0] <= 0.5 <= each["interval"][1] for each in scores) >= 4
    doubted = [each for each in run.audit(tmp_path / "photos") if each.finding == "label"]
    assert 36 < len(doubted) < 84 and "barely predict" in caplog.text


def test_right_labels_are_seldom_doubted_in_a_small_folder(clothes, better_features):
    labels = dict(list(clothes[1].items())[:100])
    found = better_features.audit([clothes[0] / name for name in labels], labels=list(labels.values()))
    assert sum(each.finding == "label" for each in found) <= 3


def test_classes_with_no_label_are_noticed_from_few_labels(clothes, features, tmp_path, caplog):
    folder, truth = clothes
    names = (
        name for wanted in ("Trouser", "Pullover") for name in [n for n in truth if truth[n] == wanted][:10]
    )
    run = head(features, folder, tmp_path, {name: truth[name] for name in names})
    assert "classes with no label" in caplog.text and run.evaluate()["interval"][0] < 0.5


def test_counts_hold_the_truth_and_trust_the_labels_given(run, clothes, given, tmp_path):
    printed = aet("predict", run.path, clothes[0], "--json", "--out", tmp_path / "p.csv").json()
    assert printed["given"] == 80 and sum(n["estimate"] for n in printed["counts"].values()) == pytest.approx(
        600, abs=0.1
    )
    for name, real in Counter(clothes[1].values()).items():
        assert printed["counts"][name]["low"] <= real <= printed["counts"][name]["high"]
    with (tmp_path / "p.csv").open() as file:
        assert {row["path"]: row["given"] for row in csv.DictReader(file) if row["given"]} == given
    known = run.predict([clothes[0] / name for name in given]).counts
    assert known == {name: (count,) * 3 for name, count in Counter(given.values()).items()}


def test_unknown_images_get_no_label_at_the_rate_asked_for(clothes, features, given, tmp_path):
    paths, rng = sorted(clothes[0].iterdir()), np.random.default_rng(0)
    run = head(features, paths[:300], tmp_path / "run", [given.get(path.name) for path in paths[:300]])
    assert 0.05 < run.predict(paths[300:], unknown=0.1).labels.count("") / 300 < 0.16
    stripes = [picture(0, rng, (28, 28))[..., 0] for _ in range(10)]
    found = run.predict(stripes, unknown=0.02)
    assert found.labels == [""] * 10 and all(count.high == 0 for count in found.counts.values())
    for rate, cause in ((2, "between 0 and 1"), (0.001, "999 training images")):
        with pytest.raises(aet_ext.InputError, match=cause):
            run.predict(stripes, unknown=rate)

    session = pytest.importorskip("onnxruntime").InferenceSession(
        run.export(tmp_path / "m.onnx", unknown=0.1)
    )
    pixels = np.stack([np.asarray(Image.open(path)) for path in paths[300:400]] + stripes)
    flagged = session.run(["unknown"], {"images": pixels[:, None]})[0]
    assert flagged.tolist() == [not label for label in run.predict(pixels, unknown=0.1).labels]


def test_sorting_copies_by_the_given_label_and_touches_no_file(clothes, features, tmp_path):
    photos, names = tmp_path / "photos", {"Trouser": "../up", "Pullover": "a/b"}
    labels = {}
    for row, (name, label) in enumerate([pair for pair in clothes[1].items() if pair[1] in names][:40]):
        (photos / str(row % 2)).mkdir(parents=True, exist_ok=True)
        shutil.copy(clothes[0] / name, photos / f"{row % 2}/{row // 2}.png")
        labels[f"{row % 2}/{row // 2}.png"] = names[label]
    labels["0/0.png"] = next(name for name in names.values() if name != labels["0/0.png"])
    run = head(features, photos, tmp_path / "run", labels)
    before = {path: path.read_bytes() for path in photos.rglob("*.png")}
    aet("predict", run.path, photos, "--sort-into", tmp_path / "sorted")
    folders = {"../up": "%2E.%2Fup", "a/b": "a%2Fb"}
    assert {path: path.read_bytes() for path in (tmp_path / "sorted").rglob("*.png")} == {
        tmp_path / "sorted" / folders[label] / name: before[photos / name] for name, label in labels.items()
    }
    for place, cause in ((tmp_path / "sorted", "not an empty folder"), (photos / "new", "among the images")):
        assert cause in aet("predict", run.path, photos, "--sort-into", place, expect=2).err
    assert {path: path.read_bytes() for path in photos.rglob("*.png")} == before


def test_a_run_of_one_image_tells_others_apart(clothes, features, tmp_path):
    paths = sorted(clothes[0].iterdir())[:5]
    vectors = head(features, paths[:1], tmp_path, None).embed(paths).features
    assert np.linalg.matrix_rank(vectors) == 5


@pytest.fixture(scope="module")
def by_heart(tmp_path_factory):
    """A folder with coin-toss labels, and a network that has learned every one."""
    folder, tosses = tmp_path_factory.mktemp("tosses"), np.random.default_rng(0).choice(["x", "y"], 40)
    for number, label in enumerate(tosses):
        (folder / label).mkdir(exist_ok=True)
        texture(number).resize((16, 16)).save(folder / label / f"{number}.png")
    settings = SMALL | {"labels.held_out": 0, "labels.monitor": 0}
    out = tmp_path_factory.mktemp("by-heart")
    return folder, aet_ext.train(folder, out, method="supervised", steps=2, settings=settings)


def with_jpeg_copies(folder, out):
    for path in list(shutil.copytree(folder, out).rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"), quality=95)
    return out


@pytest.mark.parametrize("keywords", [{"frozen": True}, {"method": "supervised", "steps": 1}])
def test_what_a_parent_learned_tests_no_child_nor_do_its_copies(keywords, by_heart, tmp_path):
    folder, parent = by_heart
    run = aet_ext.train(
        with_jpeg_copies(folder, tmp_path / "data"), tmp_path / "run", start_from=parent, **keywords
    )
    assert not run._open.predictor(torch.device("cpu")).left_out()


def test_later_copies_are_left_out_and_a_later_class_counts_as_mistakes(by_heart, features, tmp_path):
    run = head(features, by_heart[0], tmp_path / "run", None)
    later, own = with_jpeg_copies(by_heart[0], tmp_path / "data"), run.evaluate()
    assert run.evaluate(later)["accuracy"] == own["accuracy"]
    (later / "z").mkdir()
    for number in range(5):
        texture(100 + number).save(later / f"z/{number}.png")
    assert run.evaluate(later)["accuracy"] == pytest.approx(own["accuracy"] * 40 / 45)


def test_one_label_a_class_gives_the_widest_interval(clothes, features, tmp_path):
    run = head(
        features,
        clothes[0],
        tmp_path,
        {name: label for label, name in {b: a for a, b in clothes[1].items()}.items()},
    )
    assert run.evaluate()["interval"] == [0, 1] and "anywhere" in aet("evaluate", run.path).out


def test_labels_only_in_test_give_a_run_to_embed_with(by_heart, features, tmp_path):
    shutil.copytree(by_heart[0], tmp_path / "data/test")
    shutil.copytree(by_heart[0] / "x", tmp_path / "data/train")
    assert len(head(features, tmp_path / "data", tmp_path / "run", None).embed(by_heart[0]).paths) == 40


def test_a_table_of_corrections_keeps_the_other_folder_labels(by_heart, features, tmp_path):
    name = next(by_heart[0].glob("x/*")).name
    (tmp_path / "fix.csv").write_text(f"path,label\nx/{name},y\n")
    found = head(features, by_heart[0], tmp_path / "run", tmp_path / "fix.csv").predict(by_heart[0])
    assert all(found.given) and found.given[found.paths.index(f"x/{name}")] == "y"


def test_a_student_is_scored_on_its_teacher_s_table(run, clothes, tmp_path):
    student = aet_ext.train(clothes[0], tmp_path, teacher=run, steps=2, settings=SMALL)
    assert (
        student.evaluate()["test_images"] == 80
        and not student.evaluate(clothes[0], labels=run._open.inputs.own_labels)["near_copies"]
    )
