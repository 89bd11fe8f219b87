import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("AET_CACHE", str(folder))
    monkeypatch.setenv("AET_WORKERS", "2")
    return folder / "images"
