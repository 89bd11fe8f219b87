"""Every automatic choice is printed and stored with its reason."""

import json

import pytest

import aet_ext
from aet_ext.config.tables import leaves
from python_tests.support import class_folder, train


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--no-up", "--labels-per-class", 4], ["--method", "avt"]], ids=str)
def test_the_plan_has_what_was_chosen_and_nothing_that_was_given(flags, tmp_path):
    said = train(class_folder(tmp_path / "data"), tmp_path / "run", *flags).err
    run = aet_ext.Run(tmp_path / "run")
    plan = json.loads((run.path / "run.json").read_text())["plan"]
    chosen = {key: value for choice in plan for key, value in choice["settings"].items()}
    assert chosen["images.size"] == [16, 16] and {"backbone.name", "preprocessing.mean"} <= chosen.keys()
    assert not {"backbone.width", "training.batch_size", "training.steps"} & chosen.keys()

    final = {".".join(key): value for key, value in leaves(json.loads(json.dumps(run.settings))).items()}
    assert chosen.items() <= final.items()
    assert all(f": {choice['reason']}\n" in said for choice in plan)
    assert "images.size=[16,16]: the images&#39; own" in run.report().read_text()
