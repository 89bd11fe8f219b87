import csv
import io
import random
import subprocess
import sys
import unicodedata

import numpy as np
import pytest

from aet_ext._support.errors import InputError
from aet_ext.images import load_images
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.inputs import Given, Inputs
from aet_ext.inputs.summary import say_classes
from aet_ext.inputs.tables.parse import Columns
from python_tests.inputs.samples import TINY, labels_of, noise, write_images

CLEAN = "path,label\nx/a.png,cat\nx/é 1.png,crème\ny/c.png,cat\n"
LABELS = {"x/a.png": "cat", "x/é 1.png": "crème", "y/c.png": "cat", "y/d.png": None}
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-16 with no mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.replace(",", ";").encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,\n"),
    "title": "Pets, spring survey,,\nsep=,\n\n" + CLEAN,
    "header case": CLEAN.replace("path,label", "File Name,CLASS"),
    "padding": CLEAN.replace(",", " , "),
    "extra columns": 'id;Label;note;image_path\n1;cat;"a; b,\nc";x/a.png\n2;crème;;x/é 1.png\n3;cat;;y/c.png',
    "backslashes": CLEAN.replace("/", "\\"),
    "no extensions": CLEAN.replace(".png", ""),
    "bare names": CLEAN.replace("x/", "").replace("y/", "./y/"),
    "other case": CLEAN.replace(".png", ".PNG"),
    "from the table": CLEAN.replace("x/", "photos/x/"),
    "from another machine": CLEAN.replace("x/", "C:\\Users\\me\\pets\\x\\"),
    "decomposed": unicodedata.normalize("NFD", CLEAN),
    "no header": CLEAN.partition("\n")[2],
    "unknown headers": "Pets\nTier;Bild\ncat;a\ncrème;é 1\ncat;c\n",
    "repeated rows": CLEAN + CLEAN,
    "an empty label": CLEAN + "y/d.png,\n",
    "spaces": CLEAN.replace(",", " "),
    "spaces and no header": "x/a.png cat\nx/é 1.png  crème\ny/c cat\ny/d.png\n",
    "one-hot": "image,crème,cat\na,0.0,1.0\né 1,1.000e+00,0e0\nc,False,True\nd,0,0",
    "uploads": CLEAN.replace("x/", "/data/upload/1/").replace("y/", "/data/upload/2/0a1b2c3d-"),
    "local files": CLEAN.replace("x/", "/data/local-files/?d=pets/x/").replace("é 1", "%C3%A9%201"),
    "signed URLs": CLEAN.replace("x/", "s3://bucket/").replace(
        "y/c.png", "https://h.example/y/c.png?sig=a/b"
    ),
    "a short row": CLEAN + "y/d.png\n",
}


@pytest.fixture
def label(tmp_path):
    write_images(tmp_path / "photos", *LABELS)

    def label(content, **columns):
        (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return find_images(tmp_path / "photos", tmp_path / "labels.csv", columns=Columns(**columns))

    return label


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_a_table_gives_the_same_labels_however_it_was_saved(label, content):
    catalog = label(content)
    assert labels_of(catalog.train) == LABELS
    assert catalog.classes == ("cat", "crème")


def test_labels_stay_text(label):
    assert label('path,label\na,=1+1\nc,"<b>, ""x"""\nd,007\n').classes == ("007", '<b>, "x"', "=1+1")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\na.png,dog", "line 6: 'a.png' is labelled 'dog', but 'cat' on line 2"),
        (CLEAN + "gone.png,dog", "line 5: no image 'gone.png'"),
        (CLEAN + "z/d.png,dog", "line 5: no image 'z/d.png'"),
        (CLEAN + "/old/z/d.png,dog", "line 5: no image '/old/z/d.png'"),
        (CLEAN + ",dog", "line 5: 'dog' names no image"),
        (CLEAN + "d,Cat", "line 5: 'Cat' is spelt 'cat' on line 2"),
        (CLEAN + "d,cat.", "line 5: 'cat.' is spelt 'cat' on line 2"),
        (CLEAN + "d,\uff43at", "line 5: .* is spelt 'cat' on line 2"),
        (CLEAN + "d,#N/A", "line 5: '#N/A' usually means no label"),
        (CLEAN + "d,cat,dog", "line 5, has 3 cells under 2 headers"),
        (CLEAN.replace("a.png,cat", 'a.png,"cat'), "line 2: .*quotation mark"),
        ("path,label\na,1\nc,1.0", "line 3: '1.0' is spelt '1'"),
        ("gone.png,dog\na.png,cat", "line 1: no image 'gone.png'"),
        ("path,label,Label\na,cat,dog", "'label' and 'Label' could each be the label"),
        ("path,kind,place\na,cat,home", "cannot tell the columns.*path_column=... and label_column="),
        ("image,cat,dog\na,1,0\nc,1,1", "line 3, has 1 under 'cat' and 1 under 'dog'"),
        ("path,label\ns3://b/p/a.png,cat\ns3://b/q/a.png,dog", "line 3: .* but 'cat' on line 2"),
        ("path,label\n", "labels no image"),
        ("", "is empty"),
        (b"path,label\na,\x81\0\x8d", "is not text"),
        (b"PK\x03\x04", "spreadsheet"),
    ],
)
def test_a_doubtful_table_is_refused_with_its_line(label, content, message):
    with pytest.raises(InputError, match=message):
        label(content)


@pytest.mark.parametrize(("twin", "name"), [("y/a.png", "a.png"), ("x/a.jpg", "x/a")])
def test_an_ambiguous_name_lists_its_candidates(label, tmp_path, twin, name):
    write_images(tmp_path / "photos", twin)
    with pytest.raises(InputError, match=f"line 2: '{name}' could be .*{twin}"):
        label(f"path,label\n{name},cat")


def test_a_table_spans_the_splits(tmp_path):
    write_images(tmp_path, "train/1.png", "test/1.png")
    (tmp_path / "labels.csv").write_text("path,label\ntest/1.png,ant\ntrain/1.png,bee")
    catalog = find_images(tmp_path, tmp_path / "labels.csv")
    assert (catalog.train.labels.tolist(), catalog.test.labels.tolist()) == ([1], [0])
    with pytest.raises(InputError, match=r"line 2: no image 'test/1\.png'"):
        find_images(tmp_path / "train", tmp_path / "labels.csv")


def test_rows_of_an_array_are_labelled_by_name_or_number(tmp_path):
    np.save(tmp_path / "a.npy", noise(3, 8, 8))
    (tmp_path / "labels.csv").write_text("id,label\n2,ant\na.npy[0],bee")
    assert find_images(tmp_path / "a.npy", tmp_path / "labels.csv").train.labels.tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,choice,image\n1,cat,a\n2,crème,é 1\n3,cat,c", {"label": "choice"}),
        ("Bild;path;Tier;label\na;?;cat;1\né 1;?;crème;2\nc;?;cat;3", {"path": "bild", "label": "Tier"}),
        ("7,a,home,cat\n8,é 1,home,crème\n9,c,park,cat", {"path": "2", "label": "4"}),
        ("nr,bild,ort,tier\n7,a,home,cat\n8,é 1,home,crème\n9,c,park,cat", {"path": "2", "label": "4"}),
        ("path,label,label\na,1,cat\né 1,2,crème\nc,3,cat", {"label": "3"}),
        ("image,age,cat,crème\na,3,1,0\né 1,4,0,1\nc,5,1,0", {"label": "cat,crème"}),
        ('foto  n  tier\na  1  cat\n"é 1"  2  crème\nc  3  cat', {"path": "foto", "label": "tier"}),
        ("tier,foto\ncat,a\ncrème,é 1\ncat,c", {"path": "foto"}),
    ],
)
def test_naming_the_columns_settles_a_table(label, content, columns):
    assert labels_of(label(content, **columns).train) == LABELS


def test_a_named_column_that_is_absent_is_not_guessed(label):
    with pytest.raises(InputError, match=r"label_column='kind': .* no such column; it starts 'path,label'"):
        label(CLEAN, label="kind")


def test_the_separator_is_the_one_that_leaves_names_of_images(label):
    assert label("a.png;0,5\nc.png;1,5").classes == ("0,5", "1,5")
    assert label("a.png,x;y\nc.png,x;z").classes == ("x;y", "x;z")


def test_a_folder_of_tables_is_read_as_one(tmp_path):
    write_images(tmp_path / "photos", *LABELS)
    (tables := tmp_path / "tables").mkdir()
    (tables / "first.tsv").write_text("foto\ttier\tplace\na\tcat\thome\nc\t\tpark")
    (tables / "next.csv").write_text("path,label,score\nx/a.png,,1\nx/é 1.png,crème,2\ny/c.png,cat,3")
    (tables / "README.txt").write_text("Who labelled what")

    def find(label="tier"):
        return find_images(tmp_path / "photos", tables, columns=Columns("foto", label))

    assert labels_of(find().train) == LABELS
    with pytest.raises(InputError, match=r"no table in .* has such a column"):
        find("animal")
    (tables / "other.csv").write_text("path,label\na,dog")
    with pytest.raises(
        InputError, match=r"other.csv, line 2: 'a' is labelled 'dog', but 'cat' on first.tsv, line 2"
    ):
        find()


def test_groups_and_splits_follow_their_images(label, tmp_path, caplog):
    content = "path,label,patient,split\na,cat,p2,Train\né 1,,p2,\nc,cat,p1,testing\nd,dog,,valid"
    catalog = label(content)
    assert "group_column='none'" in caplog.text and "split_column='none'" in caplog.text
    assert [labels_of(each) for each in catalog.splits.values()] == [
        {"x/a.png": "cat", "x/é 1.png": None},
        {"y/d.png": "dog"},
        {"y/c.png": "cat"},
    ]
    assert [each.annotations.groups.tolist() for each in catalog.splits.values()] == [[1, 1], [-1], [0]]
    inputs = Inputs(
        Given(tmp_path / "photos", tmp_path / "labels.csv", Columns(group="patient", split="none"))
    )
    annotations = inputs.train(TINY).subset([2, 0]).annotations
    assert [annotations.group_names[group] for group in annotations.groups] == ["p1", "p2"]
    unused = label(content, group="none", split="none").train
    assert unused.annotations.groups is None and len(unused) == 4
    for change, message in (
        ("p2,testing", "'p2' has images in both train and test"),
        ("p1,3", "none of train"),
    ):
        with pytest.raises(InputError, match=message):
            label(content.replace("p1,testing", change), group="patient", split="split")


def test_a_table_with_no_labels_moves_images_and_leaves_their_classes(tmp_path):
    pixels = write_images(tmp_path, "train/ant/1.png", "train/bee/2.png", "test/ant/3.png")
    (tmp_path / "t.csv").write_text("path,fold\n2.png,test")
    test = find_images(tmp_path, tmp_path / "t.csv", columns=Columns(split="fold")).test
    assert labels_of(test) == {"train/bee/2.png": "bee", "test/ant/3.png": "ant"}
    assert np.array_equal(load_images(test, TINY).read([0, 1]), pixels[1:])


@pytest.mark.parametrize(
    ("labels", "word"),
    [
        (["a", "b", "unknown", "a"], "'unknown' is being used as a class"),
        (["scab", "rust", "scab rust", "rust"], "'scab rust' looks like several labels"),
        (["-1", "1", "1", "1"], None),
        (["hot dog", "dog", "sea, open", "dog"], None),
    ],
)
def test_every_class_is_counted_and_doubtful_ones_are_named(label, caplog, labels, word):
    say_classes(label("path;label\n" + "".join(f"{a};{b}\n" for a, b in zip(LABELS, labels, strict=True))))
    assert all(f"{name} ({labels.count(name)})" in caplog.text for name in labels)
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert [word in each for each in warnings] == ([True] if word else [])


def random_table(generator):
    """A table as some tool might write it, and the labels that it means."""
    words = ["cat", "crème", "größe 2", 'a "b"', "x,y", "p;q", "007", "=1+1", "l\u2019été", ""]
    labels = {name: generator.choice(words) for name in generator.sample(list(LABELS), 3)}
    labels[next(iter(labels))] = "dog"
    header = [
        generator.choice(["path", "File Name", "image_id"]),
        generator.choice(["Label", "class"]),
        "note",
    ]
    spell = generator.choice([str, lambda name: name[2:-4], lambda name: "https://h.example/" + name])
    rows = [header, *([spell(name), label, generator.choice(words)] for name, label in labels.items())]
    order, text = generator.sample(range(3), 3), io.StringIO()
    style = {
        "delimiter": generator.choice(",;\t|"),
        "quoting": generator.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    }
    csv.writer(text, **style).writerows([row[place] for place in order] for row in rows)
    content = text.getvalue().encode(generator.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    return content, {name: labels.get(name) or None for name in LABELS}


def test_random_tables_give_the_labels_that_were_written(label):
    for seed in range(200):
        content, expected = random_table(random.Random(seed))
        assert labels_of(label(content).train) == expected, seed


@pytest.mark.slow
def test_the_tables_can_be_imported_first():
    subprocess.run([sys.executable, "-c", "import aet_ext.inputs.tables.parse"], check=True)
