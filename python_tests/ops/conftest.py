import ctypes
import os

import pytest
import torch

from aet_ext.ops import _library

# Set by test_cuda_on_host.py for its child process: a library that replaces the CPU kernels.
CUDA_ON_HOST = os.environ.get("AET_TEST_CUDA_ON_HOST")
if CUDA_ON_HOST:
    torch.ops.load_library(CUDA_ON_HOST)
    BACKENDS = ["cuda-on-host"]
elif _library.absence:
    BACKENDS = ["twins"]
else:
    BACKENDS = [*_library.build_info.instruction_sets, *(["cuda"] if torch.cuda.is_available() else [])]


def pytest_terminal_summary(terminalreporter):
    if CUDA_ON_HOST:
        launches = ctypes.c_int64.in_dll(ctypes.CDLL(CUDA_ON_HOST), "launches").value
        terminalreporter.line(f"{launches} launches on the host")


@pytest.fixture(params=BACKENDS)
def backend(request):
    """A device, once for each set of kernels: each instruction set of the CPU, and CUDA."""
    before = _library.instruction_set
    if request.param in _library.build_info.instruction_sets:
        if request.param not in _library.supported_instruction_sets():
            pytest.skip(f"this processor has no {request.param}")
        _library.use_instruction_set(request.param)
    yield torch.device("cuda" if request.param == "cuda" else "cpu")
    _library.use_instruction_set(before)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)
