"""timm gave DenseNet `forward_intermediates` in an upgrade, which changed the width of our features."""

import json

import numpy as np
import pytest
import torch

import aet_ext
from python_tests.support import class_folder

timm = pytest.importorskip("timm")
NAME = "test_efficientnet"

pytestmark = pytest.mark.slow


@pytest.fixture
def train(tmp_path):
    data = class_folder(tmp_path / "data")
    torch.save(timm.create_model(NAME).state_dict(), weights := tmp_path / "weights.pt")
    settings = {"pretrained": {"name": f"timm:{NAME}", "weights": str(weights), "size": [32, 32]}}
    return lambda name: aet_ext.train(data, tmp_path / name, pretrained=True, frozen=True, settings=settings)


def as_in_an_older_timm(patch):
    patch.delattr(timm.models.EfficientNet, "forward_intermediates")


@pytest.mark.parametrize("has_recipe", [True, False], ids=["format 3", "format 2"])
def test_an_old_run_answers_as_it_did_and_a_new_one_has_its_own_cache(
    has_recipe, train, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        as_in_an_older_timm(patch)
        old = train("old")
        expected = old.predict(tmp_path / "data").probabilities
    if not has_recipe:
        record = json.loads((old.path / "run.json").read_text())
        del record["recipe"], record["plan"]
        (old.path / "run.json").write_text(json.dumps(record | {"format_version": 2}))
    monkeypatch.setenv("AET_CACHE", str(tmp_path / "empty"))
    np.testing.assert_allclose(aet_ext.Run(old).predict(tmp_path / "data").probabilities, expected, atol=1e-5)

    new = train("new")
    assert new._open.pretrained().recipe.width != old._open.pretrained().recipe.width
    assert new.predict(tmp_path / "data").probabilities.shape == expected.shape


def test_a_recipe_that_the_library_cannot_follow_names_the_version_to_install(train, tmp_path, monkeypatch):
    run = train("new")
    as_in_an_older_timm(monkeypatch)
    with pytest.raises(aet_ext.InputError, match=f"no longer gives the features.*timm {timm.__version__}"):
        aet_ext.Run(run).predict(tmp_path / "data")
