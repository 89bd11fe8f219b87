"""The manual's blocks and the public docstrings' examples run, and its links lead somewhere.

A page's `python` blocks run in order in one namespace, and the `aet` lines of its `sh` blocks in order in
another folder, so that the two can show the same thing. Both folders start with `photos/`, `labels.csv`,
`cells/` (class folders) and, unless the page trains it, `runs/mine`.

- A block whose first line is a comment such as `# nets.py` or `# mine.toml` is saved as that file instead.
- A block straight after `<!-- not run: WHY -->` is only parsed, as are commands that match `NEEDS_MORE`.
- Every run is cut to two steps of a tiny network, whatever the page asks for.
"""

import doctest
import importlib
import logging
import re
import shlex
import shutil
import sys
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
from python_tests.support import CLASSES, SMALL, aet, class_folder, picture

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_MORE = re.compile(r"^torchrun |--pretrained|--download|^aet (reproduce|demo)")
BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.(?:py|toml))\n")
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
    (folder / "photos").mkdir()
    rows = ["path,label"]
    for number in range(1, 49):
        Image.fromarray(picture(number, rng)).save(folder / "photos" / f"{number:04}.jpg")
        if number <= 36:
            rows.append(f"{number:04}.jpg,{CLASSES[number % 3]}")
    (folder / "labels.csv").write_text("\n".join(rows) + "\n")
    aet_ext.train(
        folder / "photos", folder / "runs" / "mine", labels=folder / "labels.csv", steps=2, settings=SMALL
    )
    return folder


@pytest.fixture
def workspace(start, tmp_path, monkeypatch):
    """A copy of `start` as the working folder, with all training cut down."""
    settings, make_protocol = Request.settings, evaluate.make_protocol

    def briefly(request, *arguments):
        given = settings(request, *arguments)
        if request.frozen:
            return given
        cut = {"training": {"steps": 2, "batch_size": 8, "labeled_batch_size": 4}}
        if "name" not in given.get("backbone", {}):
            cut["backbone"] = {"width": SMALL["backbone.width"]}
        return merge(given, cut)

    def brief_protocol(table):
        cut = {"training": {"steps": 2, "batch_size": 8}} if "training" in table else {}
        return make_protocol(merge(table, cut))

    monkeypatch.setattr(Request, "settings", briefly)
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
    if trains_mine:
        shutil.rmtree("runs/mine")
    for block in blocks(page, "python", "toml"):
        if named := FILE_NAME.match(block.text):
            Path(named[1]).write_text(block.text)


@each_page([*PAGES, *sorted((ROOT / "benchmarks" / "results").glob("*.md"))])
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not heading or heading in anchors(target), f"{name}#{heading}"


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


@each_page([page for page in PAGES if commands(page)])
@pytest.mark.usefixtures("workspace")
def test_the_commands_run(page, monkeypatch):
    found = commands(page)
    prepare(page, any(runs and "--out runs/mine " in " ".join([*words, ""]) for _, words, runs in found))
    for variables, words, runs in found:
        if not runs:
            assert cli._parser().parse_args(words).command
            continue
        with monkeypatch.context() as patch:
            for name, value in variables.items():
                patch.setenv(name, value)
            aet(*words)
        if "--out" in words:
            assert Path(words[words.index("--out") + 1]).exists(), words


@pytest.mark.parametrize("name", [name for name in PUBLIC if examples(name)])
@pytest.mark.usefixtures("workspace")
def test_the_docstring_examples_run(name):
    names = {"aet_ext": aet_ext, "torch": torch, "np": np, "nn": torch.nn, "run": aet_ext.Run("runs/mine")}
    for test in examples(name):
        test.globs, said = names | PUBLIC | {"__name__": "example"}, []
        assert not doctest.DocTestRunner(verbose=False).run(test, out=said.append).failed, "".join(said)


def test_every_public_name_has_an_example():
    assert [name for name in PUBLIC if not examples(name)] == []
