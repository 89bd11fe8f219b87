import re
from pathlib import Path

import pytest

from python_tests.support import class_folder, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for name, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not heading or heading in anchors(target), f"{name}#{heading}"


@pytest.mark.parametrize("page", ["README.md", "docs/api.md"])
def test_python_examples_run(page):
    assert blocks(page, "python")
    for code in blocks(page, "python"):
        exec(code, {})


def test_the_example_preset_trains(tmp_path):
    (tmp_path / "mine.toml").write_text("\n".join(blocks("docs/configuration.md", "toml")))
    train(class_folder(tmp_path / "data"), tmp_path / "run", "--preset", tmp_path / "mine.toml")
