import unicodedata

import numpy as np
import pytest

from aet_ext._support.errors import InputError
from aet_ext.data import find_images
from python_tests.data.samples import labels_of, noise, write_images

CLEAN = "path,label\nx/a.png,cat\nx/é 1.png,crème\ny/c.png,cat\n"
LABELS = {"x/a.png": "cat", "x/é 1.png": "crème", "y/c.png": "cat", "y/d.png": None}
SAME_AS_CLEAN = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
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
    "a short row": CLEAN + "y/d.png\n",
}


@pytest.fixture
def label(tmp_path):
    write_images(tmp_path / "photos", *LABELS)

    def label(content):
        (tmp_path / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return find_images(tmp_path / "photos", tmp_path / "labels.csv")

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
        ("path,kind,place\na,cat,home", "cannot tell the columns"),
        ("path,label\n", "labels no image"),
        ("", "cannot tell the columns"),
        (CLEAN.encode("cp1252"), "line 3, is neither UTF-8 nor UTF-16"),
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
