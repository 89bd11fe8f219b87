from unittest import mock

import pytest

from python_tests.segment.scenery import folders, tiny_transformer, train


@pytest.fixture(scope="session")
def painted(tmp_path_factory):
    return folders(tmp_path_factory.mktemp("painted"))


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return folders(tmp_path_factory.mktemp("unseen"), 4, 4, first_seed=100, size=(70, 110))


@pytest.fixture(scope="session")
def transformer(tmp_path_factory):
    return tiny_transformer(tmp_path_factory.mktemp("transformer"))


@pytest.fixture(scope="session")
def network(painted, tmp_path_factory):
    """It answers by its network, although images this plain leave the quick classifier no mistake."""
    with mock.patch("aet_ext.tasks.segment.training.network_wins", return_value=True):
        return train(*painted, tmp_path_factory.mktemp("network") / "run", steps=150)


@pytest.fixture(scope="session")
def quick(painted, transformer, tmp_path_factory):
    return train(*painted, tmp_path_factory.mktemp("quick") / "run", frozen=True, settings=transformer)
