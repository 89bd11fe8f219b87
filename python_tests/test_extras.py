import re
import tomllib
from pathlib import Path

from aet_ext._support import extras


def test_the_advice_for_each_extra_installs_what_the_project_declares():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text(encoding="utf-8"))
    for extra, requirements in project["project"]["optional-dependencies"].items():
        if extra != "dev":
            names = [re.match(r"[\w-]+", requirement)[0] for requirement in requirements]
            assert extras.advice(extra) == f"the {extra} extra: pip install {' '.join(names)}"
