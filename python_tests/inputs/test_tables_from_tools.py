"""Tables as spreadsheets and our own commands leave them."""

import os
import sys
import zipfile

import pytest

from aet_ext._support.errors import InputError
from aet_ext.export.tables import write_table
from aet_ext.inputs.class_names import respelt
from aet_ext.inputs.discover import find_images
from aet_ext.inputs.tables.parse import Columns
from aet_ext.runs.format_1 import Format2Folders
from python_tests.inputs.samples import labels_of, write_images


@pytest.fixture
def find(tmp_path):
    write_images(tmp_path / "data", *(f"{number}.png" for number in range(4)))

    def find(content, encoding="utf-8", **options):
        (tmp_path / "t.csv").write_bytes(content.encode(encoding))
        return find_images(tmp_path / "data", tmp_path / "t.csv", **options)

    return find


def table(*labels):
    return "path,label\n" + "".join(f"{number}.png,{label}\n" for number, label in enumerate(labels))


def write_workbook(path, merged="", **sheets):
    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    merges = f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>' if merged else ""
    with zipfile.ZipFile(path, "w") as book:
        kind = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
        listed = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        links = "".join(
            f'<Relationship Id="{name}" Type="{kind}/worksheet" Target="worksheets/{name}.xml"/>'
            for name in sheets
        )
        top = f'<Relationship Id="a" Type="{kind}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{top}</Relationships>")
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{kind}"><sheets>{listed}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        for name, rows in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in rows)
            book.writestr(
                f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{cells}</sheetData>{merges}</worksheet>"
            )


@pytest.mark.usefixtures("find")
def test_a_workbook_gives_its_one_table_of_images(tmp_path):
    rows, path = [["Survey"], ["id", "label"], [0, "森林"], [1], [2, 7.0]], tmp_path / "t.xlsx"
    write_workbook(path, notes=[["Read me"]], key=[["code", "meaning"], [7, "sea"]], rows=rows, empty=[])
    assert find_images(tmp_path / "data", path).train.annotations.names() == ["森林", None, "7", None]
    write_workbook(path, merged="B3:B4", rows=rows)
    assert find_images(tmp_path / "data", path).train.annotations.names() == ["森林", "森林", "7", None]
    write_workbook(path, rows=[[], *rows, [9, "x"]])
    with pytest.raises(InputError, match="line 7: no image '9'"):
        find_images(tmp_path / "data", path)
    write_workbook(path, May=rows, June=rows)
    with pytest.raises(InputError, match="the sheets 'May', 'June'"):
        find_images(tmp_path / "data", path)


def write_ods(path, rows, spans=(1, 1)):
    """The cell `cat` spans that many rows and columns."""

    def cell(value):
        if value is None:
            return "<table:covered-table-cell/>"
        down, across = spans if value == "cat" else (1, 1)
        return (
            f'<table:table-cell office:value-type="string" table:number-rows-spanned="{down}" '
            f'table:number-columns-spanned="{across}"><text:p>{value}</text:p></table:table-cell>'
        )

    cells = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(path, "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="rows">{cells}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )


@pytest.mark.usefixtures("find")
@pytest.mark.parametrize("across", [1, 2])
def test_an_ods_workbook_gives_its_labels(tmp_path, across):
    write_ods(
        path := tmp_path / "t.ods", [["path", "label"], ["0.png", "cat"], ["2.png", "森林"]], (1, across)
    )
    assert find_images(tmp_path / "data", path).train.annotations.names() == ["cat", None, "森林", None]


@pytest.mark.usefixtures("find")
@pytest.mark.parametrize("down", [2, 10])
def test_a_label_merged_down_the_rows_of_an_ods_workbook_is_not_lost(tmp_path, down):
    write_ods(path := tmp_path / "t.ods", [["path", "label"], ["0.png", "cat"], ["1.png", None]], (down, 1))
    with pytest.raises(InputError, match=r"merged down several rows.*save it as XLSX"):
        find_images(tmp_path / "data", path)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("gbk", "森林"),
        ("cp949", "숲"),
        ("cp1251", "да"),
        ("cp1250", "łąka"),
        ("shift_jis", "ねこ"),
        ("cp1253", "γάτα"),
    ],
)
def test_another_code_page_is_refused_with_a_name_as_read(find, encoding, name):
    for content in (table(name, "b"), f"path,label\n{name}.png,a"):
        with pytest.raises(InputError, match=r"reads as '.+': save it as CSV UTF-8"):
            find(content, encoding)
    assert find(f"path,label,note\n0,a,{name}\n1,b,", encoding).classes == ("a", "b")


def test_names_that_could_be_western_are_shown(find, caplog):
    assert find(table("größe", "b"), "cp1252").classes == ("b", "größe")
    assert "reads as 'größe'. If that is wrong, save it as CSV UTF-8" in caplog.text


@pytest.mark.parametrize("mark", ["-1", "-1.0", "?", "Unlabeled", "unlabelled", "no_label"])
def test_a_mark_for_no_label_is_counted_unless_it_is_vouched_for(find, tmp_path, caplog, mark):
    content, expected = table("a", mark, "b", mark), ["a", None, "b", None]
    assert find(content).train.annotations.names() == expected
    assert f"{mark!r} (2) are taken as unlabelled" in caplog.text
    assert find(content + "1.png,b").train.annotations.names() == ["a", "b", "b", None]
    assert find_images(tmp_path / "data", ["a", mark, "b", mark]).train.annotations.names() == expected
    assert mark in find(content, as_given=True).classes
    assert mark in find(content, usual_classes=(mark,)).classes


def test_a_folder_for_no_label_is_no_class_and_a_table_adds_to_the_others(tmp_path):
    write_images(tmp_path, "cat/1.png", "dog/2.png", "no_label/3.png")
    assert find_images(tmp_path).train.annotations.names() == ["cat", "dog", None]
    assert find_images(tmp_path, {"3.png": "cat"}).train.annotations.names() == ["cat", "dog", "cat"]
    with pytest.raises(InputError, match="item 0: 'Cat' is spelt 'cat' as a folder"):
        find_images(tmp_path, {"3.png": "Cat"})


@pytest.mark.parametrize(
    "pair",
    [
        ("007", "7"),
        ("+1", "1"),
        ("0.50", "0.5"),
        ("sea_lake", "Sea lake"),
        ("crème", "crÃ¨me"),
        ("a", "['a']"),
    ],
)
def test_one_class_spelt_two_ways_is_refused_however_it_came(find, tmp_path, pair):
    with pytest.raises(InputError, match=r"line 3: .* is spelt .* on line 2"):
        find(table(*pair))
    with pytest.raises(InputError, match="is spelt"):
        find_images(tmp_path / "data", [*pair, *pair])
    assert set(find(table(*pair), as_given=True).classes) == set(pair)


def test_classes_that_differ_only_a_little_stay_apart(find):
    for names in (("a", "A", "+ve", "-ve"), ("1", "10", "-10", "1.5"), ("A+", "A-", ".", "..")):
        assert find(table(*names)).train.annotations.names() == list(names)


def test_scored_classes_take_the_run_s_spelling(find):
    catalog = respelt(find(table("1.0", "Cat", "new", "2.0")), ("1", "2", "cat"))
    assert catalog.train.annotations.names() == ["1", "cat", "new", "2"]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_table_that_we_wrote_reads_back_whole(tmp_path):
    names = ["a.png", " a.png", "a.png ", "b\\c.png", "b/c.png", "=1.png", "'=1.png", "x\ny.png", 'q",.png']
    write_images(tmp_path / "data", *names, "e\u0301.png", os.fsdecode(b"caf\xe9.png"), " d/ e.png")
    found, classes = find_images(tmp_path / "data").train.names, ["+ve", "'+ve", "=1+1", "-2", "@x", "'q"]
    expected = {name: classes[row % len(classes)] for row, name in enumerate(found)}
    with (tmp_path / "t.csv").open("wb") as file:
        write_table(file, ["path", "label", "predicted"], ([*pair, "z"] for pair in expected.items()))
    assert len(expected) == 12
    assert labels_of(find_images(tmp_path / "data", tmp_path / "t.csv").train) == expected


@pytest.mark.parametrize(
    ("content", "column"),
    [
        ("path,predicted\n0,a\n1,b", "predicted"),
        ("path;predicted;patient\n0;a;p\n1;b;q", "predicted"),
        ("path,label,confidence\n0,a,0.9312\n1,b,1", "label"),
    ],
)
def test_our_own_guesses_are_labels_only_by_name(find, content, column):
    with pytest.raises(InputError, match=r"guesses|cannot tell the columns"):
        find(content)
    assert find(content, columns=Columns(label=column)).classes == ("a", "b")


def test_a_labeller_s_own_confidence_is_just_another_column(find):
    assert find("path,label,confidence\n0,a,0.9\n1,b,high").classes == ("a", "b")


def test_a_table_in_a_subfolder_means_its_neighbours_or_is_refused(tmp_path):
    write_images(tmp_path, "0.png", "1.png", "day/0.png")

    def labelled(content, **options):
        (tmp_path / "day/t.csv").write_text(content)
        labels = labels_of(find_images(tmp_path, tmp_path / "day/t.csv", **options).train)
        return [name for name in labels if labels[name]]

    assert labelled(table("a")) == ["day/0.png"]
    assert labelled(table("a"), rules=Format2Folders()) == ["0.png"]
    assert labelled("path,label,predicted\n0.png,a,b") == ["0.png"]
    assert labelled(table("a") + "day/0.png,b") == ["0.png", "day/0.png"]
    with pytest.raises(InputError, match=r"line 2: '0.png' could be 0.png or day/0.png"):
        labelled(table("a", "b"))


def test_a_list_of_labels_says_where_the_order_of_numbered_files_matters(tmp_path, caplog):
    write_images(tmp_path, "1.png", "2.png", "10.png")
    find_images(tmp_path, ["a", "b", "b"])
    find_images([tmp_path / name for name in ("10.png", "1.png", "2.png")], ["a", "b", "c"])
    assert not caplog.text
    assert labels_of(find_images(tmp_path, ["a", "b", "c"]).train)["2.png"] == "c"
    assert "not their numeric order: '2.png' is image 3 and not 2" in caplog.text
