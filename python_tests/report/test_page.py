import base64
import io
import re
import shutil
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from python_tests.support import CLASSES, aet, class_folder, split_folder, train

pytestmark = pytest.mark.slow


class Page(HTMLParser):
    def __init__(self, run, *arguments):
        super().__init__()
        self.result = aet("report", run, *arguments)
        self.html = (run / "report.html").read_text(encoding="utf-8")
        self.elements, self.texts = [], []
        self.feed(self.html)
        self.text = " ".join(self.texts)
        self.sections = [attributes["id"] for attributes in self.all("section")]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A classifier that is right, but for one test image that is filed under the wrong class."""
    root = tmp_path_factory.mktemp("report")
    data = split_folder(root / "data")
    (data / "test" / "down" / "down000.png").rename(data / "test" / "across" / "misfiled.png")
    train(data, root / "run", "--method", "sat", "--set", "backbone.width=8", steps=150)
    return root / "run", data, Page(root / "run")


def test_a_classifiers_page_has_every_part_and_needs_no_other_file(trained):
    run, _, page = trained
    assert page.result.out == f"{run / 'report.html'}\n"
    assert page.sections == [
        "accuracy",
        "more-labels",
        "audit",
        "curves",
        "map",
        "mistakes",
        "neighbours",
        "warps",
    ]
    assert not re.search(r"<script|<link|href=|url\(|https?:", page.html)
    for image in page.all("img"):
        Image.open(io.BytesIO(base64.b64decode(image["src"].partition(";base64,")[2]))).load()


def test_its_accuracies_are_those_of_evaluate(trained):
    run, data, page = trained
    expected = []
    for protocol, baseline in (("classifier", "labels_only_accuracy"), ("knn", "untrained_accuracy")):
        scores = aet("evaluate", run, data, "--protocol", protocol, "--json").json()
        expected += [f"width: {scores[key]:.1%}" for key in ("accuracy", baseline, "majority_accuracy")]
    assert [bar["style"] for bar in page.all("i") if "style" in bar][:6] == expected


def test_the_matrix_and_the_mistakes_are_those_of_predict(trained, tmp_path):
    run, data, page = trained
    aet("predict", run, data / "test", "--out", tmp_path / "p.csv")
    rows = np.loadtxt(tmp_path / "p.csv", str, delimiter=",", skiprows=1).tolist()
    counts = Counter((path.split("/")[0], label) for path, label, _ in rows)
    cells = re.findall(r"<td class[^>]*>(\d*)</td>", page.html)
    assert [int(cell or 0) for cell in cells] == [counts[true, said] for true in CLASSES for said in CLASSES]
    wrong = sorted((row for row in rows if not row[0].startswith(row[1])), key=lambda row: -float(row[2]))
    shown = re.findall(r"<small>test/([^<]*)</small><span>labelled \w+, but called", page.html)
    assert shown == [row[0] for row in wrong] and "across/misfiled.png" in shown


def test_markup_in_names_stays_text(tmp_path):
    classes = ("<em>", "=1+1", '"><em x="')
    run = tmp_path / "<em>run"
    train(class_folder(tmp_path / "data", classes=classes), run, "--method", "supervised")
    page = Page(run)
    assert not page.all("em")
    assert all(name in page.texts for name in (*classes, "<em>run"))
    assert "warps" not in page.sections


@pytest.mark.parametrize("shape", [(120, 12, 20, 4), (3, 12, 12, 2), (1, 12, 12, 1)])
def test_without_labels_it_says_so_and_shows_the_rest(tmp_path, shape, monkeypatch):
    np.save(tmp_path / "images.npy", np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8))
    train(tmp_path / "images.npy", tmp_path / "run", "--method", "avt", steps=1)
    page = Page(tmp_path / "run")
    assert "no labels" in page.text and "images.npy: arrays" in page.result.err
    assert not re.search(r"\bnan\b", re.sub(r'src=".*?"', "", page.html))
    mapped = ["map", "neighbours"] if shape[0] > 2 else []
    assert page.sections == ["more-labels", "curves", *mapped, "warps"]
    if shape[0] > 100:
        assert "placed by t-SNE" in page.text


def test_the_runs_label_table_is_used_and_moved_data_can_be_named(tmp_path):
    data = class_folder(tmp_path / "data")
    rows = [f"{path.name},{path.parent.name.upper()}" for path in sorted(data.rglob("*.png"))[::2]]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    train(data, tmp_path / "run", "--labels", tmp_path / "labels.csv")
    page = Page(tmp_path / "run")
    assert "held out by the run" in page.text and {"DOWN", "no label"} <= set(page.texts)

    moved = shutil.move(data, tmp_path / "moved")
    without = Page(tmp_path / "run")
    assert without.sections == ["curves"] and "is gone" in without.text and "is gone" in without.result.err
    assert Page(tmp_path / "run", moved, "--labels", tmp_path / "labels.csv").html == page.html
