import pytest

from aet_ext.images.decode import large


@pytest.fixture
def by_windows(monkeypatch):
    """Every TIFF and array counts as large."""
    monkeypatch.setattr(large, "MOST_VALUES", 0)


@pytest.fixture(params=["whole", "by windows"])
def either_way(request):
    if request.param == "by windows":
        request.getfixturevalue("by_windows")
