"""A released name is kept for good, so adding one has to be deliberate: here and in docs/api.md."""

import importlib
from pathlib import Path

import pytest

from python_tests.support import finish, python

PUBLIC = {
    "aet_ext": "AET AVT InputError Learner Run SAT label load reproduce resume train",
    "aet_ext.ops": "gaussian_nll homography_from_points reparameterize reparameterized_gaussian_nll "
    "warp_boxes warp_perspective warp_points",
    "aet_ext.transforms": "Affine Compose Flip Pair PairSampler Preprocessing Projective QuarterTurn "
    "RandomWarp "
    "Transformation ViewSampler Window",
    "aet_ext.models": "AET AVT AlexNet Backbone Classifier ContrastiveAET Conv13 DAT Decoder MeanTeacher "
    "Model NIN Output Posterior PseudoLabelSAT Residual RotNet SAT Small Supervised Trunk",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_are_the_listed_ones(name):
    module = importlib.import_module(name)
    manual = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    assert sorted(module.__all__) == PUBLIC[name].split()
    for member in module.__all__:
        assert callable(getattr(module, member))
        assert f"`{member}" in manual


def test_help_does_not_import_torch():
    result = finish(python("-X", "importtime", "-m", "aet_ext", "--help"))
    assert "train" in result.out
    assert " torch\n" not in result.err
