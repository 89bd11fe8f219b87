import numpy as np
import pytest
import torch

from aet_ext.images import ImageFormat
from aet_ext.models import PseudoLabelSAT
from aet_ext.report import curves
from aet_ext.report.feature_map import _project
from aet_ext.report.sample import Sample
from python_tests.support import class_folder, examples


def test_ticks_are_few_even_and_span_the_values():
    rng = np.random.default_rng(0)
    ranges = np.sort(rng.normal(size=(200, 2)) * 10.0 ** rng.integers(-6, 6, (200, 1))).tolist()
    for low, high in [*ranges, (0, 0), (5, 5), (-3, -3), (0, 1)]:
        ticks = curves.ticks(low, high)
        assert 2 <= len(ticks) <= 8 and ticks[0] <= low and high <= ticks[-1]
        assert np.diff(ticks) == pytest.approx(ticks[1] - ticks[0])
    assert curves.ticks(0.31, 0.78) == pytest.approx([0.3, 0.4, 0.5, 0.6, 0.7, 0.8])


def test_a_point_lies_at_its_ticks():
    rows = [{"step": 50, "loss": 4.0}, {"step": 100, "loss": 1.0}]
    (chart,) = curves.charts(rows, {})
    x, y = ({text: place for place, text in ticks} for ticks in (chart.x_ticks, chart.y_ticks))
    assert chart.lines[0].points == [((x["0"] + x["100"]) / 2, y["4"]), (x["100"], y["1"])]
    assert y["4"] < y["1"]


def test_the_share_of_sure_guesses_is_not_drawn_as_a_loss():
    share, loss = curves.charts(
        [{"step": 1, "loss": 4.0, "guesses": 1.0, "share_sure": 0.25}], PseudoLabelSAT.gauges
    )
    assert [line.name for line in loss.lines] == ["loss", "guesses"]
    assert [line.last for line in share.lines] == ["25%"]


def test_a_long_run_is_thinned_and_an_empty_one_has_no_charts():
    (chart,) = curves.charts([{"step": step, "loss": 1 / step} for step in range(1, 5000)], {})
    assert len(chart.lines[0].points) == 200
    assert curves.charts([], {}) == []


def test_principal_components_are_scikit_learns():
    decomposition = pytest.importorskip("sklearn.decomposition")
    features = torch.randn(40, 6, generator=torch.Generator().manual_seed(0)) * torch.arange(1, 7)
    expected = decomposition.PCA(2).fit_transform(torch.nn.functional.normalize(features).numpy())
    np.testing.assert_allclose(_project(features)[0].abs(), np.abs(expected), atol=1e-4)


def test_a_gallery_has_the_nearest_other_images(tmp_path):
    images = examples(class_folder(tmp_path, 3), ImageFormat(16, 16, 3))
    angles = torch.arange(9.0) ** 1.1 / 10
    along = torch.stack([angles.cos(), angles.sin()], dim=1)
    first = Sample([images]).galleries(along, along[[0, 8, 7, 6, 5, 4, 3, 2, 1]])[0]
    assert first.query.name == images.images.names[0]
    assert [picture.name for picture in first.trained] == images.images.names[1:4]
    assert [picture.name for picture in first.untrained] == images.images.names[8:5:-1]
