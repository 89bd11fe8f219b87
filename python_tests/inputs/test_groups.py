"""Columns of groups and splits that nobody named."""

import json

import pytest

import aet_ext
from aet_ext._support.errors import InputError
from aet_ext.inputs.discover import find_images
from aet_ext.runs.format_1 import Format2Folders
from python_tests.inputs.samples import numbered, write_images
from python_tests.support import SMALL, at_step


@pytest.fixture
def find(tmp_path):
    def find(header, *rows, folders="....", **options):
        write_images(tmp_path / "data", *(f"{folder}/{row}.png" for row, folder in enumerate(folders)))
        (tmp_path / "t.csv").write_text("\n".join([header, *(f"{n},{row}" for n, row in enumerate(rows))]))
        return find_images(tmp_path / "data", tmp_path / "t.csv", **options)

    return find


@pytest.mark.parametrize(
    ("header", "rows", "classes", "groups"),
    [
        ("path,label,slide,Patient ID", ["a,s,p", "a,t,q", "b,u,q"], ("a", "b"), ("p", "q")),
        ("image,field,forest,video", ["1,0,p", "1,0,q", "0,1,q"], ("field", "forest"), ("p", "q")),
        ("path,label,group", ["a,x", "a,x", "b,y"], ("a", "b"), ()),
        ("path,label,patient", ["a,", "b,"], ("a", "b"), ()),
        ("path,subject", ["p", "q"], ("p", "q"), ()),
    ],
)
def test_which_column_holds_the_groups(find, header, rows, classes, groups):
    catalog = find(header, *rows)
    assert (catalog.classes, catalog.train.annotations.group_names) == (classes, groups)


def test_beside_class_folders_a_table_may_hold_only_groups(find):
    catalog = find("path,patient", "p", "q", "q", folders="aabb")
    assert (catalog.classes, catalog.train.annotations.groups.tolist()) == (("a", "b"), [0, 1, 1, -1])


def test_splits_are_known_by_their_values_and_earlier_runs_use_neither(find):
    table = ("path,label,phase,patient", "a,train,p", "a,train,q", "b,Test,r")
    assert list(find(*table).test.names) == ["2.png"]
    earlier = find(*table, rules=Format2Folders())
    assert earlier.test is None and earlier.train.annotations.groups is None
    with pytest.raises(InputError, match="split_column='none'"):
        find("path,label,split", "a,train", "b,spare")


@pytest.mark.slow
def test_a_run_remembers_the_columns_that_it_used_and_stores_no_others(tmp_path, monkeypatch):
    names, data = numbered(24), tmp_path / "data"
    write_images(data, *names)
    frame = pytest.importorskip("pandas").DataFrame(
        {
            "owner": "Ada Private",
            "path": names,
            "label": ["a", "b", "?"] * 8,
            "patient": [f"p{row // 3}" for row in range(24)],
            "split": ["train"] * 18 + ["test"] * 6,
        }
    )
    with monkeypatch.context() as patch:
        at_step(patch, 1, lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            aet_ext.train(data, tmp_path / "run", labels=frame, steps=2, settings=SMALL)
    record = (tmp_path / "run/run.json").read_text()
    assert "Private" not in record and "owner" not in record
    assert json.loads(record)["source"]["columns"].items() >= {"group": "patient", "split": "split"}.items()
    run = aet_ext.resume(tmp_path / "run")
    scores = run.evaluate(data)
    assert (run.classes, scores["split"], scores["test_images"]) == (("a", "b"), "its test split", 4)
    asked = run.suggest(data, count=2, out=tmp_path / "next.csv")
    assert [each.group for each in asked] == [f"p{names.index(each.path) // 3}" for each in asked]
    assert (tmp_path / "next.csv").read_text().startswith("path,label,predicted,patient")
