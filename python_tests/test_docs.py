"""The manual's blocks and the public docstrings' examples run, and its links lead somewhere.

A page's `python` blocks run in order in one namespace, and the `aet` lines of its `sh` blocks in order in
another folder, so that the two can show the same thing. Both folders start with `photos/`, `labels.csv`,
`cells/` (class folders), `slides/` (with masks) and, unless the page trains it, `runs/mine`.

- A block whose first line is a comment such as `# nets.py` or `# mine.toml` is saved as that file instead.
- A block straight after `<!-- not run: WHY -->` is only parsed, as are commands that match `NEEDS_MORE`.
- Every run is cut to two steps of a tiny network, whatever the page asks for. Pretrained weights are real.
- Each line of a `console` block must be one that the page's commands printed, or wrote to a table. Its
  numbers and class names may differ, and `...` stands for anything.
"""

import doctest
import importlib
import logging
import re
import shlex
import shutil
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from PIL import Image

import aet_ext
from aet_ext import cli
from aet_ext.config.tables import merge
from aet_ext.protocols import evaluate
from aet_ext.tasks.plan.request import Request
from python_tests.segment.scenery import folders
from python_tests.support import CLASSES, SMALL, aet, class_folder, hub_file, picture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = re.compile(r"^torchrun |--download|^aet (reproduce|demo|label)")
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|toml))\n")
VARYING = re.compile(
    r"(?P<anything>\.\.\.)|(?P<number>\d(?:[\d,.]*\d)?(?:e-\d+)?)|Forest|Industrial|\w+Crop|River|SeaLake"
)
MODULES = [importlib.import_module(f"aet_ext{name}") for name in ("", ".models", ".transforms", ".ops")]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}


class Block(NamedTuple):
    language: str
    text: str
    runs: bool
    line: int


def blocks(page, *languages):
    text = page.read_text(encoding="utf-8")
    found = [
        Block(match[2], match[3], not match[1], text.count("\n", 0, match.start(3)))
        for match in BLOCK.finditer(text)
    ]
    return [block for block in found if block.language in languages]


def commands(page):
    """The variables, the arguments and whether it can run here, for each command that calls `aet`."""
    found = []
    for block in blocks(page, "sh", "bash"):
        for line in block.text.replace("\\\n", " ").splitlines():
            words, variables = shlex.split(line, comments=True), {}
            while words and re.match(r"[A-Z_]+=", words[0]):
                name, _, variables[name] = words.pop(0).partition("=")
            if words[:1] in (["aet"], ["torchrun"]):
                start = 1 if words[0] == "aet" else words.index("aet_ext") + 1
                found.append(
                    (variables, words[start:], block.runs and not NEEDS_MORE.search(" ".join(words)))
                )
    return found


def pattern(shown):
    parts, end = [], 0
    for match in VARYING.finditer(shown):
        free = {"anything": ".*", "number": r"\d[\d,.]*(e-\d+)?", None: "|".join(CLASSES)}[match.lastgroup]
        parts += [re.escape(shown[end : match.start()]), f"({free})"]
        end = match.end()
    return "".join([*parts, re.escape(shown[end:])])


def not_printed(shown, printed):
    lines = printed.splitlines()
    return [
        each for each in shown.splitlines() if not any(re.fullmatch(pattern(each), line) for line in lines)
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text(encoding="utf-8")), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def examples(name):
    return [test for test in doctest.DocTestFinder().find(PUBLIC[name], name) if test.examples]


def each_page(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("manual"), np.random.default_rng(0)
    class_folder(folder / "cells")
    folders(folder / "slides", 5, size=(48, 64))
    folders(folder / "slides/test", 2, 2, first_seed=50, size=(48, 64))
    (folder / "photos").mkdir()
    rows = ["path,label"]
    for number in range(1, 61):
        Image.fromarray(picture(number, rng)).save(folder / "photos" / f"{number:04}.jpg")
        if number <= 45:
            rows.append(f"{number:04}.jpg,{CLASSES[(number + (number == 45)) % 3]}")
    # With that wrong label, something of each kind for an audit to find.
    shutil.copy(folder / "photos/0060.jpg", folder / "photos/0061.jpg")
    Image.new("RGB", (16, 16), "red").save(folder / "photos/0062.jpg")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    keywords = {"labels": folder / "labels.csv", "pretrained": False, "steps": 2, "settings": SMALL}
    aet_ext.train(folder / "photos", folder / "runs" / "mine", **keywords)
    return folder


@pytest.fixture
def workspace(start, tmp_path, monkeypatch):
    """A copy of `start` as the working folder, with all training cut down."""
    settings, make_protocol = Request.settings, evaluate.make_protocol

    def briefly(request, *arguments):
        given = settings(request, *arguments)
        if request.frozen:  # DINOv2 gets few patches.
            return merge({"pretrained": {"size": [42, 42]}}, given) if request.pretrained else given
        cut = {"training": {"steps": 2, "batch_size": 8, "labeled_batch_size": 4}}
        if "name" not in given.get("backbone", {}):
            cut["backbone"] = {"width": SMALL["backbone.width"]}
        return merge(given, cut)

    def brief_protocol(table):
        cut = {"training": {"steps": 2, "batch_size": 8}} if "training" in table else {}
        return make_protocol(merge(table, cut))

    monkeypatch.setattr(Request, "settings", briefly)
    monkeypatch.setattr("aet_ext.tasks.segment.plan._STEPS", defaultdict(lambda: 2))
    monkeypatch.setattr(evaluate, "make_protocol", brief_protocol)
    monkeypatch.chdir(shutil.copytree(start, tmp_path / "work"))
    monkeypatch.syspath_prepend(tmp_path / "work")
    logger = logging.getLogger("aet_ext")
    level = logger.level
    yield
    logger.setLevel(level)
    for saved in Path().glob("*.py"):
        sys.modules.pop(saved.stem, None)


def prepare(page, trains_mine):
    if re.search(r"aet train|\.train\(|Learner", "".join(each.text for each in blocks(page, "sh", "python"))):
        for name in ("vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k"):
            hub_file(name)
    if trains_mine:
        shutil.rmtree("runs/mine")
    for block in blocks(page, "python", "toml"):
        if named := FILE_NAME.match(block.text):
            Path(named[1]).write_text(block.text)


@each_page([*PAGES, ROOT / "CHANGELOG.md", *sorted((ROOT / "benchmarks" / "results").glob("*.md"))])
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not heading or heading in anchors(target), f"{name}#{heading}"


@pytest.mark.slow
@each_page([page for page in PAGES if blocks(page, "python")])
@pytest.mark.usefixtures("workspace")
def test_the_python_runs(page):
    found = blocks(page, "python")
    prepare(page, any(re.search(r'train\("\w+", "runs/mine"', block.text) for block in found))
    namespace = {"__name__": "manual"}
    for block in found:
        # Padded, so that a traceback gives the page's own line.
        code = compile("\n" * block.line + block.text, str(page), "exec")
        if block.runs and not FILE_NAME.match(block.text):
            exec(code, namespace)


@pytest.mark.slow
@each_page([page for page in PAGES if commands(page)])
@pytest.mark.usefixtures("workspace")
def test_the_commands_run_and_print_what_is_shown(page, monkeypatch):
    found, printed = commands(page), ""
    prepare(page, any(runs and "--out runs/mine " in " ".join([*words, ""]) for _, words, runs in found))
    for variables, words, runs in found:
        if not runs:
            assert cli._parser().parse_args(words).command
            continue
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            result = aet(*words)
        printed += result.out + result.err
        if "--out" in words:
            assert Path(words[words.index("--out") + 1]).exists(), words
    printed += "".join(path.read_text() for path in Path().glob("*.csv"))
    assert not_printed("".join(block.text for block in blocks(page, "console")), printed) == []


def test_only_numbers_and_class_names_may_differ_from_what_is_shown():
    shown = "accuracy 97.06% on 1,500 images of Forest, ..."
    assert not not_printed(shown, "accuracy 5.0% on 12 images of down, and more")
    assert not_printed(shown, "accuracy 5.0% on 12 pictures of down, and more") == [shown]


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in PUBLIC if examples(name)])
@pytest.mark.usefixtures("workspace")
def test_the_docstring_examples_run(name):
    if name in ("train", "Learner"):
        hub_file("vit_small_patch14_dinov2.lvd142m")
    names = {"aet_ext": aet_ext, "torch": torch, "np": np, "nn": torch.nn, "run": aet_ext.Run("runs/mine")}
    for test in examples(name):
        test.globs, said = names | PUBLIC | {"__name__": "example"}, []
        assert not doctest.DocTestRunner(verbose=False).run(test, out=said.append).failed, "".join(said)


def test_every_public_name_has_an_example():
    assert [name for name in PUBLIC if not examples(name)] == []
