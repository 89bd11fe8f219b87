"""Starting again with other arguments, and sharing the folder with other programs."""

import _thread
import shutil
from pathlib import Path
from urllib.parse import urlparse
from urllib.request import url2pathname

import pytest
from PIL import Image

import aet_ext
from aet_ext import InputError
from aet_ext.inputs.inputs import Given


def dot(image, label):
    return {"image": image, "label": label, "radius": 0.5, "points": [(5, 5)]}


def test_labels_follow_images_that_move_but_never_go_to_their_namesakes(serve, photos, tmp_path):
    with serve(photos) as user:
        user.change("label", labels={"00.png": "a"})
    other = shutil.copytree(photos, tmp_path / "other")
    with pytest.raises(InputError, match=r"belongs to the images in .*photos"), serve(other):
        pass
    with serve(photos.rename(tmp_path / "moved")) as user:
        assert user.amounts() == {"a": 1}


def test_the_same_command_does_not_bring_back_a_renamed_class(serve, photos):
    with serve(photos, classes=("a", "b")) as user:
        user.change("rename", name="a", to="c")
    with serve(photos, classes=("a", "b", "d")) as user:
        assert list(user.amounts()) == ["c", "b", "d"]


def test_groups_and_splits_reach_the_table_and_outlast_a_table_with_none(serve, photos, tmp_path):
    tables = [
        "path,label\n00.png,a\n01.png,a\n02.png,b",
        "path,label,patient,split\n00.png,a,p,train\n01.png,a,q,test\n02.png,b,p,train",
        "path,label\n03.png,b",
    ]
    for number, text in enumerate(tables):
        (table := tmp_path / "mine.csv").write_text(text)
        with serve(photos, labels=table):
            found = Given(photos, tmp_path / "out/labels.csv").find()
        if number:
            assert list(found.splits["test"].names) == ["01.png"]
            assert found.train.annotations.group_names == ("p", "q")
    assert len(found.train.annotations.rows) == 3


def test_it_says_when_a_corrected_table_is_not_taken_in(serve, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("aet_ext._support.messages.warn", (said := []).append)
    for label in "ab":
        (table := tmp_path / "mine.csv").write_text(f"path,label\n00.png,{label}\n01.png,b")
        with serve(photos, labels=table):
            assert any("00.png, are not taken in" in each for each in said) == (label == "b")


def test_what_another_program_puts_among_the_masks_is_never_lost(serve, scenes, tmp_path):
    masks = tmp_path / "out/masks"
    with serve(scenes, paint=True, classes=("a", "b", "c")) as user:
        user.change("stroke", **dot("0.png", "a"))
        (masks / "notes.txt").write_text("mine")
        assert "notes.txt" in user.refused("merge", name="c", into=None)
        (masks / "notes.txt").rename(masks / ".DS_Store")
        user.change("merge", name="c", into=None)
        edited = Image.open(masks / "0.png").copy()
        edited.putpixel((9, 9), 1)
        for name in ("0.png", "1.png"):
            edited.save(masks / name)
            assert "another program" in user.refused("stroke", 503, **dot(name, "b"))
    with serve(scenes, paint=True) as user:
        assert user.amounts() == {"a": 2, "b": 2}


def test_a_stroke_after_a_merge_that_failed_keeps_the_other_masks(serve, scenes, monkeypatch):
    with serve(scenes, paint=True, classes=("a", "b")) as user:
        user.change("stroke", **dot("0.png", "a"))
        rename = Path.rename
        with monkeypatch.context() as patch:
            patch.setattr(
                Path, "rename", lambda old, new: rename(old, old / "x" if new.name == "masks" else new)
            )
            user.refused("merge", 503, name="a", into="b")
        user.change("stroke", **dot("1.png", "b"))
    with serve(scenes, paint=True) as user:
        assert user.amounts() == {"a": 1, "b": 1}


def test_no_stroke_is_undone_by_numbers_from_before_a_merge(serve, scenes):
    with serve(scenes, paint=True, classes=("a", "b")) as user:
        first = user.change("stroke", **dot("0.png", "b"))
        user.change("merge", name="a", into="removed in another tab")
        assert "eraser" in user.refused("undo", stroke=first)


def test_a_deleted_image_s_label_never_goes_to_a_namesake_in_a_subfolder(serve, photos):
    (photos / "more").mkdir()
    shutil.copy(photos / "01.png", photos / "more/00.png")
    with serve(photos) as user:
        user.change("label", labels={"00.png": "a"})
    (photos / "00.png").unlink()
    with pytest.raises(InputError, match=r"labels 00\.png, which is gone"), serve(photos):
        pass


def test_the_secret_link_is_on_no_command_line(photos, tmp_path, monkeypatch, capsys):
    seen = []

    def browse(address):
        door = Path(url2pathname(urlparse(address).path))
        seen.extend([address, door.read_text(), door.parent.stat().st_mode & 0o077])
        _thread.interrupt_main()

    monkeypatch.setenv("BROWSER", "any")
    monkeypatch.setattr("webbrowser.open", browse)
    aet_ext.label(photos, tmp_path / "out", pretrained=False)
    link = capsys.readouterr().out.splitlines()[0]
    assert link not in seen[0] and link in seen[1] and seen[2] == 0
