"""`python -m pytest -p benchmarks.gpu.pretend.plugin` collects and runs tests with a pretended GPU."""

from collections.abc import Generator

import pytest

from . import pretend_gpu


@pytest.hookimpl(wrapper=True)
def pytest_collection() -> Generator[None, object, object]:
    with pretend_gpu():
        return (yield)


pytest_load_initial_conftests = pytest_runtest_setup = pytest_runtest_call = pytest_collection
