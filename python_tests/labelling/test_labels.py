"""What the page saves is what training reads, and nothing is lost on the way."""

import csv
import errno
import os
import re

import numpy as np
import pytest
from PIL import Image

from aet_ext import InputError
from aet_ext.inputs.inputs import Given
from python_tests.support import aet, class_folder


def as_training_reads(data, out):
    train = Given(data, out / "labels.csv").find().train
    return {name: label for name, label in zip(train.names, train.annotations.names(), strict=True) if label}


def test_any_names_come_back_from_the_table_and_after_a_restart(serve, photos, tmp_path):
    odd = ["=1+1.png", "<b>é, 細胞.png", " lead.png"]
    for number, name in enumerate(odd):
        (photos / f"0{number}.png").rename(photos / name)
    wanted = dict(zip(odd, ["=SUM(A1)", '<i>"a", b', "größe"], strict=True))
    with serve(photos, classes=("unused",)) as user:
        user.change("label", labels=wanted)
        user.change("skip", images=["10.png"], skipped=True)
        assert as_training_reads(photos, tmp_path / "out") == wanted
        port = user.link.split("/")[2]
    with serve(photos) as user:
        assert user.amounts() == {"unused": 0} | dict.fromkeys(wanted.values(), 1)
        assert [card["name"] for card in user.cards("skipped")] == ["10.png"]
        assert user.link.split("/")[2] == port


def test_random_changes_leave_the_table_as_a_plain_dict_would_be(serve, photos, tmp_path):
    rng, model, classes = np.random.default_rng(0), {}, ["a", "b", "c"]
    with serve(photos, classes=tuple(classes)) as user:
        for step in range(60):
            name, other = map(str, rng.choice(classes, 2, replace=False))
            if step % 10 == 4:
                user.change("rename", name=name, to=(other := f"new {step}"))
            elif step % 10 == 9:
                user.change("merge", name=name, into=other)
                user.change("add", name=f"new {step}")
            else:
                labels = {f"{n:02}.png": name if step % 4 != 3 else None for n in rng.integers(20, size=4)}
                user.change("label", labels=labels)
                model |= labels
            if step % 5 == 4:
                model = {image: other if label == name else label for image, label in model.items()}
                classes = [*(each for each in classes if each != name), f"new {step}"]
            assert as_training_reads(photos, tmp_path / "out") == {k: v for k, v in model.items() if v}


@pytest.mark.parametrize("name", ["", "?", "-1", "unlabelled", "NA", "a\nb", "CAT", "x" * 101])
def test_a_name_that_would_not_read_back_as_its_own_class_is_refused(serve, photos, name):
    with serve(photos, classes=("cat", "dog")) as user:
        assert user.refused("rename", name="dog", to=name)
        assert list(user.amounts()) == ["cat", "dog"]


def test_a_second_tab_neither_confirms_over_a_label_nor_revives_a_renamed_class(serve, photos, tmp_path):
    with serve(photos, classes=("a", "b")) as user:
        first = user.change("label", labels={"00.png": "b"})
        user.change("label", labels={"00.png": "a"})
        user.change("label", id=first, labels={"00.png": "b"})
        user.change("rename", name="b", to="c")
        guesses = {"00.png": "b", "01.png": "b"}
        user.change("label", labels=guesses, only_if=dict.fromkeys(guesses))
    assert as_training_reads(photos, tmp_path / "out") == {"00.png": "a", "01.png": "c"}


def test_class_folders_and_a_table_are_taken_in_and_never_changed(serve, tmp_path):
    data = class_folder(tmp_path / "data", 2, classes=("cat", "dog", "unlabelled"))
    (table := tmp_path / "mine.csv").write_text("file;class\nunlabelled000;bird\nunlabelled001;cat\n")
    before = {path: path.read_bytes() for path in [table, *data.rglob("*.png")]}
    with serve(data, labels=table) as user:
        assert user.amounts() == {"bird": 1, "cat": 3, "dog": 2}
        user.change("label", labels={"dog/dog000.png": "cat", "unlabelled/unlabelled001.png": None})
        user.change("rename", name="dog", to="hound")
        assert "class folder" in user.refused("label", labels={"cat/cat000.png": None})
    with serve(data, labels=table) as user:
        assert user.amounts() == {"bird": 1, "cat": 3, "hound": 1}
    assert sorted(as_training_reads(data, tmp_path / "out").values()) == [
        "bird",
        "cat",
        "cat",
        "cat",
        "hound",
    ]
    assert before == {path: path.read_bytes() for path in [table, *data.rglob("*.png")]}


def test_groups_and_splits_stay_in_the_table_and_test_images_are_never_offered(serve, photos, tmp_path):
    rows = [
        f"{n:02}.png,{'ab'[n % 2] * (n % 10 < 4)},p{n // 10},{'test' if n >= 80 else 'train'}"
        for n in range(90)
    ]
    (table := tmp_path / "mine.csv").write_text("\n".join(["path,label,patient,split", *rows]))
    with serve(photos, labels=table):
        pass
    with serve(photos) as user:
        user.change("label", labels={"15.png": "a"})
        assert max(card["name"] for card in user.cards("these", rows=list(range(80)))) == "79.png"
        assert "no image" in user.refused("label", labels={"85.png": "a"})
    with (tmp_path / "out/labels.csv").open(newline="") as file:
        written = {row.pop("path"): list(row.values()) for row in csv.DictReader(file)}
    assert [written[f"{n}.png"] for n in (15, 16, 81)] == [
        ["a", "p1", "train"],
        ["", "p1", "train"],
        ["b", "p8", "test"],
    ]


def test_a_full_disk_keeps_the_table_and_the_change_can_be_sent_again(serve, photos, tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with serve(photos, classes=("a",)) as user:
        user.change("label", labels={"00.png": "a"})
        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", full)
            assert re.match(
                "No space.*labels.csv", user.refused("label", 503, id="again", labels={"01.png": "a"})
            )
        assert user.amounts() == {"a": 1}
        assert as_training_reads(photos, tmp_path / "out") == {"00.png": "a"}
        user.change("label", id="again", labels={"01.png": "a"})
        assert len(as_training_reads(photos, tmp_path / "out")) == 2


def test_a_table_that_was_edited_meanwhile_is_not_overwritten(serve, photos, tmp_path):
    with serve(photos) as user:
        user.change("label", labels={"00.png": "a"})
        with (tmp_path / "out/labels.csv").open("a") as file:
            file.write("05.png,b\n")
        assert "another program" in user.refused("label", 503, labels={"01.png": "a"})
    with serve(photos) as user:
        assert user.amounts() == {"a": 1, "b": 1}


def test_a_folder_in_use_is_refused(serve, photos):
    with serve(photos), pytest.raises(InputError, match="in use by another"), serve(photos):
        pass


def test_bad_input_exits_with_2_and_writes_nothing(photos, tmp_path):
    (photos / "labels.csv").write_text("mine")
    assert "not an empty folder" in aet("label", photos, "--out", photos, expect=2).err
    assert "does not exist" in aet("label", tmp_path / "none", "--out", tmp_path / "out", expect=2).err
    assert "among the images" in aet("label", photos, "--out", photos / "out", "--paint", expect=2).err
    assert "--port 70000" in aet("label", photos, "--out", tmp_path / "out", "--port", 70000, expect=2).err
    assert not (tmp_path / "out").exists() and not (photos / "out").exists()
    assert (photos / "labels.csv").read_text() == "mine"


def test_deep_images_are_shown_in_one_range(serve, tmp_path):
    (data := tmp_path / "deep").mkdir()
    for name, top in (("bright", 3000), ("dim", 1000)):
        Image.fromarray(np.linspace(0, top, 600).reshape(20, 30).astype(np.uint16)).save(data / f"{name}.png")
    with serve(data) as user:
        bright, dim = (user.desk.live.picture(row, 256) for row in range(2))
    assert bright.shape == (1, 20, 30)
    assert bright.max() > 230
    assert dim.max() == pytest.approx(bright.max() / 3, abs=8)
