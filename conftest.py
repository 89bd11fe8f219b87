import os
import signal

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Tests import onnxruntime before the package does.


def pytest_runtest_setup(item):
    if item.get_closest_marker("kernels"):
        from aet_ext.ops._library import absence

        if absence:
            pytest.skip("there are no kernels")


@pytest.fixture(autouse=True, scope="session")
def private_image_cache(tmp_path_factory):
    """Tests and benchmarks leave the user's own cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AET_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True, scope="session")
def ctrl_c_interrupts():
    """A shell starts background jobs with Ctrl-C ignored, and some tests press it."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
